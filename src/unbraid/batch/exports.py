"""A prepared utterance's manifest record, in the formats that other libraries read directly."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

type Record = dict[str, Any]

_SUPERVISION_FIELDS = "text", "language", "speaker"
_CUSTOM_FIELDS = "source", "source_start", "sdr_db", "snr_db"


def build_lhotse_cut(record: Record, output_directory: Path) -> Record:
    """Return a Lhotse `MonoCut` with one supervision. Lhotse needs its path to be absolute."""
    identifier, duration_s = record["id"], record["duration"]
    span = {"id": identifier, "start": 0, "duration": duration_s, "channel": 0}
    supervision = span | {"recording_id": identifier}
    supervision |= {name: record[name] for name in _SUPERVISION_FIELDS if name in record}
    source = {"type": "file", "channels": [0], "source": str(output_directory / record["path"])}
    recording = {
        "id": identifier,
        "sources": [source],
        "sampling_rate": record["sample_rate"],
        "num_samples": round(duration_s * record["sample_rate"]),
        "duration": duration_s,
        "channel_ids": [0],
    }
    custom = {name: record[name] for name in _CUSTOM_FIELDS}
    return span | {
        "supervisions": [supervision],
        "recording": recording,
        "custom": custom,
        "type": "MonoCut",
    }


def build_audiofolder_row(record: Record, output_directory: Path) -> Record:
    """Return a row for the `audiofolder` loader of Hugging Face datasets."""
    return {"file_name" if name == "path" else name: value for name, value in record.items()}


EXPORTS: dict[str, Callable[[Record, Path], Record]] = {
    "cuts.jsonl": build_lhotse_cut,
    "metadata.jsonl": build_audiofolder_row,
}
