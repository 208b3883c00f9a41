"""A set of voices that separates at the best quality, and its .tuned file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from .. import storage
from ..diarization.embedding import get_model_id
from ..errors import UnbraidError
from ..files import PathLike, validate_filename
from .discriminative import DiscriminativeEstimator
from .estimators import BEST_OVERSAMPLING_FACTOR, MaskEstimator
from .recipe import Recipe
from .refiner import Refiner
from .voice import MAX_WEIGHT, validate_bandwidth, validate_dictionary, validate_embedding


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleEstimator(MaskEstimator):
    """Has a tuned refiner, and its own set of dictionaries for each interleaved frame grid."""

    members: Sequence[Sequence[np.ndarray]]

    @classmethod
    def from_base(
        cls, base: MaskEstimator, refiner: Refiner, members: Sequence[Sequence[np.ndarray]]
    ) -> EnsembleEstimator:
        fields = base.speaker_dictionaries, base.recipe, base.bandwidth_hz
        return cls(*fields, refiner, "best", members=members)

    def _select_grid_estimator(self, grid_index: int) -> MaskEstimator:
        return replace(self, speaker_dictionaries=self.members[grid_index])


@dataclass(frozen=True, eq=False)
class TunedVoices:
    """The result of `tune`. Pass this to `separate` in place of the list of voices."""

    names: list[str]
    model: MaskEstimator = field(repr=False)
    embeddings: np.ndarray | None = field(default=None, repr=False)
    """(voices, size): the voices' speaker embeddings, if all had one."""

    def __post_init__(self) -> None:
        if len(self.names) != len(self.model.speaker_dictionaries):
            raise UnbraidError(f"Got {len(self.names)} names; give one for each voice.")
        for name in self.names:
            validate_filename(name, "A voice's name")

    def save(self, path: PathLike, *, force: bool = False) -> None:
        model, dictionaries = self.model, self.model.speaker_dictionaries
        recipe = replace(model.recipe, atoms=max(atoms.shape[1] for atoms in dictionaries))
        header = {"names": self.names, "recipe": asdict(recipe), "bandwidth_hz": model.bandwidth_hz}
        arrays = {f"talker{index}": atoms for index, atoms in enumerate(dictionaries)}
        if isinstance(model, DiscriminativeEstimator):
            arrays["rebuilders"] = model.reconstruction_dictionaries
        if isinstance(model, EnsembleEstimator):
            arrays |= model.refiner.to_arrays()
            for m, member in enumerate(model.members):
                arrays |= {f"member{m}.talker{n}": atoms for n, atoms in enumerate(member)}
        if self.embeddings is not None:
            header["embedding_model"], arrays["embeddings"] = get_model_id(), self.embeddings
        storage.save_container(path, "tuned", header, arrays, force)

    @classmethod
    def load(cls, path: PathLike) -> TunedVoices:
        """Return the voices in a .tuned file of version 1 or 2."""
        with storage.open_container(path, "tuned") as (header, arrays):
            names, recipe = list(header["names"]), Recipe(**header["recipe"])
            keys = (f"talker{index}" for index in range(max(len(names), 2)))
            dictionaries = [validate_dictionary(arrays[key], recipe) for key in keys]
            bandwidth_hz = validate_bandwidth(header["bandwidth_hz"])
            model = MaskEstimator(dictionaries, recipe, bandwidth_hz, quality="best")
            if recipe.mask == "ratio":
                model = _load_discriminative_estimator(model, arrays["rebuilders"])
            elif "layer0" in arrays:
                model = _load_ensemble_estimator(model, arrays)
            if header.get("embedding_model") != get_model_id():
                return cls(names, model)
            rows = arrays["embeddings"].reshape(len(names), -1)
            embeddings = np.stack([validate_embedding(row) for row in rows])
            return cls(names, model, embeddings)


def _load_discriminative_estimator(base: MaskEstimator, stored: np.ndarray) -> MaskEstimator:
    if not float(np.abs(stored).max()) < MAX_WEIGHT:
        raise ValueError("not reconstruction dictionaries")
    atom_count = sum(dictionary.shape[1] for dictionary in base.speaker_dictionaries)
    shape = len(base.speaker_dictionaries), base.features.band_count, atom_count
    return DiscriminativeEstimator.from_base(base, np.abs(stored, dtype=np.float32).reshape(shape))


def _load_ensemble_estimator(base: MaskEstimator, arrays: storage.Arrays) -> MaskEstimator:
    if not all(float(np.abs(array).max()) < MAX_WEIGHT for array in arrays.values()):
        raise ValueError("not weights")
    refiner = Refiner.from_arrays(arrays)
    refiner.mask(*np.ones((3, 1, base.features.band_count), np.float32))  # checks the shapes
    speakers = range(len(base.speaker_dictionaries))
    members = [
        [validate_dictionary(arrays[f"member{m}.talker{n}"], base.recipe) for n in speakers]
        for m in range(BEST_OVERSAMPLING_FACTOR)
    ]
    return EnsembleEstimator.from_base(base, refiner, members)
