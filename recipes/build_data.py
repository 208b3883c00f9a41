"""Build the data directory of the benchmarks and recipes from the corpora's official releases.

    python recipes/build_data.py RELEASES ../shared/data

RELEASES holds the unpacked releases, in any layout. data_files.txt lists the files to take. A file
whose suffix differs from the release's is transcoded. Existing audio files are kept.
"""

import argparse
import re
import shutil
import sys
from collections import defaultdict
from pathlib import Path

from unbraid import audio
from unbraid.audio.discovery import has_audio_suffix, walk_directory
from unbraid.files import atomic_write

FILE_LIST_PATH = Path(__file__).with_name("data_files.txt")


def iter_listed_paths(list_path):
    """Yield the relative paths in `list_path`, with each {first..last} range expanded."""
    for line in list_path.read_text("utf-8").splitlines():
        if not line or line.startswith("#"):
            continue
        if match := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", line):
            prefix, first, last, suffix = match.groups()
            for number in range(int(first), int(last) + 1):
                yield Path(f"{prefix}{number:0{len(first)}}{suffix}")
        else:
            yield Path(line)


def index_releases(releases_directory):
    """Return a dict from each audio file's stem, and each other file's name, to its paths."""
    paths_by_name = defaultdict(list)
    for directory, names in walk_directory(releases_directory):
        for name in names:
            path = directory / name
            paths_by_name[path.stem if has_audio_suffix(name) else name].append(path)
    return paths_by_name


def find_source_path(listed_path, paths_by_name):
    """Return the release's file for `listed_path`, or None."""
    candidates = paths_by_name[listed_path.stem]
    if listed_path.is_relative_to("other/arctic"):  # all its speakers share the same ids
        candidates = [path for path in candidates if f"_{listed_path.parent.name}_" in str(path)]
    return next(iter(candidates), None)


def convert_audio(source_path, output_path):
    if source_path.suffix == output_path.suffix:
        with atomic_write(output_path) as temporary:
            shutil.copyfile(source_path, temporary)
    else:
        audio.write(output_path, *audio.read(source_path))


def write_librispeech_metadata(librispeech_directory, paths_by_name):
    """Write each chapter's transcripts, and speakers.tsv with each speaker's sex."""
    for chapter in librispeech_directory.glob("*/*/*/"):
        name = f"{chapter.parent.name}-{chapter.name}.trans.txt"
        utterance_ids = {path.stem for path in chapter.iterdir()}
        lines = paths_by_name[name][0].read_text("utf-8").splitlines()
        selected = [f"{line}\n" for line in lines if line.partition(" ")[0] in utterance_ids]
        (chapter / name).write_text("".join(selected), "utf-8")
    for path in paths_by_name["SPEAKERS.TXT"][:1]:
        rows = re.findall(r"^(\d+) *\| *([FM])", path.read_text("utf-8"), re.MULTILINE)
        table = "".join(f"{speaker}\t{sex}\n" for speaker, sex in [("id", "sex"), *rows])
        (librispeech_directory / "speakers.tsv").write_text(table, "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("releases_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    options = parser.parse_args()
    paths_by_name = index_releases(options.releases_directory)
    missing_paths = defaultdict(list)
    for listed_path in iter_listed_paths(FILE_LIST_PATH):
        output_path = options.output_directory / listed_path
        if output_path.exists():
            continue
        if source_path := find_source_path(listed_path, paths_by_name):
            convert_audio(source_path, output_path)
        else:
            missing_paths[Path(*listed_path.parent.parts[:2])].append(listed_path)
    write_librispeech_metadata(options.output_directory / "librispeech", paths_by_name)
    if missing_paths:
        sys.exit(
            "\n".join(
                f"{directory}: {len(paths)} file(s) are in no release, such as {paths[0].stem}."
                for directory, paths in missing_paths.items()
            )
        )


if __name__ == "__main__":
    main()
