"""Transcribing each speaker's turns from their separated track."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import progress
from ..audio import Recording, collect_blocks, iter_excerpts, resample_blocks
from ..diarization import NoSpeechError, Turn, diarize_recording
from ..diarization.turns import group_turns, sum_durations
from ..diarization.windows import downmix
from ..errors import UnbraidError
from ..files import PathLike
from ..separation.options import SeparationOptions
from ..separation.selection import separate_recording
from ..separation.separator import RecordingAnalysis
from ..separation.voice import Voice
from ..spans import Span, merge_spans
from .cues import Cue, build_cues
from .recognizer import SAMPLE_RATE, WINDOW_S, Recognizer, Word

_MARGIN_S = 0.25  # turns often begin a little late and end a little early
_PAUSE_SAMPLE_COUNT = SAMPLE_RATE // 10


def transcribe_audio(
    audio: ArrayLike,
    sample_rate: int,
    *,
    voices: Mapping[str, Voice] | None = None,
    sources: int | None = None,
    whisper: PathLike | None = None,
    language: str | None = None,
    device: str = "cpu",
    segmentation: PathLike | None = None,
) -> list[Cue]:
    """Return who says what in (samples,) or (channels, samples) `audio`, in order of start.

    The speakers are separated first, so both sides of an overlap are transcribed.

    Parameters
    ----------
    voices : dict of Voice, optional
        By name. Other speakers are source1, source2, ...
    sources : int, optional
        Without voices: the number of speakers.
    whisper : str or path, optional
        A Whisper model's hub name or directory, in the format of transformers or CTranslate2.
    language : str, optional
        A code such as "en". By default it is detected for each speaker.
    device : str
        Where Whisper runs: "cpu", "cuda" or "cuda:N".
    segmentation : path, optional
        A directory with the segmentation model, which is otherwise downloaded once.
    """
    voices = voices or {}
    if not isinstance(voices, Mapping) or not all(isinstance(v, Voice) for v in voices.values()):
        raise UnbraidError('voices must map names to Voice, as in {"alice": Voice.load(path)}.')
    recording = Recording.from_array(audio, sample_rate)
    options = SeparationOptions(
        voices=list(voices.values()),
        voice_names=list(voices),
        sources=sources,
        segmentation=segmentation,
    )
    recognizer = Recognizer(whisper, language, device)
    analysis, blocks = separate_recording(recording, options)
    stems = [
        Recording.from_array(stem, sample_rate, name)
        for name, stem in zip(
            analysis.stem_names, collect_blocks(blocks, np.shape(audio)[-1]), strict=True
        )
    ]
    return transcribe_stems(stems, analysis, recognizer, recording.name, segmentation)


def transcribe_stems(
    stems: Sequence[Recording],
    analysis: RecordingAnalysis,
    recognizer: Recognizer,
    recording_name: str,
    segmentation: PathLike | None = None,
) -> list[Cue]:
    """Return the cues of the speakers' turns in `stems`, which `analysis` separated.

    If the method found no turns for a speaker, the model `segmentation` finds them in the stem.
    """
    spans_by_speaker = group_turns(analysis.turns)
    if analysis.windows is None:
        for index, name in enumerate(analysis.stem_names[: len(analysis.speaker_names)]):
            if name not in spans_by_speaker:
                spans_by_speaker[name] = _find_speech(stems[index], segmentation)
    durations_s = {name: sum_durations(spans) for name, spans in spans_by_speaker.items()}
    cues: list[Cue] = []
    with progress.show_bar("Transcribing", sum(durations_s.values())) as update_progress:
        # The speaker with the most speech sets the language of those who have too little.
        for name in sorted(durations_s, key=durations_s.__getitem__, reverse=True):
            stem = stems[analysis.get_stem_index(name)]
            clips, clips_ahead = itertools.tee(_iter_clips(stem, name, spans_by_speaker[name]))
            results = recognizer.recognize_clips(
                (samples for _, _, samples in clips_ahead), cues[0].language if cues else None
            )
            for (turn, offset_s, _), (words, language) in zip(clips, results, strict=True):
                shifted = [Word(w.text, w.start_s + offset_s, w.end_s + offset_s) for w in words]
                cues += build_cues(turn, shifted, language)
                update_progress(turn.end - turn.start)
    if not cues:
        warnings.warn(f"No words were recognized in {recording_name}.", stacklevel=1)
    return sorted(cues, key=lambda cue: (cue.start, cue.end))


def _find_speech(stem: Recording, segmentation: PathLike | None) -> list[Span]:
    try:
        return [(turn.start, turn.end) for turn in diarize_recording(stem, 1, segmentation).turns]
    except NoSpeechError:
        return []


def _iter_clips(
    stem: Recording, speaker: str, spans: Sequence[Span]
) -> Iterator[tuple[Turn, float, np.ndarray]]:
    """Yield each turn, the time at which its clip starts, and the clip, which has margins.

    A turn that exceeds Whisper's window is split at its quietest points.
    """
    max_count = WINDOW_S * SAMPLE_RATE
    turns_s = merge_spans(spans, 2 * _MARGIN_S)
    bounds = ((turns_s + np.array([-_MARGIN_S, _MARGIN_S])) * SAMPLE_RATE).clip(0).astype(int)
    chunks = [
        (index, start, min(start + max_count // 2, end))
        for index, (first, end) in enumerate(bounds.tolist())
        for start in range(first, end, max_count // 2)
    ]
    mono = (downmix(block)[None] for block in stem.blocks())
    blocks = resample_blocks(mono, stem.rate, SAMPLE_RATE)
    excerpts = zip(chunks, iter_excerpts(blocks, (chunk[1:] for chunk in chunks)), strict=False)
    for index, group in itertools.groupby(excerpts, lambda pair: pair[0][0]):
        (start_s, end_s), offset_s = turns_s[index].tolist(), bounds[index, 0] / SAMPLE_RATE
        for clip in _split_at_pauses((excerpt[0] for _, excerpt in group), max_count):
            clip_end_s = offset_s + len(clip) / SAMPLE_RATE
            turn = Turn(speaker, float(max(start_s, offset_s)), float(min(end_s, clip_end_s)))
            if clip.any() and turn.end > turn.start:
                yield turn, float(offset_s), clip
            offset_s = clip_end_s


def _split_at_pauses(chunks: Iterator[np.ndarray], max_count: int) -> Iterator[np.ndarray]:
    """Yield the samples of `chunks` in clips of at most `max_count`, cut where it is quietest."""
    buffer = np.zeros(0, np.float32)
    for chunk in chunks:
        buffer = np.concatenate([buffer, chunk])
        while len(buffer) > max_count:
            frames = buffer[max_count // 2 : max_count].reshape(-1, _PAUSE_SAMPLE_COUNT)
            powers = np.convolve(frames.var(axis=1, dtype=np.float64), [1, 2, 1], "valid")
            cut = max_count // 2 + round((powers.argmin() + 1.5) * _PAUSE_SAMPLE_COUNT)
            yield buffer[:cut]
            buffer = buffer[cut:]
    yield buffer
