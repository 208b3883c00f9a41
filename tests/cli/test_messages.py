"""Library messages name Python parameters, and the command line prints them as options."""

import ast
import re
import warnings
from pathlib import Path

import pytest
import typer

import unbraid
from unbraid.cli import app, main
from unbraid.cli.common import PARAMETER_PATTERN, translate_parameters
from unbraid.errors import UnbraidError, require_extra


def iter_options(command):
    for parameter in command.params:
        yield from parameter.opts
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_options(subcommand)


def iter_library_strings():
    """Yield the string literals outside the command line, except docstrings."""
    for path in Path(unbraid.__file__).parent.rglob("*.py"):
        if path.parent.name != "cli":
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in set(nodes) - docstrings:
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


def test_translate_parameters_formats_flags_values_and_renamed_options():
    message = "pass `force=True`, `max_gap=2` or `voices`; see `unbraid info`"
    assert translate_parameters(message) == (
        "pass --force, --max-gap 2 or --voice; see `unbraid info`"
    )


@pytest.mark.filterwarnings("default")
def test_main_prints_parameters_of_warnings_and_errors_as_options(monkeypatch, capsys):
    def warn_and_fail(path, track):
        warnings.warn("Pass `track`.", stacklevel=1)
        raise UnbraidError("Pass `force=True`.")

    monkeypatch.setattr(unbraid.audio.Recording, "open", warn_and_fail)
    with pytest.raises(SystemExit, match=r"^Error: Pass --force\.$"):
        main(["info", "talk.wav"])
    assert capsys.readouterr().err == "Warning: Pass --track.\n"


def test_require_extra_names_the_missing_module_and_the_extra():
    with pytest.raises(UnbraidError, match=r'absent .*install "\.\[eval]"'), require_extra("eval"):
        __import__("absent")


def test_library_messages_contain_no_option_and_only_parameters_that_have_one():
    text = "\n".join(iter_library_strings())
    options = set(iter_options(typer.main.get_command(app)))
    assert not options & set(re.findall(r"--[a-z-]+", text))
    names = {name for name, _ in PARAMETER_PATTERN.findall(text)}
    assert "force" in names
    assert {translate_parameters(f"`{name}`") for name in names} <= options
