"""Speech recognition of short clips with Whisper (Radford et al., 2022), run by faster-whisper.

Whisper always encodes 30 s, so the clips of one speaker are packed into shared windows, with
silence between them. Whisper's word alignment then assigns each word to its clip.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import parallel
from ..errors import UnbraidError
from ..files import PathLike
from .checkpoints import resolve_checkpoint

SAMPLE_RATE = 16_000
WINDOW_S = 30

_GAP_S, _TAIL_S = 0.6, 0.2
_BEAM_SIZE = 5
_TOKENS_PER_S, _MAX_TOKEN_COUNT = 25, 440  # scripts such as Devanagari take a token per letter
_MAX_COMPRESSION_RATIO = 2.4  # above it the decoder is repeating itself, by Whisper's own criterion
_MAX_WORD_S, _MAX_LETTER_S = 0.5, 0.06  # of sound: a word's allowance, and that of each letter
_FRAME_S, _SOUND_POWER = 0.02, 0.1  # a frame is sound from this fraction of its clip's mean power
_MIN_DETECTION_S, _MIN_LANGUAGE_PROBABILITY = 5.0, 0.7
_OPENING_MARKS, _CLOSING_MARKS = "\"'“¿¡([{-", "\"'.。,，!！?？:：”)]}、"


class Word(NamedTuple):
    text: str
    """With its punctuation, and a leading space if its language separates words."""
    start_s: float
    end_s: float


def join_words(words: Iterable[Word]) -> str:
    """Return the text of `words` on one line, or an empty string if it is only punctuation."""
    text = " ".join("".join(word.text for word in words).split())
    return text if any(map(str.isalnum, text)) else ""


class Recognizer:
    """A loaded Whisper model. The parameters are those of `transcribe_audio`."""

    def __init__(
        self, whisper: PathLike | None = None, language: str | None = None, device: str = "cpu"
    ) -> None:
        directory = resolve_checkpoint(whisper)
        from faster_whisper import WhisperModel

        device_type, _, device_index = device.partition(":")
        try:
            with parallel.limit_blas_threads() as thread_count:
                self._model = WhisperModel(
                    str(directory),
                    device=device_type,
                    device_index=int(device_index or 0),
                    compute_type="int8",
                    cpu_threads=thread_count,
                )
        except Exception as error:  # the tokenizers library raises the base class
            raise UnbraidError(
                f"The Whisper model in {directory} cannot run on {device!r} ({error}); "
                "check `whisper` and `device`."
            ) from error
        languages = self._model.supported_languages
        if language is not None and language not in languages:
            raise UnbraidError(f"`language` is {language!r}; give one of {', '.join(languages)}.")
        self._language = languages[0] if len(languages) == 1 else language

    def recognize_clips(
        self, clips: Iterable[np.ndarray], default_language: str | None = None
    ) -> Iterator[tuple[list[Word], str]]:
        """Yield the words and the language of each of one speaker's `clips`.

        A clip is (samples,) at `SAMPLE_RATE`, at most `WINDOW_S` long, and its words' times count
        from its start. Unless it was given, the language is detected in each window. A window that
        is too short or unclear for that keeps the previous one, which starts as `default_language`.
        """
        language = default_language
        for pack in _pack_clips(clips):
            word_lists, language = self._recognize_pack(pack, language)
            for words in word_lists:
                yield words, language

    def _recognize_pack(
        self, clips: list[np.ndarray], previous_language: str | None
    ) -> tuple[list[list[Word]], str]:
        from faster_whisper.audio import pad_or_trim
        from faster_whisper.transcribe import get_compression_ratio

        samples, spans_s = _concatenate_clips(clips)
        features = self._model.feature_extractor(pad_or_trim(samples, WINDOW_S * SAMPLE_RATE))
        encoding = self._model.encode(pad_or_trim(features))
        duration_s = len(samples) / SAMPLE_RATE
        language = self._language or self._detect_language(encoding, duration_s, previous_language)
        words = self._decode_words(encoding, duration_s, language)
        if get_compression_ratio(join_words(words)) > _MAX_COMPRESSION_RATIO:
            words = self._decode_words(encoding, duration_s, language, no_repeat_ngram_size=4)
        word_lists = _assign_words(words, spans_s)
        # Whisper can stop early, or skip a passage that repeats an earlier one.
        skipped = [n for n, clip in enumerate(clips) if _has_skipped_speech(clip, word_lists[n])]
        groups = [skipped] if len(skipped) < len(clips) else [skipped[::2], skipped[1::2]]
        for group in filter(None, groups if len(clips) > 1 else []):
            retried, _ = self._recognize_pack([clips[index] for index in group], language)
            for index, clip_words in zip(group, retried, strict=True):
                word_lists[index] = clip_words
        return word_lists, language

    def _detect_language(self, encoding: Any, duration_s: float, previous: str | None) -> str:
        [[(token, probability), *_]] = self._model.model.detect_language(encoding)
        is_reliable = duration_s >= _MIN_DETECTION_S and probability >= _MIN_LANGUAGE_PROBABILITY
        return previous if previous and not is_reliable else token.strip("<|>")

    def _decode_words(
        self, encoding: Any, duration_s: float, language: str, no_repeat_ngram_size: int = 0
    ) -> list[Word]:
        """Return the words of a window by beam search, which unlike sampling is reproducible."""
        from faster_whisper.tokenizer import Tokenizer
        from faster_whisper.transcribe import get_suppressed_tokens, merge_punctuations

        model = self._model
        tokenizer = Tokenizer(
            model.hf_tokenizer, model.model.is_multilingual, "transcribe", language
        )
        [result] = model.model.generate(
            encoding,
            [model.get_prompt(tokenizer, [], without_timestamps=True)],
            beam_size=_BEAM_SIZE,
            no_repeat_ngram_size=no_repeat_ngram_size,
            max_length=min(round(_TOKENS_PER_S * (duration_s + 1)), _MAX_TOKEN_COUNT),
            suppress_tokens=get_suppressed_tokens(tokenizer, [-1]),
        )
        if not (tokens := [token for token in result.sequences_ids[0] if token < tokenizer.eot]):
            return []
        frame_count = max(round(duration_s * model.frames_per_second), model.frames_per_second)
        [alignment] = model.find_alignment(tokenizer, [tokens], encoding, frame_count)
        merge_punctuations(alignment, _OPENING_MARKS, _CLOSING_MARKS)
        return [
            Word(entry["word"], float(entry["start"]), float(entry["end"]))
            for entry in alignment
            if entry["word"]
        ]


def _pack_clips(clips: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Yield runs of consecutive `clips` that fit one window, with the gaps between them."""
    pack: list[np.ndarray] = []
    for clip in clips:
        duration_s = sum(map(len, [*pack, clip])) / SAMPLE_RATE + _GAP_S * len(pack)
        if pack and duration_s > WINDOW_S:
            yield pack
            pack = []
        pack.append(clip)
    if pack:
        yield pack


