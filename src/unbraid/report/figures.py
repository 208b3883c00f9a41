"""The page's figures, as WebP bytes. They contain no text from the user."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from ..separation.stereo import Scene

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9", "#7b3294", "#555555")

_RANGE_DB = 65
_SHOWN_ATOM_COUNT = 24  # per source, those with the highest total activation


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def draw_spectrogram(
    magnitude: np.ndarray, peak: float, duration_s: float, max_frequency_hz: float
) -> bytes:
    """Draw (frames, bins) `magnitude`, in dB below `peak`."""
    return _draw_strip(
        _convert_to_db(magnitude, peak), duration_s, max_frequency_hz, "magma", (-_RANGE_DB, 0)
    )


def draw_mask(mask: np.ndarray, index: int, duration_s: float, max_frequency_hz: float) -> bytes:
    colormap = LinearSegmentedColormap.from_list("mask", ["white", get_color(index)])
    return _draw_strip(mask, duration_s, max_frequency_hz, colormap, (0, 1))


def draw_tokens(codes: np.ndarray, duration_s: float) -> bytes:
    """Draw (levels, frames) `codes`, leaving blank the levels that a frame does not use."""
    figure, axes = _create_strip_axes()
    extent = (0, duration_s, 0.5, len(codes) + 0.5)
    _draw_image(axes, np.ma.masked_equal(codes, 0), extent, "viridis", (1, codes.max()))
    axes.set(xlabel="seconds", ylabel="level", yticks=range(1, len(codes) + 1, 3))
    return _encode_image(figure)


def draw_factorization(
    V: np.ndarray, factors: Sequence[tuple[np.ndarray, np.ndarray]], duration_s: float
) -> bytes:
    """Draw V, H above WH, and W to its left, as in a written matrix product. Rows are bands."""
    shown_atoms = [np.argsort(-H.sum(axis=1))[:_SHOWN_ATOM_COUNT] for _, H in factors]
    shown_atoms = [
        indices[np.argsort(W[:, indices].argmax(axis=0))]
        for indices, (W, _) in zip(shown_atoms, factors, strict=True)
    ]
    atoms = np.hstack([W[:, indices] for indices, (W, _) in zip(shown_atoms, factors, strict=True)])
    activations = np.vstack(
        [H[indices] for indices, (_, H) in zip(shown_atoms, factors, strict=True)]
    )

    figure = Figure((11, 7), layout="constrained")
    axes = figure.subplot_mosaic(".V;.H;WP", width_ratios=[1, 3.6])
    for key, title, matrix, peak, depth_db in [
        ("V", "V: the mixture", V, V.max(), 50),
        ("H", "H: the activations", activations, activations.max(), 40),
        ("W", "W: the atoms", atoms, atoms.max(), 40),
        (
            "P",
            "WH: the reconstruction",
            np.sum([W @ H for W, H in factors], axis=0),
            V.max(),
            50,
        ),
    ]:
        extent = (0, matrix.shape[1] if key == "W" else duration_s, 0, len(matrix))
        _draw_image(axes[key], _convert_to_db(matrix, peak), extent, "magma", (-depth_db, 0))
        axes[key].set_title(title, loc="left", fontsize=10)
        axes[key].set(
            xlabel="atom" if key == "W" else "seconds", ylabel="atom" if key == "H" else "band"
        )
    edges = np.cumsum([0, *map(len, shown_atoms)])
    colors = [get_color(index) for index in range(len(shown_atoms))]
    axes["W"].hlines([0] * len(shown_atoms), edges[:-1], edges[1:], colors, lw=7, clip_on=False)
    axes["H"].vlines(
        [duration_s] * len(shown_atoms), edges[:-1], edges[1:], colors, lw=7, clip_on=False
    )
    return _encode_image(figure)


def draw_angular_spectrogram(scene: Scene) -> bytes:
    figure = Figure((11, 3.2), layout="constrained")
    over_time, mean = figure.subplots(1, 2, sharey=True, width_ratios=[6, 1])
    delays_ms, spectrogram = 1000 * scene.delay_axis_s, scene.spectrogram
    if spectrogram.size:
        extent = (0, scene.time_axis_s[-1] + scene.time_axis_s[0], delays_ms[0], delays_ms[-1])
        _draw_image(
            over_time, spectrogram, extent, "magma", (0, np.quantile(spectrogram, 0.999) + 1e-9)
        )
        mean.plot(spectrogram.mean(axis=1), delays_ms, color="black", linewidth=1)
    for index, delay_s in enumerate(scene.delays_s):
        mean.axhline(1000 * delay_s, color=get_color(index), linestyle="--")
    over_time.set(xlabel="seconds", ylabel="delay of the left channel (ms)")
    mean.set(xlabel="mean", xticks=[])
    return _encode_image(figure)


def _draw_strip(
    values: np.ndarray,
    duration_s: float,
    max_frequency_hz: float,
    colormap: str | LinearSegmentedColormap,
    limits: tuple[float, float],
) -> bytes:
    figure, axes = _create_strip_axes()
    _draw_image(axes, values.T, (0, duration_s, 0, max_frequency_hz / 1000), colormap, limits)
    axes.set(xlabel="seconds", ylabel="kHz")
    return _encode_image(figure)


def _create_strip_axes() -> tuple[Figure, Axes]:
    """Return axes at a fixed position, so that the strips' time axes align."""
    figure = Figure((11, 2.1))
    return figure, figure.add_axes((0.05, 0.21, 0.94, 0.75))


def _draw_image(
    axes: Axes,
    values: np.ndarray,
    extent: tuple[float, float, float, float],
    colormap: str | LinearSegmentedColormap,
    limits: tuple[float, float],
) -> None:
    axes.imshow(values, colormap, origin="lower", aspect="auto", extent=extent, clim=limits)


def _convert_to_db(magnitude: np.ndarray, peak: float) -> np.ndarray:
    return 20 * np.log10(magnitude / (peak or 1) + 1e-6)


def _encode_image(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="webp", dpi=100, pil_kwargs={"quality": 75, "method": 1})
    return file.getvalue()
