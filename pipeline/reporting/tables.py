"""The rows of a report's tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...data.store.artifact import Artifact
from ...data.store.table import ShapeTable
from .evaluation import ModelEvaluation


def list_model_names(artifacts: Sequence[Artifact]) -> list[str]:
    """Name each model by the steps in which it differs; if that is ambiguous, add its id."""
    lineages = [[step.summary for step in artifact.metadata.steps] for artifact in artifacts]
    shared = set(lineages[0]).intersection(*lineages)
    names = [
        " > ".join([*(s for s in steps if s not in shared), last]) for *steps, last in lineages
    ]
    return [
        name if names.count(name) == 1 else f"{name} ({artifact.id[:6]})"
        for name, artifact in zip(names, artifacts, strict=True)
    ]


def list_metric_columns(models: Sequence[ModelEvaluation]) -> dict[str, dict[str, list[Any]]]:
    """Map each scored split to its columns: "shapes" and the metrics, with a value per model."""
    splits: dict[str, dict[str, list[Any]]] = {"Cross-validation": {}, "Test": {}, "Validation": {}}
    for index, scores in enumerate(model.scores for model in models):
        held_out = "Cross-validation" if scores.fold_count else "Test"
        entries = [(held_out, scores.test_count, scores.metrics)]
        if not scores.fold_count:
            entries.append(("Validation", scores.validation_count, scores.validation))
        for split, count, metrics in entries:
            for key, value in {"shapes": count, **metrics}.items() if metrics else ():
                splits[split].setdefault(key, [None] * len(models))[index] = value
    return {split: columns for split, columns in splits.items() if columns}


def list_setting_rows(artifacts: Sequence[Artifact]) -> dict[str, list[Any]]:
    """Return every setting of one model, or those in which several differ."""
    settings = [
        {"seed": options.seed, "label": options.label, "refit": options.refit, **options.settings}
        for artifact in artifacts
        if (options := artifact.manifest.training)
    ]
    rows = {key: [model.get(key, "–") for model in settings] for keys in settings for key in keys}
    return {key: row for key, row in rows.items() if len(row) == 1 or row != row[:1] * len(row)}


def list_class_rows(model: ModelEvaluation) -> list[tuple[str, int, float, str]]:
    """Return each class's name, size, accuracy and most frequent wrong prediction."""
    mask = model.is_misclassified
    pairs = Counter(zip(model.labels[mask], model.predicted[mask], strict=True))
    confusions: dict[int, str] = {}
    for (label, predicted), count in pairs.most_common():
        confusions.setdefault(label, f"{model.classes[predicted]} ({count:,})")
    return [
        (name, int(model.class_sizes[label]), model.class_accuracy[name], confusions.get(label, ""))
        for label, name in enumerate(model.classes)
        if model.class_sizes[label]
    ]


def count_shapes_by_split(table: ShapeTable) -> tuple[list[str], dict[str, list[int]]]:
    """Return the splits that have shapes, and each class's count in them."""
    splits = [
        "validation" if is_validation else split or "no split"
        for split, is_validation in zip(table.splits, table.validation, strict=True)
    ]
    names = [name for name in ("train", "validation", "test", "no split") if name in splits]
    counts = Counter(zip(table.labels, splits, strict=True))
    return names, {c: [counts[c, name] for name in names] for c in sorted(set(table.labels))}
