import hashlib
import json
import shutil
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.signal import stft

from unbraid import UnbraidError, audio, samples
from unbraid.codec import Codec, Model, Tokens
from unbraid.codec.gan.codebooks import EmaResidualVectorQuantizer
from unbraid.codec.gan.discriminators import Discriminator
from unbraid.codec.gan.settings import CodebookConfig
from unbraid.training import DistributedContext

SAMPLE_RATE = 16_000


def hash_checkpoint(directory):
    tensors = safetensors.torch.load_file(directory / "checkpoint.safetensors")
    return {name: hashlib.md5(x.numpy().tobytes()).hexdigest() for name, x in tensors.items()}


def test_training_lowers_spectral_distance_of_unseen_speaker(fit, tmp_path):
    clip = audio.resample(*audio.read(samples.TALKERS[2].speech), SAMPLE_RATE)

    def measure_distance_db(steps):
        size = {"network": {"filters": 8, "latent": 16}, "batch": 4, "crop_s": 0.4}
        start_steps = {"codebooks": {"start_step": 40}, "discriminators": {"start_step": 55}}
        intervals = {"validate_every": 99, "checkpoint_every": 99}
        fit(
            tmp_path / str(steps),
            steps=steps,
            learning_rate=0.01,
            **size,
            **start_steps,
            **intervals,
        )
        codec = Codec.load(tmp_path / str(steps))
        decoded = codec.decode(codec.encode(clip, SAMPLE_RATE))
        predicted, real = (10 * np.log10(abs(stft(x)[2]) ** 2 + 1e-10) for x in (decoded, clip))
        return np.sqrt(((predicted - real) ** 2).mean(0)).mean()

    assert measure_distance_db(60) < 0.75 * measure_distance_db(1)


def build_train_command(corpus, settings_path):
    return ["train", "codec", corpus, "--settings", settings_path, "--device", "cpu", "-o", "out"]


