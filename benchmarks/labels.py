"""The figures of docs/labelling.md. They require a --workspace with labelled features.

Each part counts once. Labels come from the train split, and heads are scored on the test split.
"""

import time
import tracemalloc
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from context import BenchmarkContext
from harness import Row, time_call

from mvpipe.data.store.features import open_features
from mvpipe.data.store.outputs import load_outputs
from mvpipe.data.store.table import encode_labels
from mvpipe.data.store.workspace import Workspace
from mvpipe.models.settings import resolve_settings
from mvpipe.models.training import fit
from mvpipe.pipeline.labelling.audit import find_doubtful_labels
from mvpipe.pipeline.labelling.parts import find_parts
from mvpipe.pipeline.labelling.pool import Pool
from mvpipe.pipeline.labelling.suggestion import suggest_parts

SEEDS = range(5)
LABEL_COUNTS = (50, 100)
ROUND_SIZE = 10
FLIPPED_FRACTION = 0.05
MIN_CLASS_SIZE = 5


class Experiment:
    def __init__(self, workspace: Path, head: str = "meanpool") -> None:
        artifact = Workspace.open(workspace).find_artifact(None, "features")
        table, parts = artifact.table, np.unique(find_parts(artifact))
        self.name, self.labels = artifact.metadata.dataset, encode_labels(table.labels)
        self.train_rows = np.intersect1d(table.get_rows("train"), parts)
        self.test_rows = np.intersect1d(table.get_rows("test"), parts)
        self._features, self._head = open_features(artifact), head
        self._descriptors = load_outputs(artifact)["descriptors"]
        self._cameras = np.array(artifact.metadata.recipe.cameras)

    def create_pool(self, rows: np.ndarray) -> Pool:
        """Return an unlabelled pool, whose ids are indices into `rows`."""
        indices = np.arange(len(rows))
        return Pool.from_descriptors(
            list(map(str, indices)), [""] * len(rows), indices, self._descriptors[rows]
        )

    def predict_test_rows(
        self, labelled: np.ndarray, unlabelled: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Train a head on `labelled`. Return whether each test row is correct, and is unsure."""
        classes, labels = np.unique(self.labels[labelled], return_inverse=True)
        classifier = fit(
            self._features[np.r_[labelled, unlabelled]],
            np.r_[labels, np.full(len(unlabelled), -1)],
            np.arange(len(labelled)),
            labelled[:0],
            head=self._head,
            settings=resolve_settings(self._head, {}, self._cameras),
            classes=list(map(str, classes)),
            cameras=self._cameras,
            seed=seed,
        )
        outputs = classifier.apply(self._features, self.test_rows)
        return classes[outputs.probabilities.argmax(1)] == self.labels[
            self.test_rows
        ], outputs.unsure


def score_labelling(context: BenchmarkContext) -> Iterator[Row]:
    if context.workspace is None:
        raise ValueError("The job `labels` requires --workspace.")
    experiment = Experiment(context.workspace)
    yield from score_suggestions(experiment)
    yield score_audit(experiment)
    for class_size in (3, 50):
        yield score_unsure(experiment, class_size)


def score_suggestions(experiment: Experiment) -> Iterator[Row]:
    """A seed selects four fifths of the train split to choose from, and the random labels."""
    accuracies = defaultdict(list)
    for seed in SEEDS:
        rows = np.random.default_rng(seed).permutation(experiment.train_rows)
        rows = rows[: len(rows) * 4 // 5]
        pool, labels = experiment.create_pool(rows), experiment.labels[rows]
        orders = {
            "random": np.arange(len(rows)),
            "at once, from no labels": _select_in_rounds(pool, labels, max(LABEL_COUNTS)),
            f"in rounds of {ROUND_SIZE}": _select_in_rounds(pool, labels, ROUND_SIZE),
        }
        for count in LABEL_COUNTS:
            for strategy, order in orders.items():
                is_correct, _ = experiment.predict_test_rows(rows[order[:count]], rows[:0], seed)
                accuracies[count, strategy].append(is_correct.mean())
    for (count, strategy), values in accuracies.items():
        if strategy != "random":
            baseline = accuracies[count, "random"]
            win_count = np.greater(values, baseline).sum()
            yield Row(
                f"`suggest`: {experiment.name}, {count} labels {strategy}",
                f"accuracy {np.mean(values):.1%}; better for {win_count} of {len(SEEDS)} seeds",
                f"random: {np.mean(baseline):.1%}",
                target="above random",
            )


def score_audit(experiment: Experiment) -> Row:
    """Each flipped label is replaced by another class, chosen uniformly."""
    pool, labels = (
        experiment.create_pool(experiment.train_rows),
        experiment.labels[experiment.train_rows],
    )
    classes, labels = np.unique(labels, return_inverse=True)
    count, results = round(FLIPPED_FRACTION * len(labels)), []
    for seed in SEEDS:
        rng, noisy = np.random.default_rng(seed), labels.copy()
        flipped = rng.choice(len(labels), count, replace=False)
        noisy[flipped] = (labels[flipped] + rng.integers(1, len(classes), count)) % len(classes)
        noisy_pool = replace(pool, names=list(map(str, noisy)))
        first, listed = (
            np.isin([int(row.id) for row in find_doubtful_labels(noisy_pool, k)], flipped)
            for k in (count, None)
        )
        results.append((first.mean(), listed.sum() / count, listed.mean()))
    recall, listed_recall, precision = np.mean(results, 0)
    return Row(
        f"`audit`: {experiment.name}, {count} of {len(labels):,} labels flipped",
        f"{recall:.1%} in as many rows; without -k, {listed_recall:.1%} of them, "
        f"which are {precision:.1%} of the rows",
        target="80%",
    )


def score_unsure(experiment: Experiment, class_size: int) -> Row:
    """A quarter of the classes is unknown. Each other one gets up to `class_size` labels."""
    labels, outcomes = experiment.labels, defaultdict(list)
    classes = np.flatnonzero(np.bincount(labels[experiment.train_rows]) >= MIN_CLASS_SIZE)
    for seed in range(2 * len(SEEDS) if class_size < 10 else len(SEEDS)):
        rng = np.random.default_rng(seed)
        known = rng.permutation(classes)[: len(classes) * 3 // 4]
        rows = rng.permutation(experiment.train_rows)
        labelled = np.concatenate([rows[labels[rows] == label][:class_size] for label in known])
        is_correct, unsure = experiment.predict_test_rows(
            labelled, np.setdiff1d(rows, labelled), seed
        )
        is_known = np.isin(labels[experiment.test_rows], known)
        outcomes["errors"].append(unsure[is_known & ~is_correct])
        outcomes["shapes of unknown classes"].append(unsure[~is_known])
        outcomes["correct answers"].append(unsure[is_correct])
    totals = {name: np.concatenate(flags) for name, flags in outcomes.items()}
    rates = ", ".join(
        f"{flags.mean():.1%} of {len(flags):,} {name}" for name, flags in totals.items()
    )
    highest_rate = max(flags.mean() for flags in outcomes["correct answers"])
    return Row(
        f"`unsure`: {experiment.name}, up to {class_size} labels a class",
        f"{rates} (at most {highest_rate:.1%} for one seed)",
        target="50%, 50%, at most 15%" if class_size == 3 else "",
    )


def time_labelling(context: BenchmarkContext) -> Iterator[Row]:
    """Time synthetic descriptors of 40 classes, half of them labelled."""
    for count in map(context.scale_count, (5_000, 50_000)):
        rng, indices = np.random.default_rng(0), np.arange(count)
        descriptors = rng.standard_normal((40, 1024), np.float32)[indices % 40]
        descriptors += 2 * rng.standard_normal(descriptors.shape, np.float32)
        names = [str(index % 40) * (index < count // 2) for index in range(count)]
        tracemalloc.start()
        start_time = time.perf_counter()
        pool = Pool.from_descriptors(list(map(str, indices)), names, indices, descriptors)
        seconds, peak_bytes = time.perf_counter() - start_time, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Row(f"Embed {count:,} shapes, once", f"{seconds:.2f} s, {peak_bytes / 1e6:.0f} MB")
        for name, function in {"suggest": suggest_parts, "audit": find_doubtful_labels}.items():
            measurement = f"{time_call(function, pool, 20):.2f} s"
            yield Row(
                f"`{name}`: {count:,} shapes, warm", measurement, target="1 s" * (count < 10_000)
            )


def _select_in_rounds(pool: Pool, labels: np.ndarray, round_size: int) -> np.ndarray:
    """Start with no labels, and reveal the labels of each round's suggestions before the next."""
    names, order = list(pool.names), []
    while len(order) < min(max(LABEL_COUNTS), len(names)):
        for suggestion in suggest_parts(replace(pool, names=names), round_size):
            order.append(index := int(suggestion.id))
            names[index] = str(labels[index])
    return np.array(order)
