import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from unbraid import Speaker, UnbraidError, audio
from unbraid.corpus import read_corpus
from unbraid.lm import SpeechModel
from unbraid.lm.model import Calibration
from unbraid.lm.training import preparation, preset, train_lm
from unbraid.lm.training.settings import PRESETS
from unbraid.samples import TALKERS
from unbraid.training import DistributedContext

SMALL_NETWORK = {"width": 32, "levels": 3, "text_layers": 1, "first_layers": 1, "rest_layers": 1}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    manifest = tmp_path_factory.mktemp("corpus") / "corpus.tsv"
    rows = [f"{shutil.copy(t.speech, manifest.parent)}\t{t.sentence}\n" for t in TALKERS]
    manifest.write_text("".join(rows), encoding="utf-8")
    return manifest


@pytest.fixture
def train_small_model(corpus, tmp_path):
    def train_small_model(name, steps, network=(), source=corpus, **options):
        settings = preset(
            "tiny",
            steps=steps,
            network=SMALL_NETWORK | dict(network),
            validate_every=10,
            checkpoint_every=2,
        )
        cache = corpus.parent / "cache"
        return train_lm(read_corpus(source), settings, tmp_path / name, cache=cache, **options)

    return train_small_model


@pytest.mark.parametrize("is_paper", [False, True])
def test_training_lowers_losses_and_exports_usable_model(
    train_small_model, tmp_path, speaker, is_paper
):
    first_scores, *_, last_scores = train_small_model(
        "model", 30, {"aligned": not is_paper, "stepwise": is_paper}
    )
    names = ["rest_bits_per_s"] if is_paper else ["residual", "prosody"]
    assert all(
        last_scores[name] < 0.97 * first_scores[name] for name in ["first_bits_per_s", *names]
    )
    trained = Speaker(SpeechModel.load(tmp_path / "model"), speaker.codec)
    assert trained.model.calibration == Calibration() != speaker.model.calibration
    speech = trained.speak("The ferry leaves.")
    assert len(speech) > trained.rate / 4
    assert np.isfinite(speech).all()


def test_train_lm_resumes_exactly_from_cached_tokens(train_small_model, tmp_path, monkeypatch):
    train_small_model("whole", 12)
    monkeypatch.setattr(preparation, "encode_speech", None)
    monkeypatch.setattr(preparation.Aligner, "align", None)

    def interrupt(line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_small_model("stopped", 12, say=interrupt)
    (tmp_path / "stopped/calibration.json").write_text('{"f0_contrast": 2}')
    train_small_model("stopped", 12)
    assert SpeechModel.load(tmp_path / "stopped").calibration == Calibration(f0_contrast=2)
    whole, resumed = (SpeechModel.load(tmp_path / name).weights for name in ("whole", "stopped"))
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)


@pytest.mark.parametrize("level_count", [3, 2])
def test_preparer_reads_token_files_and_reuses_complete_codes(speaker, tmp_path, level_count):
    clip, sample_rate = audio.read(TALKERS[0].speech)
    tokens = speaker.codec.encode(clip[: sample_rate + 99], sample_rate, levels=level_count)
    tokens.save(tmp_path / "a.sec")
    (tmp_path / "manifest.jsonl").write_text('{"path": "a.sec", "text": "Hello."}')
    sources = preparation.find_sources(read_corpus(tmp_path / "manifest.jsonl"), [1.1])
    preparer = preparation.CorpusPreparer(speaker.codec, 3, tmp_path, DistributedContext("cpu"))
    [result] = preparer.build_clips(sources, None)
    assert result.codes.shape[1:] == (3, 12) and result.codes.all() and result.f0_hz.any()
    assert np.array_equal(result.codes, tokens.channel_codes[..., :12]) == (level_count == 3)


