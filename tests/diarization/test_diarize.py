import sys
from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import audio, samples
from unbraid.diarization import read_labels, segmentation
from unbraid.diarization.turns import group_turns
from unbraid.errors import UnbraidError
from unbraid.metrics.diarization import compute_diarization_errors

RATE = 16_000
TRUE_TURNS = read_labels(samples.CONVERSATION_TURNS, "conversation")


def compute_der(turns, expected=TRUE_TURNS):
    return compute_diarization_errors(group_turns(turns), expected).der


def test_diarize_audio_finds_speakers_and_overlaps_in_order_of_appearance(conversation):
    turns = unbraid.diarize_audio(conversation.sum(axis=0), RATE)
    assert list(group_turns(turns)) == ["source1", "source2", "source3"]
    assert compute_der(turns) < 0.06
    assert sum(turn.start < 9.4 < turn.end for turn in turns) == 2


@pytest.mark.parametrize(
    ("transform", "sample_rate"),
    [
        (lambda mixture: audio.resample(mixture, RATE, 8_000), 8_000),
        (lambda mixture: [1e-4 * mixture + 0.01, -1e-4 * mixture], RATE),
        (lambda mixture: np.outer([0, 0, 1], audio.resample(mixture, RATE, 44_100)), 44_100),
    ],
    ids=["telephone", "quiet, offset and in opposite phases", "one live channel of three"],
)
def test_diarize_audio_is_robust_to_the_channel(conversation, transform, sample_rate):
    turns = unbraid.diarize_audio(transform(conversation.sum(axis=0)), sample_rate)
    assert len(group_turns(turns)) == 3 and compute_der(turns) < 0.08


@pytest.mark.parametrize("duration_s", [1, 10, 30.401, 32.8, 32.9, 45])
def test_one_speaker_is_found_up_to_the_end_at_any_length(duration_s):
    speech = np.resize(audio.read(samples.TALKERS[1].enrolment)[0], round(duration_s * RATE))
    turns = unbraid.diarize_audio(speech, RATE)
    assert {turn.speaker for turn in turns} == {"source1"}
    assert duration_s - 0.8 < turns[-1].end <= duration_s


def test_sources_merges_speakers_but_never_invents_one(conversation):
    mixture = conversation.sum(axis=0)
    assert len(group_turns(unbraid.diarize_audio(mixture, RATE, sources=2))) == 2
    with pytest.warns(UserWarning, match="sources is 5, but 3 speaker"):
        assert len(group_turns(unbraid.diarize_audio(mixture, RATE, sources=5))) == 3
    with pytest.raises(UnbraidError, match="from 1 to 16, got 17"):
        unbraid.diarize_audio(mixture, RATE, sources=17)


def test_diarize_command_writes_the_turns_of_the_library(run_command, conversation):
    audio.write("my talk.wav", conversation.sum(axis=0)[: 12 * RATE], RATE)
    assert run_command("diarize", "my talk.wav", "-o", "turns.rttm") == "turns.rttm\n"
    assert Path("turns.rttm").read_text().startswith("SPEAKER my_talk 1 ")
    expected = group_turns(unbraid.diarize_audio(*audio.read("my talk.wav")))
    written = read_labels(Path("turns.rttm"), "my talk")
    assert compute_diarization_errors(written, expected, collar_s=0).der < 1e-6


def test_segmentation_loads_from_a_directory_without_the_hub(sources, tmp_path, request):
    (tmp_path / "model.onnx").symlink_to(segmentation.MODEL_FILE.fetch_path(remedy=""))
    request.getfixturevalue("offline")
    assert unbraid.diarize_audio(sources[0], RATE, segmentation=tmp_path)
    with pytest.raises(UnbraidError, match=r"could not be downloaded.*UNBRAID_SEGMENTATION"):
        unbraid.diarize_audio(sources[0], RATE)
    with pytest.raises(UnbraidError, match="not the segmentation model"):
        unbraid.diarize_audio(sources[0], RATE, segmentation=__file__)


def test_missing_onnxruntime_is_reported_in_one_line(sources, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UnbraidError, match=r"onnxruntime.*Python 3\.14"):
        unbraid.diarize_audio(sources[0], RATE)
