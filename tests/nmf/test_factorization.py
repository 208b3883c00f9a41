import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from threadpoolctl import threadpool_limits

from unbraid import Recipe
from unbraid.errors import UnbraidError
from unbraid.nmf import exemplars, factorize

BETAS = [-1, 0, 0.5, 1, 1.5, 2, 3]
SOLVERS = ["fast", "mu"]


def compute_divergence(V, estimate, beta):
    if beta == 0:
        return np.sum(V / estimate - np.log(V / estimate) - 1)
    if beta == 1:
        return scipy.special.kl_div(V, estimate).sum()
    terms = V**beta + (beta - 1) * estimate**beta - beta * V * estimate ** (beta - 1)
    return terms.sum() / (beta * (beta - 1))


def make_problem(bin_count=40, frame_count=70, rank=5):
    rng = np.random.default_rng(3)
    V = rng.gamma(0.5, size=(bin_count, rank)) @ rng.gamma(0.5, size=(rank, frame_count))
    V *= rng.gamma(20, 0.3, V.shape)
    return V, rng.uniform(0.1, 1, (bin_count, rank)), rng.uniform(0.1, 1, (rank, frame_count))


@pytest.mark.parametrize("beta", [0, 0.5, 1, 2])
@pytest.mark.parametrize("sparsity", [0, 5])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_published_solver_matches_merl(shared_directory, beta, sparsity, is_fixed):
    merl = np.load(shared_directory / "reference/sparse-nmf.npz")
    settings = {
        "beta": beta,
        "sparsity": sparsity,
        "update_W": not is_fixed,
        "max_iter": 25,
        "tol": 0,
    }
    fit = factorize(merl["V"], W=merl["W0"], H=merl["H0"], solver="mu", **settings)
    case = f"beta{beta}_mu{sparsity}{'_fixedW' * is_fixed}"
    np.testing.assert_allclose(fit.W, merl[f"{case}_W"], rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(fit.H, merl[f"{case}_H"], rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("beta", BETAS)
def test_nmf_plus_s_follows_its_definition(beta):
    V, W, H = make_problem(450, 2100)  # several tiles per row of V
    fit = factorize(V, W=W, H=H, beta=beta, sparsity=2, variant="nmf+s", solver="mu", max_iter=1)
    H = H * (W.T @ (V * (W @ H) ** (beta - 2))) / (W.T @ (W @ H) ** (beta - 1) + 2)
    W = W * ((V * (W @ H) ** (beta - 2)) @ H.T) / ((W @ H) ** (beta - 1) @ H.T)
    norms = np.linalg.norm(W, axis=0)
    np.testing.assert_allclose(fit.W, W / norms)
    np.testing.assert_allclose(fit.H, H * norms[:, None])


@pytest.mark.parametrize("beta", BETAS)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("jit", [False, True])
def test_costs_match_definition_at_each_iteration(beta, solver, jit):
    V, W, H = make_problem()
    settings = {
        "W": W,
        "H": H,
        "beta": beta,
        "sparsity": 0.1,
        "solver": solver,
        "tol": 0,
        "jit": jit,
    }
    history = factorize(V, max_iter=6, **settings).costs
    for iteration_count in (0, 3, 6):
        fit = factorize(V, max_iter=iteration_count, **settings)
        cost = compute_divergence(V, fit.W @ fit.H, beta) + 0.1 * fit.H.sum()
        assert history[iteration_count] == pytest.approx(cost)


@pytest.mark.parametrize("beta", BETAS)
@pytest.mark.parametrize("sparsity", [0, 0.2])
@pytest.mark.parametrize("jit", [False, True])
def test_fast_solver_needs_a_third_of_the_iterations(beta, sparsity, jit):
    V, W, H = make_problem()
    settings = {"W": W, "H": H, "beta": beta, "sparsity": sparsity, "tol": 0}
    published = factorize(V, solver="mu", max_iter=150, **settings)
    fast = factorize(V, max_iter=50, jit=jit, **settings)
    assert fast.costs[-1] < 1.01 * published.costs[-1]


def test_fixed_atoms_reach_nnls_optimum():
    V, W, _ = make_problem()
    fit = factorize(V, W=W, update_W=False, beta=2, variant="nmf+s", tol=0)
    expected = np.transpose([scipy.optimize.nnls(W, frame)[0] for frame in V.T])
    np.testing.assert_allclose(fit.H, expected, atol=1e-5)


@pytest.mark.parametrize("beta", [0, 1, 2])
@pytest.mark.parametrize("solver", SOLVERS)
def test_factorize_updates_only_selected_atoms_and_keeps_inputs(beta, solver):
    V, W, H = make_problem()
    W[:3, 0] = 0
    W /= np.linalg.norm(W, axis=0)
    originals = [V.copy(), W.copy(), H.copy()]
    is_learned = np.array([False, True, False, True, True])
    fit = factorize(V, W=W, H=H, update_W=is_learned, beta=beta, solver=solver)
    np.testing.assert_allclose(fit.W[:, ~is_learned], W[:, ~is_learned])
    assert np.abs(fit.W - W)[:, is_learned].max(axis=0).min() > 0.1
    assert fit.costs[-1] == pytest.approx(compute_divergence(V, fit.W @ fit.H, beta))
    assert all(map(np.array_equal, originals, [V, W, H]))


@given(
    arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 1, 900])),
    st.integers(1, 7),
    st.sampled_from(BETAS),
    st.sampled_from([0, 5]),
    st.sampled_from(SOLVERS),
    st.sampled_from(["snmf", "nmf+s"]),
    st.sampled_from([np.asarray, scipy.sparse.csc_array, partial(np.ma.masked_equal, value=1)]),
)
@pytest.mark.filterwarnings("error")
def test_factors_are_finite_for_zeros_and_degenerate_shapes(
    V, rank, beta, sparsity, solver, variant, convert
):
    fit = factorize(convert(V), rank, beta=beta, sparsity=sparsity, solver=solver, variant=variant)
    for factor in (fit.W, fit.H):
        assert factor.dtype == np.float32
        assert np.isfinite(factor).all() and factor.min() >= 0
    assert np.isfinite(fit.costs).all()


