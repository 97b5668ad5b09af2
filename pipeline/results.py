"""The results that stages return, and their text form."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..data.errors import MvpipeError
from ..data.messages import format_count
from ..data.store.artifact import Artifact
from ..data.store.manifest import STAGE_BY_KIND, Scores
from .lineage import format_lineage


@dataclass(frozen=True)
class StageResult:
    stage: str
    id: str
    path: Path
    cached: bool
    digest: str
    shapes: int
    computed: int
    failed: list[dict[str, str]]
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    missing_test: int = 0  # test shapes that failed, and so are not in `metrics`
    lineage: str = ""
    precision: str | None = None
    test_count: int = 0  # the shapes that `metrics` is measured on
    validation_count: int = 0
    fold_count: int = 0  # if not 0, `metrics` and `validation` are one cross-validated estimate
    accuracy_interval: tuple[float, float] | None = None  # 95%, of `metrics["accuracy"]`

    @classmethod
    def from_artifact(
        cls, artifact: Artifact, start_time: float, *, cached: bool, computed: int | None = None
    ) -> Self:
        """By default, `computed` is all of the shapes, or none if the artifact was `cached`."""
        manifest = artifact.manifest
        return cls(
            stage=STAGE_BY_KIND[artifact.kind],
            id=artifact.id,
            path=artifact.path,
            cached=cached,
            digest=manifest.digest,
            shapes=manifest.shape_count,
            computed=manifest.shape_count * (not cached) if computed is None else computed,
            failed=[failure.to_json() for failure in manifest.failures],
            seconds=round(time.perf_counter() - start_time, 3),
            missing_test=artifact.metadata.missing_test,
            lineage=format_lineage(artifact),
            precision=artifact.metadata.precision,
            accuracy_interval=compute_accuracy_interval(manifest),
            **{name: getattr(manifest, name) for name in Scores.model_fields},
        )

    def __str__(self) -> str:
        work = "cached" if self.cached else f"{self.computed:,} computed"
        failed = f", {len(self.failed):,} failed" if self.failed else ""
        shapes = format_count(self.shapes, "shape")
        lines = [f"{self.stage} {self.id}: {shapes}, {work}{failed}, {self.seconds:.1f} s"]
        lines += [self.lineage, *format_scores(self)]
        if self.metrics and self.missing_test:
            missing = format_count(self.missing_test, "test shape")
            lines.append(f"{missing} failed: not in these figures")
        return "\n  ".join(lines)


@dataclass(frozen=True)
class PathResult:
    path: Path

    def __str__(self) -> str:
        return str(self.path)


class IncompleteError(MvpipeError):
    """Some shapes failed. `result` is what was computed from the others."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


def require_success(result: Any, failure_count: int, total_count: int, strict: bool) -> None:
    if failure_count and failure_count == total_count:
        raise IncompleteError("No shape could be read.", result)
    if failure_count and strict:
        failed = format_count(failure_count, "shape")
        raise IncompleteError(f"{failed} failed, and --strict is on.", result)


def compute_accuracy_interval(scores: Scores | StageResult) -> tuple[float, float] | None:
    if not ((count := scores.test_count) and "accuracy" in scores.metrics):
        return None
    from ..models.metrics import compute_wilson_interval

    return compute_wilson_interval(round(scores.metrics["accuracy"] * count), count)


def format_scores(scores: Scores | StageResult) -> Iterator[str]:
    """Yield a line for each scored split, with its size."""
    splits = [("validation", scores.validation, scores.validation_count)] * (not scores.fold_count)
    test_name = f"{scores.fold_count}-fold CV" if scores.fold_count else "test"
    for name, metrics, count in [*splits, (test_name, scores.metrics, scores.test_count)]:
        if metrics:
            size = f"   ({format_count(count, 'shape')})" if count else ""
            yield f"{name:<10}  {format_percentages(metrics)}{size}"
    if interval := compute_accuracy_interval(scores):
        low, high = interval
        yield f"{'':<10}  95% confidence interval of accuracy: {low:.1%} to {high:.1%}"


def format_metric_name(key: str) -> str:
    return key.replace("_", " ").replace("map", "mAP").replace("ndcg", "NDCG").replace("dcg", "DCG")


def format_percentages(metrics: Mapping[str, float]) -> str:
    return "   ".join(f"{format_metric_name(key)} {value:.2%}" for key, value in metrics.items())


def format_size(byte_count: float) -> str:
    exponent = min((len(str(int(byte_count))) - 1) // 3, 4)
    return f"{byte_count / 1000**exponent:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[exponent]}"