def test_two_processes_share_the_cache_and_train_one_model(corpus, tmp_path, speaker):
    (tmp_path / "small.toml").write_text(
        "[network]\n" + "".join(f"{name} = {value}\n" for name, value in SMALL_NETWORK.items())
    )
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    command = (
        "-m unbraid train lm --preset tiny --steps 3 --settings small.toml --device cpu -o out"
    )
    subprocess.run(
        [sys.executable, *launch.split(), *command.split(), corpus], cwd=tmp_path, check=True
    )
    assert len(list(tmp_path.glob("out/cache/tokens-*/*/*"))) == len(TALKERS)
    assert np.isfinite(
        Speaker(SpeechModel.load(tmp_path / "out"), speaker.codec).speak("Hello.")
    ).all()


def test_train_lm_skips_invalid_entries_with_warning(train_small_model, corpus, tmp_path):
    good = TALKERS[0].speech
    audio.write(tmp_path / "silent.wav", np.zeros(16_000), 16_000)
    audio.write(tmp_path / "long.wav", np.zeros(41 * 8000), 8000)
    audio.write(tmp_path / "brief.wav", audio.read(good)[0][:16_000], 16_000)
    (tmp_path / "junk.wav").write_bytes(b"junk")
    rows = {
        "silent": {"path": "silent.wav", "text": "Hello."},
        "long": {"path": "long.wav", "text": "Hello."},
        "brief": {"path": "brief.wav", "text": TALKERS[0].sentence},
        "junk": {"path": "junk.wav", "text": "Hello."},
        "missing": {"path": "missing.wav", "text": "Hello."},
        "textless": {"path": str(good)},
        "foreign": {"path": str(good), "text": "привет"},
        "good": {"path": str(good), "text": TALKERS[0].sentence},
    }
    lines = (json.dumps(row | {"id": name}) for name, row in rows.items())
    (tmp_path / "mixed.jsonl").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="Skipped") as caught:
        train_small_model("model", 1, source=tmp_path / "mixed.jsonl")
    messages = [str(warning.message).replace(str(tmp_path), "") for warning in caught]
    assert [sum(name in message for message in messages) for name in rows] == [1] * 7 + [0]


def test_cache_key_depends_on_audio_not_path(corpus, tmp_path):
    def compute_key(name, sample_speaker):
        shutil.copy(sample_speaker.speech, tmp_path / name)
        (tmp_path / "list.tsv").write_text(f"{name}\tHello.")
        return preparation.find_sources(read_corpus(tmp_path / "list.tsv"), [1.0])[0].key

    assert (
        compute_key("a.flac", TALKERS[0])
        == compute_key("b.flac", TALKERS[0])
        != compute_key("b.flac", TALKERS[1])
    )


def test_train_lm_command_trains_and_reports_bad_input(run_command, corpus):
    Path("typo.toml").write_text("[network]\nwidht = 32")
    Path("untranscribed").mkdir()
    shutil.copy(TALKERS[0].speech, "untranscribed")
    options = ["-o", "model", "--preset", "tiny", "--steps", 1, "--cache", corpus.parent / "cache"]
    assert "no transcripts" in run_command("train", "lm", "untranscribed", *options, fails=True)
    message = run_command("train", "lm", corpus, *options, "--settings", "typo.toml", fails=True)
    assert "did you mean network.width" in message
    run_command("train", "lm", corpus, *options)
    assert "speech model" in run_command("info", "model")
    assert "seed" in run_command("train", "lm", corpus, *options, "--seed", 1, fails=True)


def test_presets_grow_to_published_size():
    weights = [preset(name).network.layer_parameter_count for name in PRESETS]
    assert weights == sorted(weights)
    assert weights[-1] == 2 * 12 * 12 * 1024**2
    with pytest.raises(UnbraidError, match="multiple"):
        preset("tiny", network={"heads": 5})


def test_recipe_quick_mode_writes_calibrated_model(tmp_path, monkeypatch, speaker):
    train_directory = tmp_path / "librispeech/train"
    audio.write(train_directory / "0-0-0.flac", speaker.speak("Good morning."), speaker.rate)
    (train_directory / "0-0.trans.txt").write_text("0-0-0 GOOD MORNING")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["lm.py", ".", "work", "--quick", "-o", "model"])
    runpy.run_path(str(Path(__file__).parents[2] / "recipes/lm.py"), run_name="__main__")
    model = SpeechModel.load("model")
    assert model.training["steps"] == 2 and model.calibration == speaker.model.calibration
