"""Stock Mimi against transformers."""

import json
import pickle

import numpy as np
import pytest
import torch

from unbraid import UnbraidError, audio
from unbraid.codec import Codec, Tokens

NAME, SAMPLE_RATE, HOP_LENGTH = "kyutai/mimi", 24_000, 1920


@pytest.fixture(scope="module")
def stock():
    return Codec.load(NAME)


@pytest.fixture(scope="module")
def clip(speech):
    """Quiet speech, whose codes normalization would change."""
    return 0.2 * audio.resample(speech[8000:24_000], 16_000, SAMPLE_RATE)


@torch.no_grad()
def encode_with_transformers(model, clip, level_count=8):
    signal = torch.from_numpy(clip)[None, None]
    return model.encode(signal, num_quantizers=level_count).audio_codes[0].numpy()


@pytest.mark.parametrize("partial_length", [0, 1, 333, 960, 1500])
def test_encode_matches_transformers_with_partial_last_frame(
    stock, transformers_mimi, clip, partial_length
):
    clip = clip[: 3 * HOP_LENGTH + partial_length]
    tokens = stock.encode(clip, SAMPLE_RATE)
    np.testing.assert_array_equal(tokens.codes, encode_with_transformers(transformers_mimi, clip))
    assert tokens.vocabulary_sizes == (2048,) * 8 and tokens.gains_db == (0,)


def test_batched_and_streamed_codes_match_transformers(stock, transformers_mimi, clip):
    clips = [clip[:9000], clip[-10_100:]]
    batch = stock.encode_batch(clips, SAMPLE_RATE, levels=32)
    for item, tokens in zip(clips, batch, strict=True):
        assert (tokens.codes == encode_with_transformers(transformers_mimi, item, 32)).mean() > 0.99
    encoder = stock.encoder()
    chunks = [encoder.push(clip[:4000]), encoder.push(clip[4000:9000], last=True)]
    np.testing.assert_array_equal(np.hstack(chunks), batch[0].codes[:8])


def test_decode_matches_transformers_and_treats_zero_as_codeword(
    stock, transformers_mimi, compute_snr_db
):
    codes = np.random.default_rng(0).integers(0, 2048, (1, 8, 4))
    codes[..., 1], codes[:, 2, 2], codes[..., 3] = 0, 0, 2047
    with torch.no_grad():
        expected = transformers_mimi.decode(torch.from_numpy(codes)).audio_values[0]
    tokens = Tokens.from_bytes(Tokens.from_codes(codes, NAME).to_bytes())
    np.testing.assert_array_equal(tokens.channel_codes, codes)
    assert compute_snr_db(stock.decode(codes), expected) > 80


def test_commands_write_mimi_codes_and_find_the_model(run_command, stock, clip):
    audio.write("a.wav", clip[:5000], SAMPLE_RATE)
    expected = stock.encode(clip[:5000], SAMPLE_RATE)
    run_command("encode", "a.wav", "--model", NAME, "-o", "a.npy")
    np.testing.assert_array_equal(np.load("a.npy"), expected.codes)
    assert json.loads(run_command("info", "a.npy", "--json"))["model"] == NAME
    run_command("decode", "a.npy", "-o", "back.wav")
    np.testing.assert_allclose(audio.read("back.wav")[0], stock.decode(expected.codes), atol=1e-6)


def test_stock_codec_pickles_without_weights(stock):
    data = pickle.dumps(stock)
    assert len(data) < 2000 and pickle.loads(data).model.name == NAME


def test_stock_model_rejects_bitrate_training_and_other_codec(stock, codec, clip):
    with pytest.raises(UnbraidError, match="set `levels` instead"):
        stock.encode(clip, SAMPLE_RATE, bitrate=1100)
    with pytest.raises(UnbraidError, match="only encodes and decodes"):
        stock.model.validate_trainable()
    with pytest.raises(UnbraidError, match=f"made with model {NAME}"):
        codec.decode(Tokens.from_codes([[0]], NAME))
