import numpy as np
import pytest

from unbraid.separation.features import BIN_COUNT, Features
from unbraid.separation.recipe import Recipe
from unbraid.separation.refiner import CONTEXT_FRAMES, Refiner
from unbraid.separation.training import MaskTarget

FEATURES = Features(Recipe())


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    shapes = [layer.shape for layer in Refiner.untrained(FEATURES.band_count, 6, rng).weights]
    target, rest = rng.normal(size=(2, 2, 70, BIN_COUNT, 2)) @ [1, 1j]
    seen = rng.gamma(1, size=(3, 2, 70, FEATURES.band_count))
    return Refiner([rng.normal(0, 0.2, shape) for shape in shapes]), seen, target + rest, target


def test_gradients_match_finite_differences(case):
    refiner, seen, mixture, target = case
    goal = MaskTarget.of(mixture, target, FEATURES)
    mask, backward = refiner.forward(*seen)
    for layer, gradient in zip(refiner.weights, backward(goal.loss(mask)[1]), strict=True):
        perturbation = 1e-8 * np.random.default_rng(1).normal(size=layer.shape)
        before = goal.loss(refiner.mask(*seen))[0].sum()
        layer += perturbation
        change = goal.loss(refiner.mask(*seen))[0].sum() - before
        assert change == pytest.approx(np.vdot(gradient, perturbation), rel=1e-3)


def test_a_frame_bears_only_on_masks_within_reach(case):
    refiner, seen, *_ = case
    before = refiner.mask(*seen)
    seen[..., 0, :] *= 50
    changed = np.abs(refiner.mask(*seen) - before).max(axis=(0, 2)) > 0
    assert changed[: CONTEXT_FRAMES - 5].all() and not changed[CONTEXT_FRAMES + 1 :].any()
