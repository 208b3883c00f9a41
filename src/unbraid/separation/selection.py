"""Selection of the separation method, for the Python calls, the commands and `batch` alike."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..audio import Recording
from ..errors import UnbraidError
from .background import BackgroundSeparator
from .conversation import ConversationSeparator, LabelSeparator
from .denoising import NoiseSeparator
from .known_voices import KnownVoicesSeparator
from .options import SeparationOptions
from .separator import RecordingAnalysis, Separator
from .sharpening import sharpen_stems
from .stereo.separator import DirectionSeparator, StereoSeparator
from .voice import Voice


def select_separator(recording: Recording, options: SeparationOptions) -> Separator:
    """Return the method that separates `recording` under `options`."""
    options = options.load_models()
    if options.denoise:
        assert isinstance(options.noise, Voice | None)
        return NoiseSeparator(options.noise, options.max_attenuation_db)
    separator = _select_speaker_separator(recording, options)
    return BackgroundSeparator(separator) if options.split_noise else separator


def _select_speaker_separator(recording: Recording, options: SeparationOptions) -> Separator:
    if options.labels and (options.preset, options.quality) != ("published", "best"):
        return LabelSeparator(options)
    if options.has_known_voices:
        return KnownVoicesSeparator(options)
    has_geometry = options.spacing_m is not None or len(options.delays_ms)
    if has_geometry or (options.preset == "published" and recording.channels == 2):
        return DirectionSeparator(options)
    if recording.channels == 2 and options.sources != 1:
        return StereoSeparator(options)
    return ConversationSeparator(options)


def separate_recording(
    recording: Recording, options: SeparationOptions
) -> tuple[RecordingAnalysis, Iterator[np.ndarray]]:
    """Analyze `recording`, issue the warnings, and return the analysis and the stem blocks.

    The second pass starts when the (stems, channels, samples) blocks are first iterated.
    """
    separator = select_separator(recording, options)
    analysis = separator.analyze_recording(recording)
    if analysis.estimator:
        analysis = replace(analysis, estimator=options.apply_sparsity(analysis.estimator))
    elif options.sparsity is not None:
        raise UnbraidError("`sparsity` does not apply to separation by direction; omit it.")
    for message in analysis.warnings:
        warnings.warn(message, stacklevel=1)

    def iter_blocks() -> Iterator[np.ndarray]:
        blocks = separator.iter_stems(recording, analysis)
        if options.sharpness > 1:
            blocks = sharpen_stems(blocks, recording.rate, recording.channels, options.sharpness)
        yield from blocks

    return analysis, iter_blocks()
