"""Matching estimates to references, and scoring each pair."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..audio import Recording, iter_chunks, resample_blocks
from ..audio.recording import MAX_CHANNELS, to_array
from ..errors import UnbraidError
from .distortion import compute_correlations, compute_ratios
from .perceptual import CHUNK_S, Measure, find_installed_measures

MAX_REFERENCES = 16


@dataclass(frozen=True)
class Score:
    """The scores of the estimate that is matched to one reference."""

    estimate: int
    """The index of that estimate."""
    values: dict[str, float]
    """si_sdr, sdr, sir and sar in dB, then pesq and stoi. A name with an added "i" is the
    improvement over the mixture. NaN where a measure is undefined, as SIR is for one reference."""
    silent: bool
    """Whether the reference is all zeros, so that nothing could be measured."""


def score(
    estimates: Iterable[ArrayLike],
    references: Iterable[ArrayLike],
    rate: int,
    *,
    mixture: ArrayLike | None = None,
    perceptual: bool = False,
    measures: Mapping[str, Measure] = {},
) -> list[Score]:
    """Return a `Score` for each of `references`. The arrays are (sources, [channels,] samples).

    `perceptual` adds PESQ and STOI if their libraries are installed. `measures` adds functions of
    (estimate, reference, sample rate) by name, such as those in `unbraid.metrics.fidelity`.
    """
    return score_recordings(
        _wrap_sources(estimates, rate, "estimates"),
        _wrap_sources(references, rate, "references"),
        mixture=None if mixture is None else Recording.from_array(mixture, rate, "The mixture"),
        perceptual=perceptual,
        measures=measures,
    )


def _wrap_sources(sources: Iterable[ArrayLike], sample_rate: int, name: str) -> list[Recording]:
    """Return a `Recording` for each of `sources`, which messages call `name`."""
    shape = tuple(getattr(sources, "shape", ()))
    if len(shape) > 1 and shape[0] > MAX_CHANNELS:
        raise UnbraidError(
            f"{name} has shape {shape}, but (sources, [channels,] samples) is expected; "
            "transpose it with .T."
        )
    recordings = []
    for index, source in enumerate(sources):
        audio = to_array(source, f"{name}[{index}]")
        if audio.ndim == 0:
            raise UnbraidError("Give lists of estimates and references, even of one each.")
        recordings.append(Recording.from_array(audio, sample_rate, f"{name}[{index}]"))
    return recordings


def score_recordings(
    estimates: Sequence[Recording],
    references: Sequence[Recording],
    *,
    mixture: Recording | None = None,
    perceptual: bool = False,
    measures: Mapping[str, Measure] = {},
) -> list[Score]:
    """Score under the pairing with the best mean SI-SDR, averaging over channels.

    Estimates beyond the number of references are left unmatched. Recordings are resampled to the
    reference's sample rate. The options are those of `score`.
    """
    from scipy.optimize import linear_sum_assignment

    reference_count = len(references)
    if not 1 <= reference_count <= min(len(estimates), MAX_REFERENCES):
        raise UnbraidError(
            f"Got {reference_count} reference(s) and {len(estimates)} estimate(s); give 1 to "
            f"{MAX_REFERENCES} references, and an estimate for each."
        )
    signals = [*references, *estimates, *([mixture] if mixture else [])]
    correlations = compute_correlations(_iter_aligned_chunks(signals), reference_count)
    by_channel = [compute_ratios(*channel) for channel in zip(*correlations, strict=True)]
    tables = {
        name: _average_finite([channel[name] for channel in by_channel]) for name in by_channel[0]
    }
    si_sdrs = np.nan_to_num(tables["si_sdr"][:, : len(estimates)])
    matches = linear_sum_assignment(si_sdrs, maximize=True)[1]

    perceptual_measures = find_installed_measures() if perceptual else {}
    scores = []
    for row, match in enumerate(matches):
        columns = [match, -1] if mixture else [match]
        compared = [signals[reference_count:][column] for column in columns]
        results = {name: table[row, columns] for name, table in tables.items()}
        results |= _apply_measures(perceptual_measures, references[row], compared)
        improvements = {  # the mixture has no artefacts, so SAR has no improvement
            f"{name}i": float(value[0] - value[1])
            for name, value in results.items()
            if mixture and name != "sar"
        }
        results |= _apply_measures(measures, references[row], compared[:1])
        values = {name: float(value[0]) for name, value in results.items()} | improvements
        scores.append(Score(int(match), values, not correlations.energy[:, row].any()))
    return scores


def _apply_measures(
    measures: Mapping[str, Measure], reference: Recording, others: list[Recording]
) -> dict[str, np.ndarray]:
    """Return each of `measures` for each of `others`: the mean over chunks, weighted by length."""
    if not measures:
        return {}
    chunk_scores: dict[str, list[list[float]]] = {name: [] for name in measures}
    lengths = []
    for chunk in _iter_aligned_chunks([reference, *others]):
        for clean, *degraded in chunk.swapaxes(0, 1):
            lengths.append(len(clean))
            for name, measure in measures.items():
                chunk_scores[name].append(
                    [measure(audio, clean, reference.rate) for audio in degraded]
                )
    return {name: _average_finite(values, lengths) for name, values in chunk_scores.items()}


def _iter_aligned_chunks(recordings: Sequence[Recording]) -> Iterator[np.ndarray]:
    """Yield (recordings, channels, samples) chunks at the sample rate of the first recording."""
    first = recordings[0]
    for other in recordings:
        if other.channels != first.channels:
            raise UnbraidError(
                f"{other.name} has {other.channels} channel(s), but {first.name} has "
                f"{first.channels}; convert one to match."
            )
    streams = [
        resample_blocks(item.blocks(None if index else "Measuring"), item.rate, first.rate)
        for index, item in enumerate(recordings)
    ]
    chunk_streams = [iter_chunks(stream, CHUNK_S * first.rate) for stream in streams]
    # Each conversion rounds a length to whole samples, so lengths differ by up to one of the
    # lowest rate's.
    sample_rates = {item.rate for item in recordings}
    tolerance = 0 if len(sample_rates) == 1 else math.ceil(first.rate / min(sample_rates))
    for chunks in itertools.zip_longest(*chunk_streams, fillvalue=np.empty((first.channels, 0))):
        lengths = [chunk.shape[1] for chunk in chunks]
        for other, length in zip(recordings, lengths, strict=True):
            if abs(length - lengths[0]) > tolerance:
                relation = "longer" if length > lengths[0] else "shorter"
                raise UnbraidError(
                    f"{other.name} is {relation} than {first.name}; trim them to the same length."
                )
        if length := min(lengths):
            yield np.stack([chunk[:, :length] for chunk in chunks])


def _average_finite(values: ArrayLike, weights: Sequence[int] | None = None) -> np.ndarray:
    """Average the finite `values` along the first axis; the result is NaN where there are none."""
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(values), 0, weights), np.nan)


def format_title(name: str) -> str:
    """Return the column title for the value `name`, such as SI-SDRi for si_sdri."""
    is_improvement = name.endswith("i") and name != "stoi"
    return name[: -1 if is_improvement else None].upper().replace("_", "-") + "i" * is_improvement
