"""Time to come within 0.5% of the cost that scikit-learn reaches in 200 iterations.

    python benchmarks/nmf_engine.py [GROUP...] [--split dev] [--cache DIRECTORY] [--cpu-time]

The groups are kl, is, frobenius, sparse and scale. Every program starts from the same factors, in
float32, on every core. The solvers' constants were tuned on the dev split.
"""

import argparse
import itertools
import sys
import sysconfig
import time
import warnings
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean

import joblib
import numpy as np
import scipy.sparse
import torch
from common import (
    DATA_DIRECTORY,
    SAMPLE_RATE,
    load_speakers,
    measure_best_time,
    measure_process,
    print_header,
    print_row,
)
from sklearn.decomposition import non_negative_factorization
from sklearn.feature_extraction.text import CountVectorizer

from unbraid.audio import Stft
from unbraid.corpus import read_corpus
from unbraid.nmf import factorize
from unbraid.nmf.initialization import initialize_factors

# Each case is (β, input, atoms). The input is a duration of speech in seconds, or a corpus.
CASES = {
    "kl": list(itertools.product([1], [5, 20, 60], [12, 24, 64, 200])),
    "is": [(0, 5, 12), (0, 60, 16), (0, 20, 64), (0, 5, 200)],
    "frobenius": [(2, 5, 12), (2, 10, 16), (2, 60, 12), (2, 60, 16), (2, 20, 64), (2, 5, 200)],
    "sparse": list(itertools.product([1, 2], ["transcripts", "source code"], [10, 40])),
}
INITIALIZATIONS = ["random", "random", "random", "nndsvda"]  # each with another speaker and seed
MAX_ITERATIONS = 200
CHECKPOINTS = [*range(21), *range(25, MAX_ITERATIONS + 1, 5)]  # of the peer's cost
TOLERANCE = 1.005
LINES_PER_DOCUMENT = 60
SCALE_SCRIPT = """
import scipy.sparse, time
from unbraid.nmf import factorize
V = scipy.sparse.random_array((20_000, 50_000), density=2e-4, rng=0)
start = time.perf_counter()
print(factorize(V, 20, beta={beta}).iterations, f"{{time.perf_counter() - start:.1f}}")
"""


def load_spectrogram(split, speaker_index, duration_s, beta):
    speech = list(load_speakers(split).values())[speaker_index][: duration_s * SAMPLE_RATE]
    V = np.abs(Stft.hann(1024, 256).transform(speech)).T.copy() ** (2 if beta == 0 else 1)
    return V * (100 / V.mean()) + np.float32(1e-5)  # well above the floors that the peers apply


@cache
def load_word_counts(split, corpus):
    """Return (documents, words) counts of LibriSpeech utterances or of Python source code."""
    if corpus == "transcripts":
        directory = DATA_DIRECTORY / "librispeech" / {"test": "train", "dev": "dev"}[split]
        documents = [utterance.text for utterance in read_corpus(directory)]
    else:
        pattern = {"test": "*.py", "dev": "[a-h]*/*.py"}[split]
        paths = sorted(Path(sysconfig.get_path("stdlib")).glob(pattern))
        lines = (line for path in paths for line in path.read_text("latin-1").splitlines())
        documents = map(" ".join, itertools.batched(lines, LINES_PER_DOCUMENT, strict=False))
    vectorizer = CountVectorizer(min_df=2, stop_words="english", dtype=np.float32)
    return scipy.sparse.csr_array(vectorizer.fit_transform(documents)).sorted_indices()


def run_scikit_learn(V, W, H, beta, iteration_count):
    solver = "cd" if beta == 2 else "mu"
    options = {"init": "custom", "solver": solver, "beta_loss": beta, "tol": 0}
    return non_negative_factorization(V, W.copy(), H.copy(), max_iter=iteration_count, **options)


def run_torchnmf(V, W, H, beta, iteration_count):
    # torchnmf decorates helpers that are unused here with torch.jit.script, now removed.
    torch.jit.script = lambda function: function
    import torchnmf

    model = torchnmf.nmf.NMF(W=torch.tensor(H.T.copy()), H=torch.tensor(W))
    model.fit(torch.from_numpy(V), beta=beta, tol=-np.inf, max_iter=iteration_count)


def run_unbraid(V, W, H, beta, iteration_count):
    return factorize(V, W=W, H=H, beta=beta, max_iter=iteration_count, tol=0).costs


def find_peer_target(V, W, H, beta):
    """Return the target cost, and the fewest iterations in which scikit-learn can have reached it.

    Its solvers keep no state between iterations, so a run can be split at the checkpoints.
    """
    costs = []
    for step in np.diff(CHECKPOINTS):
        W, H, _ = run_scikit_learn(V, W, H, beta, step)
        costs.append(run_unbraid(V, W, H, beta, 0)[0])
    target = TOLERANCE * costs[-1]
    return target, CHECKPOINTS[np.argmax(np.array(costs) <= target)] + 1


