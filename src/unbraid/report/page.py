"""Collecting the players, turns and figures of a separation, and rendering the template."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np
import soundfile

from ..audio import Recording, resample
from ..diarization.turns import format_time, group_turns, sum_durations
from ..files import atomic_write
from ..separation.estimators import MaskEstimator
from ..separation.features import Features, compute_magnitudes
from ..separation.recipe import SAMPLE_RATE, Recipe
from ..separation.separator import RecordingAnalysis
from ..transcription import Cue
from . import figures

FIGURE_DURATION_S = 30
MAX_EMBEDDED_DURATION_S = 60
"""The players of a longer recording link to the audio files, which keeps the page small."""

_MAX_PLAYER_SAMPLE_RATE = 48_000


class RoundTrip(NamedTuple):
    """A mono stem after encoding and decoding."""

    name: str
    codes: np.ndarray
    """(levels, frames)"""
    byte_count: int
    """The size of its .sec file."""
    decoded_path: Path


def write_report(
    path: Path,
    mixture: Recording,
    stem_paths: Sequence[Path],
    analysis: RecordingAnalysis,
    *,
    cues: Sequence[Cue] = (),
    scores: Mapping[Path, Mapping[str, float]] | None = None,
    true_sources: Mapping[str, Recording] | None = None,
    round_trip: RoundTrip | None = None,
    force: bool = False,
) -> None:
    """Write a page about `mixture` and its stems in `stem_paths`; `scores` are in dB.

    `true_sources` maps stem names to the recordings that those stems estimate.
    """
    sample_rate = mixture.rate
    decoded_paths = [round_trip.decoded_path] if round_trip else []
    true_sources = true_sources or {}
    stems, decoded = (map(Recording.open, paths) for paths in (stem_paths, decoded_paths))
    recordings = [mixture, *stems, *true_sources.values(), *decoded]
    duration_s = (recordings[1].expected_sample_count or 0) / sample_rate
    is_embedded = duration_s <= MAX_EMBEDDED_DURATION_S
    span = 0, MAX_EMBEDDED_DURATION_S if is_embedded else FIGURE_DURATION_S
    signals = [
        resample(recording.select_spans([span], recording.name).read(), recording.rate, sample_rate)
        for recording in recordings
    ]
    peak = max(1, *(float(np.abs(signal).max()) for signal in signals))
    urls = [
        _encode_flac_url(signal / peak, sample_rate) if is_embedded else _link_file(recording, path)
        for recording, signal in zip(recordings, signals, strict=True)
    ]

    true_indices = {name: index for index, name in enumerate(true_sources, 1 + len(stem_paths))}
    spans = group_turns(analysis.turns)
    tracks: list[dict[str, Any]] = [
        {
            "name": name,
            "color": figures.get_color(index),
            "url": urls[index + 1],
            "true_url": urls[true_indices[name]] if name in true_indices else None,
            "spans": spans.pop(name, []),
            "scores": (scores or {}).get(stem_paths[index], {}),
        }
        for index, name in enumerate(analysis.stem_names)
    ]
    for name, other_spans in spans.items():  # of the speakers in the residual stem
        tracks[analysis.get_stem_index(name)]["spans"] += other_spans
    excerpts = [signal[:, : FIGURE_DURATION_S * sample_rate] for signal in signals]
    scene = analysis.scene
    page = _load_template().render(
        name=Path(mixture.name).name,
        recording=mixture,
        duration_s=duration_s,
        is_embedded=is_embedded,
        mixture_url=urls[0],
        tracks=tracks,
        cues=[(cue, analysis.get_stem_index(cue.speaker)) for cue in cues],
        talk_time_s=sum(turn.end - turn.start for turn in analysis.turns),
        details=_draw_details(
            excerpts[: 1 + len(tracks)],
            {name: excerpts[index] for name, index in true_indices.items()},
            sample_rate,
            analysis,
        ),
        scene=scene,
        directions=scene and not scene.panning and figures.draw_angular_spectrogram(scene),
        round_trip=round_trip,
        tokens=round_trip and figures.draw_tokens(round_trip.codes, duration_s),
        decoded_url=urls[-1],
    )
    with atomic_write(path, force=force) as temporary:
        temporary.write_text(page, "utf-8", errors="replace")


def _draw_details(
    excerpts: list[np.ndarray],
    true_excerpts: Mapping[str, np.ndarray],
    sample_rate: int,
    analysis: RecordingAnalysis,
) -> dict[str, Any]:
    """Return the figures of `excerpts`: the start of the mixture, then that of each stem."""
    duration_s = excerpts[0].shape[1] / sample_rate
    max_frequency_hz = min(sample_rate, SAMPLE_RATE) / 2
    stft = Features(Recipe(features="bins", mask="ratio")).make_stft(sample_rate)

    def compute_spectrogram(excerpt: np.ndarray) -> np.ndarray:
        sample_count = excerpts[0].shape[1]  # a true source may have another length
        excerpt = np.pad(excerpt, [(0, 0), (0, sample_count)])[:, :sample_count]
        return compute_magnitudes(stft.transform(excerpt))[:, : stft.bin_count]

    mixture, *stems = map(compute_spectrogram, excerpts)
    total = sum(stems) + np.finfo(np.float32).tiny
    peak = float(np.quantile(mixture, 0.999))
    estimator = analysis.estimator
    return {
        "duration_s": duration_s,
        "mixture": figures.draw_spectrogram(mixture, peak, duration_s, max_frequency_hz),
        "true_sources": {
            name: figures.draw_spectrogram(
                compute_spectrogram(excerpt), peak, duration_s, max_frequency_hz
            )
            for name, excerpt in true_excerpts.items()
        },
        "stems": [
            {
                "name": name,
                "spectrogram": figures.draw_spectrogram(stem, peak, duration_s, max_frequency_hz),
                "mask": figures.draw_mask(stem / total, index, duration_s, max_frequency_hz),
            }
            for index, (name, stem) in enumerate(zip(analysis.stem_names, stems, strict=True))
            if stem.any()
        ],
        "factorization": estimator and _draw_factorization(estimator, excerpts[0], sample_rate),
    }


def _draw_factorization(estimator: MaskEstimator, audio: np.ndarray, sample_rate: int) -> bytes:
    features = estimator.features
    bands = slice(features.band_count)
    vectors = features.compute_vectors(features.make_stft(sample_rate).transform(audio))
    factors = [(W[bands], H) for W, H in estimator.factorize_sources(vectors, sample_rate)]
    return figures.draw_factorization(vectors.T[bands], factors, audio.shape[1] / sample_rate)


def _link_file(recording: Recording, page_path: Path) -> str | None:
    """Return the URL of `recording` relative to the page, or None if it was read from a pipe."""
    path = Path(recording.name).resolve()
    directory = page_path.resolve().parent
    if not path.is_file():
        return None
    if path.anchor != directory.anchor:  # another drive
        return path.as_uri()
    return quote(os.fsencode(path.relative_to(directory, walk_up=True).as_posix()))


def _encode_flac_url(audio: np.ndarray, sample_rate: int) -> str:
    """Return a data URL of the first two channels, in a format that every browser plays."""
    player_rate = min(max(sample_rate, 8_000), _MAX_PLAYER_SAMPLE_RATE)
    samples = resample(audio[:2], sample_rate, player_rate).T.clip(-1, 1)
    file = io.BytesIO()
    soundfile.write(file, samples, player_rate, "PCM_16", format="FLAC")
    return _encode_data_url(file.getvalue(), "audio/flac")


def _encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "data_url": _encode_data_url,
        "time": format_time,
        "total_duration": sum_durations,
    }
    return environment.get_template("page.html")
