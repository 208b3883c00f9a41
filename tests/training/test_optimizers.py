import pytest
import torch

from unbraid.training import build_optimizers, compute_trapezoid_schedule


@pytest.mark.parametrize(("has_bfloat16", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_muon_update_matches_newton_schulz_definition(monkeypatch, has_bfloat16, tolerance):
    monkeypatch.setattr("unbraid.training.optimizers.has_native_bfloat16", lambda _: has_bfloat16)
    matrix, bias = torch.zeros(4, 9, requires_grad=True), torch.zeros(4, requires_grad=True)
    muon, adam = build_optimizers([matrix, bias], [matrix], learning_rate=1, betas=(0.9, 0.99))
    assert [id(p) for p in adam.param_groups[0]["params"]] == [id(bias)]
    matrix.grad = torch.randn(4, 9, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrix.grad.double(), full_matrices=False)
    muon.step()

    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = -0.2 * 9**0.5 * (left * values) @ right
    assert (matrix - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(
    ("warmup_steps", "decay_fraction", "expected"),
    [(0, 0, [1] * 8), (1, 0.375, [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25])],
)
def test_trapezoid_schedule_warms_up_and_decays_linearly(warmup_steps, decay_fraction, expected):
    factors = [compute_trapezoid_schedule(i, 8, warmup_steps, decay_fraction) for i in range(8)]
    assert factors == expected
