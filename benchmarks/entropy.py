"""Structural entropy and run time, compared with igraph's Leiden.

python benchmarks/entropy.py speech | million
"""

import random
import sys
import time
from functools import partial

import igraph
import numpy as np
import scipy.sparse
import scipy.spatial
from common import SHARED_DIRECTORY, measure_best_time, print_header, print_row

from unbraid import entropy

NEIGHBOUR_COUNT = 10


def prepare_leiden(graph, resolution):
    """Return igraph's search as a function, so that its time excludes converting `graph`."""
    edges = scipy.sparse.triu(graph, format="coo")
    peer = igraph.Graph(graph.shape[0], np.column_stack([edges.row, edges.col]))
    weights = edges.data.tolist()

    def run_search():
        random.seed(0)
        return peer.community_leiden("modularity", weights, resolution).membership

    return run_search


def benchmark_speech_graphs():
    frames = np.load(SHARED_DIRECTORY / "reference/frames-10000x256.npy").astype(np.float32)
    frames -= frames.mean(axis=0)
    print_header("Graph", "Method", "H2, bits", "Clusters", "Seconds")
    for name, build_graph, resolution in [
        ("10 neighbours", entropy.neighbour_graph, 30),
        ("threshold 0.2", entropy.threshold_graph, 1.5),
    ]:
        graph = build_graph(frames)
        print_row(
            name, "building it", "", "", f"{measure_best_time(partial(build_graph, frames), 1):.2f}"
        )
        for method, search in {
            "`partition`": partial(entropy.partition, graph),
            "`hierarchical_partition`": partial(entropy.hierarchical_partition, graph),
            "igraph Leiden": prepare_leiden(graph, 1),
            f"igraph Leiden, resolution {resolution}": prepare_leiden(graph, resolution),
        }.items():
            labels = search()
            bits = entropy.partition_entropy(graph, labels)
            print_row(
                "", method, f"{bits:.3f}", max(labels) + 1, f"{measure_best_time(search):.3f}"
            )


def generate_neighbours(kind, node_count, rng):
    if kind == "points in a cube":
        points = rng.random((node_count, 3))
        return scipy.spatial.KDTree(points).query(points, NEIGHBOUR_COUNT + 1, workers=-1)[1][:, 1:]
    return rng.integers(node_count, size=(node_count, NEIGHBOUR_COUNT))


def benchmark_large_graphs():
    rng = np.random.default_rng(0)
    print_header("Neighbours", "Nodes", "H1, bits", "H2, bits", "Seconds")
    entropy.partition(np.ones((4, 4)))
    for kind in ["points in a cube", "random, the worst case"]:
        for node_count in [100_000, 1_000_000]:
            columns = generate_neighbours(kind, node_count, rng).ravel()
            rows = np.repeat(np.arange(node_count), NEIGHBOUR_COUNT)
            directed = scipy.sparse.csr_array((rng.uniform(0.5, 1, len(rows)), (rows, columns)))
            graph = directed.maximum(directed.T)
            start = time.perf_counter()
            labels = entropy.partition(graph)
            elapsed_s = time.perf_counter() - start
            bits = [f"{entropy.partition_entropy(graph, each):.3f}" for each in (None, labels)]
            print_row(kind, f"{node_count:,}", *bits, f"{elapsed_s:.1f}")


if __name__ == "__main__":
    {"speech": benchmark_speech_graphs, "million": benchmark_large_graphs}[sys.argv[1]]()
