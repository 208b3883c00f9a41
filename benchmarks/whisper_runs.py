"""Whisper on whole tracks and on their turns. Results are cached on disk, by their audio."""

from functools import cache

from common import SAMPLE_RATE, get_disk_cache

from unbraid import audio
from unbraid.separation.separator import RecordingAnalysis
from unbraid.transcription import Recognizer, transcribe_stems
from unbraid.transcription.checkpoints import resolve_checkpoint

memory = get_disk_cache()
load_recognizer = cache(lambda whisper: Recognizer(whisper, "en"))


@cache
def load_faster_whisper(whisper):
    from faster_whisper import WhisperModel

    return WhisperModel(str(resolve_checkpoint(whisper)), device="cpu", compute_type="int8")


@memory.cache
def run_faster_whisper(whisper, samples, sample_rate, *, word_timestamps):
    """Return the segments of a whole track, from the library's own loop and speech detection."""
    segments, _ = load_faster_whisper(whisper).transcribe(
        audio.resample(samples, sample_rate, SAMPLE_RATE),
        language="en",
        vad_filter=True,
        word_timestamps=word_timestamps,
        condition_on_previous_text=False,
    )
    return list(segments)


def transcribe_turns(whisper, tracks, sample_rate, names, turns):
    """Return the text of each of `names`, from its `turns` in its one of `tracks`."""
    stems = [audio.Recording.from_array(track, sample_rate) for track in tracks]
    analysis = RecordingAnalysis(stem_names=names, turns=turns)
    cues = transcribe_stems(stems, analysis, load_recognizer(whisper), "the call")
    return [" ".join(cue.text for cue in cues if cue.speaker == name) for name in names]


transcribe_turns_cached = memory.cache(transcribe_turns)
