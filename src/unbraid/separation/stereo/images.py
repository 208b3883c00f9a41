"""Chunked estimation of each speaker's spatial image in a stereo recording of any length."""

import heapq
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...audio import Recording, Stft, StreamingStft, iter_chunks
from ..recipe import Preset
from ..streaming import iter_local_offsets, separate_without_offset, stream_stems
from . import gcc, panning, spatial
from .localization import Scene

_CHUNK_S = 16
_MAX_FREQUENCY_HZ = 12_000  # bins above take each speaker's power fraction in the octave below
_SEGMENT_FRAMES = 16  # about a second
_SEGMENTS_PER_SPEAKER = 12


class _SpatialCue(NamedTuple):
    """A spatial feature (delay or pan) as phasors, with a steering vector for each speaker."""

    compute_phasors: Callable[[np.ndarray], np.ndarray]
    steering_vectors: np.ndarray
    estimate_activity: Callable[[np.ndarray], np.ndarray]

    def compute_masks(
        self, spectra: np.ndarray, atom_count: int, iteration_count: int
    ) -> np.ndarray:
        return gcc.compute_atom_masks(
            spectra,
            self.compute_phasors(spectra),
            self.steering_vectors,
            atom_count,
            iteration_count,
        )


def separate_stereo(
    recording: Recording, scene: Scene, *, preset: Preset = "default"
) -> Iterator[np.ndarray]:
    """Yield the spatial image of each speaker of `scene`, in its order.

    The blocks are float32 (speakers, 2, samples) and sum to `recording`. The "published" preset is
    GCC-NMF alone; the default refines it with a spatial model.
    """
    gcc.check_channels(recording.channels, recording.name)
    gcc.check_preset(preset)
    if len(scene.delays_s) == 1:
        return (block[None] for block in recording.blocks())
    is_published = preset == "published"
    sample_rate = recording.rate
    stft = (
        gcc.make_published_stft(sample_rate)
        if is_published
        else gcc.make_stft(sample_rate, 0.064, 4, exponent=0.7)
    )
    frequencies_hz = np.fft.rfftfreq(stft.n_fft, 1 / sample_rate)
    frequencies_hz = frequencies_hz[frequencies_hz <= _MAX_FREQUENCY_HZ]
    cue = make_spatial_cue(scene, frequencies_hz)

    def fit_spatial_model(spectra: np.ndarray) -> tuple[spatial.SpatialModel, np.ndarray]:
        masks = cue.compute_masks(spectra, atom_count=64, iteration_count=20).mean(axis=1)
        return spatial.fit_model(spectra, cue.estimate_activity(spectra), masks)

    segments = None
    if not (is_published or (scene.panning and scene.panning.is_exact)):
        segments = _select_dominant_segments(recording, stft, cue)
    model = None if segments is None else fit_spatial_model(segments)[0]

    def estimate_images(spectra: np.ndarray) -> np.ndarray:
        spectra = spectra[..., : len(frequencies_hz)]
        if is_published:
            return cue.compute_masks(spectra, atom_count=128, iteration_count=100) * spectra
        prior = model
        if scene.panning and scene.panning.is_exact:
            prior = spatial.build_panned_model(spectra, scene.panning.gains * [1, scene.polarity])
        if prior is None:
            return fit_spatial_model(spectra)[1]
        return spatial.apply_model(prior, spectra, cue.estimate_activity(spectra))

    separate = partial(
        stream_stems,
        stft=stft,
        estimate=estimate_images,
        reconstruct=_distribute_residual,
        chunk_frames=math.ceil(_CHUNK_S * sample_rate / stft.hop),
    )
    dc_fractions = np.full(len(scene.delays_s), 1 / len(scene.delays_s), np.float32)
    return separate_without_offset(recording, separate, dc_fractions, "Separating")


def make_spatial_cue(scene: Scene, frequencies_hz: np.ndarray) -> _SpatialCue:
    if scene.panning:
        return _SpatialCue(
            partial(panning.compute_pan_phasors, polarity=scene.polarity),
            panning.compute_steering_vectors(scene.panning.pans, len(frequencies_hz)),
            lambda spectra: np.ones((len(scene.delays_s), spectra.shape[1]), np.float32),
        )
    steering_vectors = scene.polarity * gcc.compute_steering_vectors(scene.delays_s, frequencies_hz)
    tolerance_s = gcc.TDOA_TOLERANCE * np.abs(scene.delays_s).max()
    tolerance_vectors = gcc.compute_steering_vectors(
        np.linspace(-tolerance_s, tolerance_s, 21), frequencies_hz
    )
    return _SpatialCue(
        gcc.compute_coherence,
        steering_vectors,
        partial(
            gcc.estimate_speaker_activity,
            steering_vectors=steering_vectors,
            tolerance_vectors=tolerance_vectors,
        ),
    )


def _select_dominant_segments(
    recording: Recording, stft: Stft, cue: _SpatialCue
) -> np.ndarray | None:
    """Return the spectra of the segments that each speaker dominates most; None for a single chunk.

    One model fitted to these serves the whole recording, so that a speaker who is rarely active
    keeps one output.
    """
    streaming_stft = StreamingStft(stft, 2)
    heaps: list[list[tuple[float, int, np.ndarray]]] = [[] for _ in cue.steering_vectors]
    sample_count = 0
    blocks = (centred for centred, _ in iter_local_offsets(recording, "Sampling speech"))
    for block in iter_chunks(blocks, _SEGMENT_FRAMES * stft.hop):
        sample_count += block.shape[1]
        spectra = streaming_stft.push(block)[..., : cue.steering_vectors.shape[1]].copy()
        scores = (cue.steering_vectors @ cue.compute_phasors(spectra).sum(axis=0)).real
        for speaker_index, heap in enumerate(heaps):
            margin = scores[speaker_index] - np.delete(scores, speaker_index).max()
            push = heapq.heappush if len(heap) < _SEGMENTS_PER_SPEAKER else heapq.heappushpop
            push(heap, (margin, sample_count, spectra))
    if sample_count + stft.n_fft <= _CHUNK_S * recording.rate:
        return None
    segments = {end: spectra for heap in heaps for _, end, spectra in heap}
    return np.concatenate([segments[end] for end in sorted(segments)], axis=1)


def _distribute_residual(images: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """Return `images` plus their residual to `spectra`: the highest bins, and rounding errors."""
    bin_count = images.shape[-1]
    fractions = (
        gcc.compute_power(images[..., bin_count // 2 :]).sum(axis=-1, keepdims=True) + gcc.TINY
    )
    padded = np.pad(images, [(0, 0)] * 3 + [(0, spectra.shape[-1] - bin_count)])
    return padded + fractions / fractions.sum(axis=0) * (spectra - padded.sum(axis=0))
