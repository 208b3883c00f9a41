import json
import re
from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import audio
from unbraid.diarization import Turn
from unbraid.samples import TALKERS
from unbraid.separation.separator import RecordingAnalysis
from unbraid.spans import contains_times
from unbraid.transcription import Recognizer, transcribe_stems
from unbraid.transcription.checkpoints import resolve_checkpoint
from unbraid.transcription.recognizer import Word, _assign_words, join_words

WHISPER = "openai/whisper-tiny"
SAMPLE_RATE = 16_000


def split_words(text):
    return re.findall(r"[a-z]+", text.lower())


def compute_recall(text, expected):
    return np.isin(split_words(expected), split_words(text)).mean()


class ClipRecorder:
    """A recognizer that stores its clips, and hears one word in each."""

    def __init__(self):
        self.clips = []

    def recognize_clips(self, clips, default_language):
        for clip in clips:
            self.clips.append(clip)
            yield [Word(" word", 0.3, 0.5)], "en"


def test_recognize_clips_assigns_words_to_their_clips():
    clips = [audio.read(speaker.speech)[0] * 1e-3 for speaker in TALKERS[:2]]
    results = Recognizer(WHISPER).recognize_clips(clips)
    for (words, language), speaker in zip(results, TALKERS[:2], strict=True):
        found, expected = split_words(join_words(words)), split_words(speaker.sentence)
        assert language == "en" and found[-1] == expected[-1]
        assert abs(len(found) - len(expected)) <= 1 and words[0].start_s < 0.5
        assert compute_recall(join_words(words), speaker.sentence) > 0.8


def test_assign_words_moves_word_from_trailing_silence_to_next_clip():
    words = [Word(" Bertie,", 1.35, 1.6), Word(" any", 1.83, 1.93), Word(" good", 1.93, 2.75)]
    word_lists = _assign_words(words, np.array([[0, 2], [2.6, 4]]))
    assert list(map(join_words, word_lists)) == ["Bertie,", "any good"]


def test_command_keeps_both_sides_of_overlap_and_matches_python_call(run_command, voices):
    first, second = (audio.read(speaker.speech)[0] for speaker in TALKERS[:2])
    offset = len(first) - 2 * SAMPLE_RATE
    mixture = np.pad(first, (0, offset + len(second) - len(first))) + np.pad(second, (offset, 0))
    names = {"<i>ann": voices[0], "bo": voices[1]}
    for name, voice in names.items():
        voice.save(f"{name}.voice")
    audio.write("talk.wav", mixture, SAMPLE_RATE)
    options = "--voice", "<i>ann.voice", "--voice", "bo.voice", "--whisper", WHISPER
    run_command("separate", "talk.wav", *options, "--transcribe", "--report", "-o", "out")

    cues = unbraid.transcribe_audio(mixture, SAMPLE_RATE, voices=names, whisper=WHISPER)
    records = json.loads(Path("out/transcript.json").read_text("utf-8"))
    assert [unbraid.Cue(**record) for record in records] == cues
    for name, speaker in zip(names, TALKERS, strict=False):
        text = " ".join(cue.text for cue in cues if cue.speaker == name)
        assert compute_recall(text, speaker.sentence) > 0.7
    assert min(c.start for c in cues if c.speaker == "bo") < len(first) / SAMPLE_RATE - 1
    assert f"<v &lt;i&gt;ann>{cues[0].text}" in Path("out/transcript.vtt").read_text("utf-8")
    page = Path("out/report.html").read_text("utf-8")
    assert page.count('class="cue"') == len(cues) and "<i>" not in page
    assert f'data-track="1" data-start="{cues[-1].start}"' in page


def test_transcribe_stems_passes_only_turns_and_splits_long_one_at_pause():
    times_s = np.arange(90 * 8000) / 8000
    is_pause = contains_times([(31, 31.4), (55, 55.4)], times_s)
    stem = np.random.default_rng(0).normal(0, 0.1, len(times_s)) * ~is_pause
    turns = Turn("stranger", 1, 2), Turn("stranger", 10, 75), Turn("stranger", 95, 99)
    analysis = RecordingAnalysis(stem_names=("rest",), turns=turns)
    recorder, stems = ClipRecorder(), [audio.Recording.from_array(stem, 8000)]
    cues = transcribe_stems(stems, analysis, recorder, "talk")
    expected_s = [(1, 2), (10, 31.2), (31.2, 55.2), (55.2, 75)]
    np.testing.assert_allclose([(cue.start, cue.end) for cue in cues], expected_s, atol=0.11)
    assert sum(map(len, recorder.clips)) == (1.5 + 65.5) * SAMPLE_RATE


def test_transcribe_stems_finds_turns_if_method_gave_none(sources):
    speech = np.pad(sources[0, : 2 * SAMPLE_RATE], 3 * SAMPLE_RATE)
    stems = [audio.Recording.from_array(stem, SAMPLE_RATE) for stem in (speech, 0 * speech)]
    analysis = RecordingAnalysis(stem_names=("ann", "bo"), speaker_names=("ann", "bo"))
    [cue] = transcribe_stems(stems, analysis, ClipRecorder(), "talk")
    assert cue.speaker == "ann" and (cue.start, cue.end) == pytest.approx((3, 5), abs=0.4)


def test_resolve_checkpoint_converts_once_and_accepts_converted_directory(capsys):
    directory = resolve_checkpoint(WHISPER)
    capsys.readouterr()
    assert resolve_checkpoint(WHISPER) == resolve_checkpoint(directory) == directory
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--language", "klingon"], "--language is 'klingon'; give one of"),
        (["--whisper", "small"], "not a directory"),
        (["--whisper", "."], "holds no model"),
        (["--whisper", "damaged"], "could not be converted"),
        (["--device", "abacus"], "cannot run on 'abacus'"),
    ],
)
def test_command_rejects_invalid_recognizer_before_writing(run_command, sources, options, message):
    audio.write("talk.wav", sources[0], SAMPLE_RATE)
    Path("damaged").mkdir()
    Path("damaged/model.safetensors").write_text("no weights")
    command = "separate", "talk.wav", "-o", "out", "--whisper", WHISPER, *options
    assert message in run_command(*command, "--transcribe", fails=True)
    assert "for --transcribe" in run_command(*command, fails=True)
    assert not Path("out").exists()
