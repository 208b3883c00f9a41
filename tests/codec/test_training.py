import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from unbraid import UnbraidError, audio, entropy, metrics, samples
from unbraid.codec import Codec, Model, Tokens
from unbraid.codec.prior import Prior
from unbraid.codec.search import find_nearest_codewords
from unbraid.codec.training import fit_model, preset
from unbraid.codec.training.codebooks import cluster_nodes, fit_codebook, refine_codebook
from unbraid.codec.training.disentangle import (
    compute_disentangling_shifts,
    compute_vclub,
    find_nearest_in_other_cluster,
)
from unbraid.codec.training.frames import augment_clip, encode_corpus
from unbraid.codec.training.prior import fit_prior
from unbraid.corpus import read_corpus


def generate_blobs(count, spread, size=20, width=24):
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(count, width, generator=generator)
    labels = torch.arange(count).repeat(size)
    noise = torch.randn(len(labels), width, generator=generator)
    return centres[labels] + spread * noise, labels, centres


@pytest.mark.parametrize("count", [12, 30])
@pytest.mark.parametrize("name", ["default", "paper"])
def test_fit_codebook_finds_cluster_count(count, name):
    features, _, centres = generate_blobs(count, 0.05)
    settings = preset(name, threshold=0.9 if name == "paper" else None, neighbours=19, vclub=0)
    codebook, _ = fit_codebook(features, settings, np.random.default_rng(0))
    assert len(codebook) == count
    assert torch.cdist(centres, codebook).amin(1).max() < 0.2


@pytest.mark.parametrize(("codewords", "expected_count"), [(None, 12), (40, 40)])
def test_kmeans_baseline_has_requested_size_or_that_of_entropy(codewords, expected_count):
    features, _, centres = generate_blobs(12, 0.05)
    settings = preset(start="k-means", codewords=codewords, neighbours=19)
    codebook, graph = fit_codebook(features, settings, np.random.default_rng(0))
    assert len(codebook) == len(graph.volumes) == expected_count
    assert torch.cdist(centres, codebook).amin(1).max() < 0.3


def test_block_size_reaches_hierarchical_minimiser():
    nodes, rng = generate_blobs(10, 1.0)[0].numpy(), np.random.default_rng(0)
    edges = entropy.threshold_graph(nodes, 0.2)
    labels = cluster_nodes(nodes, preset("paper", block_size=8), rng).labels
    np.testing.assert_array_equal(labels, entropy.hierarchical_partition(edges, 8))
    assert (labels != cluster_nodes(nodes, preset("paper"), rng).labels).any()


def test_lloyd_steps_lower_the_error():
    features, _, _ = generate_blobs(10, 1.0, size=100)
    codebooks = [refine_codebook(features, features[:40], steps) for steps in (0, 1, 3, 8)]
    errors = [
        (features - codewords[find_nearest_codewords(features, codewords)]).square().sum()
        for codewords in codebooks
    ]
    assert errors[0] > errors[1] > errors[2] > errors[3]


def test_vclub_matches_definition():
    x, _, _ = generate_blobs(5, 1.0, width=3)
    y = x.roll(1, 1) + x.flip(0)
    design = np.c_[x.numpy(), np.ones(len(x))]
    mean = design @ np.linalg.lstsq(design, y.numpy())[0]
    log_q = -((y.numpy() - mean[:, None]) ** 2 / (2 * (y.numpy() - mean).var(0))).sum(2)  # (m, k)
    assert float(compute_vclub(x, y)) == pytest.approx(
        log_q.diagonal().mean() - log_q.mean(), rel=1e-3
    )


def test_disentangling_lowers_the_bound():
    nodes, labels, _ = generate_blobs(40, 0.7, width=8)
    partners = find_nearest_in_other_cluster(nodes, labels)
    assert (labels[partners] != labels).all()
    moved = nodes + compute_disentangling_shifts(nodes, labels, 1.0)[labels]
    assert compute_vclub(moved, moved[partners]) < 0.8 * compute_vclub(nodes, nodes[partners])


def test_integer_prior_learns_token_transitions():
    rng = np.random.default_rng(0)
    first = np.cumsum(rng.integers(0, 2, 30_000)) % 16  # one bit a frame
    codes = 1 + np.stack([first, first * 3 % 16])  # and none
    tensors = fit_prior([torch.from_numpy(codes.T)], [torch.eye(16)] * 2, seed=0)
    assert 1 < Prior(tensors).count_bits(codes[:, 1:1001], codes[:, 0]) / 1000 < 1.2


