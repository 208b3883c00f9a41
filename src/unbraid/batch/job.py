"""The settings of a batch job. Workers receive them, and load the models themselves."""

import hashlib
import os
from dataclasses import asdict, dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from ..audio import find_audio
from ..audio.formats import SampleFormat
from ..audio.recording import validate_sample_rate
from ..errors import UnbraidError
from ..preparation import UtteranceCriteria
from ..separation.options import SeparationOptions
from ..separation.recipe import Preset, Quality, Recipe
from ..separation.voice_loading import get_voice_name, load_voices
from ..transcription.checkpoints import identify_checkpoint, resolve_checkpoint
from ..transcription.recognizer import WINDOW_S
from ..version import __version__

_VALID_STEPS = {
    (None, "encode"),
    (None, "decode"),
    *product(["denoise", "separate", "prepare"], [None, "encode"]),
}
_STEPS_BY_SETTING = {
    **dict.fromkeys(["noise", "max_attenuation_db"], ("denoise",)),
    **dict.fromkeys(["tuned", "rest", "sharpness", "spacing"], ("separate",)),
    **dict.fromkeys(["oracle", "voice_table", "quality", "preset", "sparsity"], ("separate",)),
    **dict.fromkeys(["voices", "sources", "transcribe"], ("separate", "prepare")),
    **dict.fromkeys(["whisper", "language"], ("transcribe",)),
    **dict.fromkeys(["denoise", "sample_rate", *asdict(UtteranceCriteria())], ("prepare",)),
    **dict.fromkeys(["model", "backbone", "bitrate", "levels"], ("encode", "decode")),
    **dict.fromkeys(["beam", "normalise", "assignment"], ("encode",)),
}
"""The settings that would be ignored without one of these steps, and are then rejected."""
_VERSION_1_SETTINGS = (
    "clean codec noise voices tuned rest sources spacing model backbone bitrate levels device "
    "precision audio_suffix"
).split()


