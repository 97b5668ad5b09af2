"""Labels, splits and groups from a CSV label file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import MvpipeError
from ..formulas import unescape_formula
from ..messages import format_count, format_names
from ..source import Source
from .dataset import Shape
from .listing import Listing
from .matching import PathMatcher, normalise_path
from .names import SPLIT_NAMES, get_base_name
from .table import parse_table, read_text

PATH_HEADINGS = "path filepath file filename mesh part partname partnumber name model id"
HEADINGS = {
    "path": PATH_HEADINGS.split(),
    "label": ["label", "class", "category"],
    "split": ["split"],
    "group": ["group"],
}
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?"}  # read as empty cells


@dataclass(frozen=True)
class LabelFile:
    path: str | None = None  # None: labels.csv in the dataset, if present
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    level: int | None = None  # of the directories that are the labels if there is no file


class LabelRow(NamedTuple):
    line: int
    path: str
    label: str
    split: str
    group: str


class LabelMatch(NamedTuple):
    values: list[tuple[str, ...]]  # the label, split and group of each shape
    unmatched: list[LabelRow]
    notes: list[str]


def apply_labels(
    shapes: list[Shape], listing: Listing, labels: LabelFile
) -> tuple[list[Shape], list[str]]:
    """Return `shapes` with the label file's labels in place of directory labels, and notes."""
    if not (source := _find_label_file(shapes, listing, labels)):
        return shapes, []
    rows, headings = _read_rows(source, labels)
    values, unmatched, notes = _match_rows([shape.id for shape in shapes], source, rows, headings)
    labelled_shapes = [
        shape._replace(label=label, split=split or shape.split, group=group)
        for shape, (label, split, group) in zip(shapes, values, strict=True)
    ]
    for row in {row.path: row for row in unmatched if row.label}.values():
        missing = listing.make_missing_shape(row.path, f"line {row.line} of {source.name}")
        labelled_shapes.append(missing._replace(label=row.label, split=row.split, group=row.group))
    return sorted(labelled_shapes, key=lambda shape: shape.id), notes


def read_labels(ids: list[str], path: str, earlier: LabelFile) -> tuple[list[str], list[str]]:
    """Return the label that the file `path` gives each of `ids`, and notes. It may have no rows.

    Columns that were named for the `earlier` file are preferred to the default headings.
    """
    source = _create_source(path)
    rows, headings = _read_rows(source, earlier, allow_default_headings=True)
    if not rows:
        return [""] * len(ids), []
    values, _, notes = _match_rows(ids, source, rows, headings)
    return [label for label, *_ in values], notes


def _match_rows(
    ids: list[str], source: Source, rows: list[LabelRow], headings: dict[str, str]
) -> LabelMatch:
    matcher = PathMatcher(ids)
    rows_by_shape: dict[int, list[LabelRow]] = defaultdict(list)
    unmatched: list[LabelRow] = []
    conflicts: dict[int, str] = {}  # cause by line number
    for row in rows:
        if not (indexes := matcher.find_shapes(row.path)):
            unmatched.append(row)
        elif not matcher.is_single_part(indexes):
            conflicts[row.line] = f"{row.path} matches {format_count(len(indexes), 'file')}"
        else:
            for index in indexes:
                rows_by_shape[index].append(row)
    if len(unmatched) == len(rows):
        raise MvpipeError(
            f"No row of {source.name} matches a shape. Its column {headings['path']!r} has "
            f"{format_names([row.path for row in rows]) or 'nothing'}, and the dataset has "
            f"{format_names(matcher.ids)}. Correct the paths, or pass --path-column."
        )
    values = [_merge_rows(rows_by_shape.get(index, []), conflicts) for index in range(len(ids))]

    notes = [
        f"{source.name} (columns {', '.join(filter(None, map(headings.get, HEADINGS)))}): "
        f"{format_count(len(rows) - len(unmatched) - len(conflicts), 'row')} matched, "
        f"{len(unmatched):,} unmatched, {len(conflicts):,} conflicting."
    ]
    if unmatched:
        lines = [f"line {row.line} ({row.path})" for row in unmatched]
        notes.append(f"No such shape: {format_names(lines)}.")
    if conflicts:
        lines = [f"line {line} ({cause})" for line, cause in sorted(conflicts.items())]
        notes.append(f"Conflicting rows give no label: {format_names(lines)}.")
    return LabelMatch(values, unmatched, notes)


def _create_source(path: str) -> Source:
    file = Path(path).expanduser().absolute()
    return Source(str(file.parent), file.name)


def _find_label_file(shapes: list[Shape], listing: Listing, labels: LabelFile) -> Source | None:
    if labels.path is not None:
        return _create_source(labels.path)
    for name in listing.find_metadata_files("labels.csv")[:1]:
        prefix = name.removesuffix(get_base_name(name))  # the root, or a common parent
        if all(shape.id.startswith(prefix) for shape in shapes):
            return listing.files[name]
    if labels != LabelFile(level=labels.level):
        raise MvpipeError(f"Columns are named, but {listing.root} has no labels.csv. Use --labels.")
    return None


def _read_rows(
    source: Source, labels: LabelFile, allow_default_headings: bool = False
) -> tuple[list[LabelRow], dict[str, str]]:
    overrides = {key: [name] for key in HEADINGS if (name := getattr(labels, f"{key}_column"))}
    required = list(dict.fromkeys(["path", "label", *overrides]))
    if allow_default_headings:
        overrides = {key: names + HEADINGS[key] for key, names in overrides.items()}
        required = ["path", "label"]
    hint = "Add a header row, or name its columns with --path-column and --label-column."
    table = parse_table(source.name, read_text(source), HEADINGS | overrides, required, hint)
    rows = []
    for line, cells in table.rows:
        values = ("" if cell in SPREADSHEET_ERRORS else unescape_formula(cell) for cell in cells)
        path, label, split, group = values
        if split and split.lower() not in SPLIT_NAMES:
            hint = "Write train, val or test, or leave the cell empty."
            raise MvpipeError(f"{source.name}, line {line}: {split!r} is not a split. {hint}")
        if path := normalise_path(path):
            split = SPLIT_NAMES.get(split.lower(), "")
            rows.append(LabelRow(line, path, " ".join(label.split()), split, group.casefold()))
    return rows, table.headings


def _merge_rows(rows: list[LabelRow], conflicts: dict[int, str]) -> tuple[str, ...]:
    """Return one shape's label, split and group. Add `rows` to `conflicts` if they disagree."""
    if len(rows) <= 1:
        return rows[0][2:] if rows else ("", "", "")
    value_sets = [set(values) - {""} for values in zip(*(row[2:] for row in rows), strict=True)]
    label, split, group = (min(values) if len(values) == 1 else "" for values in value_sets)
    if conflicting_values := next((values for values in value_sets if len(values) > 1), None):
        cause = " or ".join(sorted(conflicting_values)[:3])
        conflicts.update({row.line: f"{row.path}: {cause}" for row in rows})
        label = ""
    return label, split, group
