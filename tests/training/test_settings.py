import pydantic
import pytest

from unbraid.errors import UnbraidError
from unbraid.training import RunSettings, load_preset


class NetworkConfig(pydantic.BaseModel, extra="forbid"):
    width: int = 1
    depth: int = 1


class TaskConfig(RunSettings):
    network: NetworkConfig = NetworkConfig()


PRESETS = {"small": {"steps": 5, "seed": 5, "clip_norm": 5, "network": {"width": 5}}}


def test_load_preset_applies_file_then_overrides(tmp_path):
    (tmp_path / "s.toml").write_text("steps = 6\nseed = 6\n[network]\ndepth = 6")
    overrides = {"steps": 7, "clip_norm": None}
    settings = load_preset(TaskConfig, PRESETS, "small", tmp_path / "s.toml", overrides)
    assert settings == TaskConfig(steps=7, seed=6, network=NetworkConfig(width=5, depth=6))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step = 1", "no setting step; did you mean steps"),
        ("[network]\nwidht = 1", "did you mean network.width"),
        ("zzz = 1", "use any of: steps, seed"),
        ("steps = 0", "steps = 0 is wrong"),
        ("clip_norm = nan", "clip_norm = nan is wrong"),
        ("network = 3", "network = 3 is wrong"),
        ("steps = ", "not valid TOML"),
    ],
)
def test_load_preset_names_invalid_setting(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(UnbraidError, match=message):
        load_preset(TaskConfig, PRESETS, "small", tmp_path / "s.toml")
