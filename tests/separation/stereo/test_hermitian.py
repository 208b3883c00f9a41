import numpy as np
from numpy.testing import assert_allclose

from unbraid.separation.stereo import hermitian
from unbraid.separation.stereo.hermitian import unpack

VECTORS = np.random.default_rng(0).normal(size=(2, 9, 2, 10)).view(complex)
A, B = (hermitian.outer(vectors).sum(axis=-1) for vectors in VECTORS)


def test_packed_algebra_matches_numpy():
    x, a, b = VECTORS[0], unpack(A), unpack(B)
    assert_allclose(a, x @ x.conj().mT)
    assert_allclose(unpack(hermitian.inverse(A)), np.linalg.inv(a))
    assert_allclose(hermitian.determinant(A)[:, 0], np.linalg.det(a))
    assert_allclose(np.vecdot(A * hermitian.TRACE_WEIGHTS, B), np.linalg.trace(a @ b))
    assert_allclose(unpack(hermitian.compute_congruence(A, B)), a @ b @ a)
    assert_allclose(hermitian.multiply(B[..., None], x), b @ x)


def test_geometric_mean_solves_its_riccati_equation():
    mean = unpack(hermitian.geometric_mean(A, B))
    assert_allclose(mean @ np.linalg.inv(unpack(A)) @ mean, unpack(B))
    assert (np.linalg.eigvalsh(mean) > 0).all()
