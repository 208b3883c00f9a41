"""The recipes for the data directory, the bundled samples and the live stereo dictionary."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from unbraid import audio, samples
from unbraid.corpus import read_corpus
from unbraid.diarization.labels import read_labels
from unbraid.separation.stereo.live import DICTIONARY_PATH

RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"
SAMPLE_DIRECTORY = samples.CONVERSATION_TURNS.parent
SAMPLE_RATE = 16_000


@pytest.fixture
def run_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_recipe(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(RECIPE_DIRECTORY / name), run_name="__main__")

    return run_recipe


def test_build_data_takes_listed_files_and_reports_missing_ones(run_recipe, sources):
    chapter = Path("releases/LibriSpeech/test-clean/1089/134686")
    for number in ("0001", "9999"):
        audio.write(chapter / f"1089-134686-{number}.flac", sources[0, :999], SAMPLE_RATE)
    (chapter / "1089-134686.trans.txt").write_text("1089-134686-0001 ONE\n1089-134686-9999 TWO\n")
    Path("releases/LibriSpeech/SPEAKERS.TXT").write_text(";ID |SEX\n1089 | M | test-clean | 8 | X")
    for speaker, sample_count in [("awb", 100), ("bdl", 200)]:
        path = f"releases/cmu_us_{speaker}_arctic/wav/arctic_a0001.wav"
        audio.write(path, sources[1, :sample_count], SAMPLE_RATE)

    for _ in range(2):  # the second run keeps the first's files
        with pytest.raises(SystemExit, match=r"stereo: 4 file\(s\) are in no release"):
            run_recipe("build_data.py", "releases", "data")
    [utterance] = read_corpus("data/librispeech/dev")
    assert (utterance.path.name, utterance.text) == ("1089-134686-0001.flac", "ONE")
    assert Path("data/librispeech/speakers.tsv").read_text() == "id\tsex\n1089\tM\n"
    assert len(audio.read("data/other/arctic/bdl/arctic_a0001.flac")[0]) == 200


def test_file_list_matches_data_directory(shared_directory):
    recipe = runpy.run_path(str(RECIPE_DIRECTORY / "build_data.py"))
    data_directory = shared_directory / "data"
    expected = {
        path
        for path in audio.find_audio(data_directory)
        if not {"conversations", "aishell"} & set(path.parts)
    }
    listed_paths = recipe["iter_listed_paths"](recipe["FILE_LIST_PATH"])
    assert {data_directory / path for path in listed_paths} == expected


def test_samples_recipe_writes_every_sample_with_matching_turns(run_recipe, monkeypatch):
    """Piper is replaced by a voice that returns 2 s of noise, with silence at both ends."""
    noise = np.pad(np.random.default_rng(0).uniform(-1, 1, 2 * SAMPLE_RATE), 999)
    voice = SimpleNamespace(
        config=SimpleNamespace(sample_rate=SAMPLE_RATE),
        synthesize=lambda text: [SimpleNamespace(audio_float_array=noise)],
    )
    piper = SimpleNamespace(PiperVoice=SimpleNamespace(load=lambda *paths: voice))
    monkeypatch.setitem(sys.modules, "piper", piper)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name: name)

    run_recipe("samples.py", "--quick", "-o", "out")
    assert [path.name for path in audio.find_audio("out")] == [
        path.name for path in audio.find_audio(SAMPLE_DIRECTORY)
    ]
    [(start_s, end_s)] = read_labels(Path("out/conversation.rttm"), "conversation")["cori"]
    track = audio.read("out/cori-conversation.opus")[0]
    active_times_s = np.flatnonzero(np.abs(track) > 0.03) / SAMPLE_RATE
    np.testing.assert_allclose([active_times_s[[0, -1]], [start_s, end_s]], [[2.8, 4.8]] * 2, 0.01)


def test_stereo_dictionary_recipe_learns_atoms_like_the_bundled_ones(run_recipe):
    run_recipe("stereo_dictionary.py", SAMPLE_DIRECTORY, "--quick", "-o", "atoms.safetensors")
    atoms, expected = (load_file(path)["atoms"] for path in ("atoms.safetensors", DICTIONARY_PATH))
    assert (atoms.shape, atoms.dtype) == (expected.shape, expected.dtype)
    assert np.corrcoef(atoms.mean(axis=1), expected.mean(axis=1))[0, 1] > 0.7
