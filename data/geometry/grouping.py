"""Group the shapes of a dataset into parts, and the parts into scaled and mirrored families."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from .candidates import find_candidate_pairs
from .comparison import Relation
from .measures import PartMeasures

MAX_COMPARISONS_OF_ANY_SCALE = 4  # per part: a series of sizes has many near misses
MAX_ROUNDS = 3

type Comparer = Callable[[int, int], Relation]
type Mapper = Callable[[Callable, Iterable], Iterable]


class Grouping(NamedTuple):
    parts: np.ndarray  # (N,) the row that represents each row's part
    families: np.ndarray  # (N,) the row that represents each row's family
    relations: list[Relation]  # of each row to the representative of its family


def group_shapes(
    table: PartMeasures, compare: Comparer, tolerance: float = 0.0, map_tasks: Mapper = map
) -> Grouping:
    """Group the rows of `table`, calling `compare(row, other_row)` on candidate pairs only.

    Each member is verified against its representative, so a series of similar sizes never chains
    into one part. `map_tasks` may run its tasks concurrently.
    """
    parts = np.arange(len(table.area))
    known: dict[tuple[int, int], Relation] = {}

    def compare_once(first: int, second: int) -> Relation:
        if (first, second) not in known:
            known[first, second] = compare(first, second)
        return known[first, second]

    assign = partial(_assign_representatives, compare=compare_once, accepted={"identical"})
    pairs = np.empty((0, 2), np.intp)
    # A part with more copies than a row has candidates may first get several representatives.
    for _ in range(MAX_ROUNDS):
        rows = np.unique(parts)
        candidates = rows[find_candidate_pairs(table.select(rows), tolerance)]
        if all(tuple(pair) in known for pair in candidates.tolist()):
            break
        pairs, parts = np.concatenate([candidates, pairs]), np.arange(len(parts))
        for assignments in map_tasks(assign, _split_components(pairs)):
            parts[list(assignments)] = list(assignments.values())

    rows, families = np.unique(parts), np.arange(len(parts))
    relations: list[Relation] = ["identical"] * len(parts)
    pairs = rows[find_candidate_pairs(table.select(rows), tolerance, any_scale=True)]
    assign = partial(
        assign, accepted={"identical", "scaled", "mirrored"}, limit=MAX_COMPARISONS_OF_ANY_SCALE
    )
    for assignments in map_tasks(assign, _split_components(pairs)):
        for row, representative in assignments.items():
            families[row], relations[row] = representative, known[representative, row]

    # A file in inches without a unit meets its STEP file only in the search at any scale.
    is_identical = np.array([relation == "identical" for relation in relations])
    return Grouping(
        np.where(is_identical, families, np.arange(len(parts)))[parts],
        families[parts],
        [relations[part] for part in parts],
    )


def _split_components(pairs: np.ndarray) -> list[list[list[int]]]:
    """Split (K, 2) `pairs` by connected component, largest first. Each keeps its order."""
    if not len(pairs):
        return []
    graph = scipy.sparse.coo_array(
        (np.ones(len(pairs), bool), pairs.T), shape=(pairs.max() + 1,) * 2
    )
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][pairs[:, 0]]
    components = defaultdict(list)
    for label, pair in zip(labels.tolist(), pairs.tolist(), strict=True):
        components[label].append(pair)
    return sorted(components.values(), key=len, reverse=True)


def _assign_representatives(
    pairs: list[list[int]], compare: Comparer, accepted: set[str], limit: int | None = None
) -> dict[int, int]:
    """Map each row to the first of at most `limit` lower representatives that matches it."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    for lower, higher in pairs:
        neighbours[higher].append(lower)
    assignments: dict[int, int] = {}
    for row in sorted(neighbours):
        candidates = {assignments.get(lower, lower): None for lower in neighbours[row]}
        for candidate in list(candidates)[:limit]:
            if compare(candidate, row) in accepted:
                assignments[row] = candidate
                break
    return assignments
