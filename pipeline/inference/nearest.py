"""Exact nearest neighbours among unit-length descriptors."""

from collections.abc import Callable

import numpy as np

MIN_QUANTISED_SIZE = 1 << 25  # elements; a float32 scan of fewer takes a few milliseconds
ROUNDING_ERROR = 1e-5

# Maps `k` and penalties to rows and distances, as `NearestNeighbours.find_nearest` does.
type NearestFinder = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


def select_nearest(
    distances: np.ndarray, k: int, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With `distances` bound, a NearestFinder for distances that are already computed."""
    distances = np.hypot(distances, np.sqrt(penalties))
    rows = np.argsort(distances, kind="stable")[:k]
    rows = rows[np.isfinite(distances[rows])]
    return rows, distances[rows]


class NearestNeighbours:
    def __init__(self, descriptors: np.ndarray) -> None:
        self.descriptors = descriptors
        self._query_count = 0
        self._quantised: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def find_nearest(
        self, query: np.ndarray, k: int, penalties: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the `k` nearest descriptors, nearest first, and their distances.

        Each of `penalties` adds to a row's squared distance. An infinite one excludes the row.
        """
        penalties = np.zeros(len(self.descriptors)) if penalties is None else penalties
        k = min(k, len(self.descriptors))
        self._query_count += 1  # quantisation costs more than it saves on a single query
        if self.descriptors.size > MIN_QUANTISED_SIZE and self._query_count > 1:
            from .int8_scan import compute_dot_products, quantise_rows

            codes, scales, errors = self._quantised = self._quantised or quantise_rows(
                self.descriptors
            )
            similarities = compute_dot_products(codes, query.astype(np.float32)) * scales
        else:
            similarities, errors = self.descriptors @ query, 0.0
        similarities, errors = similarities - penalties / 2, errors + ROUNDING_ERROR
        lower_bound = np.partition(similarities - errors, -k)[-k]
        rows = np.flatnonzero((similarities + errors >= lower_bound) & np.isfinite(penalties))
        distances = np.linalg.norm(self.descriptors[rows] - query, axis=1)
        distances = np.hypot(distances, np.sqrt(penalties[rows]))
        order = np.argsort(distances, kind="stable")[:k]
        return rows[order], distances[order]