@pytest.mark.parametrize("beta", [0, 1, 2])
@pytest.mark.parametrize("level", [1e-15, 1, 1e15])
@pytest.mark.parametrize("solver", SOLVERS)
def test_float32_at_any_level_agrees_with_float64(beta, level, solver):
    V = make_problem()[0]
    exact = factorize(V, 5, beta=beta, solver=solver, max_iter=40, tol=0)
    fit = factorize((V * level).astype(np.float32), 5, beta=beta, solver=solver, max_iter=40, tol=0)
    assert exact.W.dtype == np.float64
    np.testing.assert_allclose(fit.W, exact.W, atol=1e-2)
    assert fit.costs[-1] / level**beta == pytest.approx(exact.costs[-1], rel=2e-3)


@pytest.mark.parametrize("beta", [0, 0.5, 1, 2])
@pytest.mark.parametrize("solver", SOLVERS)
def test_factorize_excludes_masked_entries(beta, solver):
    _, W, H = make_problem(rank=2)
    V = W @ H
    is_masked = np.random.default_rng(0).random(V.shape) < 0.3
    masked = np.ma.array(np.where(is_masked, np.nan, V), mask=is_masked)
    fit = factorize(masked, 2, beta=beta, solver=solver, max_iter=5)
    estimate = fit.W @ fit.H
    expected_cost = compute_divergence(V[~is_masked], estimate[~is_masked], beta)
    assert fit.costs[-1] == pytest.approx(expected_cost)
    fit = factorize(masked, 2, beta=beta, solver=solver)
    np.testing.assert_allclose(fit.W @ fit.H, V, rtol=0.02)


@pytest.mark.parametrize("solver", SOLVERS)
def test_zero_row_and_column_do_not_degrade_itakura_saito_fit(solver):
    _, W, H = make_problem(rank=2)
    W[7] = H[:, 11] = 0
    fit = factorize(W @ H, 2, beta=0, solver=solver)
    np.testing.assert_allclose(fit.W @ fit.H, W @ H, rtol=0.01, atol=1e-9)


@pytest.mark.parametrize("beta", [1, 1.5, 2])
@pytest.mark.parametrize("solver", SOLVERS)
def test_sparse_input_matches_dense(beta, solver):
    V = make_problem()[0]
    V[np.median(V) > V] = V[3] = 0
    rows, columns = np.tile(np.nonzero(V + (V.sum(axis=0) > 400)), 2)  # duplicates, stored zeros
    sparse = scipy.sparse.coo_matrix((V[rows, columns] / 2, (rows, columns)), V.shape)
    options = {"beta": beta, "solver": solver, "sparsity": 0.1, "max_iter": 8, "tol": 0}
    fit, expected = factorize(sparse, 11, **options), factorize(V, 11, **options)
    np.testing.assert_allclose(fit.costs, expected.costs, rtol=1e-6)
    np.testing.assert_allclose(fit.W @ fit.H, expected.W @ expected.H, atol=1e-4)


@pytest.mark.parametrize("beta", [1, 2])
def test_sparse_input_is_not_densified(beta):
    V = scipy.sparse.random_array((5_000, 8_000), density=1e-3, rng=0)
    factorize(
        V.tocsr()[:9], 2, beta=beta, max_iter=2
    )  # compiles the kernels, which is slow if traced
    tracemalloc.start()
    costs = factorize(V, 3, beta=beta, max_iter=5).costs
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert costs[-1] < costs[0]
    assert peak_bytes < 10e6  # the dense matrix has 320e6


