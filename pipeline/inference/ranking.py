"""Ranking a dataset's shapes by descriptor and size, with the copies of each part folded."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...data.datasets.names import fold_name, get_base_name, split_suffix
from ...data.errors import MvpipeError
from ...data.store.table import ShapeTable
from ..config import SearchConfig
from ..tables import format_dimensions
from .catalogue import Catalogue, Part
from .filters import fold_pattern, match_glob, match_lengths
from .geometry_cache import is_library
from .nearest import NearestFinder

LIBRARY_SIZE_WEIGHT = 2.0  # lower values let tessellation noise reorder a series of sizes
COPY_TOLERANCE = 0.015  # between the stored sizes of two files that may hold one part


class Ranker:
    """The ranking that one `config` asks for.

    In a library, or with an option that concerns geometry, every shape is measured. Otherwise only
    results of nearly equal size are, so that a search of a large dataset reads few meshes or none.
    """

    def __init__(self, table: ShapeTable, catalogue: Catalogue, config: SearchConfig) -> None:
        self._table, self._catalogue = table, catalogue
        self._k, self._tolerance = config.k, config.tolerance
        in_library = is_library(catalogue.artifact)
        default_weight = LIBRARY_SIZE_WEIGHT * in_library
        self._size_weight = default_weight if config.size_weight is None else config.size_weight
        self.uses_geometry = in_library or any(
            (config.size_weight, config.min_size, config.max_size, config.tolerance)
        )
        if self.uses_geometry:
            catalogue.measure_rows(np.arange(len(table)))
        self._is_selected = select_shapes(table, catalogue, config)

    def rank_shapes(
        self, find_nearest: NearestFinder, part: Part | None, name: str, excluded_row: int = -1
    ) -> list[dict[str, Any]]:
        """Return the results for the query `name`. `part` is its geometry, if that is known."""
        penalties = np.where(self._is_selected, 0.0, np.inf)
        if self._size_weight and part is not None:
            penalties += (self._size_weight * self._catalogue.compute_size_distances(part)) ** 2
        if excluded_row >= 0:
            penalties[excluded_row] = np.inf

        results: dict[int, tuple[float, list[int]]] = {}
        seen, count = {excluded_row}, 2 * self._k + 16
        pool, distances = find_nearest(count, penalties)
        if part is not None:
            copies = [row for row in self._find_copies(part, pool) if row != excluded_row]
            seen.update(copies)
            if selected := [row for row in copies if self._is_selected[row]]:
                results[self._select_namesake(name, selected)] = 0.0, copies
        identical_rows = set(results)
        while True:
            for row, distance in zip(pool.tolist(), distances.tolist(), strict=True):
                if len(results) < self._k and row not in seen:
                    copies = [copy for copy in self._find_copies(row, pool) if copy not in seen]
                    seen.update(copies)
                    results[row] = distance, copies
            if len(results) == self._k or len(pool) < count:
                break
            count *= 4
            pool, distances = find_nearest(count, penalties)

        relations = ["identical" if row in identical_rows else None for row in results]
        if self.uses_geometry and part is not None:
            relations = self._catalogue.find_relations(part, list(results), self._tolerance)
        return [
            describe_shape(self._table, row, self.get_dimensions(row))
            | {"distance": distance, "relation": relation}
            | {"copies": [self._table.ids[copy] for copy in copies if copy != row]}
            for (row, (distance, copies)), relation in zip(results.items(), relations, strict=True)
        ]

    def get_dimensions(self, part: Part | None) -> list[float]:
        if part is None or not self.uses_geometry:
            return []
        return self._catalogue.get_dimensions(part)

    def _find_copies(self, part: Part, pool: np.ndarray) -> list[int]:
        rows = np.arange(len(self._table))
        if not self.uses_geometry and isinstance(part, int):
            rows = pool[[self._may_be_copies(part, row) for row in pool]]
            if len(rows):
                self._catalogue.measure_rows([part, *rows])
        return self._catalogue.find_copies(part, rows, self._tolerance)

    def _may_be_copies(self, first: int, second: int) -> bool:
        """Compare the stored sizes of two different files, since reading a scan takes seconds."""
        table = self._table
        if table.keys[first] == table.keys[second] or not table.dimensions[first]:
            return False
        if self._catalogue.artifact.metadata.recipe.align:  # a copy may have any pose
            return math.isclose(table.radii[first], table.radii[second], rel_tol=COPY_TOLERANCE)
        sizes = np.array([[table.radii[r], *sorted(table.dimensions[r])] for r in (first, second)])
        return np.allclose(*sizes, rtol=COPY_TOLERANCE, atol=0)

    def _select_namesake(self, name: str, rows: Iterable[int]) -> int:
        """Return the row whose id is most like the file `name`, or else the first."""

        def count_mismatches(row: int) -> tuple[bool, ...]:
            id = self._table.ids[row]
            is_same_path = f"/{split_suffix(name)[0]}".endswith(f"/{split_suffix(id)[0]}")
            is_same_name = get_base_name(id) == get_base_name(name)
            return get_part_name(id) != get_part_name(name), not is_same_path, not is_same_name

        return min(rows, key=count_mismatches)


def select_shapes(table: ShapeTable, catalogue: Catalogue, config: SearchConfig) -> np.ndarray:
    """Return a mask of the shapes that `--filter`, `--min-size` and `--max-size` admit."""
    is_selected = np.ones(len(table), bool)
    if config.filter is not None:
        is_selected &= match_glob(map(fold_name, table.ids), fold_pattern(config.filter))
        if not is_selected.any():
            raise MvpipeError(
                f"--filter {config.filter!r} matches no id or file name, such as {table.ids[0]}. "
                "Use * for any text, as in '*M3*'."
            )
    if config.min_size or config.max_size:
        if not table.dimensions[0]:
            raise MvpipeError("Pre-rendered views have no size. Omit --min-size and --max-size.")
        lengths = catalogue.oriented_dimensions[:, 0]
        lengths = np.where(np.isnan(lengths), np.max(table.dimensions, axis=1), lengths)
        is_selected &= match_lengths(lengths, config.min_size, config.max_size)
    return is_selected


def get_part_name(id: str) -> str:
    """Return what `x.step` and `export/X.stl` have in common."""
    return fold_name(split_suffix(get_base_name(id))[0])


def describe_shape(table: ShapeTable, row: int, oriented: list[float]) -> dict[str, Any]:
    return {
        "id": table.ids[row],
        "label": table.labels[row],
        "split": table.splits[row],
        "dimensions": table.dimensions[row],
        "oriented_dimensions": oriented,
    }


def format_shape_dimensions(shape: Mapping[str, Any]) -> str:
    """Format the oriented dimensions of `shape`, or else those along its file's axes."""
    return format_dimensions(shape["oriented_dimensions"] or shape["dimensions"])
