from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import UnbraidError, audio, batch
from unbraid.separation.recipe import PRESETS

SAMPLE_RATE = 16_000
SPEAKERS = {"a": [0, 1], "b": [2, 0]}


@pytest.fixture
def mixtures(run_command, inline_pool, sources):
    """Write tt/{mix,s1,s2}/{a,b}, as in wsj0-2mix, and return each mixture's sources."""
    pairs = {name: sources[indices, : 2 * SAMPLE_RATE] for name, indices in SPEAKERS.items()}
    for name, pair in pairs.items():
        audio.write(f"tt/mix/{name}.wav", pair.sum(axis=0), SAMPLE_RATE)
        audio.write(f"tt/s1/{name}.wav", pair[0], SAMPLE_RATE)
        audio.write(f"tt/s2/{name}.{'flac' if name == 'b' else 'wav'}", pair[1], SAMPLE_RATE)
    return pairs


def read_stems(name):
    return [audio.read(f"out/{name}/{stem}.wav")[0] for stem in ("s1", "s2")]


def test_oracle_directories_are_matched_by_file_name(run_command, mixtures):
    options = ["--preset=published", "--set=atoms=8", "--set=context=0", "--sparsity=1", "--jobs=1"]
    run_command(
        "batch", "separate", "tt/mix", "--oracle=tt/s1", "--oracle=tt/s2/", *options, "-o", "out"
    )
    recipe = replace(PRESETS["published"], atoms=8, context=0, sparsity=1)
    for name, pair in mixtures.items():
        expected = unbraid.separate(pair.sum(axis=0), SAMPLE_RATE, list(pair), preset=recipe)
        np.testing.assert_allclose(read_stems(name), expected, atol=1e-4)


def test_voice_table_selects_voices_and_changes_cause_reprocessing(mixtures, voices):
    for index, voice in enumerate(voices):
        voice.save(f"tt/{index}.voice")
    table = Path("tt/voices.csv")
    job = batch.Job(clean="separate", voice_table=table, quality="best")
    table.write_text("id,s1,s2\nb,2.voice,0.voice\n")
    with pytest.warns(UserWarning, match="no row with the id a"):
        assert batch.run(job, "tt/mix", "out", jobs=1).failed == 1
    table.write_text("id,s1,s2\nb,2.voice,0.voice\na,0.voice,1.voice\n")
    summary = batch.run(job, "tt/mix", "out", jobs=1)
    assert (summary.made, summary.kept) == (1, 1)
    stems = read_stems("a")
    table.write_text("id,s1,s2\nb,2.voice,0.voice\na,1.voice,0.voice\n")
    assert batch.run(job, "tt/mix", "out", jobs=1).made == 1
    np.testing.assert_allclose(read_stems("a"), stems[::-1], atol=1e-4)
    assert unbraid.metrics.si_sdr(np.array(stems), mixtures["a"]).min() > 5


def test_invalid_voice_sources_are_rejected_before_any_output(mixtures):
    with pytest.raises(UnbraidError, match="alternatives"):
        batch.Job(clean="separate", oracle=(Path("tt/s1"),), voice_table=Path("voices.csv"))
    with pytest.raises(UnbraidError, match="not a directory"):
        batch.run(batch.Job(clean="separate", oracle=(Path("tt/s3"),)), "tt/mix", "out")
    Path("voices.csv").write_text("s1,s2\n0.voice,1.voice\n")
    with pytest.raises(UnbraidError, match="column named id"):
        batch.run(batch.Job(clean="separate", voice_table=Path("voices.csv")), "tt/mix", "out")
    assert not Path("out").exists()
