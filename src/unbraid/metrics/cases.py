"""Grouping of files and directories into the estimates and references of each mixture."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..audio import Recording, find_audio
from ..errors import UnbraidError


class Case(NamedTuple):
    """The files of one mixture."""

    estimates: list[Path]
    references: list[Path]
    mixture: Path | None

    def open_recordings(
        self, track: int | None = None
    ) -> tuple[list[Recording], list[Recording], Recording | None]:
        """Open the estimates, references and mixture; `track` applies to files with several."""
        paths = [*self.estimates, *self.references, *filter(None, [self.mixture])]
        recordings = {path: Recording.open(path, track=track and 1) for path in paths}
        if track not in (None, 1):
            multitrack = [p for p, x in recordings.items() if x.source and len(x.source.tracks) > 1]
            # If no file has several tracks, opening any of them reports that `track` is invalid.
            recordings |= {path: Recording.open(path, track=track) for path in multitrack or paths}
        return (
            [recordings[path] for path in self.estimates],
            [recordings[path] for path in self.references],
            recordings[self.mixture] if self.mixture else None,
        )


def find_cases(
    estimates: Sequence[Path], references: Sequence[Path], mixture: Path | None
) -> list[Case]:
    """Return a `Case` for each mixture. Files, or one directory on each side, are one case.

    The `references` of a corpus are a directory for each source (s1/X.wav, s2/X.wav). Its
    `estimates` have the same layout, or a directory for each mixture (X/a.wav).
    """
    is_corpus = len(references) > 1 or (mixture is not None and mixture.is_dir())
    if not (is_corpus and all(path.is_dir() for path in references)):
        return [Case(_list_files(estimates, mixture), _list_files(references, mixture), mixture)]

    reference_files = [_index_by_name(directory) for directory in references]
    estimate_files = [_index_by_name(directory) for directory in estimates]
    mixture_files = _index_by_name(mixture) if mixture else {}
    paths_by_directory: dict[Path, list[Path]] = {}
    for name, path in estimate_files[0].items():
        paths_by_directory.setdefault(name.parent, []).append(path)

    def look_up_files(
        name: Path, directories: Sequence[Path], files: list[dict[Path, Path]]
    ) -> list[Path]:
        for directory, paths_by_name in zip(directories, files, strict=True):
            if name not in paths_by_name:
                raise UnbraidError(f"{directory} has no recording named {name}; add it.")
        return [paths_by_name[name] for paths_by_name in files]

    return [
        Case(
            (len(estimates) == 1 and paths_by_directory.get(name))
            or look_up_files(name, estimates, estimate_files),
            look_up_files(name, references, reference_files),
            look_up_files(name, [mixture], [mixture_files])[0] if mixture else None,
        )
        for name in sorted({name for files in reference_files for name in files})
    ]


def _list_files(paths: Sequence[Path], mixture: Path | None) -> list[Path]:
    """Return the audio files in `paths`, without a mixture that is in one of the directories."""
    mixture_path = mixture and mixture.resolve()
    return [
        file
        for path in paths
        for file in find_audio(path)
        if file == path or not (file.resolve() == mixture_path or file == path / "mix.wav")
    ]


def _index_by_name(directory: Path) -> dict[Path, Path]:
    if not directory.is_dir():
        raise UnbraidError(
            f"{directory} is not a directory, but the references are; give directories."
        )
    files: dict[Path, Path] = {}
    for path in find_audio(directory):
        first = files.setdefault(path.relative_to(directory).with_suffix(""), path)
        if first != path:
            raise UnbraidError(f"{first} and {path} have the same name; remove one.")
    return files
