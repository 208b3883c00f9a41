import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from unbraid import UnbraidError, audio
from unbraid.codec import Codec, layers, mimi
from unbraid.codec.backbone import select_dtypes
from unbraid.codec.mimi_checkpoint import CHECKPOINT, find_checkpoint, map_tensors


def apply_in_chunks(layer, x, sizes):
    state = {}
    return torch.cat([layer(chunk, state) for chunk in x.split(sizes, dim=1)], dim=1)


@pytest.fixture(params=[True, False], ids=["prepacked", "public"])
def draw_tensor(request, monkeypatch):
    """Return a generator of seeded tensors, and run the test with and without weight packing."""
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(layers, "should_prepack_weights", lambda: request.param)
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator)


@pytest.mark.parametrize(("kernel_size", "stride"), [(1, 1), (7, 1), (8, 4)])
@pytest.mark.parametrize("mode", ["constant", "replicate"])
def test_chunked_conv_matches_left_padded_convolution(draw_tensor, kernel_size, stride, mode):
    x, weight, bias = draw_tensor(2, 40, 3), draw_tensor(5, 3, kernel_size), draw_tensor(5)
    expected = F.conv1d(F.pad(x.mT, (kernel_size - stride, 0), mode), weight, bias, stride).mT
    conv = layers.Conv(weight, bias, stride, replicate=mode == "replicate")
    torch.testing.assert_close(apply_in_chunks(conv, x, [4, 28, 8]), expected)


def test_chunked_upsample_matches_trimmed_transposed_convolution(draw_tensor):
    x, weight, bias = draw_tensor(2, 9, 3), draw_tensor(3, 4, 10), draw_tensor(4)
    expected = F.conv_transpose1d(x.mT, weight, bias, stride=5)[..., :-5].mT
    torch.testing.assert_close(
        apply_in_chunks(layers.Upsample(weight, bias), x, [1, 6, 2]), expected
    )


def test_elu_matches_pytorch():
    x = torch.linspace(-30, 200, 10_001)
    torch.testing.assert_close(layers.elu(x, {}), F.elu(x), atol=2e-7, rtol=0)


def test_attention_is_limited_to_window_at_large_positions(draw_tensor):
    attention = layers.Attention(*draw_tensor(3, 16, 16) / 4, head_count=2, window_length=5)
    x = draw_tensor(1, 20, 16)
    whole = attention(x, {})
    torch.testing.assert_close(apply_in_chunks(attention, x, [1, 7, 12]), whole)
    start_steps = {attention: (10**7, torch.zeros(2, 1, 2, 0, 8))}
    torch.testing.assert_close(attention(x[:, -5:], start_steps)[:, -1], whole[:, -1])
    assert not torch.allclose(attention(x[:, -4:], {})[:, -1], whole[:, -1], atol=1e-3)


def test_mimi_matches_transformers_beyond_its_attention_window(
    codec, transformers_mimi, speech, compute_snr_db
):
    reference = transformers_mimi
    x = torch.from_numpy(audio.resample(speech, 16_000, 24_000)[None, : 132 * 1920])  # 10.6 s
    with torch.no_grad():
        latents = reference.encoder(x[:, None]).latents
        codes = reference.quantizer.encode(latents, 8).transpose(0, 1)
        quantised, decoded = reference.quantizer.decode(codes), reference.decode(codes)[0][:, 0]
    assert compute_snr_db(codec.backbone.encode(x, {})[:, 125:], latents.mT[:, 125:]) > 90
    assert compute_snr_db(codec.backbone.decode(quantised.mT, {}), decoded) > 90


def test_backbone_moves_all_tensors_to_device(model, monkeypatch):
    """PyTorch's `meta` device substitutes for a GPU: it also cannot be mixed with CPU tensors."""
    monkeypatch.setitem(mimi.CHUNK_FRAMES, "meta", mimi.CHUNK_FRAMES["cuda"])
    codec = Codec(model, mimi.Mimi.load({}, None, torch.device("meta"), "auto"))
    latents = codec.backbone.encode(torch.zeros(1, 3840, device="meta"), {})
    assert codec.quantiser.search_codes(latents[0], 3).codes.shape == (2, 3, 3)
    latents = codec.quantiser.dequantise(np.ones((1, 3, 2), int))
    assert codec.backbone.decode(latents, {}).shape == (1, 3840)


def test_encode_phases_delays_second_phase_by_half_a_frame(codec, speech, compute_snr_db):
    x = torch.from_numpy(speech[: 20 * 1920])
    first, second = codec.backbone.encode_phases(x)
    assert compute_snr_db(first, codec.backbone.encode(x[None], {})[0]) > 90
    delayed = codec.backbone.encode(F.pad(x, (960, -960))[None], {})[0]
    assert compute_snr_db(second[5:], delayed[5:]) > compute_snr_db(first[5:], delayed[5:]) + 10


def test_select_dtypes_uses_bfloat16_only_with_native_support(monkeypatch):
    cpu = torch.device("cpu")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert select_dtypes("auto", cpu) == (torch.bfloat16, torch.float32)
    assert select_dtypes("float32", cpu) == (torch.float32, torch.float32)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert select_dtypes("bfloat16", cpu) == (torch.float32, torch.float32)


def test_load_accepts_local_backbone_and_rejects_invalid_one(codec, speech, tmp_path):
    local = Codec.load(backbone=find_checkpoint().parent, precision="float32")
    clip = speech[:8000]
    assert (local.encode(clip, 16_000).codes == codec.encode(clip, 16_000).codes).all()
    with pytest.raises(UnbraidError, match=r"holds no model\.safetensors"):
        Codec.load(backbone=tmp_path)
    (tmp_path / CHECKPOINT.filename).write_bytes(b"not a checkpoint")
    with pytest.raises(UnbraidError, match="not Mimi's"):
        Codec.load(backbone=tmp_path).encode(clip, 16_000)


def test_load_rejects_backbone_with_other_weights(tmp_path):
    tensors = map_tensors(find_checkpoint())
    name = "downsample.conv.weight"
    safetensors.torch.save_file({name: tensors[name]}, tmp_path / CHECKPOINT.filename)
    with pytest.raises(UnbraidError, match="other weights"):
        Codec.load(backbone=tmp_path)


def test_encode_uses_float32_when_onednn_is_restricted_to_avx2():
    script = (
        "import torch, unbraid; torch.cpu._is_avx512_bf16_supported = lambda: True;"
        "unbraid.Codec.load().encode([0.1, -0.1] * 2000, 16000)"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_offline_load_without_cache_reports_remedy(offline):
    with pytest.raises(UnbraidError, match=r"kyutai/mimi.*could not be downloaded.*`backbone`"):
        Codec.load()


class IdentityBackbone:
    """Has only the members that the manual lists for a custom backbone."""

    rate, hop, device = 24_000, 1920, torch.device("cpu")

    def encode(self, audio, state):
        assert state == {}
        return audio.unflatten(1, (-1, self.hop))[..., :512]

    def decode(self, latents, state):
        return F.pad(latents, (0, self.hop - 512)).flatten(1)


def test_codec_accepts_minimal_backbone(model, speech):
    codec, clip = Codec(model, IdentityBackbone()), speech[8000 : 8000 + 2 * 1920]
    tokens = codec.encode(clip, codec.rate, levels=2, normalise=False)
    np.testing.assert_array_equal(codec.encode_phases(clip, 2), tokens.codes[None])
    expected = codec.quantiser.dequantise(tokens.channel_codes)[0]
    np.testing.assert_array_equal(codec.decode(tokens).reshape(2, -1)[:, :512], expected)