@pytest.mark.parametrize(("beta", "solver"), [(1, "mu"), (2, "fast")])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 17, 3), (48, 64, 16), (67, 133, 21)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-10)])
def test_kernels_match_numpy(beta, solver, shape, dtype, tolerance):
    V, W, H = (x.astype(dtype) for x in make_problem(*shape))
    options = {"W": W, "beta": beta, "solver": solver, "update_W": np.arange(len(H)) != 1}
    fit, expected = (factorize(V, max_iter=3, jit=jit, **options) for jit in (True, False))
    np.testing.assert_allclose(fit.H, expected.H, atol=tolerance * expected.H.max())
    np.testing.assert_allclose(fit.costs, expected.costs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("update_W", "expected"),
    [
        (False, [1.2738824, 3.1477322, 0.7687973, 5.3691682]),
        ([False, True], [0.5573047, 3.1160921, 0.7416576, 5.3311672]),
    ],
)
def test_numpy_solver_keeps_activations_that_networks_were_trained_on(update_W, expected):
    V, W = [[1, 4, 2, 7], [3, 1, 5, 2], [6, 2, 1, 3]], [[1, 0.2], [0.3, 1], [0.5, 0.4]]
    fit = factorize(
        V, W=W, H=np.ones((2, 4)), update_W=update_W, sparsity=0.5, max_iter=4, tol=0, jit=False
    )
    np.testing.assert_allclose(fit.H[0], expected, rtol=1e-6)


def test_separation_imports_neither_numba_nor_scikit_learn():
    script = """
import sys, numpy as np, unbraid
sources = np.random.default_rng(0).normal(size=(2, 16_000))
voices = [unbraid.learn(source, 16_000, atoms=4) for source in sources]
unbraid.separate(sources.sum(axis=0), 16_000, voices)
assert not {"numba", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_thread_count_changes_only_rounding():
    V = make_problem(300, 1900)[0]
    fits = []
    for thread_count in (1, 2, 3):
        with threadpool_limits(thread_count):
            fits.append(factorize(V, 20, max_iter=8))
    np.testing.assert_array_equal(fits[0].H, fits[1].H)
    np.testing.assert_allclose(fits[0].H, fits[2].H, atol=1e-6)


def test_factorize_stops_at_tolerance():
    V = make_problem()[0]
    early, full = factorize(V, 5), factorize(V, 5, tol=0)
    assert early.iterations < full.iterations == 200
    assert early.costs[-1] < 1.01 * full.costs[-1]


def test_exemplars_are_distinct_nonsilent_frames():
    V = make_problem()[0]
    V[:, 10:] = 0
    cosines = exemplars(V, 10).T @ (V[:, :10] / np.linalg.norm(V[:, :10], axis=0))
    np.testing.assert_allclose(cosines.max(axis=0), 1)
    with pytest.raises(UnbraidError, match="10 frames"):
        exemplars(V, 11)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"V": -np.ones((3, 3))}, "negative"),
        ({"V": np.full((3, 3), np.nan)}, "NaN"),
        ({"V": np.ones((3, 3), complex)}, "np.abs"),
        ({"V": np.ones(3)}, "shape"),
        ({"V": -scipy.sparse.eye_array(3)}, "negative"),
        ({"V": scipy.sparse.eye_array(3) * np.nan}, "NaN"),
        ({"V": scipy.sparse.eye_array(3), "jit": False}, "dense V"),
        ({"W": np.ma.masked_equal(np.eye(3, 2), 1)}, "masked"),
        ({"W": scipy.sparse.eye_array(3, 2)}, "toarray"),
        ({"rank": 0}, "rank"),
        ({"W": np.ones((2, 3))}, r"needs \(3, 2\)"),
        ({"update_W": False}, "pass W"),
        ({"update_W": [0, 1]}, "True, False"),
        ({"solver": "cd"}, "solver"),
        ({"sparsity": -1}, "sparsity"),
    ],
)
def test_factorize_rejects_bad_arguments(arguments, message):
    with pytest.raises(UnbraidError, match=message):
        factorize(**{"V": np.ones((3, 3)), "rank": 2} | arguments)


@pytest.mark.parametrize(
    ("name", "beta"), [("itakura-saito", 0), ("kullback-leibler", 1), ("frobenius", 2)]
)
def test_factorize_accepts_beta_names_and_numpy_scalars(name, beta):
    V = np.random.default_rng(0).gamma(1, size=(9, 12))
    expected = factorize(V, 3, beta=beta, max_iter=5, sparsity=0.5, seed=1)
    options = {"max_iter": np.uint8(5), "sparsity": np.float32(0.5), "seed": np.int32(1)}
    np.testing.assert_array_equal(factorize(V, np.int64(3), beta=name, **options).W, expected.W)
    np.testing.assert_array_equal(exemplars(V, np.int64(3)), exemplars(V, 3))
    assert Recipe(beta=name, atoms=np.int64(64)) == Recipe(beta=beta, atoms=64)


@pytest.mark.parametrize("name", ["beta", "sparsity", "tol", "max_iter", "rank"])
def test_factorize_rejects_string_by_parameter_name(name):
    with pytest.raises(UnbraidError, match=f"^{name} is 'kl'"):
        factorize(np.ones((3, 3)), **{"rank": 1, name: "kl"})
