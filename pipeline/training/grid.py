"""Training every combination of heads, settings and seeds."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, product
from typing import Any

from ...data.errors import make_choice_error
from ...data.store.artifact import Artifact
from ..config import GridConfig, TrainConfig
from ..context import Context
from ..results import StageResult, format_metric_name
from .planning import plan_training, resolve_training_settings, run_trainings


@dataclass(frozen=True)
class GridRow:
    head: str
    settings: dict[str, Any]
    validation: dict[str, float]  # the mean over seeds
    spread: dict[str, float]  # the sample standard deviation
    test: dict[str, float]  # this and `test_spread` are empty without --test
    test_spread: dict[str, float]
    models: list[str]  # an id for each seed
    lineage: str

    def to_rows(self) -> list[dict[str, Any]]:
        splits = {
            "validation": (self.validation, self.spread),
            "test": (self.test, self.test_spread),
        }
        scores = {
            f"{split} {format_metric_name(key)}": f"{100 * mean:.2f} ± {100 * deviations[key]:.2f}"
            for split, (means, deviations) in splits.items()
            for key, mean in means.items()
        }
        settings = " ".join(f"{key}={value}" for key, value in self.settings.items())
        return [
            {"head": self.head, "settings": settings, **scores, "models": " ".join(self.models)}
        ]


def run_grid(
    context: Context, config: GridConfig, source: Artifact, start_time: float
) -> list[GridRow]:
    """Return a row for each combination, ordered by its validation scores."""
    base = config.convert_to(TrainConfig, set=None)
    recipe = source.metadata.recipe
    defaults = {
        head: resolve_training_settings(context, base.convert_to(TrainConfig, head=head), recipe)
        for head in _split_values(config.head)
    }
    choices = {key: _split_values(values) for key, values in (config.set or {}).items()}
    valid_keys = dict.fromkeys(key for settings in defaults.values() for key in settings)
    for key in choices.keys() - valid_keys.keys():
        raise make_choice_error("setting", key, valid_keys)

    combinations = []
    for head, settings in defaults.items():
        keys = [key for key in choices if key in settings]
        for values in product(*(choices[key] for key in keys)):
            combinations.append((head, dict(zip(keys, values, strict=True))))
    jobs = [
        plan_training(
            context, base.convert_to(TrainConfig, head=head, set=settings, seed=seed), source
        )
        for (head, settings), seed in product(combinations, range(config.seeds))
    ]
    results = batched(run_trainings(context, jobs, start_time), config.seeds)
    rows = [
        _build_row(head, settings, seeds, config.test)
        for (head, settings), seeds in zip(combinations, results, strict=True)
    ]
    return sorted(rows, key=lambda row: [-mean for mean in row.validation.values()])


def _split_values(values: Any) -> list[Any]:
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    if isinstance(values, Sequence):
        return [item for value in values for item in _split_values(value)]
    return [values]


def _build_row(
    head: str, settings: dict[str, Any], results: Sequence[StageResult], include_test: bool
) -> GridRow:
    validation = _summarise_scores([result.validation for result in results])
    has_test = include_test and not results[0].fold_count
    test = _summarise_scores([result.metrics if has_test else {} for result in results])
    lineage = results[0].lineage.rpartition(" > ")[0]
    return GridRow(head, settings, *validation, *test, [result.id for result in results], lineage)


def _summarise_scores(
    runs: Sequence[Mapping[str, float]],
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the mean and the sample standard deviation of each metric."""
    values = {key: [run[key] for run in runs] for key in runs[0]}
    deviations = {key: statistics.stdev(v) if len(v) > 1 else 0.0 for key, v in values.items()}
    return {key: statistics.fmean(v) for key, v in values.items()}, deviations
