import pickle

import numpy as np
import pytest
import torch

from unbraid import UnbraidError
from unbraid.codec import Codec, Model, Tokens, funcodec, layers
from unbraid.codec.backbone import decode_whole, encode_whole
from unbraid.codec.funcodec import LOOKAHEAD, FunCodec, initialize_tensors

SAMPLE_RATE, CPU = 16_000, torch.device("cpu")


@pytest.fixture(scope="module")
def tensors():
    torch.manual_seed(0)
    tensors = initialize_tensors(filters=4, latent=8, lstm_layers=2)
    return {name: x + 0.02 * torch.randn_like(x) for name, x in tensors.items()}


@pytest.fixture(scope="module")
def codec(tensors):
    rng = np.random.default_rng(0)
    quantiser = {}
    for name in ("analysis", "synthesis"):
        quantiser |= {f"{name}.weight": np.eye(8, dtype="f"), f"{name}.bias": np.zeros(8, "f")}
    for level in range(6):
        quantiser[f"codebook.{level}"] = rng.normal(0, 0.3 / (1 + level), (64, 8)).astype("f")
        quantiser[f"prior.scores.{level}"] = np.zeros(64, np.int16)
    config = {"assignment": "beam", "neighbours": 5, "threshold": None, "training": {}}
    network = {name: x.numpy() for name, x in tensors.items()}
    shape = {"backbone": "funcodec", "rate": SAMPLE_RATE, "hop": 320, "lookahead": LOOKAHEAD}
    return Codec.load(Model.create(quantiser, network, **shape, **config), precision="float32")


def test_load_rejects_tensors_incompatible_with_backbone(codec, model):
    own_model, invalid_tensors = codec.model, {"decoder.layers.0.conv.bias": np.zeros(3, "f")}
    for base, quantiser, network in [
        (own_model, own_model.tensors, own_model.read_network_tensors() | invalid_tensors),
        (own_model, own_model.tensors, invalid_tensors),
        (own_model, model.tensors, own_model.read_network_tensors()),
        (model, model.tensors, invalid_tensors),
        (model, own_model.tensors, None),
    ]:
        config = base.config.model_dump(exclude={"format", "version"})
        with pytest.raises(UnbraidError, match="do not fit"):
            Codec.load(Model.create(quantiser, network, **config))


def test_codec_with_its_own_network_pickles_and_rejects_backbone(codec, speech, tmp_path):
    restored, clip = pickle.loads(pickle.dumps(codec)), speech[:8000]
    np.testing.assert_array_equal(
        restored.encode(clip, SAMPLE_RATE).codes, codec.encode(clip, SAMPLE_RATE).codes
    )
    with pytest.raises(UnbraidError, match="omit `backbone"):
        Codec.load(codec.model, backbone=tmp_path)


def test_parameter_count_matches_published_model():
    """EnCodec's and FunCodec's 14.85 M, less the 0.18 M in their skip paths' convolutions."""
    assert sum(map(torch.numel, initialize_tensors(32, 128, 2).values())) // 10**4 == 1467


def test_chunked_lstm_matches_pytorch():
    reference, x, state = torch.nn.LSTM(4, 4, 2, batch_first=True), torch.randn(2, 9, 4), {}
    lstm = layers.Lstm(list(reference.parameters()))
    chunks = [lstm(chunk, state) for chunk in x.split(4, dim=1)]
    torch.testing.assert_close(torch.cat(chunks, dim=1), reference(x)[0])


def test_untrained_round_trip_is_in_phase_and_noncausal():
    torch.manual_seed(0)
    backbone = FunCodec(initialize_tensors(8, 128, 1), CPU, "float32")

    def round_trip(x):
        return decode_whole(backbone, encode_whole(backbone, x, LOOKAHEAD, {}), LOOKAHEAD, {})

    click = 0.01 * (torch.arange(9600) == 5000)[None]
    response = (round_trip(click) - round_trip(0 * click))[0]
    assert response.argmax() == 5000
    assert response[:4680].abs().max() > 0 and response[5320:].abs().max() > 0


