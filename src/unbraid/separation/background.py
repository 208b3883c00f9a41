"""Separation of speakers and of their background noise at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..audio import Recording, iter_chunks
from ..audio.blocks import BLOCK_SAMPLES
from ..errors import UnbraidError
from ..files import normalize_filename
from .denoising import NoiseSeparator
from .separator import RecordingAnalysis, Separator

_NOISE_NAME = "noise"


@dataclass(frozen=True)
class BackgroundSeparator:
    """Split the denoised speech with `speakers`, and add a last stem for the noise."""

    speakers: Separator

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        analysis = self.speakers.analyze_recording(recording)
        if _NOISE_NAME in map(normalize_filename, analysis.stem_names):
            raise UnbraidError(
                f"A speaker is named {_NOISE_NAME}, as the background is; rename it."
            )
        return replace(analysis, stem_names=(*analysis.stem_names, _NOISE_NAME))

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        return iter_stems_and_noise(recording, partial(self.speakers.iter_stems, analysis=analysis))


def iter_stems_and_noise(
    recording: Recording, iter_speakers: Callable[[Recording], Iterator[np.ndarray]]
) -> Iterator[np.ndarray]:
    """Yield the stems that `iter_speakers` makes of the denoised `recording`, then its noise."""
    denoiser = NoiseSeparator()
    noise_analysis = denoiser.analyze_recording(recording)

    def iter_speech() -> Iterator[np.ndarray]:
        blocks = (stems[0] for stems in denoiser.iter_stems(recording, noise_analysis))
        return iter_chunks(blocks, BLOCK_SAMPLES)

    speech = replace(recording, decode=iter_speech, decode_from=None)
    stem_blocks = iter_chunks(iter_speakers(speech), BLOCK_SAMPLES)
    mixture_blocks = iter_chunks(recording.blocks(), BLOCK_SAMPLES)
    for stems, mixture in zip(stem_blocks, mixture_blocks, strict=True):
        yield np.concatenate([stems, [mixture - stems.sum(axis=0)]])
