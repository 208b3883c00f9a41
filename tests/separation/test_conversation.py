from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import audio, samples
from unbraid.diarization import read_labels
from unbraid.errors import UnbraidError
from unbraid.metrics import si_sdr

RATE = 16_000
APPEARANCE_ORDER = [1, 2, 0]  # of the rows of `conversation`


def read_stems(directory, *names):
    return np.stack([audio.read(Path(directory, f"{name}.wav"))[0] for name in names])


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def synthesize_music(duration_s):
    time_s = np.arange(duration_s * RATE) / RATE
    pitch_hz = 220 * 2 ** (np.random.default_rng(0).integers(12, size=2 * duration_s) / 12)
    phase = 2 * np.pi * pitch_hz.repeat(RATE // 2) * time_s
    return 0.1 * np.exp(-6 * (time_s % 0.5)) * sum(np.sin(n * phase) / n**2 for n in range(1, 6))


def test_separate_command_writes_tracks_and_turns_and_reruns_from_edited_turns(
    run_command, conversation
):
    audio.write("talk.wav", conversation.sum(axis=0), RATE)
    run_command("separate", "talk.wav", "-o", "out")
    assert list_names("out") == ["source1.wav", "source2.wav", "source3.wav", "turns.rttm"]
    stems = read_stems("out", "source1", "source2", "source3")
    assert si_sdr(stems, conversation[APPEARANCE_ORDER]).min() > 15
    np.testing.assert_allclose(stems.sum(axis=0), conversation.sum(axis=0), atol=1e-6)
    np.testing.assert_array_equal(stems, unbraid.separate(*audio.read("talk.wav")))

    rttm_path = Path("out/turns.rttm")
    rttm_path.write_text(edited := rttm_path.read_text().replace("source2", "Dr Cori"))
    run_command("separate", "talk.wav", "--labels", rttm_path, "-o", "out", "--force")
    assert si_sdr(read_stems("out", "source1", "Dr Cori", "source3"), stems).min() > 35
    assert rttm_path.read_text() == edited


def test_one_speaker_gives_one_track(sources):
    np.testing.assert_array_equal(unbraid.separate(sources[0], RATE), sources[:1])


@pytest.mark.parametrize(
    "signal",
    [
        np.zeros(1),
        np.zeros((2, 12 * RATE)),
        synthesize_music(12),
        np.random.default_rng(0).normal(0, 0.1, 40 * RATE),
    ],
    ids=["one sample", "silence", "music", "noise"],
)
def test_recording_without_speech_is_refused_by_every_interface(run_command, signal):
    with pytest.raises(UnbraidError, match="No speech"):
        unbraid.separate(signal, RATE)
    audio.write("corpus/a.wav", signal, RATE)
    assert "No speech" in run_command("separate", "corpus/a.wav", "-o", "out", fails=True)
    assert "No speech" in run_command("diarize", "corpus/a.wav", "-o", "out/a.rttm", fails=True)
    assert not Path("out").exists()
    assert "No speech" in run_command("batch", "separate", "corpus", "-o", "out", fails=True)


@pytest.mark.parametrize(
    "gains",
    [[[1, 1, 1]] * 2, [[1, 1, 1], [0.5] * 3, [-1] * 3], [[1, 0, 1], [0, 1, 0]]],
    ids=["equal channels", "three channels", "two speakers in one channel"],
)
def test_channels_that_do_not_distinguish_speakers_are_separated_by_voice(conversation, gains):
    images = np.transpose(gains)[:, :, None] * conversation[:, None]
    stems = unbraid.separate(images.sum(axis=0), RATE)
    assert si_sdr(stems.reshape(3, -1), images[APPEARANCE_ORDER].reshape(3, -1)).min() > 15


def test_panned_speakers_are_separated_by_direction_and_get_turns(run_command, conversation):
    images = np.array([[1, 0], [0.7, 0.7], [0, 1]])[:, :, None] * conversation[:, None]
    audio.write("panned.wav", images.sum(axis=0), RATE)
    run_command("separate", "panned.wav", "--sources", 5, "-o", "out")
    assert list_names("out") == ["source1.wav", "source2.wav", "source3.wav", "turns.rttm"]
    stems = read_stems("out", "source1", "source2", "source3")
    assert si_sdr(stems.reshape(3, -1), images.reshape(3, -1)).min() > 20
    assert list(read_labels(Path("out/turns.rttm"), "panned")) == ["source2", "source3", "source1"]


def test_short_stereo_is_separated_by_direction_whatever_the_turns(sources):
    first, second = sources[:2, : 3 * RATE // 2]
    images = np.array([[first, np.roll(first, 6)], [np.roll(second, 4), second]])
    assert si_sdr(unbraid.separate(images.sum(axis=0), RATE), images).min() > 6


def test_known_voices_name_their_speakers_and_others_get_further_tracks(conversation, voices):
    mixture = conversation.sum(axis=0)
    stems = unbraid.separate(mixture, RATE, [voices[2], voices[0]])
    assert si_sdr(stems, conversation[[2, 0, 1]]).min() > 15
    assert not stems[1, : 8 * RATE].any()  # while the other two take turns
    target, rest = unbraid.separate(mixture, RATE, [voices[0]], quality="best")
    assert si_sdr(target, conversation[0]) > 14
    np.testing.assert_allclose(target + rest, mixture, atol=1e-6)


def test_absent_voice_gets_a_silent_track_and_a_warning(conversation, voices):
    with pytest.warns(UserWarning, match="matches the voice voice1"):
        stems = unbraid.separate(conversation[1:].sum(axis=0), RATE, voices)
    assert len(stems) == 3 and not stems[0].any()


def test_long_fully_overlapped_mixture_is_masked_throughout(sources, voices):
    repeated = np.tile(sources[:2], 3)
    assert si_sdr(unbraid.separate(repeated.sum(axis=0), RATE, voices[:2]), repeated).min() > 8


def test_unlabelled_speech_is_separated_among_the_labelled_speakers(run_command, conversation):
    audio.write("talk.wav", conversation[1:].sum(axis=0), RATE)
    Path("labels.txt").write_text("0.4\t5\tjohn\n5.5\t8.6\tcori\n")
    run_command("separate", "talk.wav", "--labels", "labels.txt", "-o", "out")
    assert si_sdr(read_stems("out", "john", "cori"), conversation[1:]).min() > 10


def test_denoise_moves_the_background_to_a_last_track(conversation):
    noise = np.random.default_rng(0).normal(0, 0.015, conversation.shape[1])
    mixture, references = conversation.sum(axis=0) + noise, conversation[APPEARANCE_ORDER]
    stems = unbraid.separate(mixture, RATE, denoise=True)
    np.testing.assert_allclose(stems.sum(axis=0), mixture, atol=1e-6)
    gains = si_sdr(stems[:3], references) - si_sdr(unbraid.separate(mixture, RATE), references)
    assert gains.mean() > 1.5 and si_sdr(stems[3], noise) > 3


def test_voices_labels_and_directions_work_without_the_download(
    run_command, conversation, voices, offline
):
    with pytest.warns(UserWarning, match="without turns"):
        stems = unbraid.separate(conversation[1:, : 12 * RATE].sum(axis=0), RATE, voices[1:])
    assert si_sdr(stems, conversation[1:, : 12 * RATE]).min() > 10
    with pytest.warns(UserWarning, match="No turns"):
        assert len(unbraid.separate(conversation[1:, : 12 * RATE], RATE)) == 2
    audio.write("talk.wav", conversation.sum(axis=0), RATE)
    run_command("separate", "talk.wav", "--labels", samples.CONVERSATION_TURNS, "-o", "out")
    assert si_sdr(read_stems("out", "ljspeech", "john", "cori"), conversation).min() > 15
    assert "could not be downloaded" in run_command("separate", "talk.wav", "-o", "new", fails=True)
