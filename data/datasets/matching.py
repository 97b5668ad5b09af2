"""Matching of label file rows to shapes, by path or by part name."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from .names import fold_name, split_suffix


def normalise_path(path: str) -> str:
    return "/".join(part for part in path.replace("\\", "/").split("/") if part not in ("", "."))


class PathMatcher:
    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self.index_by_id = {name: index for index, name in enumerate(ids)}

    def find_shapes(self, path: str) -> list[int]:
        """Return the indexes of the shapes that match `path`, trying the strictest rule first."""
        if path in self.index_by_id:
            return [self.index_by_id[path]]
        path = fold_name(path)
        by_path, by_tail = self._folded_lookup
        if indexes := by_path.get(path) or by_tail.get(path):
            return indexes
        if path.isdigit():  # a spreadsheet drops the leading zeros of a part number
            return by_tail.get(f"/{path.lstrip('0')}", [])
        if path.partition("/")[0] in self._top_directories:
            return []
        while path := path.partition("/")[2]:  # `path` starts above the dataset root
            if path in by_path:
                return by_path[path]
        return []

    def is_single_part(self, indexes: list[int]) -> bool:
        """Return whether the shapes at `indexes` are one part: no two have the same format."""
        return len({split_suffix(self.ids[index])[1] for index in indexes}) == len(indexes)

    @cached_property
    def _top_directories(self) -> set[str]:
        return {fold_name(name.partition("/")[0]) for name in self.ids if "/" in name}

    @cached_property
    def _folded_lookup(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Shape indexes by full path and by trailing components, with and without the suffix."""
        by_path, by_tail = defaultdict(list), defaultdict(list)
        for index, name in enumerate(map(fold_name, self.ids)):
            stem = split_suffix(name)[0]
            by_path[name].append(index)
            if stem != name and "/" in stem:
                by_path[stem].append(index)
            for tail in {name, stem}:
                while tail:
                    by_tail[tail].append(index)
                    if tail.isdigit():
                        by_tail[f"/{tail.lstrip('0')}"].append(index)
                    tail = tail.partition("/")[2]
        return by_path, by_tail
