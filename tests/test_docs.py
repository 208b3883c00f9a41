"""The manual's examples run and its links resolve. docs/contributing.md describes the rules."""

import inspect
import re
import shlex
import shutil
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
import typer

import unbraid
from unbraid import audio
from unbraid.cli import app
from unbraid.samples import CONVERSATION_TURNS, TALKERS
from unbraid.separation import tuning

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLE_RATE = 16_000
CLASSES_BY_VARIABLE = {"codec": "Codec", "speaker": "Speaker"}  # in the reference
BLOCK = re.compile(r"^(<!-- not run: .+? -->\s+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Example(NamedTuple):
    line: int
    language: str
    code: str
    is_runnable: bool


def find_examples(page, language):
    text = page.read_text("utf-8")
    all_examples = (
        Example(text.count("\n", 0, match.start(3)), match[2], match[3], not match[1])
        for match in BLOCK.finditer(text)
    )
    return [example for example in all_examples if example.language == language]


def parametrize_pages(language=None):
    pages = [page for page in PAGES if language is None or find_examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def write_m4a(path, signal):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=SAMPLE_RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(signal[None].copy(), format="fltp", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, sources, conversation):
    """A directory with short versions of the input files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    alice, bob, carol = sources[:, : 3 * SAMPLE_RATE]
    noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE)
    signals = {
        **dict.fromkeys(["alice", "talk", "me", "voice", "alice-interviews/1"], alice),
        **dict.fromkeys(["meeting", "recordings/monday"], alice + bob),
        "bob": bob,
        "stereo": [alice + np.roll(bob, 4), np.roll(alice, 6) + bob],
        "room-tone": noise,
    }
    for name, signal in signals.items():
        audio.write(directory / f"{name}.wav", signal, SAMPLE_RATE)
    audio.write(directory / "debate.wav", np.concatenate([alice, bob, alice + bob]), SAMPLE_RATE)
    audio.write(
        directory / "interview.mp3", conversation.sum(axis=0)[: 12 * SAMPLE_RATE], SAMPLE_RATE
    )
    shutil.copy(CONVERSATION_TURNS, directory / "interview.rttm")
    for name in ("talk", "alice"):
        write_m4a(directory / f"{name}.m4a", alice)
    write_m4a(directory / "memo.m4a", carol[:SAMPLE_RATE] + noise.astype(np.float32))

    (directory / "corpus").mkdir()
    for number, speaker in enumerate(TALKERS):
        shutil.copy(speaker.speech, directory / f"corpus/{number}-0-0.flac")
        (directory / f"corpus/{number}-0.trans.txt").write_text(f"{number}-0-0 {speaker.sentence}")
    texts = {
        "labels.txt": "0\t3\talice\n3\t6\tbob\n",
        "debate.rttm": "SPEAKER debate 1 0 3 - - alice - -\nSPEAKER debate 1 3 3 - - bob - -\n",
    }
    for name, text in texts.items():
        (directory / name).write_text(text)
    return directory


@pytest.fixture
def example_files(run_command, example_directory, monkeypatch):
    shutil.copytree(example_directory, ".", dirs_exist_ok=True)
    for name in ("_MIXTURES", "_STEPS"):  # or tuning would take half a minute
        monkeypatch.setattr(tuning, name, 4)


def iter_commands(code):
    """Yield the arguments of each use of unbraid, and whether it has a line to itself."""
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "unbraid" in words and words[0] not in ("git", "cd"):
            start = words.index("unbraid") + 1
            end = [*words, "|"].index("|", start)
            yield words[start:end], (start, end) == (1, len(words))


def parse_arguments(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands") and not arguments[0].startswith("-"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("unbraid", list(arguments))


@parametrize_pages("sh")
def test_shell_examples_run(page, run_command, example_files, voices):
    for name, voice in zip(["alice", "bob"], voices, strict=False):
        voice.save(f"{name}.voice")
    for example in find_examples(page, "sh"):
        for arguments, is_whole_line in iter_commands(example.code):
            if example.is_runnable and is_whole_line:
                run_command(*arguments, *["--force"] * ("-o" in arguments))
            else:
                parse_arguments(arguments)


@parametrize_pages("python")
def test_python_examples_run(page, example_files, truncate_samples):
    truncate_samples(2)
    names = {"__name__": "__main__"}
    for example in find_examples(page, "python"):
        code = compile("\n" * example.line + example.code, page, "exec")
        if example.is_runnable:
            exec(code, names)


@parametrize_pages()
def test_code_blocks_have_a_tested_language_and_links_resolve(page):
    assert not find_examples(page, "") + find_examples(page, "py") + find_examples(page, "bash")
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name_and_command():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    names = [*unbraid.__all__, *unbraid.nmf.__all__, *unbraid.entropy.__all__]
    names += [f"unbraid {name}" for name in typer.main.get_command(app).commands]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


def test_the_reference_names_real_parameters():
    rows = re.findall(r"^\| (`[^|]+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    calls = re.findall(r"`([\w.]+)\((.*?)\)`", " ".join(rows))
    assert len(calls) > 30
    for name, listed in calls:
        owner, dot, method = name.partition(".")
        function = attrgetter(CLASSES_BY_VARIABLE.get(owner, owner) + dot + method)(unbraid)
        listed = re.findall(r"\w+", listed)
        assert [p for p in inspect.signature(function).parameters if p in listed] == listed, name