def _concatenate_clips(clips: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return `clips` with gaps between them at a standard level, and their (clips, 2) spans."""
    gap = np.zeros(round(_GAP_S * SAMPLE_RATE), np.float32)
    samples = np.concatenate([part for clip in clips for part in (gap, clip)][1:])
    lengths = np.array([len(clip) for clip in clips])
    ends = np.cumsum(lengths + len(gap)) - len(gap)
    gain = 0.1 / (float(samples.std(dtype=np.float64)) or 1)
    return samples * np.float32(gain), np.column_stack([ends - lengths, ends]) / SAMPLE_RATE


def _has_skipped_speech(clip: np.ndarray, words: list[Word]) -> bool:
    """Return whether `clip` has more sound between two of its `words` than a word would take."""
    frame_size = round(_FRAME_S * SAMPLE_RATE)
    frames = np.pad(clip, (0, -len(clip) % frame_size)).reshape(-1, frame_size)
    powers = frames.var(axis=1, dtype=np.float64)
    sound_times_s = np.flatnonzero(powers > _SOUND_POWER * powers.mean()) * _FRAME_S
    starts = sound_times_s.searchsorted([0, *(word.start_s for word in words[1:]), np.inf])
    # Digits are spoken as whole words.
    letter_counts = [len(w.text) + 5 * sum(map(str.isdigit, w.text)) for w in words] or [0]
    allowances_s = _MAX_WORD_S + _MAX_LETTER_S * np.array(letter_counts)
    return bool((np.diff(starts) * _FRAME_S > allowances_s).any())


def _assign_words(words: list[Word], spans_s: np.ndarray) -> list[list[Word]]:
    """Return the `words` that overlap each of `spans_s` most, with times from its start."""
    word_lists: list[list[Word]] = [[] for _ in spans_s]
    for word in words:
        overlaps_s = np.minimum(spans_s[:, 1], word.end_s) - np.maximum(spans_s[:, 0], word.start_s)
        # A clip ends in silence, in which Whisper may place the first word of the next one.
        first = min(spans_s[:, 1].searchsorted(word.start_s + _TAIL_S), len(spans_s) - 1)
        index = int(first + overlaps_s[first:].argmax())
        start_s, end_s = np.clip([word.start_s, word.end_s], *spans_s[index]) - spans_s[index, 0]
        word_lists[index].append(Word(word.text, float(start_s), float(end_s)))
    return word_lists
