import numpy as np
import pytest

from unbraid import LiveSeparator, UnbraidError
from unbraid.audio import join, resample
from unbraid.metrics import si_sdr


def filter_blocks(live, blocks):
    outputs = [live.push(block) for block in blocks]
    assert [output.shape[-1] for output in outputs] == [block.shape[-1] for block in blocks]
    return join([*outputs, live.flush()])[..., live.latency_samples :]


@pytest.mark.parametrize("sample_rate", [16_000, 44_100])
def test_live_separator_separates_within_8_ms(voices, sources, sample_rate):
    pair = resample(sources[1:], 16_000, sample_rate)
    live = LiveSeparator(sample_rate, voices[1:])
    stems = filter_blocks(live, np.array_split(pair.sum(axis=0), 300))
    assert live.latency_samples <= 0.008 * sample_rate
    assert si_sdr(stems, pair).min() > 4
    np.testing.assert_allclose(stems.sum(axis=0), pair.sum(axis=0), atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_live_separator_is_invariant_to_block_size_and_gain(voices, sources):
    mixture = np.pad(sources[:2].sum(axis=0)[:20_000], 3000) * [[1], [-1]]
    whole = filter_blocks(LiveSeparator(16_000, voices[:2], channels=2), [mixture])
    blocks = np.split(1e-4 * mixture, [0, 1, 2, 700, 9001], axis=1)
    blockwise = filter_blocks(LiveSeparator(16_000, voices[:2], channels=2), blocks)
    assert whole.shape == (2, *mixture.shape)
    np.testing.assert_allclose(1e4 * blockwise, whole, atol=1e-4)


def test_live_separator_rejects_single_voice(voices):
    with pytest.raises(UnbraidError, match="background"):
        LiveSeparator(16_000, voices[:1])
