"""The filters by path and by size, which `search` and `serve` share."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from ...data.datasets.names import fold_name, get_base_name

SIZE_MARGIN = 1e-4  # admits a rounded coordinate at a limit


def fold_pattern(pattern: str) -> str:
    return fold_name(pattern).replace("\\", "/")


def match_glob(folded_ids: Iterable[str], pattern: str) -> list[bool]:
    """Return whether the folded `pattern` matches each id or its file name."""
    return [any(fnmatchcase(n, pattern) for n in (id, get_base_name(id))) for id in folded_ids]


def match_lengths(lengths: np.ndarray, minimum: float | None, maximum: float | None) -> np.ndarray:
    lower = (minimum or 0) * (1 - SIZE_MARGIN)
    upper = np.inf if maximum is None else maximum * (1 + SIZE_MARGIN)
    return (lower <= lengths) & (lengths <= upper)
