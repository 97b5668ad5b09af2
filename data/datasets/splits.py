"""Assignment of splits and cross-validation folds to shapes whose dataset specifies none.

Shapes that must share a split form a component. A component's split is a threshold on a
pseudo-random number derived from its own geometry or group, so it does not depend on file names or
on other components, unless a class would lose half of its shapes or a split would be empty.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import sumprod
from typing import NamedTuple

from ..files import hash_bytes
from ..messages import format_count, format_names
from .dataset import Shape
from .folds import assign_folds
from .grouping import find_components, find_copies
from .names import SPLITS, split_suffix

TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1  # of train

# With fewer components than this, in total or in the classes of half of them, held-out shapes are
# too few to score and too costly to withhold.
MIN_HOLDOUT_TOTAL = 100
MIN_HOLDOUT_CLASS_SIZE = 10

# A part in several formats is represented by the first of these, so an export keeps its split.
FORMATS = (".off", ".step", ".stp", ".3mf", ".dae", ".gltf", ".glb", ".obj", ".ply", ".stl")
FORMAT_RANKS = {suffix: rank for rank, suffix in enumerate(FORMATS)}

# The fractional part of a signature's dot product with this vector is uniform over shapes that
# differ by 1% or more. Unlike a hash, it barely changes between copies.
PROJECTION = (18.57, 22.74, -29.36, 34.74, -43.55, 47.34, -54.14)


@dataclass
class SplitAssignment:
    splits: list[str]  # "train", "val" or "test"; "" for an unlabelled shape that was given none
    validation: list[bool]  # the dataset's "val", or else a subset of "train"
    folds: list[int]  # empty without cross-validation; -1 for a shape that is never held out
    notes: list[str]


class Component(NamedTuple):
    test_draw: float  # uniform in [0, 1)
    validation_draw: float  # uniform in [0, 1) among the components outside test
    indexes: list[int]  # of the labelled shapes
    given_split: str  # of any member, or empty


def assign_splits(
    shapes: Sequence[Shape],
    geometry_hashes: Sequence[str],
    signatures: Sequence[Sequence[float]],
    protocol: str = "modelnet",
) -> SplitAssignment:
    """Complete the splits of `shapes`, or assign cross-validation folds if their classes are small.

    For each shape, `geometry_hashes` is equal for identical meshes, and `signatures` is the result
    of `compute_signature`, or empty. `protocol` is the dataset's retrieval protocol.
    """
    labels = [shape.label for shape in shapes]
    splits = [shape.split for shape in shapes]
    copies = find_copies(geometry_hashes, signatures)
    members_by_root: dict[int, list[int]] = defaultdict(list)
    for index, root in enumerate(find_components(shapes, copies).tolist()):
        members_by_root[root].append(index)
    components = [
        component
        for members in members_by_root.values()
        if (component := _build_component(members, shapes, geometry_hashes, signatures)).indexes
    ]
    for component in components:
        for index in component.indexes:
            splits[index] = splits[index] or component.given_split or "train"

    validation = [False] * len(shapes)
    if _needs_cross_validation(components, labels):
        folds = assign_folds([component.indexes for component in sorted(components)], labels)
        return SplitAssignment(splits, validation, folds, _describe_folds(labels, folds))
    given_splits = {shape.split for shape in shapes if shape.label}
    for index in _hold_out(components, labels, splits, given_splits):
        validation[index] = True
    notes = _describe_assigned_splits(shapes, splits)
    notes += _describe_overlap(shapes, splits, copies.tolist(), "copies of {}", "mesh")
    notes += _describe_overlap(shapes, splits, [s.group or None for s in shapes], "{}", "group")
    if protocol != "psb":  # whose train and test classes differ by design
        notes += _describe_untrained_classes(labels, splits)
    return SplitAssignment(splits, validation, [], notes)


def _build_component(
    members: list[int],
    shapes: Sequence[Shape],
    geometry_hashes: Sequence[str],
    signatures: Sequence[Sequence[float]],
) -> Component:
    """Derive the draws of `members` from their group, else their signature, else their hash."""
    indexes = [index for index in members if shapes[index].label]
    given_split = min(
        filter(None, (shapes[i].split for i in members)), key=SPLITS.index, default=""
    )
    key = min(filter(None, (shapes[index].group for index in members)), default="")
    if not key:
        if len(members) > 1:
            ranks = {index: _rank_as_original(shapes[index]) for index in members}
            best_rank = min(ranks.values())
            members = [index for index in members if ranks[index] == best_rank]
        # With a given split only validation is drawn, by hash, so benchmarks keep their subset.
        if not given_split and all(signatures[index] for index in members):
            draw = min(sumprod(signatures[index], PROJECTION) for index in members) % 1
            return Component(draw, (draw - TEST_FRACTION) % 1 / (1 - TEST_FRACTION), indexes, "")
        key = min(geometry_hashes[index] for index in members)
    digest = hash_bytes(key.encode())
    return Component(
        int(digest[:16], 16) / 2**64, int(digest[16:], 16) / 2**64, indexes, given_split
    )


def _rank_as_original(shape: Shape) -> tuple[bool, int]:
    """Return a sort key that puts the likely original of a part before its copies and exports."""
    return not shape.split, FORMAT_RANKS.get(split_suffix(shape.id)[1], len(FORMATS))


def _needs_cross_validation(components: list[Component], labels: list[str]) -> bool:
    if not components or any(component.given_split for component in components):
        return False
    label_sets = ({labels[index] for index in component.indexes} for component in components)
    class_sizes = Counter(chain.from_iterable(label_sets)).values()
    small_count = sum(size for size in class_sizes if size < MIN_HOLDOUT_CLASS_SIZE)
    return len(components) < MIN_HOLDOUT_TOTAL or 2 * small_count >= sum(class_sizes)


def _hold_out(
    components: list[Component], labels: list[str], splits: list[str], given_splits: set[str]
) -> list[int]:
    """Move components with no given split to test in `splits`, and return validation's indexes."""
    draws = [(draw, indexes) for draw, _, indexes, given_split in components if not given_split]
    test = _select_held_out(draws, TEST_FRACTION, labels, splits, "test" not in given_splits)
    for index in chain.from_iterable(test):
        splits[index] = "test"
    if "val" in given_splits:
        return [index for index, split in enumerate(splits) if split == "val" and labels[index]]
    draws = [(component.validation_draw, component.indexes) for component in components]
    validation = _select_held_out(draws, VALIDATION_FRACTION, labels, splits, required=True)
    if not validation and len(test) > 1:
        validation = test[-1:]
        for index in test[-1]:
            splits[index] = "train"
    return list(chain.from_iterable(validation))


