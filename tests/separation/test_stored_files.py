"""Files with a right checksum and wrong contents. test_voice.py has those with damaged bytes."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unbraid
from unbraid import TunedVoices, UnbraidError, Voice, storage

READERS = {"voice": Voice.load, "tuned": TunedVoices.load}
STORED = ["version-1.voice", "version-1.tuned", "version-1-ensemble.tuned"]
VALUES = [None, True, -1, 0, 3, 0.5, 10**400, np.nan, np.inf, "", "ab", [], [[]], ["a"] * 99, {}]
ARRAYS = [
    lambda x: x[:0],
    lambda x: x[:1],
    lambda x: x[:, :1],
    lambda x: x.T,
    lambda x: x.ravel(),
    lambda x: x[None],
    lambda x: -x,
    lambda x: x.astype(bool),
    np.zeros_like,
    np.ones_like,
    lambda x: np.full(x.shape, np.nan, np.float32),
    lambda x: np.full(x.shape, 1e38, np.float32),
]


@pytest.mark.parametrize("name", STORED)
@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(data=st.data())
def test_load_rejects_or_accepts_modified_contents(tmp_path_factory, sources, name, data):
    kind = name.rpartition(".")[2]
    with storage.open_container(Path(__file__).with_name(name), kind) as (header, arrays):
        pass
    part = data.draw(st.sampled_from([header, header["recipe"], arrays]))
    key = data.draw(st.sampled_from(sorted(part)))
    if part is arrays:
        part[key] = data.draw(st.sampled_from(ARRAYS))(part[key])
    else:
        part[key] = data.draw(st.sampled_from(VALUES))
    path = tmp_path_factory.getbasetemp() / "changed"
    storage.save_container(path, kind, header, arrays, force=True)
    try:
        loaded = READERS[kind](path)
    except UnbraidError as error:
        assert str(path) in str(error)
        return
    if kind == "voice":
        assert np.isfinite(loaded.speech).all() and np.isfinite(loaded.seconds)
    stems = unbraid.separate(sources[0, :2000], 16_000, loaded)
    np.testing.assert_allclose(stems.sum(axis=0), sources[0, :2000], atol=1e-4)


def build_safetensors_bytes(shape, dtype="F32"):
    table = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, 4]}}).encode()
    return len(table).to_bytes(8, "little") + table + bytes(4)


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    ("content", "size"),
    [
        (b"\xff" * 64, 64),
        ((1 << 26).to_bytes(8, "little") + b"{}", 10),
        (build_safetensors_bytes([10**6, 10**6]), None),
        (build_safetensors_bytes([2**63, 2**63]), None),
        (build_safetensors_bytes([2], "BF16"), None),
        (build_safetensors_bytes([4], "F8_E4M3"), None),
        (b"", 1 << 33),
    ],
    ids=range(7),
)
def test_load_rejects_invalid_sizes_without_allocating(tmp_path, kind, content, size):
    with (tmp_path / "file").open("wb") as file:
        file.write(content)
        file.truncate(size)
    tracemalloc.start()
    try:
        with pytest.raises(UnbraidError, match=r"damaged|exceeds"):
            READERS[kind](tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
