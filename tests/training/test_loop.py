import json
import math

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unbraid.errors import UnbraidError
from unbraid.training import Losses, RunSettings, Task, Validation, build_optimizers, run_training
from unbraid.training.loader import build_loader


class RegressionTask(Task):
    """Learns to sum four numbers, with dropout, two optimizers and a layer that is often unused."""

    def __init__(self, loss_hook=None):
        layers = torch.nn.Linear(4, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1)
        self.module = torch.nn.ModuleList([torch.nn.Sequential(*layers), torch.nn.Linear(4, 1)])
        self.optimizers = {
            "loss": build_optimizers(
                self.module.parameters(), [layers[0].weight], learning_rate=0.05, betas=(0.9, 0.999)
            )
        }
        self.loss_hook = loss_hook or (lambda loss, step: loss)

    def build_batch(self, step, rng):
        return {"x": torch.from_numpy(rng.standard_normal((16, 4), "float32"))}

    def compute_losses(self, batch, step):
        loss = self.compute_error(self.module[step % 3 // 2], batch["x"])
        return Losses({"loss": self.loss_hook(loss, step)}, {"number": step})

    def compute_error(self, layer, x):
        return (layer(x)[:, 0] - x.sum(1)).square().mean()

    def compute_learning_rate_factor(self, step, step_count):
        return 1 - step / step_count

    def validate_model(self):
        noise = torch.randn(800).numpy()
        error = self.compute_error(self.module[0], torch.randn(99, 4)).item()
        return Validation({"error": error}, {"noise": (noise, 8000)})

    def export_model(self, output_directory):
        weights = torch.nn.utils.parameters_to_vector(self.module.parameters())
        (output_directory / "model.json").write_text(json.dumps(weights.tolist()))


def train_regression(directory, loss_hook=None, corpus="a", force=False, **changes):
    settings = RunSettings(**{"steps": 40, "validate_every": 10, "checkpoint_every": 10} | changes)
    options = {"inputs": {"corpus": corpus}, "outputs": ["model.json"], "force": force}
    scores = run_training(lambda _: RegressionTask(loss_hook), settings, directory, **options)
    return [row["error"] for row in scores], json.loads((directory / "model.json").read_text())


def test_run_training_lowers_error_writes_logs_and_preserves_global_rng(tmp_path):
    rng_state = torch.get_rng_state()
    errors, _ = train_regression(tmp_path)
    assert torch.equal(rng_state, torch.get_rng_state())
    assert errors[-1] < 0.1 and len(errors) == 4  # predicting zero scores 4
    assert [row["error"] for row in json.loads((tmp_path / "scores.json").read_text())] == errors
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [point.value for point in events.Scalars("train/number")] == [4.5, 14.5, 24.5, 34.5]
    assert [point.value for point in events.Scalars("validation/error")] == pytest.approx(errors)
    assert events.Audio("noise")[0].length_frames == 800


@pytest.mark.parametrize(
    ("corrupt_loss", "name"),
    [(lambda x: x + math.inf, "'loss'"), (lambda x: (0 * x).sqrt(), "'loss_gradient'")],
)
def test_run_training_stops_at_nonfinite_value_and_resumes_exactly(tmp_path, corrupt_loss, name):
    directory, steps = tmp_path / "interrupted", []
    with pytest.raises(UnbraidError, match=f"step 30, where {name} is not finite"):
        train_regression(directory, lambda loss, step: corrupt_loss(loss) if step == 29 else loss)
    result = train_regression(directory, lambda loss, step: steps.append(step) or loss)
    assert steps == list(range(20, 40))
    assert result == train_regression(tmp_path / "uninterrupted")
    assert result != train_regression(tmp_path / "other", seed=1)


def test_run_training_rejects_checkpoint_of_different_run(tmp_path):
    expected = train_regression(tmp_path, steps=10)
    assert train_regression(tmp_path, steps=10) == expected
    for changes, message in [
        ({"corpus": "b"}, "another corpus"),
        ({"clip_norm": 1}, "clip_norm = None, not 1.0"),
        ({"steps": 5}, "taken 10 steps"),
    ]:
        with pytest.raises(UnbraidError, match=message):
            train_regression(tmp_path, **changes)
    assert train_regression(tmp_path, steps=20)[0][:1] == expected[0]

    checkpoint = tmp_path / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(UnbraidError, match="damaged"):
        train_regression(tmp_path)
    checkpoint.unlink()
    with pytest.raises(UnbraidError, match=r"model\.json .*already"):
        train_regression(tmp_path)
    assert train_regression(tmp_path, steps=10, force=True) == expected


def test_objectives_share_forward_pass_and_update_only_their_parameters(tmp_path):
    class TwoObjectiveTask(RegressionTask):
        def __init__(self, distributed):
            self.module = torch.nn.ParameterList([torch.tensor(2.0), torch.tensor(30.0)])
            named_parameters = zip("ab", self.module, strict=True)
            self.optimizers = {name: [torch.optim.SGD([x], 1.0)] for name, x in named_parameters}

        def compute_losses(self, batch, step):
            product = self.module[0] * self.module[1]
            return Losses({"a": product, "b": -product})

        def validate_model(self):
            return Validation({})

    settings = RunSettings(steps=1, clip_norm=10)
    run_training(TwoObjectiveTask, settings, tmp_path, inputs={}, outputs=[])
    assert json.loads((tmp_path / "model.json").read_text()) == pytest.approx([2 - 10, 30 + 2])


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("worker_count", [0, 2])
def test_build_loader_yields_batch_of_each_step_in_order(worker_count):
    task, steps = RegressionTask(), range(3, 9)
    loader = build_loader(task, steps, np.random.default_rng, worker_count)
    for step, batch in zip(steps, loader, strict=True):
        assert torch.equal(batch["x"], task.build_batch(step, np.random.default_rng(step))["x"])
