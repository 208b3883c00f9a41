"""Discovery of audio files in a directory tree."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from ..errors import UnbraidError
from ..files import PathLike

SUFFIXES = frozenset(
    {
        *(".wav", ".wave", ".w64", ".rf64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf"),
        *(".sph", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".wma", ".amr"),
        *(".mka", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".3gp", ".3g2"),
        *(".mts", ".m2ts", ".m2t", ".wmv", ".asf", ".flv", ".f4v", ".mpg", ".mpeg", ".vob"),
        *(".mxf", ".ogv", ".dv", ".weba", ".mp2", ".mpga", ".ac3", ".eac3", ".dts", ".spx"),
        *(".wv", ".ape", ".tta", ".bwf", ".nist", ".awb", ".ts"),
    }
)


def find_audio(path: PathLike) -> list[Path]:
    """Return the sorted audio files below the directory `path`, or `[path]` for a file."""
    if not Path(path).is_dir():
        return [Path(path)]
    paths = [
        directory / name
        for directory, names in walk_directory(path)
        for name in names
        if has_audio_suffix(name)
    ]
    if not paths:
        raise UnbraidError(f"{path} contains no audio files; give a directory of recordings.")
    return sorted(paths)


def walk_directory(
    root_directory: PathLike, excluded_directory: PathLike | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory below `root_directory` with its sorted file names.

    Hidden entries and `excluded_directory` are skipped; hidden recordings get a warning.
    Symbolic links are followed unless they form a cycle.
    """

    def visit_directory(
        directory: Path, ancestors: frozenset[str]
    ) -> Iterator[tuple[Path, list[str]]]:
        with os.scandir(directory) as entries:
            children = sorted((entry.name, entry.is_dir()) for entry in entries)
        for name, _ in children:
            if _is_hidden(name) and os.path.realpath(directory / name) not in ancestors:
                _warn_of_hidden_audio(directory / name)
        children = [child for child in children if not _is_hidden(child[0])]
        yield directory, [name for name, is_directory in children if not is_directory]
        for name, is_directory in children:
            if is_directory and (real_path := os.path.realpath(directory / name)) not in ancestors:
                try:
                    yield from visit_directory(directory / name, ancestors | {real_path})
                except PermissionError:
                    warnings.warn(f"Skipped {directory / name}: permission denied.", stacklevel=1)

    return visit_directory(
        Path(root_directory),
        frozenset(map(os.path.realpath, filter(None, [root_directory, excluded_directory]))),
    )


def _is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile such as .git, and not a title such as "...And More"."""
    return name.startswith(".") and name[1] not in ". 0123456789"


def _warn_of_hidden_audio(path: Path) -> None:
    if path.name.startswith(("._", ".unbraid-")):  # macOS metadata, and our own temporary files
        return
    names = (name for _, _, filenames in os.walk(path) for name in filenames)
    if has_audio_suffix(path.name) or any(map(has_audio_suffix, names)):
        warnings.warn(f"Skipped {path}, which is hidden; rename it to include it.", stacklevel=1)


def has_audio_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES
