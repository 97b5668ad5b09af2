"""Groups of files that hold one part, or its scaled and mirrored versions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.geometry.comparison import Relation
from ...data.store.artifact import Artifact
from ...data.store.table import ShapeTable
from ..artifacts.selection import open_source_views
from ..config import SearchConfig
from ..progress import logger
from .catalogue import Catalogue
from .ranking import describe_shape, format_shape_dimensions, get_part_name, select_shapes
from .view_duplicates import group_by_views

type Member = tuple[int, int, Relation | None]  # a row, the row of its part, and its relation


@dataclass(frozen=True)
class Duplicates:
    group: int
    shapes: list[dict[str, Any]]  # those with equal `size` are the same part
    same_size: bool
    spans_splits: bool  # it has shapes in both train and test
    hidden_difference: bool  # it has different parts whose views and dimensions are equal

    @property
    def kind(self) -> str:
        relations = {shape["relation"] for shape in self.shapes}
        if None in relations:
            return "same shape, size unknown"
        if self.same_size:
            return "same shape and size"
        if "scaled" in relations:
            return f"same shape, {max(shape['size'] for shape in self.shapes)} sizes"
        return "mirror images" if "mirrored" in relations else "same outside and size"

    @property
    def note(self) -> str:
        notes = ["hidden faces differ"] * self.hidden_difference
        return "; ".join(notes + ["spans train and test"] * self.spans_splits)

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {"group": self.group, "kind": self.kind}
            | {key: shape[key] for key in ("id", "label", "split")}
            | {
                "dimensions": format_shape_dimensions(shape),
                "size": shape["size"],
                "note": self.note,
            }
            | {"relation": shape["relation"] or ""}
            for shape in self.shapes
        ]


def find_duplicates(
    artifact: Artifact, catalogue: Catalogue, config: SearchConfig
) -> list[Duplicates]:
    """Return the groups: first those with one part under two names, last those with one name."""
    table = artifact.table
    catalogue.measure_rows(np.arange(len(table)))
    is_selected = select_shapes(table, catalogue, config)
    if catalogue.is_measured.any():
        rows = np.flatnonzero(is_selected & catalogue.is_measured)
        groups = _group_by_geometry(table, catalogue, rows, config.tolerance)
    else:
        logger.info("No mesh is available, so these groups are of similar views, and unverified.")
        view_groups = group_by_views(artifact, open_source_views(artifact), is_selected)
        groups = [[(row, row, None) for row in rows] for rows in view_groups]

    def count_names(members: Sequence[Member]) -> tuple[bool, bool]:
        names = {(get_part_name(table.ids[row]), part) for row, part, _ in members}
        return len(names) == len({part for _, part in names}), len(names) == 1

    return [
        _create_group(number, members, table, catalogue)
        for number, members in enumerate(sorted(groups, key=count_names), 1)
    ]


def _group_by_geometry(
    table: ShapeTable, catalogue: Catalogue, rows: np.ndarray, tolerance: float
) -> list[list[Member]]:
    if len(rows) < 2:
        return []
    grouping = catalogue.group_rows(rows, tolerance)
    families: dict[int, list[Member]] = defaultdict(list)
    for row, part, family, relation in zip(rows.tolist(), *grouping, strict=True):
        families[int(rows[family])].append((row, int(rows[part]), relation))

    groups: dict[tuple, list[Member]] = {}
    for family, members in families.items():  # equal views join a solid and a hollow part
        key = table.checksums[family], *(f"{side:.3g}" for side in catalogue.get_dimensions(family))
        if key in groups:
            groups[key].extend((row, part, "different") for row, part, _ in members)
        else:
            groups[key] = members
    return [members for members in groups.values() if len(members) > 1]


def _create_group(
    number: int, members: Iterable[Member], table: ShapeTable, catalogue: Catalogue
) -> Duplicates:
    sizes: dict[int, int] = {}
    shapes = [
        describe_shape(table, row, catalogue.get_dimensions(row))
        | {"size": sizes.setdefault(part, len(sizes) + 1), "relation": relation}
        for row, part, relation in members
    ]
    splits = {shape["split"] for shape in shapes}
    return Duplicates(
        number,
        sorted(shapes, key=lambda shape: shape["size"]),
        same_size=len(sizes) == 1,
        spans_splits="test" in splits and bool(splits & {"train", "val"}),
        hidden_difference=any(shape["relation"] == "different" for shape in shapes),
    )
