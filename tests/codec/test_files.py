import json
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import UnbraidError
from unbraid.codec import Model, Tokens, secfile
from unbraid.codec.describe import describe_model, describe_tokens
from unbraid.codec.prior import count_depth_bits

VERSION_1 = Path(__file__).parent / "data/version1.sec"


def generate_codes(model, seed, channel_count, levels, frames, min_level_count=1):
    rng = np.random.default_rng(seed)
    sizes = np.array(model.vocabulary_sizes[:levels])[:, None]
    depths = rng.integers(min_level_count, levels + 1, (channel_count, 1, frames))
    return rng.integers(1, sizes, (channel_count, levels, frames)) * (
        np.arange(levels)[:, None] < depths
    )


def append_crc32(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


@settings(max_examples=40)
@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 32), st.integers(1, 40), st.booleans())
def test_sec_round_trips_any_codes_at_predicted_size(
    model, seed, channel_count, levels, frames, full
):
    codes = generate_codes(
        model, seed, channel_count, levels, frames, min_level_count=levels if full else 1
    )
    tokens = Tokens(codes, 8000, 640 * frames - 7, (-128, 0, 60)[:channel_count], model)
    data = tokens.to_bytes()
    restored = Tokens.from_bytes(data, model)
    assert (restored.channel_codes == codes).all()
    assert (restored.rate, restored.samples, restored.gains_db) == (
        8000,
        tokens.samples,
        tokens.gains_db,
    )

    bits = sum(model.prior.count_bits(channel, np.zeros(levels, int)) for channel in codes)
    bits += secfile.count_overhead_bits(channel_count)
    assert (
        0.97 * bits - 80 < 8 * len(data) <= bits + channel_count * frames * count_depth_bits(levels)
    )


def test_sec_round_trips_empty_and_constant_frames(model):
    for code in (0, 5):
        codes = np.full((1, 3000), code)
        assert (Tokens.from_bytes(Tokens.from_codes(codes, model).to_bytes()).codes == code).all()


def test_sec_version_1_round_trips_stored_file():
    tokens = Tokens.load(VERSION_1)
    assert (tokens.rate, tokens.samples) == (16_000, 32_000)
    np.testing.assert_array_equal(tokens.codes, np.load(VERSION_1.with_suffix(".npy")))
    assert tokens.to_bytes() == VERSION_1.read_bytes()


def test_prior_uses_only_integer_arithmetic(model):
    assert all(v.dtype == np.int16 for k, v in model.tensors.items() if k.startswith("prior."))
    codes = generate_codes(model, 0, 1, 8, 50)[0]
    for level in range(model.prior.predicted_level_count):
        weights = model.prior.predict_weights(level, codes[:, 1:], codes[:, :-1])
        assert weights.dtype.kind == "i"
        assert weights.min() >= 1


def test_from_bytes_rejects_every_truncation_and_changed_byte(model):
    data = VERSION_1.read_bytes()
    for index in range(len(data)):
        changed = data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :]
        for damaged in (data[:index], changed):
            with pytest.raises(UnbraidError, match=r"damaged|not a \.sec"):
                Tokens.from_bytes(damaged, model)


@settings(max_examples=200)
@given(st.integers(3, 60), st.binary(min_size=1, max_size=12), st.integers(0, 300))
def test_from_bytes_rejects_or_parses_fuzzed_file_with_valid_checksum(
    model, position, noise, length
):
    body = bytearray(VERSION_1.with_name(f"version{1 + length % 2}.sec").read_bytes()[:-4])
    body[position : position + len(noise)] = noise
    for data in (append_crc32(body), append_crc32(body[:length])):
        try:
            tokens = Tokens.from_bytes(data, model)
        except UnbraidError:
            continue
        assert tokens.codes.shape[-1] <= 8 * len(data)


def test_sec_version_2_round_trips_gain_changes():
    tokens = Tokens.load(VERSION_1.with_name("version2.sec"))
    assert (tokens.gains_db, tokens.gain_changes) == ((-3,), ((0, 7, 25), (0, 40, 12)))
    np.testing.assert_array_equal(tokens.codes, np.load(VERSION_1.with_suffix(".npy")))
    assert tokens.to_bytes() == VERSION_1.with_name("version2.sec").read_bytes()


