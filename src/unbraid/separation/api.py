"""Arrays in, arrays out. Audio is (samples,) or (channels, samples); results are float32."""

import os
from collections.abc import Sequence
from numbers import Integral, Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..audio import Recording, collect_blocks
from ..diarization.labels import validate_spans
from ..errors import UnbraidError
from ..files import PathLike
from ..spans import Span
from .options import Quality, SeparationOptions
from .recipe import Preset, Recipe, resolve_recipe
from .selection import separate_recording
from .tuned import TunedVoices
from .voice import Voice
from .voice_loading import VoiceSource, learn_voices_from_turns


def learn(
    audio: ArrayLike,
    rate: int,
    *,
    ranges: Sequence[Span] | None = None,
    atoms: int | None = None,
    preset: Preset | Recipe = "default",
) -> Voice:
    """Learn a voice from one speaker's speech: 5 s will do, a minute is good. Pauses are left out.

    Parameters
    ----------
    ranges : (start, end) pairs in seconds, optional
        Use only these spans, where the speaker is alone.
    atoms : int, optional
        The size of the dictionary, in place of the preset's.
    preset : "default", "published" or a Recipe
    """
    recording = Recording.from_array(audio, rate)
    recipe = resolve_recipe(preset, atoms)
    if ranges is None:
        return Voice.learn([recording], recipe, recording.name)
    name = "the speaker"
    return learn_voices_from_turns(recording, {name: validate_spans(ranges)}, [name], recipe)[0]


def separate(
    audio: ArrayLike,
    rate: int,
    voices: Sequence[Voice | ArrayLike] | TunedVoices | None = None,
    *,
    quality: Quality = "default",
    rest: bool = False,
    sharpness: float = 1.0,
    sources: int | None = None,
    spacing: float | None = None,
    preset: Preset | Recipe | None = None,
    sparsity: float | None = None,
    delays_ms: Sequence[float] = (),
    segmentation: PathLike | None = None,
    denoise: bool = False,
) -> np.ndarray:
    """Return stems (sources, [channels,] samples) that sum to the audio.

    Parameters
    ----------
    voices : list of Voice or audio, or TunedVoices
        One stem for each, in this order. Audio, at `rate` or as (audio, rate), is learned first;
        giving the mixture's true sources is oracle mode. Speakers who match no voice go to the rest
        if there is one, and otherwise get further stems. Without voices, there is one stem for each
        speaker found, in order of first appearance, or from left to right if stereo separates by
        direction.
    quality : "default" or "best"
        "best" first tunes two or more voices against each other; `tune` lets you keep the result.
    rest : bool
        Add a last stem for whatever is none of the voices. A single voice always gets one.
    sharpness : float
        From 1 to 8. Above 1, a stem holds less of the others and more distortion.
    sources, spacing : optional
        Without voices: the number of speakers, and the metres between the microphones.
    preset : "default", "published" or a Recipe
        By default, the one that the voices were learned with.
    sparsity : float, optional
        The sparsity weight for inferring activations, in place of the recipe's.
    delays_ms : list of float, optional
        For stereo: how much later each speaker reaches the left microphone than the right one.
    denoise : bool
        Remove the background from the speakers' stems, into a last stem.
    segmentation : path, optional
        A directory with the segmentation model, which is otherwise downloaded once.
    """
    recording = Recording.from_array(audio, rate)
    options = build_voice_options(
        voices,
        rate,
        rest=rest,
        sharpness=sharpness,
        quality=quality,
        preset=preset,
        sparsity=sparsity,
        sources=sources,
        spacing_m=spacing,
        delays_ms=delays_ms,
        segmentation=segmentation,
        split_noise=denoise,
    )
    _, blocks = separate_recording(recording, options)
    stems = collect_blocks(blocks, np.shape(audio)[-1])
    return stems[:, 0] if np.ndim(audio) == 1 else stems


def denoise(
    audio: ArrayLike,
    rate: int,
    *,
    noise: ArrayLike | None = None,
    max_attenuation_db: float | None = None,
) -> np.ndarray:
    """Return the speech without its background, in the shape of the audio.

    `noise` is a recording of the background alone, at the same rate, if you have one.
    `max_attenuation_db` limits how far the background is lowered; by default there is no limit.
    """
    recording = Recording.from_array(audio, rate)
    noise_recording = None if noise is None else Recording.from_array(noise, rate, "The noise")
    options = SeparationOptions(
        denoise=True, noise=noise_recording, max_attenuation_db=max_attenuation_db
    )
    _, blocks = separate_recording(recording, options)
    shape = np.shape(audio)
    return collect_blocks((stems[0] for stems in blocks), shape[-1]).reshape(shape)


def build_voice_options(
    voices: Sequence[Voice | ArrayLike] | TunedVoices | None, sample_rate: int, **settings: Any
) -> SeparationOptions:
    """Return the options with `settings` and `voices`, in which arrays are at `sample_rate`."""
    if isinstance(voices, TunedVoices | None):
        return SeparationOptions(tuned=voices, **settings)
    return SeparationOptions(voices=_wrap_voices(voices, sample_rate), **settings)


def _wrap_voices(
    voices: Voice | Sequence[Voice | ArrayLike], sample_rate: int
) -> list[VoiceSource]:
    """Return `voices` as a list, with each array wrapped in a `Recording`."""
    if isinstance(voices, Voice):
        return [voices]
    if len(voices) == 0 or any(isinstance(voice, str | os.PathLike | Number) for voice in voices):
        raise UnbraidError(
            "voices must be a non-empty list of Voice or audio; open files with Voice.load."
        )
    return [_wrap_voice(voice, sample_rate, f"voices[{n}]") for n, voice in enumerate(voices)]


def _wrap_voice(voice: Voice | ArrayLike, sample_rate: int, name: str) -> VoiceSource:
    match voice:
        case Voice():
            return voice
        case (audio, Integral() as own_sample_rate) if np.ndim(audio):
            return Recording.from_array(audio, int(own_sample_rate), name)
    return Recording.from_array(voice, sample_rate, name)
