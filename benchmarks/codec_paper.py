"""The SECodec paper's experiments: python benchmarks/codec_paper.py graphs|variants|use

Small models are fitted on 45 minutes of speech from 217 speakers and scored on the test speakers.
"""

import sys
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from codec_metrics import BASIC_METRICS, format_scores
from codec_peers import encode_with_mimi
from codec_quality import IMAGE_DIRECTORY, load_codec, load_test_clips
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speakers, print_header, print_row
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from unbraid import Codec, Tokens, audio
from unbraid.codec.loudness import estimate_normalization
from unbraid.codec.training import fit_model, preset
from unbraid.codec.training.codebooks import cluster_nodes
from unbraid.codec.training.frames import encode_corpus
from unbraid.corpus import read_corpus

LEVEL_COUNT = 8


def load_backbone():
    return load_codec(precision="bfloat16").backbone


@cache
def encode_training_clips():
    corpus = read_corpus(DATA_DIRECTORY / "other/librispeech-untranscribed")
    return encode_corpus(corpus, load_backbone(), hours=1, augment=False, seed=0)


@cache
def encode_test_clips():
    normalized = [
        estimate_normalization([clip[None]], SAMPLE_RATE).apply(clip[None])[0]
        for clip in load_test_clips(12)
    ]
    return load_backbone().encode(
        torch.tensor(audio.resample(np.stack(normalized), SAMPLE_RATE, load_backbone().rate)), {}
    )


def sample_first_level_nodes(size):
    latents = torch.cat(encode_training_clips()).float()
    weight, bias = (
        torch.tensor(load_codec().model.tensors[f"analysis.{p}"]) for p in ("weight", "bias")
    )
    return F.linear(
        latents[np.random.default_rng(0).permutation(len(latents))[:size]], weight, bias
    )


def compare_graphs():
    """Print the first level's codebook size by edge rule and node count, and plot a t-SNE."""
    rng = np.random.default_rng(0)
    sizes = (1000, 3000, 10_000)
    rules = {f"cosine above {t}": {"threshold": t} for t in (0.2, 0.4, 0.6, 0.8)}
    rules |= {f"{k} neighbours": {"neighbours": k} for k in (20, 10, 5)}
    print_header("Edges", *(f"{size:,} nodes" for size in sizes))
    for name, rule in rules.items():
        partitions = (
            cluster_nodes(sample_first_level_nodes(n).numpy(), preset(**rule), rng) for n in sizes
        )
        cluster_sizes = [np.bincount(graph.labels) for graph in partitions]
        print_row(
            name, *(f"{(counts > 1).sum()} (+{(counts == 1).sum()})" for counts in cluster_sizes)
        )

    nodes = sample_first_level_nodes(2000)
    labellings = {
        name: cluster_nodes(nodes.numpy(), preset(neighbours=20, start=start), rng).labels
        for name, start in {"Structural entropy": "entropy", "k-means": "k-means"}.items()
    }
    points = TSNE(metric="cosine", random_state=0).fit_transform(nodes.numpy())
    figure = Figure((10, 5), layout="constrained")
    for axes, (name, labels) in zip(figure.subplots(1, 2), labellings.items(), strict=True):
        axes.scatter(*points.T, c=labels % 20, s=6, cmap="tab20")
        axes.set(title=f"{name}, {labels.max() + 1} clusters", xticks=[], yticks=[])
    figure.savefig(IMAGE_DIRECTORY / "codec-tsne.jpg", dpi=90)


def fit_variant(name="default", **changes):
    settings = preset(name, levels=LEVEL_COUNT, **changes)
    return fit_model(encode_training_clips(), load_backbone(), settings)


def compare_variants():
    print_header("Codebooks", "Assignment", "Codewords", "bit/s", "coded", *BASIC_METRICS)

    def print_scores(name, model, beam=1, assignment="beam"):
        codec = Codec(model, load_backbone(), beam, assignment)
        codes = codec.quantiser.quantise(encode_test_clips(), LEVEL_COUNT)
        decoded = [audio.resample(codec.decode(item), codec.rate, SAMPLE_RATE) for item in codes]
        sizes = model.codeword_counts
        coded_bitrate = 8 * len(Tokens.from_codes(codes, model).to_bytes()) / (12 * len(codes))
        rule = "nearest" if beam == 1 else f"beam of {beam}"
        print_row(
            name,
            "node game" if assignment == "node-game" else rule,
            f"{min(sizes)} to {max(sizes)}",
            f"{np.log2(sizes).sum() * model.frame_rate:.0f}",
            f"{coded_bitrate:.0f}",
            *format_scores(decoded, load_test_clips(12)),
        )

    for name, start in {"Structural entropy": "entropy", "k-means": "k-means"}.items():
        model = fit_variant(start=start)
        print_scores(name, model)
        print_scores(name, model, beam=8)
    print_scores("Structural entropy with vCLUB", fit_variant(vclub=1.0), beam=8)
    node_game_models = {
        "Structural entropy, no Lloyd steps": fit_variant(steps=0, assignment="node-game"),
        "The `paper` preset": fit_variant("paper"),
    }
    for name, model in node_game_models.items():
        print_scores(name, model)
        print_scores(name, model, assignment="node-game")


def measure_usage():
    """Count the codewords that the default model and Mimi use in their first 8 codebooks."""
    speech = [clip[: 30 * SAMPLE_RATE] for clip in load_speakers("test").values()]
    default_codes = audio.join(
        load_codec().encode(clip, SAMPLE_RATE, levels=LEVEL_COUNT).codes for clip in speech
    )
    mimi_codes = audio.join(
        encode_with_mimi(clip, SAMPLE_RATE, LEVEL_COUNT)[0].numpy() for clip in speech
    )
    print_header(f"Level ({default_codes.shape[1]} frames)", *range(1, LEVEL_COUNT + 1))
    systems = {
        "SECodec": (default_codes, load_codec().model.codeword_counts),
        "Mimi": (mimi_codes, [2048] * 8),
    }
    for name, (codes, sizes) in systems.items():
        used = [len(np.unique(level)) for level in codes]
        print_row(name, *(f"{n} of {size}" for n, size in zip(used, sizes, strict=False)))


if __name__ == "__main__":
    benchmarks = {
        "graphs": compare_graphs,
        "variants": compare_variants,
        "use": measure_usage,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