def test_augment_clip_keeps_samples_finite_and_level_similar(speech):
    rng = np.random.default_rng(0)
    clips = [augment_clip(speech[:16_000], 16_000, 24_000, rng) for _ in range(40)]
    assert len({len(clip) for clip in clips}) == 3
    assert all(clip.dtype == np.float32 for clip in clips)
    assert all(0.2 < clip.std() / speech[:16_000].std() < 5 for clip in clips)


@pytest.fixture(scope="module")
def clips(codec, tmp_path_factory):
    broken = tmp_path_factory.mktemp("corpus") / "broken.wav"
    broken.write_text("not audio")
    corpus = [
        *read_corpus(broken),
        UnbraidError("A bad line."),
        *read_corpus(samples.TALKERS[0].enrolment),
    ]
    with pytest.warns(UserWarning, match=r"Skipped: (.*broken\.wav|A bad line)"):
        return encode_corpus(corpus, codec.backbone, hours=1, augment=False, seed=0)


@pytest.mark.parametrize("name", ["tiny", "paper"])
def test_fitted_model_round_trips_unseen_speech(codec, clips, name, tmp_path):
    fit_model(clips, codec.backbone, preset(name, levels=6, nodes=500)).save(tmp_path)
    fitted = Codec(Codec.load(tmp_path).model, codec.backbone)
    clip, sample_rate = audio.read(samples.TALKERS[0].speech)
    clip = clip[: 3 * sample_rate]
    scores = []
    for levels in (1, 6):
        tokens = Tokens.from_bytes(
            fitted.encode(clip, sample_rate, levels=levels).to_bytes(), tmp_path
        )
        scores.append(metrics.stoi(fitted.decode(tokens), clip, sample_rate))
    assert scores[1] > max(0.6, scores[0] + 0.03)


def test_fit_model_is_deterministic_and_records_used_node_count(codec, clips, speech):
    frame_count, settings = sum(map(len, clips)), preset(levels=2, keep_graphs=True)
    with pytest.warns(UserWarning, match=f"nodes=10000 exceeds .* using nodes={frame_count}"):
        first, second = [fit_model(clips, codec.backbone, settings) for _ in range(2)]
    assert first.fingerprint == second.fingerprint
    assert first.config.training["nodes"] == len(first.tensors["graph.nodes.0"]) == frame_count

    latents = clips[0].float()
    nearest, node_game = (
        Codec.load(first, beam=1, assignment=name).quantiser.search_codes(latents, 1).errors
        for name in (None, "node-game")
    )
    assert (nearest <= node_game + 1e-3).all() and nearest.sum() < 0.999 * node_game.sum()


def test_codec_recipe_runs_in_quick_mode(clips, tmp_path, monkeypatch):
    def return_encoded_clips(corpus, *arguments, **options):
        assert len(corpus) == 2
        return clips

    for name in ("other/librispeech-untranscribed", "librispeech/train/1"):
        (tmp_path / name).mkdir(parents=True)
        shutil.copy(samples.TALKERS[0].speech, tmp_path / name)
    monkeypatch.setattr("unbraid.codec.training.fit.encode_corpus", return_encoded_clips)
    monkeypatch.setattr("sys.argv", ["", str(tmp_path), "-o", str(tmp_path / "out"), "--quick"])
    runpy.run_path(Path(__file__).parents[2] / "recipes/codec.py", run_name="__main__")
    assert Model.load(tmp_path / "out").level_count == 6


def test_fit_model_rejects_short_corpus(codec, clips):
    with pytest.raises(UnbraidError, match="at least half a minute"):
        fit_model([clips[0][:100]], codec.backbone, preset())


def test_preset_reports_invalid_setting_by_name():
    with pytest.raises(UnbraidError, match="no preset 'huge'"):
        preset("huge")
    with pytest.raises(UnbraidError, match="levels = 0"):
        preset(levels=0)
    with pytest.raises(UnbraidError, match="requires minimiser=hierarchical"):
        preset(block_size=64)
    with pytest.raises(UnbraidError, match="requires start=k-means"):
        preset(codewords=64)
