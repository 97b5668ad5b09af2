"""Deterministic samples."""

from collections.abc import Sequence

RECOMPUTED_SHAPE_COUNT = 16  # by `verify --recompute`


def sample_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced items."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
