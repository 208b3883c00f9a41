"""Dictionary learning, and inference of a mixture's activations for fixed dictionaries."""

import math
from collections.abc import Sequence

import numpy as np

from .. import nmf
from .enrollment import PAUSE_POWER
from .features import Features
from .recipe import SAMPLE_RATE, Recipe

_QUIET_FRACTION = 0.35


def learn_dictionary(speech: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return (features, atoms) learned from the active frames of mono `speech` at `SAMPLE_RATE`."""
    features = Features(recipe)
    spectra = features.make_stft(SAMPLE_RATE).transform(speech)
    return fit_dictionary(features.compute_vectors(spectra)[find_active_frames(spectra)], recipe)


def find_active_frames(spectra: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the frames of `spectra` (frames, bins) that are not pauses."""
    power = np.vecdot(spectra, spectra).real
    return power > PAUSE_POWER * power.mean()


def fit_dictionary(vectors: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return (features, atoms) fitted to `vectors` (frames, features), with atoms <= frames."""
    V = vectors.T / (vectors.sum(axis=1).mean() or 1)
    atom_count = min(recipe.atoms, len(vectors))
    if recipe.variant == "exemplar":
        return nmf.exemplars(V, atom_count, seed=recipe.seed)
    return nmf.factorize(
        V,
        atom_count,
        beta=recipe.beta,
        sparsity=_scale_sparsity(recipe.learning_sparsity, recipe.beta, len(V)),
        variant=recipe.variant,
        solver=recipe.solver,
        seed=recipe.seed,
        max_iter=recipe.learning_iterations,
        tol=0,
        jit=False,
    ).W


def infer_activations(
    vectors: np.ndarray,
    dictionaries: Sequence[np.ndarray],
    recipe: Recipe,
    rows: np.ndarray,
    free_atom_count: int = 0,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each source's W and H, fitted to the `rows` of `vectors` (frames, features).

    `free_atom_count` additional atoms are learned from `vectors` and form one more source.
    """
    V = vectors.T[rows]
    totals = V.sum(axis=0)
    # Frames are independent for fixed atoms. For free atoms, loud frames get more weight.
    scale = np.sqrt(totals * totals.mean()) if free_atom_count else totals
    V = V / np.where(scale > 0, scale, 1)
    if free_atom_count:
        dictionaries = [*dictionaries, _initialize_free_atoms(vectors, free_atom_count)]
    stacked_dictionary = np.hstack(dictionaries)
    norms = np.linalg.norm(stacked_dictionary[rows], axis=0).clip(1e-6)
    stacked_dictionary /= norms
    atom_count = stacked_dictionary.shape[1]
    is_free = np.arange(atom_count) >= atom_count - free_atom_count
    fit = nmf.factorize(
        V,
        W=stacked_dictionary[rows],
        H=np.broadcast_to(V.sum(axis=0) / stacked_dictionary[rows].sum(), (atom_count, V.shape[1])),
        update_W=is_free,
        beta=recipe.beta,
        sparsity=_scale_sparsity(recipe.sparsity, recipe.beta, len(V)),
        solver=recipe.solver,
        max_iter=recipe.iterations,
        tol=0,
        jit=False,
    )
    stacked_dictionary[rows] = fit.W
    activations = fit.H * scale / norms[:, None]
    splits = np.cumsum([dictionary.shape[1] for dictionary in dictionaries])[:-1]
    return list(
        zip(
            np.hsplit(stacked_dictionary * norms, splits),
            np.vsplit(activations, splits),
            strict=True,
        )
    )


def select_quiet_frames(vectors: np.ndarray) -> np.ndarray:
    """Return the lowest-energy nonzero `vectors`, in ascending order, as a noise sample."""
    totals = vectors.sum(axis=1)
    order = np.argsort(totals)
    order = order[totals[order] > 0] if totals.any() else order  # exclude digital silence
    return vectors[order[: math.ceil(_QUIET_FRACTION * len(order))]]


def _scale_sparsity(sparsity: float, beta: float, feature_count: int) -> float:
    """Return μ for frames that sum to 1; the β-divergence's gradient scales as V^(β − 1)."""
    return sparsity * feature_count ** (1 - beta)


def _initialize_free_atoms(vectors: np.ndarray, atom_count: int) -> np.ndarray:
    quiet_vectors = select_quiet_frames(vectors)
    groups = np.array_split(
        np.resize(quiet_vectors, (max(len(quiet_vectors), atom_count), quiet_vectors.shape[1])),
        atom_count,
    )
    means = np.stack([group.mean(axis=0) for group in groups], axis=1)
    return means / (means.max(axis=0) + 1e-30) + 1e-6
