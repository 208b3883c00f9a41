import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid.audio import (
    Stft,
    StreamingIstft,
    StreamingStft,
    iter_chunks,
    join,
    resample,
    resample_blocks,
)

NOISE = np.random.default_rng(0).normal(size=(2, 3000)).astype(np.float32)
STFTS = [Stft.hann(256, 64), Stft.hann(90, 45, exponent=0.5), Stft.low_latency(500, 16)]
cuts = st.lists(st.integers(0, 3000), max_size=8).map(sorted)


@given(st.integers(1, 3000), cuts, st.integers(20, 900), st.integers(0, 300))
def test_iter_chunks_yields_slices_of_padded_signal(length, cuts, step, margin):
    padded = np.pad(NOISE[:, :length], [(0, 0), (margin, margin)], "edge")
    chunks = iter_chunks(np.split(NOISE[:, :length], cuts, axis=1), step, margin)
    for start, chunk in zip(range(0, length, step), chunks, strict=True):
        np.testing.assert_array_equal(chunk, padded[:, start : start + step + 2 * margin])


@pytest.mark.parametrize("stft", STFTS)
@pytest.mark.parametrize("length", [1, 64, 2999])
def test_stft_inverse_reconstructs_input(stft, length):
    decoded = stft.inverse(stft.transform(NOISE[:, :length]), length)
    assert decoded.dtype == np.float32
    np.testing.assert_allclose(decoded, NOISE[:, :length], atol=1e-5)


def test_stft_transform_matches_definition():
    frame = NOISE[0, 64:320] * np.hanning(257)[:-1]
    np.testing.assert_allclose(STFTS[0].transform(NOISE)[0, 4], np.fft.rfft(frame) / 16, atol=1e-5)


@given(st.sampled_from(STFTS), cuts)
def test_streaming_stft_reconstructs_delayed_input(stft, cuts):
    streaming_stft, streaming_istft = StreamingStft(stft, 2), StreamingIstft(stft)
    decoded = join(
        streaming_istft.push(streaming_stft.push(block)) for block in np.split(NOISE, cuts, axis=1)
    )
    assert decoded.shape[1] == 3000 // stft.hop * stft.hop
    np.testing.assert_allclose(
        decoded[:, stft.delay :], NOISE[:, : decoded.shape[1] - stft.delay], atol=1e-5
    )


@given(cuts)
def test_resample_blocks_matches_resample(cuts):
    blocks = resample_blocks(np.split(NOISE, cuts, axis=1), 44_100, 16_000)
    np.testing.assert_allclose(join(blocks), resample(NOISE, 44_100, 16_000), atol=1e-5)