def test_trainable_network_matches_inference(tensors, speech, compute_snr_db):
    x = torch.from_numpy(speech[: 2 * 9600]).view(2, -1)
    trainable_tensors = {name: tensor.clone().requires_grad_() for name, tensor in tensors.items()}
    fixed, trainable = (
        FunCodec(tensors, CPU, "float32"),
        FunCodec(trainable_tensors, CPU, "float32"),
    )
    output = trainable.decode(trainable.encode(x, {layers.WHOLE: True}), {layers.WHOLE: True})
    assert compute_snr_db(output.detach(), fixed.decode(fixed.encode(x, {}), {})) > 90
    assert all(map(torch.any, torch.autograd.grad(output.sum(), list(trainable_tensors.values()))))


def test_backbone_moves_all_tensors_to_device(tensors, monkeypatch):
    monkeypatch.setitem(funcodec.CHUNK_FRAMES, "meta", funcodec.CHUNK_FRAMES["cuda"])
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())  # meta has none
    backbone = FunCodec(tensors, torch.device("meta"), "auto")
    latents = backbone.encode(torch.zeros(1, 640, device="meta"), {})
    assert backbone.decode(latents, {}).shape == (1, 640)


@pytest.mark.parametrize("chunk", [100, 320, 3001])
def test_streaming_and_batching_match_offline(codec, speech, compute_snr_db, chunk):
    clip = speech[8000:24_123]
    tokens = codec.encode(clip, SAMPLE_RATE, levels=3, normalise=False)
    encoder, decoder = codec.encoder(levels=3), codec.decoder()
    chunks = [*np.split(clip, range(chunk, len(clip), chunk)), clip[:0]]
    codes = [encoder.push(part, last=not len(part)) for part in chunks]
    assert (np.hstack(codes) == tokens.codes).all()
    decoded_chunks = [*map(decoder.push, codes), decoder.push(codes[0][:, :0], last=True)]
    assert compute_snr_db(np.hstack(decoded_chunks)[: len(clip)], codec.decode(tokens)) > 80

    padded = codec.decode(np.pad(tokens.codes, ((0, 0), (0, 6))))
    assert compute_snr_db(padded[: len(clip)], codec.decode(tokens)) > 80
    assert not padded[-6 * 320 :].any()

    batch = codec.encode_batch([clip, speech[:18_000]], SAMPLE_RATE, levels=3, normalise=False)
    assert (batch[0].codes == tokens.codes).all()
    assert compute_snr_db(codec.decode_batch(batch)[0], codec.decode(tokens)) > 80


@pytest.mark.parametrize("shape", [(1,), (321,), (2, 1500), (11_000,)])
@pytest.mark.parametrize("sample_rate", [8000, SAMPLE_RATE, 44_100])
def test_round_trip_preserves_length(codec, speech, shape, sample_rate):
    data = codec.encode(np.resize(speech[8000:], shape), sample_rate).to_bytes()
    decoded = codec.decode(Tokens.from_bytes(data, codec.model))
    assert decoded.shape == shape and np.isfinite(decoded).all()


@pytest.mark.parametrize("samples", [2 * SAMPLE_RATE + 1, 5 * SAMPLE_RATE // 2])
def test_window_length_preserves_codes_and_bitrate(codec, speech, monkeypatch, samples):
    clip = speech[:samples]
    whole = codec.encode(clip, SAMPLE_RATE, levels=4)
    monkeypatch.setattr("unbraid.codec.api.WINDOW_S", 1)
    assert (codec.encode(clip, SAMPLE_RATE, levels=4).codes == whole.codes).all()
    assert (
        1100
        < 8 * len(codec.encode(clip, SAMPLE_RATE, bitrate=1200).to_bytes()) / whole.duration_s
        <= 1200
    )