def test_killed_run_resumes_to_uninterrupted_result(
    corpus, settings_path, trained_directory, run_command, tmp_path
):
    command = build_train_command(corpus, settings_path)
    with subprocess.Popen([sys.executable, "-m", "unbraid", *command], cwd=tmp_path) as process:
        while not (tmp_path / "out/checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert hash_checkpoint(tmp_path / "out") != hash_checkpoint(trained_directory)
    run_command(*command)
    assert hash_checkpoint(tmp_path / "out") == hash_checkpoint(trained_directory)
    assert Model.load(tmp_path / "out").config == Model.load(trained_directory).config
    assert "seed = 0, not 1" in run_command(*command, "--seed", 1, fails=True)
    assert "also an input" in run_command(*command, "--from", "out", "--force", fails=True)


WORKER_SCRIPT = """
import sys, torch
from unbraid.cli import main
from unbraid.codec.gan.task import CodecTask

def losses(task, batch, step, losses=CodecTask.compute_losses):
    global seen
    seen = task, batch[0]
    return losses(task, batch, step)

CodecTask.compute_losses = losses
try:
    main()
finally:
    torch.save((seen[0].module.state_dict(), seen[1]), f"process{seen[0].distributed.rank}.pt")
"""


def test_two_processes_end_with_identical_codebooks(
    corpus, settings_path, trained_directory, tmp_path
):
    (tmp_path / "each.py").write_text(WORKER_SCRIPT)
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    command = build_train_command(corpus, settings_path)
    subprocess.run([sys.executable, *launch.split(), "each.py", *command], cwd=tmp_path, check=True)
    (first, crops), (second, other_crops) = (torch.load(tmp_path / f"process{i}.pt") for i in "01")
    assert not torch.equal(crops, other_crops)
    assert [name for name in first if not torch.equal(first[name], second[name])] == []
    assert first["codebooks.use_0"].std() > 0
    model = Model.load(tmp_path / "out")
    assert (model.tensors["codebook.2"] == second["codebooks.codebook_2"].numpy()).all()
    assert model.fingerprint != Model.load(trained_directory).fingerprint


def test_training_step_computes_each_stft_and_discriminator_pass_once(fit, tmp_path, monkeypatch):
    calls = Counter()

    def count_calls(function, key):
        def count(*arguments, **options):
            calls[key(*arguments)] += torch.is_grad_enabled()  # which leaves validation out
            return function(*arguments, **options)

        return count

    monkeypatch.setattr(torch, "stft", count_calls(torch.stft, lambda audio, window: window))
    monkeypatch.setattr(
        Discriminator, "forward", count_calls(Discriminator.forward, lambda d, _: d)
    )
    fit(tmp_path, steps=1, discriminators={"start_step": 0})
    assert list((+calls).values()) == [2] * 5  # real and fake: two windows, three discriminators


def test_trained_model_directory_works_with_every_command(
    trained_directory, corpus, run_command, tmp_path
):
    clip, sample_rate = audio.read(corpus / "0.wav")
    audio.write("stereo.wav", np.stack([clip, -clip])[:, :20_001], sample_rate)
    run_command("encode", "stereo.wav", "-o", "a.sec", "--model", trained_directory)
    run_command("decode", "a.sec", "-o", "a.wav", "--model", trained_directory)
    assert audio.read("a.wav")[0].shape == (2, 20_001)
    metadata = json.loads(run_command("info", trained_directory, "--json"))
    assert (metadata["backbone"], metadata["frame_rate"], metadata["levels"]) == ("funcodec", 50, 3)
    run_command(
        "batch", "encode", corpus, "-o", "tokens", "--model", trained_directory, "--jobs", 1
    )
    assert Tokens.load("tokens/0.sec", trained_directory).samples == len(clip)

    shutil.copytree(trained_directory, "copy")
    (tmp_path / "copy/network.safetensors").unlink()
    assert "network.safetensors" in run_command("info", "copy", fails=True)


def test_unreadable_files_are_named_and_skipped(fit, corpus, tmp_path):
    shutil.copytree(corpus, tmp_path / "corpus")
    (tmp_path / "corpus/text.wav").write_text("not audio")
    whole = samples.TALKERS[2].speech.read_bytes()
    (tmp_path / "corpus/cut.flac").write_bytes(whole[: len(whole) // 9])  # its header is intact
    with pytest.warns(UserWarning, match="Skipped") as caught:
        fit(tmp_path / "out", corpus=tmp_path / "corpus", steps=3)
    assert all(any(name in str(w.message) for w in caught) for name in ("text.wav", "cut.flac"))

    audio.write(tmp_path / "silence.wav", np.zeros(999), SAMPLE_RATE)
    with pytest.raises(UnbraidError, match="silent"):
        fit(tmp_path / "none", corpus=tmp_path / "silence.wav")


@pytest.mark.parametrize("part", ["encoder", "codebooks", "decoder", "decoder.layers.0"])
def test_fine_tuning_changes_only_the_part_named(fit, trained_directory, tmp_path, part):
    parent = Model.load(trained_directory)
    fit(tmp_path, parent, steps=2, tune=[part])
    child = Model.load(tmp_path)
    before, after = (model.tensors | model.read_network_tensors() for model in (parent, child))
    changed = {name for name in after if not np.array_equal(after[name], before[name])}
    assert changed == {name for name in after if name.startswith(part.removesuffix("s"))}
    assert (child.fingerprint == parent.fingerprint) == part.startswith("decoder")


def test_node_game_training_exports_graphs_and_resumes(fit, speech, tmp_path):
    codebooks = {"assignment": "node-game", "nodes": 400}
    with pytest.warns(UserWarning, match="using nodes=300"):
        fit(tmp_path, steps=3, codebooks=codebooks)
        before = Model.load(tmp_path)
        fit(tmp_path, steps=4, codebooks=codebooks)
    after = Model.load(tmp_path)
    assert (after.config.assignment, after.config.training["codebooks"]["nodes"]) == (
        "node-game",
        300,
    )
    np.testing.assert_array_equal(after.tensors["graph.labels.2"], before.tensors["graph.labels.2"])
    assert (after.tensors["codebook.0"] != before.tensors["codebook.0"]).any()

    codec = Codec.load(after)
    latents = codec.backbone.encode(torch.from_numpy(speech[None, :9600]), {})[0]
    quantizer = EmaResidualVectorQuantizer(CodebookConfig(**codebooks), DistributedContext("cpu"))
    quantizer.load_tensors({name: torch.tensor(x) for name, x in after.tensors.items()})
    codes = quantizer.search_codes(quantizer.compute_features(latents), 3)
    assert (codes == codec.quantiser.search_codes(latents, 3).codes).all()
    assert (
        codes != Codec.load(after, assignment="beam").quantiser.search_codes(latents, 3).codes
    ).any()


def test_train_codec_rejects_unknown_tune_part(fit, trained_directory, tmp_path):
    with pytest.raises(UnbraidError, match="`parent`"):
        fit(tmp_path, tune=["decoder"])
    with pytest.raises(UnbraidError, match="no part decodr"):
        fit(tmp_path, Model.load(trained_directory), tune=["decodr"])


def test_fine_tuning_updates_default_encoder_and_decoder(fit, model, codec, speech, tmp_path):
    audio.write(tmp_path / "a.wav", speech[8000:12_000], SAMPLE_RATE)
    parts = ["encoder.layers.0", "codebooks", "upsample"]
    fit(tmp_path / "out", model, tmp_path / "a.wav", steps=1, tune=parts, cooldown=0)
    tuned = Codec.load(tmp_path / "out", precision="float32")
    stock = codec.backbone.read_all_tensors()
    max_changes = [
        abs(x - stock[name].numpy()).max() for name, x in tuned.model.read_network_tensors().items()
    ]
    assert max_changes == pytest.approx([1e-5] * 3, rel=0.05)  # Adam's first step
    assert tuned.vocabulary_sizes == codec.vocabulary_sizes
    latents = codec.quantiser.dequantise(np.ones((1, 2, 3), int))
    assert not torch.equal(tuned.backbone.decode(latents, {}), codec.backbone.decode(latents, {}))
