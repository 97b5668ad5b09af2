"""Grouping of shapes that must share a split, so that no test shape has a copy in train.

A partition of the shapes is an array of roots: for each shape, the lowest index in its subset.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .dataset import Shape
from .names import get_base_name, split_suffix

SIGNATURE_TOLERANCE = 5e-4  # covers rounding to 1/10,000 of the size, and most re-tessellation
HASH_MULTIPLIER = 0x5851F42D4C957F2D
MAX_CHAIN_CELLS = 3  # a set of copies that spans more grid cells is a series of different parts


def find_copies(
    geometry_hashes: Sequence[str], signatures: Sequence[Sequence[float]]
) -> np.ndarray:
    """Partition the shapes into sets of copies: equal hashes, or nearly equal `signatures`.

    Signatures within the tolerance in each of D dimensions share a cell in at least one of D + 1
    diagonally offset grids, so no pairs are compared. Sets that chain across several cells are
    partitioned again with a smaller tolerance.
    """
    roots = np.arange(len(signatures))
    indexes = np.flatnonzero([len(signature) for signature in signatures])
    points = np.array([signatures[index] for index in indexes.tolist()])
    tolerance = SIGNATURE_TOLERANCE
    while len(indexes):
        grid_count = points.shape[1] + 1
        positions = points / (tolerance * grid_count)
        offsets = np.arange(grid_count) / grid_count
        subsets = merge_partitions([_partition_by_cell(positions + offset) for offset in offsets])
        roots[indexes] = indexes[subsets]
        low, high = positions.copy(), positions.copy()
        np.minimum.at(low, subsets, positions)
        np.maximum.at(high, subsets, positions)
        is_chained = ((high - low).max(axis=1) > MAX_CHAIN_CELLS)[subsets]
        indexes, points, tolerance = indexes[is_chained], points[is_chained], tolerance / 2
    return merge_partitions([roots, partition_by_key(geometry_hashes)])


def find_components(shapes: Sequence[Shape], copies: np.ndarray) -> np.ndarray:
    """Merge the partition `copies` with the groups of `shapes` and with their other formats."""
    groups = partition_by_key(shape.group for shape in shapes)
    ids, labels = [shape.id for shape in shapes], [shape.label for shape in shapes]
    return merge_partitions([copies, groups, *partition_by_part_name(ids, labels)])


def merge_partitions(partitions: Sequence[np.ndarray]) -> np.ndarray:
    """Return the finest partition that keeps every subset of `partitions` together."""
    count = len(partitions[0])
    sources = np.tile(np.arange(count), len(partitions))
    return partition_by_edges(count, sources, np.concatenate(partitions))


def partition_by_edges(count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the connected components. Importing SciPy for this would double a cached render."""
    roots = np.arange(count)
    while (is_open := sources != targets).any():
        sources, targets = sources[is_open], targets[is_open]
        np.minimum.at(roots, np.maximum(sources, targets), np.minimum(sources, targets))
        while (roots != roots[roots]).any():
            roots = roots[roots]
        sources, targets = roots[sources], roots[targets]
    return roots


def _partition_by_cell(positions: np.ndarray) -> np.ndarray:
    """Partition the rows of `positions` by the unit grid cell that contains them."""
    multipliers = np.cumprod(np.full(positions.shape[1], HASH_MULTIPLIER))
    keys = np.floor(positions).astype(np.int64) @ multipliers  # a polynomial hash, modulo 2⁶⁴
    _, first_indexes, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indexes[inverse]


def partition_by_key(keys: Iterable[Hashable]) -> np.ndarray:
    """Partition by equality of `keys`. An empty key equals no other."""
    first_index: dict[Hashable, int] = {}
    return np.array(
        [first_index.setdefault(key, i) if key else i for i, key in enumerate(keys)], int
    )


def partition_by_part_name(ids: Sequence[str], labels: Sequence[str]) -> list[np.ndarray]:
    """Join `a.stl` with `a.step`, and `stl/a.stl` with `step/a.step` if their labels are equal.

    A name that one format uses twice in a class, such as `model.obj`, does not identify a shape.
    """
    names = [split_suffix(id.lower()) for id in ids]
    if len({suffix for _, suffix in names}) < 2:
        return []
    parts = [(labels[i], get_base_name(stem)) for i, (stem, _) in enumerate(names)]
    file_counts = Counter((part, suffix) for part, (_, suffix) in zip(parts, names, strict=True))
    ambiguous = {part for (part, _), count in file_counts.items() if count > 1}
    return [
        partition_by_key(stem for stem, _ in names),
        partition_by_key(None if part in ambiguous else part for part in parts),
    ]
