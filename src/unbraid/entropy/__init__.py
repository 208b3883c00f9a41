"""Structural entropy of weighted graphs, and the partitions that minimise it."""

from .graphs import neighbour_graph, neighbour_links, threshold_graph, threshold_links
from .greedy import greedy_partition, hierarchical_partition
from .leiden import partition
from .measures import Clusters, partition_entropy, tree_entropy

__all__ = [
    "Clusters",
    "greedy_partition",
    "hierarchical_partition",
    "neighbour_graph",
    "neighbour_links",
    "partition",
    "partition_entropy",
    "threshold_graph",
    "threshold_links",
    "tree_entropy",
]
