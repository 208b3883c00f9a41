"""The options of a separation, which the Python calls, the commands and `batch` share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Self, get_args

from ..audio import Recording
from ..diarization.pipeline import validate_speaker_count
from ..errors import UnbraidError
from ..files import PathLike, normalize_filename
from ..spans import Span
from .denoising import learn_noise
from .estimators import MaskEstimator
from .recipe import Preset, Quality, Recipe, resolve_recipe
from .sharpening import MAX_SHARPNESS
from .stereo.localization import validate_delays, validate_search_options
from .tuned import TunedVoices
from .voice import Voice
from .voice_loading import VoiceSource, get_voice_name, load_voices

_MAX_LABELLED_SPEAKERS = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparationOptions:
    """What the user has given and requested. Construction validates it, and reads no file."""

    voices: Sequence[VoiceSource] = ()
    voice_names: Sequence[str] = ()
    """One per voice; by default the file names, or voice1, voice2, ..."""
    examples: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    """Spans of the recording, in seconds, from which each of these speakers is learned."""
    labels: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    """Each labelled speaker's turns. It replaces diarization, and includes any `examples`."""
    tuned: TunedVoices | Path | None = None
    rest: bool = False
    """Whether to add a stem for all other sound. A single voice always gets one."""
    quality: Quality = "default"
    preset: Preset | Recipe | None = None
    """None selects the voices' own preset, or else "default". A `Recipe` requires known voices."""
    sparsity: float | None = None
    """The sparsity weight for inferring activations, in place of the recipe's."""
    sources: int | None = None
    spacing_m: float | None = None
    delays_ms: Sequence[float] = ()
    """Each speaker's delay at the left microphone, in place of the search for directions."""
    segmentation: PathLike | None = None
    """The segmentation model; None selects the default."""
    split_noise: bool = False
    """Whether to remove the noise from the speakers' stems, into a last stem."""
    denoise: bool = False
    """Whether to separate speech from noise instead of speakers from each other."""
    noise: VoiceSource | None = None
    """The noise alone, for `denoise`."""
    max_attenuation_db: float | None = None
    """For `denoise`: the most by which the noise is attenuated. None sets no limit."""
    sharpness: float = 1.0
    """The exponent of the stems' ratio masks; above 1, it trades interference for distortion."""

    def __post_init__(self) -> None:
        if self.quality not in get_args(Quality):
            raise UnbraidError(f'quality is {self.quality!r}; give "default" or "best".')
        resolve_recipe(self.preset or "default")
        if self.sparsity is not None:
            Recipe(sparsity=self.sparsity)  # validates it
        validate_range("sharpness", self.sharpness, 1, MAX_SHARPNESS)
        if self.max_attenuation_db is not None:
            validate_range("max_attenuation_db", self.max_attenuation_db, 0, math.inf)
        if not self.has_known_voices:
            if self.rest:
                raise UnbraidError("rest requires voices; give some, or omit it.")
            if isinstance(self.preset, Recipe):
                raise UnbraidError(
                    "A custom recipe requires `voices`; give some, or a preset name."
                )
            validate_speaker_count(self.sources)
            validate_search_options(None, self.spacing_m)
            if len(self.delays_ms):
                validate_delays(self.delays_ms, self.sources, self.spacing_m)
        elif self.sources is not None or self.spacing_m is not None or len(self.delays_ms):
            raise UnbraidError(
                "sources, spacing and delays are for use without voices or labels; omit them."
            )
        if len(self.labels) > _MAX_LABELLED_SPEAKERS:
            raise UnbraidError(
                f"The labels name {len(self.labels)} speakers, but at most "
                f"{_MAX_LABELLED_SPEAKERS} are allowed; make each label's text its speaker's name."
            )
        if self.tuned and (self.voices or self.examples or self.labels or self.preset):
            raise UnbraidError(
                "Tuned voices hold all the voices and their preset; give no others with them."
            )
        if self.rest and self.tuned:
            raise UnbraidError("Tuned voices model the whole recording; omit rest with them.")

    @property
    def has_known_voices(self) -> bool:
        return bool(self.voices or self.examples or self.labels or self.tuned)

    @property
    def stereo_preset(self) -> Preset:
        return "published" if self.preset == "published" else "default"

    @property
    def has_residual(self) -> bool:
        """Return whether the known speakers' stems are followed by one for all other sound."""
        is_single_voice = len(self.voices) + len(self.labels or self.examples) == 1
        return self.rest or is_single_voice

    @property
    def speaker_names(self) -> tuple[str, ...]:
        """Return the known speakers' names, in stem order. This reads a `tuned` path."""
        if self.tuned:
            return tuple(_load_tuned(self.tuned).names)
        return (*self._get_voice_names(), *(self.labels or self.examples))

    @property
    def stem_names(self) -> tuple[str, ...]:
        """Return the stems' names, numbering those that would collide as file names.

        Without known voices it is empty, because the stems then depend on the recording.
        """
        residual_names = ["rest"] * self.has_residual
        used_names, unique_names = set(residual_names), []
        for name in self.speaker_names:
            candidate, number = name, 1
            while normalize_filename(candidate) in used_names:
                number += 1
                candidate = f"{name}-{number}"
            used_names.add(normalize_filename(candidate))
            unique_names.append(candidate)
        return (*unique_names, *residual_names)

    def load_models(self) -> Self:
        """Return these options with `voices`, `tuned` and `noise` loaded or learned.

        Call it once before separating many recordings. On its own result it does no work.
        """
        noise = Recording.open(self.noise) if isinstance(self.noise, Path) else self.noise
        voices = load_voices(self.voices, self.preset)
        if voices:
            MaskEstimator.from_voices(voices)  # rejects incompatible voices before any recording
        return replace(
            self,
            voices=voices,
            voice_names=self._get_voice_names(),
            tuned=_load_tuned(self.tuned) if self.tuned else None,
            noise=noise if isinstance(noise, Voice | None) else learn_noise(noise),
        )

    def apply_sparsity(self, estimator: MaskEstimator) -> MaskEstimator:
        """Return `estimator` with `sparsity`, if that is set, in place of its recipe's."""
        if self.sparsity is None:
            return estimator
        return replace(estimator, recipe=replace(estimator.recipe, sparsity=self.sparsity))

    def _get_voice_names(self) -> Sequence[str]:
        return self.voice_names or [
            get_voice_name(source) if isinstance(source, Path) else f"voice{number}"
            for number, source in enumerate(self.voices, 1)
        ]


def _load_tuned(tuned: TunedVoices | Path) -> TunedVoices:
    return tuned if isinstance(tuned, TunedVoices) else TunedVoices.load(tuned)


def validate_range(name: str, value: object, minimum: float, maximum: float) -> None:
    """Reject `value` unless it is a number from `minimum` to `maximum`."""
    if not (isinstance(value, Real) and minimum <= float(value) <= maximum):
        raise UnbraidError(f"{name} is {value!r}; give a number from {minimum} to {maximum}.")
