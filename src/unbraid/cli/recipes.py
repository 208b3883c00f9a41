"""The options that select a separation's recipe, which several commands share."""

import json
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..errors import UnbraidError

if TYPE_CHECKING:
    from ..separation.recipe import Recipe

Preset = Annotated[
    Literal["default", "published"] | None,
    typer.Option(help="The default settings, or those of the method's paper."),
]
Quality = Annotated[
    Literal["default", "best"],
    typer.Option(help="best first tunes the voices against each other, for up to 30 s."),
]
RecipeFields = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="For experiments: change a field of the preset, as in seed=3. Repeat for each.",
    ),
]
Sparsity = Annotated[
    float | None,
    typer.Option(help="For experiments: the sparsity weight for separating, not the voices' own."),
]


def parse_recipe(preset: Preset, assignments: list[str] | None) -> Preset | Recipe:
    """Return `preset`, or its `Recipe` with the FIELD=VALUE `assignments` if there are any."""
    from ..separation.recipe import Recipe, resolve_recipe

    if not assignments:
        return preset
    names = [field.name for field in fields(Recipe)]
    changes: dict[str, Any] = {}
    for assignment in assignments:
        name, separator, changes[name] = assignment.partition("=")
        if not separator or name not in names:
            raise UnbraidError(
                f"--set {assignment} is invalid; give FIELD=VALUE, with one of {', '.join(names)}."
            )
        with suppress(ValueError):  # a value that is not a number stays a string
            changes[name] = json.loads(changes[name])
    return replace(resolve_recipe(preset or "default"), **changes)