def _select_held_out(
    draws: Iterable[tuple[float, list[int]]],
    fraction: float,
    labels: list[str],
    splits: list[str],
    required: bool,
) -> list[list[int]]:
    """Return the train indexes of each (draw, indexes) whose draw is below `fraction`.

    A class keeps at least half of its train shapes, rounded down, and at least one. If `required`
    and nothing is selected, select the lowest eligible draw.
    """
    sizes = Counter(label for label, split in zip(labels, splits, strict=True) if split == "train")
    quotas = {label: size - max(size // 2, 1) for label, size in sizes.items()}
    held_out: list[list[int]] = []
    for draw, indexes in sorted(draws):
        if draw >= fraction and (held_out or not required):
            break
        indexes = [index for index in indexes if splits[index] == "train"]
        counts = Counter(labels[index] for index in indexes)
        if counts and all(count <= quotas[label] for label, count in counts.items()):
            quotas.update({label: quotas[label] - count for label, count in counts.items()})
            held_out.append(indexes)
    return held_out


def _describe_folds(labels: list[str], folds: list[int]) -> list[str]:
    label_count = format_count(sum(map(bool, labels)), "labelled shape")
    if not folds:
        return [f"Training uses all {label_count}: they are too few to estimate accuracy."]
    notes = [
        f"Classes are small, so training uses all {label_count}, "
        f"and {max(folds) + 1}-fold cross-validation estimates the accuracy."
    ]
    scored = {label for label, fold in zip(labels, folds, strict=True) if fold >= 0}
    if unscored := sorted(set(labels) - scored - {""}):
        notes.append(
            f"The estimate omits {format_count(len(unscored), 'class')} with too few distinct "
            f"shapes: {format_names(unscored, limit=20)}."
        )
    return notes


def _describe_assigned_splits(shapes: Sequence[Shape], splits: list[str]) -> list[str]:
    counts = Counter(new for shape, new in zip(shapes, splits, strict=True) if new != shape.split)
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS if counts[split])
    note = f"Assigned a split to {format_count(counts.total(), 'shape')}: {sizes}."
    return [note] if counts else []


def _describe_overlap(
    shapes: Sequence[Shape], splits: list[str], keys: Sequence[object], template: str, noun: str
) -> list[str]:
    """Return a note on the `keys`, other than None, that occur in more than one of `splits`."""
    first_index: dict[object, int] = {}
    pairs = {
        key: f"({shapes[first_index[key]].id} and {shapes[index].id})"
        for index, (key, split) in enumerate(zip(keys, splits, strict=True))
        if key is not None and split and splits[first_index.setdefault(key, index)] != split
    }
    if not pairs:
        return []
    subject = template.format(format_count(len(pairs), noun))
    return [
        f"The dataset puts {subject} in more than one split: {format_names(pairs.values(), 2)}."
    ]


def _describe_untrained_classes(labels: list[str], splits: list[str]) -> list[str]:
    trained = {label for label, split in zip(labels, splits, strict=True) if split == "train"}
    if not (untrained := sorted(set(labels) - trained - {""})):
        return []
    return [
        f"The train split has no shapes of {format_count(len(untrained), 'class')} in test or val: "
        f"{format_names(untrained, limit=20)}. Add training shapes, or correct the labels."
    ]