def measure_time(function, clock):
    """Return the best of three times, or the time of one call if it takes over 0.3 s."""
    time.sleep(0.15)  # for the previous program's threads to stop spinning
    times = []
    while len(times) < 3 and min(times, default=0) < 0.3:
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def select_peer(problem, clock):
    """Return the faster implementation of scikit-learn's update for `problem`."""
    V, _, _, beta = problem
    if beta == 2 or scipy.sparse.issparse(V):
        return run_scikit_learn
    peers = [run_scikit_learn, run_torchnmf]
    return min(peers, key=lambda peer: measure_time(partial(peer, *problem, 10), clock))


def measure_limits():
    """Return the rates of a large matrix product, in FLOP/s, and of reading memory, in bytes/s."""
    matrix, large_matrix = np.ones((2000, 2000), np.float32), np.ones((100_000, 1000), np.float32)
    flop_rate = 2 * len(matrix) ** 3 / measure_best_time(lambda: matrix @ matrix)
    byte_rate = large_matrix.nbytes / measure_best_time(lambda: large_matrix @ large_matrix[0])
    print(f"Limits: {flop_rate / 1e9:.0f} GFLOP/s, {byte_rate / 1e9:.0f} GB/s")
    return flop_rate, byte_rate


def compare_case(case, first_speaker, split, find_target, clock, limits):
    """Print the row of `case`, and return the ratio of each start that reaches its target."""
    beta, source, atom_count = case
    peer, results = None, []
    for seed, method in enumerate(INITIALIZATIONS):
        if isinstance(source, str):
            V = load_word_counts(split, source)
        else:
            V = load_spectrogram(split, (first_speaker + seed) % 8, source, beta)
        factors = initialize_factors(V, atom_count, method, 100 * first_speaker + seed)
        problem = V, *map(np.ascontiguousarray, factors), beta
        target, peer_iteration_count = find_target(*problem)
        costs = run_unbraid(*problem, 40)
        costs = costs if costs.min() <= target else run_unbraid(*problem, MAX_ITERATIONS)
        if costs.min() <= target:
            iteration_count = int(np.argmax(costs <= target))
            peer = peer or select_peer(problem, clock)
            peer_s = measure_time(partial(peer, *problem, peer_iteration_count), clock)
            unbraid_s = measure_time(partial(run_unbraid, *problem, iteration_count), clock)
            results.append((peer_s, unbraid_s, peer_s / unbraid_s, iteration_count / unbraid_s))
    ratios = [result[2] for result in results]
    cells = [beta, "{:,} × {:,}".format(*V.shape), atom_count]
    if results:
        peer_s, unbraid_s, ratio, iteration_rate = map(geometric_mean, zip(*results, strict=True))
        # An iteration reads V twice, and computes this many products with the shape of V.
        product_count = {0: 6, 1: 4, 2: 2}[beta]
        rates = iteration_rate * V.size * np.array([2 * product_count * atom_count, 2 * 4])
        cells += [peer.__name__[4:].replace("_", "-"), f"{peer_s:.3f}", f"{unbraid_s:.3f}"]
        cells += [f"{ratio:.1f}", f"{min(ratios):.1f}", *(f"{x:.0%}" for x in rates / limits)]
    print_row(*cells, len(INITIALIZATIONS) - len(ratios))
    return ratios


def compare_group(group, **options):
    titles = ["β", "V", "Atoms", "Peer", "Peer, s", "unbraid, s", "Ratio", "Worst start"]
    print_header(*titles, "Of product limit", "Of memory limit", "Misses")
    ratios = [compare_case(case, index, **options) for index, case in enumerate(CASES[group])]
    case_ratios = [geometric_mean(case) for case in ratios if case]
    start_count = len(ratios) * len(INITIALIZATIONS)
    print(
        f"\nLowest {min(case_ratios):.1f}, geometric mean {geometric_mean(case_ratios):.1f}; "
        f"{start_count - sum(map(len, ratios))} of {start_count} starts miss the target"
    )


def measure_scale():
    print_header("β", "Iterations", "Seconds", "Peak memory of the process, MB")
    for beta in (1, 2):
        _, memory_mb, lines = measure_process(sys.executable, "-c", SCALE_SCRIPT.format(beta=beta))
        print_row(beta, *lines[0].split(), f"{memory_mb:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=[*CASES, "scale"])
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--cache", help="Directory that stores the peer's costs between runs.")
    parser.add_argument("--cpu-time", action="store_true", help="For one thread on a busy machine.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_flush_denormal(True)
    options = {
        "split": arguments.split,
        "find_target": joblib.Memory(arguments.cache, verbose=0).cache(find_peer_target),
        "clock": time.process_time if arguments.cpu_time else time.perf_counter,
        "limits": measure_limits(),
    }
    for group in arguments.groups or [*CASES, "scale"]:
        if group == "scale":
            measure_scale()
        else:
            compare_group(group, **options)


if __name__ == "__main__":
    main()
