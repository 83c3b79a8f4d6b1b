"""Grouping of indices by key and by graph connectivity."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

Edge = tuple[int, int]
T = TypeVar("T")


def group_items(items: Iterable[T], get_key: Callable[[T], Hashable | None]) -> list[list[T]]:
    """Return the items of each key other than None, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return [members for key, members in groups.items() if key is not None]


def group_indices(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """Return the indices of each key other than None, in order of first occurrence."""
    key_list = list(keys)
    return group_items(range(len(key_list)), key_list.__getitem__)


def build_edges(index_sets: Iterable[Sequence[int]]) -> list[Edge]:
    """Return edges that connect the indices of each set."""
    return [edge for indices in index_sets for edge in pairwise(indices)]


def find_connected_components(num_nodes: int, edges: Iterable[Edge]) -> list[int]:
    """Return the component number of each node."""
    from scipy.sparse import coo_array  # Deferred: prediction does not need scipy.
    from scipy.sparse.csgraph import connected_components

    ends = np.array(list(edges), int).reshape(-1, 2).T
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(num_nodes, num_nodes))
    return connected_components(graph, directed=False)[1].tolist()
