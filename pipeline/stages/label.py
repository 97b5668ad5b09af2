"""Editing labels, and choosing the shapes to review, for `mvpipe serve`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..browsing.collection import Collection
from ..browsing.label_file import Change
from .audit import audit_labels
from .explore import require_features
from .suggest import suggest_shapes

type QueueKind = Literal["suggest", "audit"]

QUEUE_LENGTH = 50
CHOICE_COUNT = 9  # one for each digit key
MIN_PROBABILITY = 0.01  # a less probable class is not offered as a prediction


class QueueItem(NamedTuple):
    id: str
    reason: str
    suggested_label: str  # empty if there is none


class Choice(NamedTuple):
    label: str
    probability: float | None


def set_label(collection: Collection, id: str, label: str | None) -> list[Change]:
    """Label the shape `id` and its other formats. None restores the original label of each."""
    ids, originals = collection.table.ids, collection.read_labels().originals
    rows = collection.list_formats(collection.get_row(id))
    labels = {ids[row]: originals[row] if label is None else label for row in rows}
    return collection.label_store.set_labels(labels)


def undo_changes(collection: Collection, changes: Sequence[Change]) -> None:
    collection.label_store.undo_changes(list(changes))


def list_queue(collection: Collection, kind: QueueKind) -> list[QueueItem]:
    """Return the results of `suggest` or `audit` for the edited labels, once for each part."""
    path, workspace = collection.label_store.path, collection.workspace.root
    options: dict[str, Any] = {"features": require_features(collection).id, "workspace": workspace}
    options |= {"labels": path} if path.exists() else {}
    if kind == "suggest":
        suggestions = suggest_shapes(k=QUEUE_LENGTH, **options)
        items = [QueueItem(row.id, row.reason, row.label or "") for row in suggestions]
    else:
        doubts = audit_labels(**options)
        items = [QueueItem(row.id, row.reason, row.suggested_label) for row in doubts]
    parts: dict[int, QueueItem] = {}
    for item in items:
        parts.setdefault(collection.list_formats(collection.get_row(item.id))[0], item)
    return list(parts.values())


def list_choices(collection: Collection, item: QueueItem, recent: Sequence[str]) -> list[Choice]:
    """Return the suggested and the current label, then predicted, `recent` and frequent ones."""
    row, state = collection.get_row(item.id), collection.read_labels()
    # A model that was trained on the shape would only repeat its doubtful label.
    output = None if collection.table.labels[row] else collection.get_model_output(row)
    predicted = {label: p for label, p in (output.top if output else ()) if p >= MIN_PROBABILITY}
    frequent = [label for label, _ in state.counts.most_common()]
    candidates = [item.suggested_label, state.current[row], *predicted, *recent, *frequent]
    labels = list(dict.fromkeys(filter(None, candidates)))[:CHOICE_COUNT]
    return [Choice(label, predicted.get(label)) for label in labels]
