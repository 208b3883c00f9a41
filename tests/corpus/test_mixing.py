import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid import audio, samples
from unbraid.corpus import active_level, mix
from unbraid.corpus.level import measure_active_level
from unbraid.corpus.mixture_lists import derive_split_name, read_mixture_list, write_mixtures
from unbraid.errors import UnbraidError

ROOT = samples.TALKERS[0].speech.parent
FIRST, SECOND = (audio.read(sample_speaker.speech)[0] for sample_speaker in samples.TALKERS[:2])
HEADER = "mixture_ID,source_1_path,source_1_gain,source_2_path,source_2_gain,noise_path,noise_gain"
ROW = "one,ljspeech.flac,0.5,john.flac,0.25,cori.flac,0.125"


def compute_power_db(signal):
    return 10 * np.log10(np.mean(np.square(signal)))


def test_active_level_matches_voicebox(shared_directory):
    with (shared_directory / "reference/active-level.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 8
    for row in rows:
        level = active_level(*audio.read(shared_directory / "data" / row["file"]))
        assert level.db == pytest.approx(float(row["active_level_db"]), abs=0.01)
        assert level.activity == pytest.approx(float(row["activity"]), abs=0.002)


def test_active_level_ignores_pauses_and_blocks():
    tone = 0.1 * np.sin(np.arange(160_000) * 0.4)
    paused = np.concatenate([tone, 0 * tone])
    level = active_level(paused, 16_000)
    assert level.db == pytest.approx(compute_power_db(tone), abs=0.2)
    assert level.activity == pytest.approx(0.5, abs=0.02)
    assert measure_active_level(
        np.array_split(paused[None], 301, axis=1), 16_000, 1
    ) == pytest.approx(level)
    assert active_level(0 * tone, 16_000) == (-np.inf, 0)


@pytest.mark.parametrize(("length", "sample_count"), [("min", len(FIRST)), ("max", len(SECOND))])
def test_mix_sets_snr_and_length(length, sample_count):
    mixture, sources = mix([FIRST, SECOND], 16_000, snr_db=7, length=length)
    assert mixture.shape == (sample_count,)
    np.testing.assert_array_equal(sources[0, : len(FIRST)], FIRST)
    assert compute_power_db(FIRST) - compute_power_db(sources[1]) == pytest.approx(7, abs=1e-3)
    with pytest.raises(UnbraidError, match="Source 2 is silent"):
        mix([FIRST, 0 * SECOND], 16_000)


def write_list_mixtures(tmp_path, name, text, noise_root=None):
    (tmp_path / name).write_text(text, "utf-8")
    mixtures = read_mixture_list(tmp_path / name, ROOT, noise_root)
    write_mixtures(
        mixtures, tmp_path, derive_split_name(tmp_path / name), [8000, 16_000], ["min", "max"]
    )
    return {
        path.relative_to(tmp_path).as_posix(): audio.read(path)[0]
        for path in tmp_path.rglob("*.wav")
    }


def test_write_mixtures_follows_wsj0_recipe(tmp_path):
    files = write_list_mixtures(tmp_path, "mix_2_spk_tt.txt", "ljspeech.flac 1.5 john.flac -1.5\n")
    assert len(files) == 12
    for directory, sample_count in [
        ("wav8k/max", -(-len(SECOND) // 2)),
        ("wav16k/min", len(FIRST)),
    ]:
        signals = [
            files[f"{directory}/tt/{part}/ljspeech_1.5_john_-1.5.wav"]
            for part in ("mix", "s1", "s2")
        ]
        assert np.shape(signals) == (3, sample_count)
        assert np.abs(signals).max() == pytest.approx(0.9)
        np.testing.assert_allclose(signals[0], signals[1] + signals[2], atol=1e-6)
    first, second = (files[f"wav8k/max/tt/{s}/ljspeech_1.5_john_-1.5.wav"] for s in ("s1", "s2"))
    assert active_level(first, 8000).db - active_level(second, 8000).db == pytest.approx(3, abs=0.1)


def test_write_mixtures_applies_librimix_gains(tmp_path):
    files = write_list_mixtures(tmp_path, "libri2mix_dev-clean.csv", f"{HEADER}\n{ROW}\n", ROOT)
    part = {
        name.split("/")[3]: x for name, x in files.items() if name.startswith("wav16k/max/dev/")
    }
    np.testing.assert_allclose(part["s2"], 0.25 * SECOND)
    np.testing.assert_allclose(part["mix_clean"], part["s1"] + part["s2"], atol=1e-6)
    np.testing.assert_allclose(part["mix_single"], part["s1"] + part["noise"], atol=1e-6)
    np.testing.assert_allclose(part["mix_both"], part["mix_clean"] + part["noise"], atol=1e-6)
    assert part["noise"][-16_000:].any()


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}\r\n{ROW}\r\n,,,,,,\r\n",
        f"My mixtures\n\n{HEADER.upper()}\n{ROW}",
        f"{HEADER}\n{ROW}".replace(",", ";").replace("0.", "0,"),
        f"{HEADER}\n{ROW}".replace(",", " , "),
    ],
)
def test_read_mixture_list_parses_spreadsheet_exports(tmp_path, text):
    (tmp_path / "list.csv").write_text(text, "utf-8")
    [mixture] = read_mixture_list(tmp_path / "list.csv", ROOT, ROOT)
    assert (mixture.name, mixture.gains) == ("one", (0.5, 0.25, 0.125))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "john.flac 1 cori.flac", "Line 1 .* should read"),
        ("a.txt", "\njohn.flac 1 nobody.flac -1", "Line 2 .* does not exist"),
        ("a.txt", "", "no mixtures"),
        ("a.csv", f"{HEADER}\n../{ROW}", "no slashes"),
        ("a.csv", f"{HEADER}\n{ROW}\n{ROW.replace('0.5', '1')}", "as line 2 does"),
        ("a.csv", f"{HEADER}\n{ROW.replace('0.5', 'nan')}", "give a number"),
        ("a.csv", f"{HEADER}\n{ROW.replace('0.5', '0,5')}", "more cells"),
        ("a.csv", ROW, "no header"),
        ("a.csv", "mixture_ID,mixture_path,source_1_path\nm,a.wav,b.wav", "finished mixtures"),
    ],
)
def test_read_mixture_list_rejects_invalid_list(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UnbraidError, match=cause):
        read_mixture_list(tmp_path / name, ROOT, None)


@given(
    st.sampled_from(["a.txt", "a.csv"]),
    st.lists(
        st.sampled_from([HEADER, ROW, "john.flac", "1", "1e999", *' ,;"\n\0/-é']), max_size=14
    ),
)
def test_read_mixture_list_parses_or_rejects_any_text(tmp_path_factory, name, parts):
    path = tmp_path_factory.getbasetemp() / name
    path.write_text("".join(parts), "utf-8")
    try:
        mixtures = read_mixture_list(path, ROOT, ROOT)
    except UnbraidError as error:
        assert name in str(error)
    else:
        assert all(np.isfinite(mixture.gains).all() for mixture in mixtures)
