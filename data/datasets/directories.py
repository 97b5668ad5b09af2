"""Labels and splits from the directory layout."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import takewhile

from ..errors import MvpipeError
from ..messages import format_count, format_names
from ..source import Source
from .dataset import Shape
from .names import SPLIT_NAMES, split_suffix

type Components = list[str]  # the directory names of one path, outermost first


def label_by_directory(sources: Mapping[str, Source]) -> list[Shape]:
    """Return a shape per source, from the layout `class/`, `class/split/` or `split/class/`."""
    parents = [name.rpartition("/")[0] for name in sources]
    paths = _strip_common_prefix({parent: parent.split("/") for parent in set(parents) if parent})
    min_split_depth = 0 if _has_top_level_splits(paths.values()) else 1
    parsed = {parent: _parse_label_and_split(paths[parent], min_split_depth) for parent in paths}
    return [
        Shape(name, source, *parsed.get(parent, ("", "")))
        for (name, source), parent in zip(sources.items(), parents, strict=True)
    ]


def label_by_level(shapes: list[Shape], level: int) -> tuple[list[Shape], list[str]]:
    """Label each shape by its directory at `level`, or else by its deepest. Also return notes."""
    paths = [_list_directories(shape) for shape in shapes]
    if level > (depth := max(map(len, paths))):
        hint = f"Give a level of at most {depth}." if depth else "Use --labels FILE.csv."
        raise MvpipeError(
            f"--label-level is {level}, but no shape is inside more than "
            f"{format_count(depth, 'level')} of directories, apart from splits. {hint}"
        )
    shapes = [
        shape._replace(label="".join(path[:level][-1:]))
        for shape, path in zip(shapes, paths, strict=True)
    ]
    example = next(shape for shape, path in zip(shapes, paths, strict=True) if len(path) >= level)
    notes = [_describe_level(level, example)]
    if shallow_count := sum(0 < len(path) < level for path in paths):
        count = format_count(shallow_count, "shape")
        notes.append(f"For {count} with no directory at that level, the label is the deepest one.")
    labelled_paths = {tuple(path[:level]) for path in paths if path}
    directory_counts = Counter(path[-1] for path in labelled_paths)
    if merged := sorted(name for name, count in directory_counts.items() if count > 1):
        notes.append(f"Directories with the same name are one class: {format_names(merged)}.")
    return shapes, notes


def describe_label_level(shapes: list[Shape]) -> list[str]:
    """Return a note on which directory level is the label, if another level could be it too."""
    paths = [_list_directories(shape) for shape in shapes]
    levels = map(set, zip(*filter(None, paths), strict=False))
    shared_depth = len(list(takewhile(lambda names: len(names) == 1, levels)))
    first_stems: dict[str, str] = {}
    for shape, path in zip(shapes, paths, strict=True):
        stem = split_suffix(shape.id)[0]
        if first_stems.setdefault(shape.id.rpartition("/")[0], stem) == stem:
            continue  # a directory per shape is no class
        others = [depth for depth in range(shared_depth, len(path)) if path[depth] != shape.label]
        if others and shape.label in path:
            hint = f"--label-level {others[0] + 1} would make it {path[others[0]]!r}."
            return [f"{_describe_level(path.index(shape.label) + 1, shape)} {hint}"]
    return []


def _describe_level(level: int, example: Shape) -> str:
    return (
        f"Labels are the directories at level {level}, such as {example.label!r} for {example.id}."
    )


def _list_directories(shape: Shape) -> Components:
    """Return the directories in the id of `shape`, except the one that gives its split."""
    path = unicodedata.normalize("NFC", shape.id).split("/")[:-1]
    if shape.split:
        del path[[SPLIT_NAMES.get(name.lower()) for name in path].index(shape.split)]
    return path


def _strip_common_prefix(paths: dict[str, Components]) -> dict[str, Components]:
    """Strip leading directories that contain every class, such as an extracted archive's root."""
    while len(top_names := {components[0] for components in paths.values()}) == 1:
        stripped = {parent: components[1:] for parent, components in paths.items()}
        if _is_split(*top_names) or not all(stripped.values()):
            break
        if all(_is_split(name) for components in stripped.values() for name in components):
            break
        paths = stripped
    return paths


def _has_top_level_splits(paths: Collection[Components]) -> bool:
    """Return whether a top-level `train/` is a split. Next to `car/` and `bus/` it is a class."""
    split_paths = [components for components in paths if _is_split(components[0])]
    other_paths = [components for components in paths if not _is_split(components[0])]
    if len({SPLIT_NAMES[components[0].lower()] for components in split_paths}) > 1:
        return True
    return max(map(len, split_paths), default=0) > max(map(len, other_paths), default=0)


def _parse_label_and_split(components: Components, min_split_depth: int) -> tuple[str, str]:
    """Return (label, split). Components before `min_split_depth` are never splits."""
    for depth in range(min_split_depth, len(components)):
        if _is_split(components[depth]):
            label = components[depth - 1] if depth else "".join(components[1:2])
            return unicodedata.normalize("NFC", label), SPLIT_NAMES[components[depth].lower()]
    return unicodedata.normalize("NFC", components[0]), ""


def _is_split(name: str) -> bool:
    return name.lower() in SPLIT_NAMES
