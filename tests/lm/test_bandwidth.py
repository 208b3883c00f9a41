import numpy as np
import pytest
import scipy.signal

from unbraid import audio
from unbraid.lm.bandwidth import extend_bandwidth


def measure_band_levels_db(speech):
    """Return the levels below 250 Hz, from 500 to 3,000 Hz and above 4.5 kHz."""
    frequencies_hz, power = scipy.signal.welch(speech, 16_000, nperseg=1024)
    bands = [(60, 250), (500, 3000), (4500, 7500)]
    masks = ((low < frequencies_hz) & (frequencies_hz < high) for low, high in bands)
    return np.array([10 * np.log10(power[mask].sum()) for mask in masks])


@pytest.mark.parametrize("sample_rate", [8000, 48_000])
def test_extend_bandwidth_restores_band_levels_of_telephone_speech(sample_utterances, sample_rate):
    speech = sample_utterances[1]
    band_filter = scipy.signal.butter(8, [300, 3400], "bandpass", fs=16_000, output="sos")
    telephone = audio.resample(scipy.signal.sosfilt(band_filter, speech).astype("f4"), 16_000, 8000)
    telephone = np.round(audio.resample(telephone, 8000, sample_rate) * 2**15) / 2**15
    actual, actual_sample_rate = extend_bandwidth(telephone, sample_rate)
    assert actual_sample_rate == 16_000 and abs(len(actual) - len(speech)) <= 2
    errors_db = measure_band_levels_db(actual) - measure_band_levels_db(speech)
    # The level of sibilants differs widely between speakers, and the synthetic band is quiet.
    assert (abs(errors_db) < [6, 0.5, 15]).all(), errors_db


def test_extend_bandwidth_leaves_wideband_speech_and_silence_unchanged(sample_utterances):
    for speech in [*sample_utterances, np.zeros(1, np.float32)]:
        assert extend_bandwidth(speech, 16_000)[0] is speech