@pytest.mark.parametrize(
    "changes", [[(1, 5, 0)], [(0, 0, 0)], [(0, 50, 0)], [(0, 9, 0), (0, 5, 0)]]
)
def test_from_bytes_rejects_invalid_gain_changes(model, changes):
    data = replace(Tokens.load(VERSION_1, model), gain_changes=tuple(changes)).to_bytes()
    with pytest.raises(UnbraidError, match="damaged"):
        Tokens.from_bytes(data, model)


def test_npy_and_parquet_rows_reject_another_model(model, tmp_path):
    config = model.config.model_dump(exclude={"format", "version", "sha256"})
    other = Model.create(model.tensors | {"unused": np.zeros(1)}, **config)
    tokens, path = Tokens.load(VERSION_1, model), tmp_path / "codes.npy"
    tokens.save(path)
    for mmap_mode in (None, "r"):
        np.testing.assert_array_equal(np.load(path, mmap_mode), tokens.codes)
    assert describe_tokens(path)["model"] == model.fingerprint
    row = {"codes": tokens.codes.tolist(), "model": model.fingerprint}
    np.testing.assert_array_equal(Tokens.from_row(row).codes, tokens.codes)
    for load in (lambda: Tokens.load(path, other), lambda: Tokens.from_row(row, other)):
        with pytest.raises(UnbraidError, match=f"{model.fingerprint}, not {other.fingerprint}"):
            load()
    assert Tokens.load(VERSION_1.with_suffix(".npy"), other).model is other  # it names no model


def test_from_bytes_reports_newer_version_and_model_mismatch(model):
    body = VERSION_1.read_bytes()[:-4]
    with pytest.raises(UnbraidError, match="version 3; upgrade"):
        Tokens.from_bytes(append_crc32(b"SEC\3" + body[4:]), model)
    unknown = append_crc32(body[:4] + bytes(4) + body[8:])
    with pytest.raises(UnbraidError, match=f"model 00000000, not {model.fingerprint}"):
        Tokens.from_bytes(unknown, model)


def test_load_finds_cached_model_by_fingerprint(model, tmp_path, offline):
    other = Model.create(model.tensors | {"cached": np.zeros(1)}, **model.config.model_dump())
    tokens = Tokens.from_codes([[1, 2]], other)
    for suffix in ("sec", "npy"):
        tokens.save(tmp_path / f"a.{suffix}")
    with pytest.raises(UnbraidError, match=f"model {other.fingerprint}, which is neither"):
        Tokens.load(tmp_path / "a.sec")
    other.save(tmp_path / "hub/models--someone--codec/snapshots/abc")
    (incomplete := tmp_path / "hub/models--a--b/snapshots/abc").mkdir(parents=True)
    (incomplete / "quantiser.safetensors").touch()
    loaded = [Tokens.load(tmp_path / "a.sec"), Tokens.load(tmp_path / "a.npy")]
    loaded.append(Tokens.from_row({"codes": [[1, 2]], "model": other.fingerprint}))
    assert [item.model.config for item in loaded] == [other.config] * 3


def test_npy_round_trips_codes_and_is_not_overwritten(model, tmp_path):
    tokens, path = Tokens.load(VERSION_1, model), tmp_path / "codes.NPY"
    tokens.save(path)
    assert (Tokens.load(path, model).codes == tokens.codes).all()
    assert describe_tokens(path)["shape"] == list(tokens.codes.shape)
    with pytest.raises(UnbraidError, match="already exists"):
        tokens.save(path)
    for content in (path.read_bytes()[:-1], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(UnbraidError, match=r"not a whole \.npy"):
            Tokens.load(path, model)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (np.ones((2, 3)), "give integers"),
        (np.ones(3, int), "give integers"),
        (np.ones((99, 3), int), "1 to 32 levels"),
        (np.ones((2, 0), int), "at least one frame"),
        ([[-1]], "outside the vocabularies"),
        ([[2**40]], "outside the vocabularies"),
        ([[1], [0], [1]], "below an unused one"),
    ],
)
def test_from_codes_rejects_invalid_codes(model, codes, message):
    with pytest.raises(UnbraidError, match=message):
        Tokens.from_codes(codes, model).to_bytes()


