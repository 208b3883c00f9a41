"""A speaker's NMF dictionary: learning, saving and loading."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np

from .. import storage
from ..audio import Recording
from ..diarization.embedding import embed_voice, get_model_id
from ..diarization.network import EMBEDDING_SIZE
from ..errors import UnbraidError
from ..files import PathLike
from .dictionaries import learn_dictionary
from .enrollment import SEGMENT_SAMPLES, sample_enrollment_speech, select_enrollment_segments
from .features import Features
from .live_dictionary import LIVE_RECIPE, learn_live_dictionary
from .recipe import PRESETS, SAMPLE_RATE, Recipe

MAX_WEIGHT = 1e6  # upper bound for stored weights, far above any learned value


@dataclass(frozen=True, eq=False)
class Voice:
    """The NMF model of one speaker."""

    dictionary: np.ndarray = field(repr=False)
    """(features, atoms)"""
    recipe: Recipe
    bandwidth_hz: float
    seconds: float
    """The duration of the enrollment speech."""
    segments: np.ndarray | None = field(default=None, repr=False)
    """(segments, samples) int16: up to 90 one-second segments of that speech, out of order.
    None for a voice that was saved without `keep_speech`."""
    stored_live_dictionary: np.ndarray | None = field(default=None, repr=False)
    """Set if `segments` is None; see `live_dictionary`."""
    stored_embedding: np.ndarray | None = field(default=None, repr=False)
    """Set if the file holds one by the current model; see `embedding`."""

    @classmethod
    def learn(
        cls,
        recordings: Iterable[Recording],
        recipe: Recipe,
        name: str,
        min_duration_s: float = 1.0,
        *,
        is_preset: bool = False,
    ) -> Voice:
        """Return a voice learned from `recordings` of one speaker; `name` is used in errors.

        The `atoms` of a preset, or of any `recipe` with `is_preset`, are reduced without a warning.
        """
        enrollment = sample_enrollment_speech(recordings)
        duration_s = len(enrollment.speech) / SAMPLE_RATE
        if duration_s < min_duration_s:
            raise UnbraidError(
                f"{name} has {duration_s:.1f} s of sound, too little to learn from; "
                "give 5 s or more, and a minute if you can."
            )
        dictionary = learn_dictionary(enrollment.speech, recipe)
        atom_count = dictionary.shape[1]
        if atom_count < recipe.atoms and not (is_preset or recipe in PRESETS.values()):
            warnings.warn(
                f"`atoms={recipe.atoms}` is reduced to {atom_count}, the number of speech frames "
                f"in {name}; give more speech or fewer atoms.",
                stacklevel=1,
            )
            recipe = replace(recipe, atoms=atom_count)
        return cls(
            dictionary,
            recipe,
            enrollment.bandwidth_hz,
            duration_s,
            select_enrollment_segments(enrollment.speech),
        )

    def save(self, path: PathLike, *, force: bool = False, keep_speech: bool = False) -> None:
        """Write a .voice file, which holds no speech unless `keep_speech` is set.

        Only discriminative NMF, the tuning of voices with a ratio mask, needs the speech.
        """
        header: storage.Header = {
            "recipe": asdict(self.recipe),
            "bandwidth_hz": self.bandwidth_hz,
            "seconds": self.seconds,
        }
        arrays = {"dictionary": self.dictionary}
        if not keep_speech:
            arrays["live_dictionary"] = self.live_dictionary
        elif self.segments is not None:
            arrays["pieces"] = self.segments
        else:
            raise UnbraidError(
                "keep_speech=True, but this voice holds no speech; learn it again from audio."
            )
        if self.embedding is not None:
            header["embedding_model"], arrays["embedding"] = get_model_id(), self.embedding
        storage.save_container(path, "voice", header, arrays, force)

    @classmethod
    def load(cls, path: PathLike) -> Voice:
        """Return the voice in a .voice file of version 1 or 2."""
        with storage.open_container(path, "voice") as (header, arrays):
            recipe, duration_s = Recipe(**header["recipe"]), float(header["seconds"])
            if not 0 < duration_s < np.inf:
                raise ValueError(f"invalid duration {duration_s}")
            has_speech = "pieces" in arrays
            has_embedding = header.get("embedding_model") == get_model_id()
            return cls(
                validate_dictionary(arrays["dictionary"], recipe),
                recipe,
                validate_bandwidth(header["bandwidth_hz"]),
                duration_s,
                _validate_segments(arrays["pieces"]) if has_speech else None,
                None if has_speech else validate_dictionary(arrays["live_dictionary"], LIVE_RECIPE),
                validate_embedding(arrays["embedding"]) if has_embedding else None,
            )

    @property
    def speech(self) -> np.ndarray:
        """Return the concatenated `segments` at unit power, or no samples if there are none."""
        if self.segments is None:
            return np.zeros(0, np.float32)
        speech = self.segments.ravel().astype(np.float32)
        return speech / speech.std()

    @cached_property
    def live_dictionary(self) -> np.ndarray:
        """Return the dictionary for live separation, learning it on first use if necessary."""
        if self.stored_live_dictionary is not None:
            return self.stored_live_dictionary
        return learn_live_dictionary(self.speech)

    @cached_property
    def embedding(self) -> np.ndarray | None:
        """Return the speaker embedding, which finds this voice's turns in a conversation."""
        if self.stored_embedding is None and self.segments is not None:
            return embed_voice(self.speech)
        return self.stored_embedding


def stack_embeddings(voices: Sequence[Voice]) -> np.ndarray | None:
    """Return the (voices, size) embeddings of `voices`, or None if any of them lacks one."""
    embeddings = [voice.embedding for voice in voices if voice.embedding is not None]
    return np.stack(embeddings) if len(embeddings) == len(voices) else None


def check_are_voices(voices: Sequence[object]) -> None:
    if not all(isinstance(voice, Voice) for voice in voices):
        raise UnbraidError("voices must be a list of Voice; get each from learn or Voice.load.")


def validate_dictionary(dictionary: np.ndarray, recipe: Recipe) -> np.ndarray:
    feature_count, atom_count = dictionary.shape
    is_valid = (
        dictionary.dtype == np.float32
        and feature_count == Features(recipe).feature_count
        and atom_count <= recipe.atoms
    )
    if not (is_valid and dictionary.min() >= 0 and 0 < dictionary.max() < MAX_WEIGHT):
        raise ValueError("not a dictionary of this recipe")
    return dictionary


def validate_bandwidth(bandwidth_hz: float) -> float:
    if not 500 <= bandwidth_hz <= SAMPLE_RATE / 2:
        raise ValueError("not a bandwidth")
    return float(bandwidth_hz)


def validate_embedding(embedding: np.ndarray) -> np.ndarray:
    is_vector = embedding.dtype == np.float32 and embedding.shape == (EMBEDDING_SIZE,)
    if not (is_vector and 0 < np.abs(embedding).max() < MAX_WEIGHT):
        raise ValueError("not a speaker embedding")
    return embedding


def _validate_segments(segments: np.ndarray) -> np.ndarray:
    has_layout = segments.dtype == np.int16 and segments.shape[1:] == (SEGMENT_SAMPLES,)
    if not (has_layout and segments.min() < segments.max()):
        raise ValueError("not segments of speech")
    return segments
