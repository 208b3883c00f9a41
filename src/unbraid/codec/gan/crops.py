"""Random crops of a corpus of any size, read as they are needed."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ... import progress
from ...audio import resample
from ...corpus.utterance import Entry, Utterance, iter_valid_utterances
from ...errors import UnbraidError
from ..loudness import db_to_amplitude, estimate_normalization

SEGMENT_S = 4.0  # long enough to estimate the speech level
REUSE_INTERVAL = 16
GAIN_STD_DB = 2.0
_MAX_ATTEMPTS = 200


class Clip(NamedTuple):
    utterance: Utterance
    duration_s: float


def measure_durations(corpus: Iterable[Entry]) -> list[Clip]:
    """Return each entry of `corpus` with its duration. Unreadable entries get a warning."""
    entries, clips = list(iter_valid_utterances(corpus)), []
    for entry in progress.track(entries, "Reading the corpus", len(entries)):
        try:
            recording = entry.open()
            sample_count = recording.expected_sample_count or sum(
                b.shape[1] for b in recording.blocks()
            )
            clips.append(Clip(entry, sample_count / recording.rate))
        except (UnbraidError, OSError) as error:
            warnings.warn(f"Skipped: {error}", stacklevel=1)
    if not clips:
        raise UnbraidError("No recording of the corpus could be read; see the warnings above.")
    return clips


class SegmentSampler:
    """Samples mono segments of a few seconds, normalized to the standard loudness."""

    def __init__(
        self, clips: Sequence[Clip], sample_rate: int, min_duration_s: float = 0.0
    ) -> None:
        self._clips, self.sample_rate, self.duration_s = (
            clips,
            sample_rate,
            max(SEGMENT_S, min_duration_s),
        )
        self._ends_s = np.cumsum([clip.duration_s for clip in clips])

    def draw_segment(self, rng: np.random.Generator) -> np.ndarray:
        """Return up to `duration_s` of audio (samples,), sampled uniformly over the corpus."""
        for _ in range(_MAX_ATTEMPTS):
            clip = self._clips[np.searchsorted(self._ends_s, rng.uniform(0, self._ends_s[-1]))]
            start_s = clip.utterance.start_s + rng.uniform(
                0, max(0, clip.duration_s - self.duration_s)
            )
            end_s = start_s + min(self.duration_s, clip.duration_s)
            try:
                recording = replace(clip.utterance, start_s=start_s, end_s=end_s).open()
                audio = recording.read()[None, rng.integers(recording.channels)]
            except (UnbraidError, OSError) as error:
                warnings.warn(f"Skipped: {error}", stacklevel=1)  # Python shows each only once
                continue
            if audio.any():
                normalization = estimate_normalization([audio], recording.rate, constant=True)
                return resample(normalization.apply(audio)[0], recording.rate, self.sample_rate)
        raise UnbraidError("Nearly all of the corpus is silent or unreadable; give speech.")


class CropSampler:
    """Samples a process's batches, reusing a segment for crops `REUSE_INTERVAL` steps apart."""

    def __init__(
        self, segments: SegmentSampler, batch_size: int, sample_count: int, seed_key: Sequence[int]
    ) -> None:
        self._batch_size, self._crop_length = batch_size, sample_count
        self._reuse_count = round(segments.duration_s * segments.sample_rate / sample_count)

        @lru_cache(2 * REUSE_INTERVAL * batch_size)
        def read_segment(*indices: int) -> np.ndarray:
            audio = segments.draw_segment(np.random.default_rng([*seed_key, *indices]))
            return np.pad(audio, (0, max(0, sample_count - len(audio))))

        self._read_segment = read_segment

    def draw_batch(self, step: int, rng: np.random.Generator) -> np.ndarray:
        """Return the (batch, samples) crops for `step`, with random gain and polarity."""
        cycle, slot = divmod(step, REUSE_INTERVAL)
        crops = np.empty((self._batch_size, self._crop_length), np.float32)
        for row, crop in enumerate(crops):
            # The offset by `row` staggers the steps at which rows read a new segment.
            audio = self._read_segment(slot, row, (cycle + row) // self._reuse_count)
            start = rng.integers(len(audio) - len(crop) + 1)
            crop[:] = audio[start : start + len(crop)] * rng.choice([-1, 1])
        return crops * db_to_amplitude(rng.normal(0, GAIN_STD_DB, len(crops)))
