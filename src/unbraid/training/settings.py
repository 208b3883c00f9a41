"""Settings from a preset, a TOML file and keyword overrides, in increasing precedence."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import Field

from ..errors import UnbraidError
from ..files import PathLike


class RunSettings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The settings that the training loop reads. Each task's settings are a subclass."""

    steps: int = Field(1000, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """With "auto", matrix products use bfloat16 if the device supports it natively."""
    clip_norm: float | None = Field(None, gt=0)
    """The maximum L2 norm of each objective's gradient."""
    log_every: int = Field(10, ge=1)
    validate_every: int = Field(1000, ge=1)
    checkpoint_every: int = Field(1000, ge=1)


ADJUSTABLE_SETTINGS = {"steps", "precision", "log_every", "validate_every", "checkpoint_every"}
"""The settings that may differ when a run is resumed."""


def load_preset[Schema: pydantic.BaseModel](
    schema: type[Schema],
    presets: Mapping[str, Mapping[str, Any]],
    name: str,
    file: PathLike | None = None,
    overrides: Mapping[str, Any] = {},
) -> Schema:
    """Return the preset `name`, changed by the TOML `file` and then by `overrides`."""
    if name not in presets:
        raise UnbraidError(f"There is no preset {name!r}; use one of: {', '.join(presets)}.")
    return load_settings(schema, file, presets[name], overrides)


def load_settings[Schema: pydantic.BaseModel](
    schema: type[Schema],
    file: PathLike | None = None,
    defaults: Mapping[str, Any] = {},
    overrides: Mapping[str, Any] = {},
) -> Schema:
    """Return `defaults`, changed by the TOML `file` and then by `overrides`, as a `schema`."""
    values = merge_settings(defaults, {} if file is None else _read_toml(file))
    try:
        return schema(**merge_settings(values, overrides))
    except pydantic.ValidationError as error:
        raise UnbraidError(_format_validation_error(error.errors()[0], schema)) from error


def merge_settings(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` updated with `overrides`, merging nested tables recursively."""
    result = dict(values)
    for name, override in overrides.items():
        is_table = isinstance(override, Mapping) and isinstance(values.get(name), Mapping)
        result[name] = merge_settings(values[name], override) if is_table else override
    return result


def _read_toml(file: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(file).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UnbraidError(f"{file} is not valid TOML ({error}); correct it.") from error


def _format_validation_error(error: Mapping[str, Any], schema: type[pydantic.BaseModel]) -> str:
    name = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        valid_names = _list_setting_names(schema)
        if suggestions := difflib.get_close_matches(name, valid_names, 1):
            return f"There is no setting {name}; did you mean {suggestions[0]}?"
        return f"There is no setting {name}; use any of: {', '.join(valid_names)}."
    reason = error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error":  # raised by a custom validator, as a complete sentence
        return reason
    return f"The setting {name} = {error['input']} is wrong: {reason.lower()}."


def _list_setting_names(schema: type[pydantic.BaseModel]) -> list[str]:
    names = []
    for name, field in schema.model_fields.items():
        table = field.annotation
        if isinstance(table, type) and issubclass(table, pydantic.BaseModel):
            names += [f"{name}.{nested_name}" for nested_name in _list_setting_names(table)]
        else:
            names.append(name)
    return names