@dataclass(frozen=True)
class Job:
    """A cleaning step, a codec step, or the first followed by encoding.

    The settings are those of the `batch` commands. A cleaning step is "denoise", "separate", or
    "prepare", which cuts each recording into utterances of one speaker.
    """

    clean: Literal["denoise", "separate", "prepare"] | None = None
    codec: Literal["encode", "decode"] | None = None

    noise: Path | None = None
    voices: tuple[Path, ...] = ()
    tuned: Path | None = None
    rest: bool = False
    sources: int | None = None
    spacing: float | None = None

    model: str | None = None
    backbone: Path | None = None
    bitrate: float | None = None
    levels: int | None = None
    device: str = "cpu"
    precision: str = "auto"

    audio_suffix: str | None = None
    """By default ".flac" for "prepare", and otherwise ".wav"."""
    max_attenuation_db: float | None = None
    sharpness: float = 1.0
    segmentation: Path | None = None
    track: int | None = None
    sample_format: SampleFormat | None = None
    beam: int | None = None
    normalise: bool | None = None
    assignment: str | None = None

    transcribe: bool = False
    whisper: str | None = None
    language: str | None = None

    denoise: bool = False
    """Whether "prepare" removes the background."""
    sample_rate: int | None = None
    min_duration_s: float = UtteranceCriteria.min_duration_s
    max_duration_s: float = UtteranceCriteria.max_duration_s
    min_sdr_db: float = UtteranceCriteria.min_sdr_db
    min_snr_db: float = UtteranceCriteria.min_snr_db

    oracle: tuple[Path, ...] = ()
    """One directory for each speaker, with a true source named as each mixture is."""
    voice_table: Path | None = None
    """A table with a row for each entry: its id, and the path of each of its voices."""
    quality: Quality = "default"
    preset: Preset | Recipe | None = None
    sparsity: float | None = None

    def __post_init__(self) -> None:
        if (self.clean, self.codec) not in _VALID_STEPS:
            raise UnbraidError(
                f"clean={self.clean!r} with codec={self.codec!r} is not a job; give "
                'clean="denoise", "separate" or "prepare", codec="encode" or "decode", or clean '
                'with "encode".'
            )
        if self.audio_suffix is None:
            object.__setattr__(self, "audio_suffix", ".flac" if self.clean == "prepare" else ".wav")
        for field in fields(self):
            steps = _STEPS_BY_SETTING.get(field.name)
            is_set = getattr(self, field.name) not in (field.default, [])
            if steps and is_set and self.steps.isdisjoint(steps):
                raise UnbraidError(
                    f"`{field.name}` applies only to a job with the step {' or '.join(steps)}; "
                    "add that step, or omit it."
                )
        if self.has_item_voices and (self.voices or (self.oracle and self.voice_table)):
            raise UnbraidError("`voices`, `oracle` and `voice_table` are alternatives; give one.")
        self.build_separation_options()  # validates them
        if self.clean == "prepare":
            self._validate_preparation()

    def _validate_preparation(self) -> None:
        self.build_criteria()
        if self.sample_rate is not None:
            validate_sample_rate(self.sample_rate, "The job")
        if self.audio_suffix not in (".flac", ".wav"):
            raise UnbraidError(f'audio_suffix is {self.audio_suffix!r}; give ".flac" or ".wav".')
        if self.transcribe and self.max_duration_s > WINDOW_S:
            raise UnbraidError(
                f"`max_duration_s` is {self.max_duration_s:g}, but Whisper reads {WINDOW_S} s at "
                f"a time; give at most {WINDOW_S}, or omit `transcribe`."
            )

    @property
    def steps(self) -> set[str]:
        """The names of the steps that the job performs."""
        return {step for step in (self.clean, self.codec, "transcribe" * self.transcribe) if step}

    @property
    def has_item_voices(self) -> bool:
        """Whether each entry has its own voices."""
        return bool(self.oracle or self.voice_table)

    @property
    def suffix(self) -> str:
        """The suffix of the job's output files."""
        is_encoded = self.codec == "encode" and self.clean != "prepare"
        return ".sec" if is_encoded else str(self.audio_suffix)

    @property
    def writes_audio(self) -> bool:
        """Whether outputs are recordings, which could be mistaken for the job's inputs."""
        return self.codec is None or self.clean == "prepare"

    def get_target(self, name: str) -> str:
        """Return the output for `name`: a file or, ending in a slash, a directory of files."""
        return f"{name}/" if self.clean in ("separate", "prepare") else name + self.suffix

    def resolve_paths(self) -> Job:
        """Return a copy with absolute paths, because workers may have another working directory."""
        return replace(
            self,
            noise=self.noise and Path(self.noise).absolute(),
            voices=tuple(Path(voice).absolute() for voice in self.voices),
            oracle=tuple(Path(os.path.abspath(path)) for path in self.oracle),  # noqa: PTH100
            voice_table=self.voice_table and Path(self.voice_table).absolute(),
            tuned=self.tuned and Path(self.tuned).absolute(),
            model=_resolve_model_name(self.model),
            whisper=_resolve_model_name(self.whisper),
            segmentation=self.segmentation and Path(self.segmentation).absolute(),
            backbone=self.backbone and Path(self.backbone).absolute(),
        )

    def compute_fingerprint(self, *, ledger_version: int = 2) -> str:
        """Return a hash of every setting, model and program version that could change an output.

        With `ledger_version=1`, return the hash that unbraid 0.2.0 computed for this job.
        """
        settings = asdict(
            replace(self, noise=None, backbone=None, model=None, device="", segmentation=None)
        )
        settings |= {"voices": list(map(get_voice_name, self.voices)), "tuned": 0}
        settings |= {"oracle": (), "voice_table": None}  # each entry's signature has its voices
        description: tuple[object, ...] = __version__, settings, ledger_version
        if ledger_version == 1:
            # A later setting counts only where it differs from its default.
            later = (field for field in fields(self) if field.name not in _VERSION_1_SETTINGS)
            omitted = {field.name for field in later if settings[field.name] == field.default}
            description = "0.2.0", {k: v for k, v in settings.items() if k not in omitted}
        digest = hashlib.sha256(repr(description).encode())
        for path in filter(None, [self.noise, self.tuned, *self.voices]):
            for file in find_audio(path):
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
        if self.transcribe:
            digest.update(identify_checkpoint(resolve_checkpoint(self.whisper)).encode())
        if self.codec:
            from ..codec import Model

            model = Model.load(self.model)  # tuning a decoder keeps the model's fingerprint
            digest.update((model.fingerprint + (model.config.network_sha256 or "")).encode())
        return digest.hexdigest()[:16]

    def build_separation_options(self) -> SeparationOptions:
        """Return the options of the cleaning step, with its models not yet loaded.

        If `has_item_voices`, its one voice is a placeholder, which each entry's voices replace.
        """
        voices = [Path()] if self.has_item_voices else self.voices
        return SeparationOptions(
            # "prepare" separates every speaker, and uses the voices only to name them.
            voices=[Path(voice) for voice in voices if self.clean != "prepare"],
            tuned=Path(self.tuned) if self.tuned else None,
            rest=self.rest,
            quality=self.quality,
            preset=self.preset,
            sparsity=self.sparsity,
            sources=self.sources,
            spacing_m=self.spacing,
            denoise=self.clean == "denoise",
            noise=Path(self.noise) if self.noise else None,
            max_attenuation_db=self.max_attenuation_db,
            sharpness=self.sharpness,
            segmentation=self.segmentation,
            split_noise=self.denoise,
        )

    def build_criteria(self) -> UtteranceCriteria:
        """Return the settings by which "prepare" selects utterances."""
        return UtteranceCriteria(
            self.min_duration_s, self.max_duration_s, self.min_sdr_db, self.min_snr_db
        )

    def load_voice_embeddings(self) -> dict[str, np.ndarray]:
        """Return the embedding of each of `voices` by its name, if the step is "prepare"."""
        embeddings: dict[str, np.ndarray] = {}
        for path in map(Path, self.voices if self.clean == "prepare" else ()):
            [voice], name = load_voices([path], None), get_voice_name(path)
            if voice.embedding is None:
                raise UnbraidError(f"{path} has no current speaker embedding; learn it again.")
            if name in embeddings:
                raise UnbraidError(f"Two of `voices` are named {name}; rename {path}.")
            embeddings[name] = voice.embedding
        return embeddings


def _resolve_model_name(name: str | None) -> str | None:
    """Return `name` as an absolute path if it is a directory, and otherwise as a hub name."""
    return str(Path(name).absolute()) if name and Path(name).is_dir() else name
