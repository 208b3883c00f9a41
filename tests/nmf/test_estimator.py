import sys

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from unbraid import nmf
from unbraid.errors import UnbraidError
from unbraid.nmf import NMF

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
TRUE_W = RNG.gamma(0.5, size=(60, 4))
X = TRUE_W @ RNG.gamma(0.5, size=(4, 25)) * RNG.gamma(20, 2, (60, 25))
PENALTIES = {"alpha_W": 0.02, "alpha_H": 0.005, "l1_ratio": 0.4}


def compute_objective(model, W):
    """Return the objective of scikit-learn's documentation, for `PENALTIES`."""
    objective = model.reconstruction_err_**2 / 2
    for factor, weight in [(W, 0.02 * X.shape[1]), (model.components_, 0.005 * len(X))]:
        objective += weight * (0.4 * factor.sum() + 0.6 * np.square(factor).sum() / 2)
    return objective


@pytest.mark.parametrize("beta_loss", ["frobenius", "kullback-leibler"])
def test_estimator_passes_scikit_learn_checks(beta_loss):
    check_estimator(NMF(beta_loss=beta_loss), on_skip=None)


def test_default_parameters_match_scikit_learn():
    expected = sklearn.decomposition.NMF().get_params()
    assert NMF().get_params() == expected | {"solver": "fast", "sparsity": 0, "variant": "snmf"}


@pytest.mark.parametrize("init", [None, "random", "nndsvd", "nndsvda", "nndsvdar"])
@pytest.mark.parametrize(("solver", "beta"), [("mu", 1), ("mu", 1.5), ("mu", 2), ("cd", 2)])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csc_matrix])
@pytest.mark.filterwarnings("ignore:The multiplicative update")
def test_first_iterations_match_scikit_learn(init, solver, beta, convert):
    options = {"init": init, "solver": solver, "beta_loss": beta, "max_iter": 3, "tol": 0}
    model, peer = (
        cls(4, random_state=1, **options, **PENALTIES) for cls in (NMF, sklearn.decomposition.NMF)
    )
    W, expected = model.fit_transform(convert(X)), peer.fit_transform(X)
    np.testing.assert_allclose(W, expected, atol=1e-6)
    np.testing.assert_allclose(model.components_, peer.components_, atol=1e-6)
    assert model.reconstruction_err_ == pytest.approx(peer.reconstruction_err_)
    assert (model.n_iter_, model.n_components_, model.n_features_in_) == (3, 4, 25)


@pytest.mark.parametrize("beta", [0, 1, 2])
def test_fast_solver_reaches_penalized_objective_of_scikit_learn(beta):
    options = {"beta_loss": beta, "random_state": 0, **PENALTIES}
    model = NMF(4, **options)
    peer = sklearn.decomposition.NMF(4, solver="cd" if beta == 2 else "mu", **options)
    objective, expected = (compute_objective(each, each.fit_transform(X)) for each in (model, peer))
    assert objective < 1.002 * expected


@pytest.mark.parametrize("beta", [1, 2])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_weak_penalties_are_balanced_between_factors_at_convergence(beta, l1_ratio):
    model = NMF(4, beta_loss=beta, alpha_W=1e-3, l1_ratio=l1_ratio, random_state=0)
    W, exponent = model.fit_transform(X), 2 - l1_ratio
    expected = len(X) * (model.components_**exponent).sum(axis=1)
    np.testing.assert_allclose(X.shape[1] * (W**exponent).sum(axis=0), expected, rtol=0.01)


@pytest.mark.parametrize("options", [{}, {"beta_loss": 1, **PENALTIES}, {"sparsity": 3}])
def test_transform_recovers_fitted_activations(options):
    model = NMF(4, tol=1e-7, random_state=0, **options)
    W = model.fit_transform(X)
    np.testing.assert_allclose(model.transform(X), W, atol=0.01 * W.max())
    np.testing.assert_allclose(model.inverse_transform(W), W @ model.components_)


@pytest.mark.parametrize("variant", ["snmf", "nmf+s"])
def test_sparsity_matches_factorize(variant):
    W, H = np.ones((60, 4)), X[:4].copy()
    options = {"sparsity": 2, "variant": variant, "solver": "mu", "max_iter": 10, "tol": 0}
    model = NMF(init="custom", beta_loss=1, **options)
    expected = nmf.factorize(X.T, W=H.T, H=W.T, **options)
    np.testing.assert_allclose(model.fit_transform(X, W=W, H=H), expected.H.T)
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert (W == 1).all() and (X[:4] == H).all()


def test_fit_and_transform_exclude_masked_entries():
    exact = TRUE_W[:, :2] @ X[:2]
    is_masked = np.random.default_rng(1).random(exact.shape) < 0.2
    masked = np.ma.array(np.where(is_masked, np.nan, exact), mask=is_masked)
    model = NMF(2, random_state=0).fit(masked)
    restored = model.inverse_transform(model.transform(masked))
    np.testing.assert_allclose(restored, exact, atol=0.01 * exact.max())


@pytest.mark.parametrize("scale", [1e-15, 1e12])
@pytest.mark.parametrize("beta", [0, 1, 2])
def test_relative_error_does_not_depend_on_scale(scale, beta):
    errors = []
    for data in (X, (X * scale).astype(np.float32)):
        model = NMF(4, beta_loss=beta, random_state=0)
        residual = model.fit_transform(data).astype(float) @ model.components_ - data
        errors.append(np.linalg.norm(residual) / np.linalg.norm(data.astype(float)))
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


def test_shuffle_changes_coordinate_order_reproducibly():
    first, second, ordered = (
        NMF(4, shuffle=shuffle, max_iter=2, random_state=0).fit(X).components_
        for shuffle in (True, True, False)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first, ordered)


def test_estimator_works_in_pipeline_and_grid_search():
    pipeline = make_pipeline(NMF(random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, {"nmf__n_components": [1, 4]}, cv=2)
    search.fit(X, TRUE_W[:, 0] > TRUE_W[:, 1])
    assert search.best_params_ == {"nmf__n_components": 4}
    assert search.best_estimator_[0].get_feature_names_out()[-1] == "nmf3"


def test_estimator_reports_iteration_limit_progress_and_ignored_factors(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        NMF(4, max_iter=2, verbose=1).fit(X)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Iteration 2: objective")
    with pytest.warns(RuntimeWarning, match="ignored"):
        NMF(4, max_iter=1, tol=0).fit(X, W=TRUE_W)


@pytest.mark.parametrize(
    ("options", "factors", "message"),
    [
        ({"solver": "cd", "beta_loss": 1}, {}, "solver='cd' requires"),
        ({"sparsity": 1, "alpha_W": 1}, {}, "cannot be combined"),
        ({"sparsity": -1}, {}, "'sparsity' parameter"),
        ({"n_components": 26, "init": "nndsvd"}, {}, "n_components <= 25"),
        ({"init": "custom"}, {"W": TRUE_W}, "both W and H"),
        ({"init": "custom"}, {"W": TRUE_W, "H": X[:3]}, r"requires \(60, 3\)"),
    ],
)
def test_fit_rejects_invalid_arguments(options, factors, message):
    with pytest.raises(ValueError, match=message):
        NMF(**options).fit(X, **factors)


def test_missing_scikit_learn_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "unbraid.nmf.estimator")
    monkeypatch.setitem(sys.modules, "sklearn.decomposition", None)
    with pytest.raises(UnbraidError, match=r"\[sklearn\]"):
        nmf.NMF()
