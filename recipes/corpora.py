"""Load the training audio that pack_corpora.py wrote."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

SAMPLE_RATE = 16_000
INDEX_NAME = "index.json"


class Clip(NamedTuple):
    corpus: str
    group: str
    """The speaker of a speech clip, or the category of a noise or an impulse response."""
    held_out: bool
    """Whether the clip is reserved for development. A speaker is held out as a whole."""
    snr_db: float
    """Ratio of the loud frames' power to the quiet frames'; it screens for clean targets."""
    pack: str
    start: int
    sample_count: int


def read_index(pack_directory, kind, *, held_out=False):
    """Return the clips of `kind` ("speech", "noise" or "room") in one split."""
    rows = json.loads(Path(pack_directory, INDEX_NAME).read_text())[kind]
    return [clip for clip in map(Clip._make, rows) if clip.held_out == held_out]


def load_clips(pack_directory, clips):
    """Return the int16 samples of each of `clips`, with a peak of about half of full scale."""

    def decode_pack(name):
        return soundfile.read(Path(pack_directory, name), dtype="int16")[0]

    names = sorted({clip.pack for clip in clips})
    with ThreadPoolExecutor() as pool:
        packs = dict(zip(names, pool.map(decode_pack, names), strict=True))
    return [packs[clip.pack][clip.start : clip.start + clip.sample_count] for clip in clips]


def join_groups(clips, signals):
    """Return a dict from each (corpus, group) to the concatenation of its clips' `signals`."""
    groups = {}
    for clip, signal in zip(clips, signals, strict=True):
        groups.setdefault((clip.corpus, clip.group), []).append(signal)
    return {key: np.concatenate(parts) for key, parts in groups.items()}
