"""The retrieval protocols of ModelNet, the Princeton Shape Benchmark and SHREC'17."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from ...data.errors import MvpipeError
from ...data.messages import format_count
from ...data.store.manifest import Scores
from ...models import shrec
from ...models.retrieval import compute_modelnet_scores
from ..progress import logger
from ..results import StageResult, format_percentages
from ..tables import write_csv
from .outputs import ShapeOutputs

RANGES = ("test-test", "test-train", "train-train", "all-all")  # the queries, then the gallery


@dataclass(frozen=True)
class Evaluation(StageResult):
    """`path` is None if the workspace is read-only."""

    protocol: str = ""
    ranges: dict[str, float] = field(default_factory=dict)  # the mAP of each of RANGES
    threshold: float | None = None  # of SHREC'17's lists

    def __str__(self) -> str:
        is_shrec = self.protocol == "shrec17"  # its ten metrics do not fit on one line
        header = replace(self, metrics={}, validation={}) if is_shrec else self
        lines = [StageResult.__str__(header), *(self._format_shrec_lines() if is_shrec else [])]
        if self.ranges:
            lines.append(f"{'mAP':<10}  {format_percentages(self.ranges)}")
        return "\n  ".join(lines + [f"files are in {self.path}"] * bool(self.path))

    def _format_shrec_lines(self) -> Iterator[str]:
        for split, scores in (("validation", self.validation), ("test", self.metrics)):
            for average in ("micro", "macro") if scores else ():
                metrics = {name: scores[f"{average}_{name}"] for name in shrec.METRIC_NAMES}
                yield f"{split:<10}  {average}  {format_percentages(metrics).replace('f1', 'F1')}"
        if self.missing_test:
            yield f"{format_count(self.missing_test, 'test shape')} failed: not in these figures"
        yield f"lists are cut at distance {self.threshold:g}"


class ProtocolResult(NamedTuple):
    scores: Scores
    ranges: dict[str, float]
    threshold: float | None
    writers: dict[str, Callable[[Path], None]]  # by the name of the file or directory to write


def evaluate_full_ranking(outputs: ShapeOutputs, protocol: str) -> ProtocolResult:
    """Apply ModelNet's or PSB's protocol, in which each query ranks the whole gallery."""
    scores = outputs.score_splits(protocol)
    if scores.fold_count:  # every range would consist of training shapes
        return ProtocolResult(scores, {}, None, {})
    rows = {split: outputs.artifact.table.get_rows(split) for split in ("train", "test")}
    rows["all"] = np.union1d(rows["train"], rows["test"])
    ranges, points = {}, []
    for name in RANGES[: 1 if protocol == "psb" else None]:
        queries, gallery = (rows[split] for split in name.split("-"))
        curve = compute_modelnet_scores(outputs.descriptors, outputs.labels, queries, gallery)
        if curve.metrics:
            ranges[name] = curve.metrics["map"]
        points += [
            {"range": name, "recall": round(recall, 6), "precision": round(precision, 6)}
            for recall, precision in zip(
                curve.recall.tolist(), curve.precision.tolist(), strict=True
            )
        ]
    writers = {"precision-recall.csv": lambda path: write_csv(path, points)}
    return ProtocolResult(scores, ranges, None, dict(writers))


def evaluate_shrec(
    outputs: ShapeOutputs, reranker: ShapeOutputs | None, threshold: float | None
) -> ProtocolResult:
    table = outputs.artifact.table
    predicted = _predict_subclasses(reranker, outputs) if reranker else None

    def select_shapes(rows: np.ndarray) -> tuple[list[int], list[str], list[str]]:
        ordered = sorted(rows.tolist(), key=table.order.__getitem__)
        labels = [table.labels[row] for row in ordered]
        return ordered, labels, [table.subclasses[row] or table.labels[row] for row in ordered]

    validation_rows = outputs.get_held_out_rows("validation")
    if threshold is None:
        if not len(table.get_rows("validation")):
            raise MvpipeError("There are no validation shapes to choose on. Give --threshold.")
        if not len(validation_rows):
            logger.warning(
                "The threshold is chosen on validation shapes that were trained on. "
                "Better give --threshold, from the same model without --refit."
            )
        rows, *labels = select_shapes(
            validation_rows if len(validation_rows) else table.get_rows("validation")
        )
        threshold = shrec.select_threshold(outputs.descriptors[rows], *labels)
    if reranker:
        validation_rows = np.setdiff1d(validation_rows, reranker.excluded_rows)

    metrics, writers = {"val": {}, "test": {}}, {}
    test_rows = table.get_rows("test")
    for split, split_rows in (("val", validation_rows), ("test", test_rows)):
        rows, labels, subclasses = select_shapes(split_rows)
        if rows:
            groups = None if predicted is None else predicted[rows]
            lists = list(shrec.iter_ranked_lists(outputs.descriptors[rows], threshold, groups))
            metrics[split] = shrec.compute_shrec_scores(lists, labels, subclasses)
            name = f"{split}_{outputs.artifact.metadata.variant or 'normal'}"
            ids = [table.ids[row] for row in rows]
            for path in map(PurePath, [name, *ids]):  # an export can come from anyone
                if path.anchor or ".." in path.parts:
                    raise MvpipeError(f"The id {path} is not a valid name for a result file.")
            writers[name] = partial(shrec.write_result_files, ids=ids, ranked_lists=lists)
    counts = {"test_count": len(test_rows), "validation_count": len(validation_rows)}
    scores = Scores(metrics=metrics["test"], validation=metrics["val"], **counts)
    return ProtocolResult(scores, {}, threshold, writers)


def _predict_subclasses(reranker: ShapeOutputs, outputs: ShapeOutputs) -> np.ndarray:
    table, expected = reranker.artifact.table, outputs.artifact.table
    options = reranker.artifact.manifest.training
    has_same_shapes = (table.ids, table.splits) == (expected.ids, expected.splits)
    if not (has_same_shapes and options and options.label == "subclass"):
        raise MvpipeError(
            f"Model {reranker.artifact.id} cannot re-rank these shapes. "
            "Train one on the same dataset with `mvpipe train --label subclass`."
        )
    assert reranker.probabilities is not None
    return reranker.probabilities.argmax(1)