def test_model_directory_round_trips_and_detects_corruption(model, tmp_path):
    with pytest.raises(UnbraidError, match="not a codec model"):
        Model.load(tmp_path)
    model.save(tmp_path)
    assert describe_model(tmp_path) == describe_model()
    config = json.loads((tmp_path / "config.json").read_text())
    for change, message in [
        ({"version": 3}, "version 3; upgrade"),
        ({"hop": 0}, r"config\.json is damaged"),
        ({"sha256": "0"}, "safetensors is damaged"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UnbraidError, match=message):
            Model.load(tmp_path)


@pytest.mark.parametrize(
    "header",
    [
        "'<i4', 'shape': (8, 1000000000000)}",
        f"'<i4', 'shape': (8, {10**30})}}",
        f"'<i4', 'shape': ({2**62}, {2**62})}}",
        "'<i4', 'shape': (8,",
        "'<i4', []: 1}",
        "'|O', 'shape': (1, 2)}",
        "'V0', 'shape': (1000000, 100)}",  # items of no size: any number of them fits the file
    ],
)
@pytest.mark.filterwarnings("error")
def test_read_npy_rejects_oversized_or_malformed_header(tmp_path, header):
    text = ("{'fortran_order': False, 'descr': " + header).encode().ljust(117) + b"\n"
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(text), 0]) + text + bytes(64))
    with pytest.raises(UnbraidError, match=r"a\.npy"):
        describe_tokens(tmp_path / "a.npy")


def test_load_rejects_oversized_files_before_reading(model, tmp_path):
    model.save(tmp_path)
    for name, read in {
        "video.sec": lambda: Tokens.load(tmp_path / "video.sec", model),
        "quantiser.safetensors": lambda: Model.load(tmp_path),
        "config.json": lambda: Model.load(tmp_path),
    }.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(1 << 33)
        with pytest.raises(UnbraidError, match=f"{name} exceeds"):
            read()


def test_load_rejects_missing_misshapen_or_nan_tensor(model, tmp_path):
    config = model.config.model_dump(exclude={"format", "version", "sha256", "network_sha256"})
    two_levels = {k: v for k, v in model.tensors.items() if not k[-1].isdigit() or k[-2:] in ".0.1"}

    def load(tensors, **changes):
        Model.create(tensors, **config | changes).save(tmp_path, force=True)
        return Model.load(tmp_path)

    del two_levels["prior.current.1"]
    assert load(two_levels).level_count == 2
    with pytest.raises(UnbraidError, match="not those of a codec"):
        load(two_levels, assignment="node-game")
    for name, tensor in two_levels.items():
        changes = [{name: tensor[1:]}, {name: tensor[..., None]}]
        changes += [{name: tensor * np.nan}] * (tensor.dtype.kind == "f")
        for change in changes:
            with pytest.raises(UnbraidError, match="not those of a codec"):
                load(two_levels | change)
    for name in ("analysis.weight", "synthesis.bias", "prior.scores.1", "prior.previous.0"):
        with pytest.raises(UnbraidError, match="not those of a codec"):
            load({k: v for k, v in two_levels.items() if k != name})


def test_load_downloads_hub_name(model, tmp_path, monkeypatch):
    def download(name, allow_patterns, local_files_only=False):
        if name != "someone/codec":
            raise OSError(name)
        return tmp_path

    model.save(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert Model.load("someone/codec").fingerprint == model.fingerprint
    with pytest.raises(UnbraidError, match="could not be downloaded"):
        Model.load("someone/else")


def test_reading_and_describing_need_no_pytorch():
    script = (
        "import sys; from unbraid.codec import Tokens, describe;"
        "Tokens.load(sys.argv[1]); describe.describe_tokens(sys.argv[1]);"
        "describe.describe_model(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, VERSION_1], check=True)
