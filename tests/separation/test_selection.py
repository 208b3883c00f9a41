from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import UnbraidError
from unbraid.audio import Recording, read, write
from unbraid.metrics import si_sdr
from unbraid.separation.denoising import NoiseSeparator
from unbraid.separation.estimators import MaskEstimator
from unbraid.separation.options import SeparationOptions
from unbraid.separation.selection import separate_recording

SAMPLE_RATE = 16_000


@pytest.mark.parametrize(
    ("voice_count", "options", "expected_names"),
    [
        (2, {}, ("voice1", "voice2")),
        (1, {}, ("voice1", "rest")),
        (2, {"rest": True, "voice_names": ["Rest", "rest"]}, ("Rest-2", "rest-3", "rest")),
        (1, {"labels": {"ann": [(0, 3)]}}, ("voice1", "ann")),
        (0, {"denoise": True}, ("speech", "noise")),
        (0, {"sources": 2}, ("source1", "source2")),
    ],
)
def test_separate_recording_yields_one_stem_per_name(
    voices, sources, voice_count, options, expected_names
):
    mixture = sources[:2, : 3 * SAMPLE_RATE]
    recording = Recording.from_array(mixture, SAMPLE_RATE)
    options = SeparationOptions(voices=voices[:voice_count], **options)
    analysis, blocks = separate_recording(recording, options)
    stems = unbraid.audio.join(blocks)
    assert analysis.stem_names == expected_names and len(stems) == len(expected_names)
    np.testing.assert_allclose(stems.sum(axis=0), mixture, atol=1e-4)
    with pytest.raises(FrozenInstanceError):
        analysis.stem_names = ()


def test_every_interface_separates_stereo_with_one_direction_by_voice(run_command, conversation):
    mixture = conversation.sum(axis=0)[: 12 * SAMPLE_RATE]
    write("corpus/talk.wav", [mixture, np.roll(mixture, 5)], SAMPLE_RATE)
    run_command("separate", "corpus/talk.wav", "-o", "single")
    run_command("batch", "separate", "corpus", "-o", "batch", "--jobs", "1")
    expected = unbraid.separate(*read("corpus/talk.wav"))
    for directory in ("single", "batch/talk"):
        stems = [read(path)[0] for path in sorted(Path(directory).glob("source*.wav"))]
        np.testing.assert_allclose(stems, expected, atol=1e-5)
    assert len(expected) == 2
    assert Path("single/turns.rttm").read_text() == Path("batch/talk/turns.rttm").read_text()
    with pytest.raises(UnbraidError, match="Only one direction"):
        unbraid.separate(*read("corpus/talk.wav"), spacing=0.2)


def test_every_interface_returns_the_same_stems(run_command, voices, sources):
    write("corpus/talk.wav", sources[:2].sum(axis=0), SAMPLE_RATE)
    voices[0].save("ann.voice")
    run_command("separate", "corpus/talk.wav", "--voice", "ann.voice", "-o", "single")
    run_command("batch", "separate", "corpus", "--voice", "ann.voice", "-o", "batch", "--jobs", "1")
    expected = unbraid.separate(*read("corpus/talk.wav"), voices[:1])
    for directory in ("single", "batch/talk"):
        stems = [read(f"{directory}/{name}.wav")[0] for name in ("ann", "rest")]
        np.testing.assert_allclose(stems, expected, atol=1e-5)


def test_separate_recording_issues_analysis_warnings(monkeypatch, sources):
    analyze_recording = NoiseSeparator.analyze_recording
    monkeypatch.setattr(
        NoiseSeparator,
        "analyze_recording",
        lambda *arguments: replace(analyze_recording(*arguments), warnings=("Example.",)),
    )
    with pytest.warns(UserWarning, match="Example"):
        unbraid.denoise(sources[0, :1000], SAMPLE_RATE)


def test_estimate_masks_separates_a_short_excerpt(voices, sources):
    estimator = MaskEstimator.from_voices(voices[:2])
    references = sources[:2, SAMPLE_RATE : 2 * SAMPLE_RATE]
    stft = estimator.make_stft(SAMPLE_RATE)
    spectra = stft.transform(references.sum(axis=0, keepdims=True))
    masks = estimator.estimate_masks(spectra, SAMPLE_RATE)
    np.testing.assert_allclose(masks.sum(axis=0), 1, atol=1e-5)
    stems = stft.inverse(masks * spectra, SAMPLE_RATE)
    assert (si_sdr(stems, references) - si_sdr(references.sum(axis=0), references)).mean() > 4
