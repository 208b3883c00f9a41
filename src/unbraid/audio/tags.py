"""Selection and renaming of the tags that an output inherits. Keys are FFmpeg's names."""

from collections.abc import Mapping
from pathlib import Path

from .containers import replace_in_header

# These describe the input's encoding or loudness, and would be wrong for the output.
_STALE_PREFIXES = (
    *("compatible_brands", "major_brand", "minor_version", "handler_name", "vendor_id", "encoder"),
    *("duration", "bps", "number_of_", "_statistics_", "waveformatextensible_"),
    *("itunsmpb", "itunnorm", "replaygain_", "r128_", "tlen"),
)
_MASKED_COMMENT_KEY = "C0MMENT"
# FFmpeg reads these fields of a Broadcast Wave file under other names than it writes them.
_BEXT_NAMES = {
    "comment": "description",
    "encoded_by": "originator",
    "date": "origination_date",
    "creation_time": "origination_time",
}


def select_tags(tags: Mapping[str, str], resampling_ratio: float = 1) -> dict[str, str]:
    """Return the `tags` that remain valid after the audio has been processed and encoded again."""
    selected = {
        key: value for key, value in tags.items() if not key.lower().startswith(_STALE_PREFIXES)
    }
    if resampling_ratio != 1 and selected.get("time_reference", "").isdecimal():  # counts samples
        selected["time_reference"] = str(round(int(selected["time_reference"]) * resampling_ratio))
    return selected


def build_bext_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the tags that fill a WAV file's bext chunk; none if `tags` has no time_reference."""
    tags = {key.lower(): value for key, value in tags.items()}
    if "time_reference" not in tags:
        return {}
    return {new_key: tags[key] for key, new_key in _BEXT_NAMES.items() if key in tags} | {
        "time_reference": tags["time_reference"]
    }


def mask_comment_key(tags: Mapping[str, str]) -> dict[str, str]:
    """Return `tags` with the comment first, under a key that `restore_comment_key` corrects.

    In FLAC and Ogg, FFmpeg renames COMMENT to DESCRIPTION, which libsndfile does not read.
    """
    items = sorted(tags.items(), key=lambda item: item[0].lower() != "comment")
    return {_MASKED_COMMENT_KEY if key.lower() == "comment" else key: value for key, value in items}


def restore_comment_key(path: Path) -> None:
    """Undo `mask_comment_key` in the finished FLAC or Ogg file `path`."""
    with path.open("r+b") as file:
        replace_in_header(file, f"{_MASKED_COMMENT_KEY}=".encode(), b"COMMENT=")
