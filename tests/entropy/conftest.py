import numpy as np
import pytest


@pytest.fixture(params=range(6))
def graph(request):
    """24 nodes with uneven weights: two components, some self-loops and an isolated node."""
    rng = np.random.default_rng(request.param)
    upper = np.triu(rng.gamma(1.0, size=(24, 24)) * (rng.random((24, 24)) < 0.3))
    upper[:15, 15:] = upper[5] = upper[:, 5] = 0
    return upper + np.triu(upper, k=1).T
