"""Stratified cross-validation folds that keep related shapes together."""

from collections import Counter, defaultdict
from collections.abc import Sequence

MAX_FOLD_COUNT = 5


def assign_folds(components: Sequence[list[int]], labels: Sequence[str]) -> list[int]:
    """Return a fold index for each of `labels`, or an empty list if two folds cannot be filled.

    Each of `components` lists indexes that share a fold. Every class remains in training whichever
    fold is held out, so a class that falls in a single fold has a component with index -1, as have
    the shapes in no component.
    """
    folds = [-1] * len(labels)
    fold_sizes = [0] * MAX_FOLD_COUNT
    class_sizes: dict[str, list[int]] = defaultdict(lambda: [0] * MAX_FOLD_COUNT)  # by fold
    # Greedy, largest component first. StratifiedGroupKFold does the same, but takes a second to
    # import and rejects classes that are smaller than the fold count.
    for indexes in sorted(components, key=len, reverse=True):
        counts = Counter(labels[index] for index in indexes)
        class_loads = map(sum, zip(*(class_sizes[label] for label in counts), strict=True))
        *_, fold = min(zip(class_loads, fold_sizes, range(MAX_FOLD_COUNT), strict=True))
        fold_sizes[fold] += len(indexes)
        for index in indexes:
            folds[index] = fold
            class_sizes[labels[index]][fold] += 1

    confined = {label for label, sizes in class_sizes.items() if max(sizes) == sum(sizes)}
    for indexes in components:
        if not confined.isdisjoint(component_labels := [labels[index] for index in indexes]):
            confined.difference_update(component_labels)
            for index in indexes:
                folds[index] = -1
    renumbered = {fold: number for number, fold in enumerate(sorted(set(folds) - {-1}))}
    return [renumbered.get(fold, -1) for fold in folds] if len(renumbered) > 1 else []
