"""Selection of a bounded sample of enrollment speech from recordings of any length."""

import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..audio import Recording, iter_chunks, resample_blocks
from .recipe import SAMPLE_RATE

SEGMENT_SAMPLES = 1 << 14  # about a second
MAX_SEGMENTS = 300  # more takes longer and separates no better
STORED_SEGMENTS = 90
PAUSE_POWER = 1e-3  # relative to the mean
_OUTLIER_POWER = 10  # relative to the reference level of a recording
_MODULATION_FRAME_SAMPLES = 512
_MIN_MODULATION = 10  # power ratio of a segment's loud to its quiet frames; speech exceeds it
_SILENT_POWER = 1e-60  # the gain that anything quieter needs would overflow float32


@dataclass(frozen=True)
class Enrollment:
    speech: np.ndarray
    """Segments in input order, at `SAMPLE_RATE`, with each recording scaled to unit power.
    Outliers, such as a bump on the microphone, are first attenuated to the level of the speech."""
    bandwidth_hz: float


def sample_enrollment_speech(recordings: Iterable[Recording]) -> Enrollment:
    """Draw up to `MAX_SEGMENTS` active segments from `recordings` by reservoir sampling."""
    rng = np.random.default_rng(0)
    reservoir: list[tuple[float, int, int, np.ndarray]] = []  # key, position, recording, samples
    levels, sample_rates = [], []
    positions = itertools.count()
    for index, recording in enumerate(recordings):
        meter = _LevelMeter()
        blocks = resample_blocks(recording.blocks("Sampling speech"), recording.rate, SAMPLE_RATE)
        for chunk in iter_chunks(blocks, SEGMENT_SAMPLES):
            # The loudest channel, because a mean of the channels could cancel.
            channel = chunk[chunk.var(axis=1, dtype=np.float64).argmax()]
            if meter.measure_segment(channel):
                push = heapq.heappush if len(reservoir) < MAX_SEGMENTS else heapq.heappushpop
                push(reservoir, (rng.random(), next(positions), index, channel - channel.mean()))
        levels.append(meter.compute_levels())
        sample_rates.append(recording.rate)

    segments, segment_sample_rates = [], []
    for _, _, index, segment in sorted(reservoir, key=lambda entry: entry[1]):
        reference_power, mean_power = levels[index]
        power = float(segment.var(dtype=np.float64))
        relative_power = _limit_outliers(power, reference_power) / mean_power
        if relative_power > PAUSE_POWER:
            segments.append(segment * np.float32(np.sqrt(relative_power / power)))
            segment_sample_rates.append(sample_rates[index])
    if not segments:
        return Enrollment(np.zeros(0, np.float32), SAMPLE_RATE / 2)
    bandwidth_hz = min(float(np.median(segment_sample_rates)), SAMPLE_RATE) / 2
    return Enrollment(np.concatenate(segments), bandwidth_hz)


class _LevelMeter:
    """Measures the speech level of one recording so that a few loud segments do not affect it."""

    def __init__(self) -> None:
        self._powers: list[float] = []
        self._modulated_powers: list[float] = []
        self._total_power = 0.0

    def measure_segment(self, segment: np.ndarray) -> bool:
        """Record the power of `segment`; return False if it is certainly a pause."""
        power = float(segment.var(dtype=np.float64))
        self._powers.append(power)
        self._total_power += power
        rounding_power = 1e-10 * float(segment[0]) ** 2  # what a constant leaves
        if power <= max(rounding_power, _SILENT_POWER):
            return False
        frames = np.array_split(segment, len(segment) // _MODULATION_FRAME_SAMPLES or 1)
        quiet, loud = np.quantile([frame.var(dtype=np.float64) for frame in frames], [0.1, 0.9])
        if loud > _MIN_MODULATION * quiet:
            self._modulated_powers.append(power)
            return True
        return power > PAUSE_POWER * self._total_power / len(self._powers)

    def compute_levels(self) -> tuple[float, float]:
        """Return the reference power, and the mean power once the outliers are limited to it.

        The reference is the loudest segment after the top 5%, and after at least the top two.
        """
        candidates = sorted(self._modulated_powers or self._powers or [0.0], reverse=True)
        reference_power = candidates[min(max(len(candidates) // 20, 2), len(candidates) // 2)]
        reference_power = reference_power or candidates[0]
        limited = [_limit_outliers(power, reference_power) for power in self._powers]
        return reference_power, sum(limited) / max(len(limited), 1)


def _limit_outliers(power: float, reference_power: float) -> float:
    return reference_power if power > _OUTLIER_POWER * reference_power else power


def select_enrollment_segments(speech: np.ndarray) -> np.ndarray:
    """Return up to `STORED_SEGMENTS` int16 segments of `speech`, sorted by descending power."""
    segments = np.pad(speech, (0, -len(speech) % SEGMENT_SAMPLES)).reshape(-1, SEGMENT_SAMPLES)
    segments = segments[np.argsort(segments.var(axis=1))]
    segments = segments[
        np.linspace(len(segments) - 1, 0, min(len(segments), STORED_SEGMENTS), dtype=int)
    ]
    return np.round(segments * (32_000 / np.abs(segments).max())).astype(np.int16)
