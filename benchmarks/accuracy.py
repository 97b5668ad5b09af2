"""The figures of docs/accuracy.md. They require a real --dataset or --workspace."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from context import BenchmarkContext
from harness import Row, Timing, run_command
from inputs import list_meshes, write_ply
from runs import run_preset
from scipy.spatial.transform import Rotation

from mvpipe import pipeline
from mvpipe.data import Mesh, load_mesh
from mvpipe.data.store.features import open_features
from mvpipe.data.store.table import encode_labels
from mvpipe.data.store.workspace import Workspace
from mvpipe.models.registry import HEADS
from mvpipe.models.settings import resolve_settings
from mvpipe.models.training import fit
from mvpipe.pipeline.lineage import format_lineage
from mvpipe.pipeline.sampling import sample_evenly
from mvpipe.pipeline.training.grid import GridRow

SEEDS = range(3)
FOLD_COUNT = 5
COMMON_SETTINGS = {"epochs": 4, "dropout": 0.3, "balance": 0.5, "roll": False, "contrast": 0}
TUNED_SETTINGS = {"contrast": "0,1"}
ABLATIONS = {
    "3dviewgraph": [
        {"width": "64,512"},
        {"patterns": "32,128"},
        {"sigma": "0,1,5"},
        {"attention": "none,no-cj,no-wf"},
        {"latent": False},
        {"aggregate": "sum,mean,max"},
    ],
    "hrge": [
        {"variant": "baseline", "project": False, "normalise": False},
        {"variant": "pr,nr"},
        {"levels": 2},
        {"normalise": False},
        {"neighbours": "max,mean,identity"},
    ],
}


def score_heads(context: BenchmarkContext) -> Iterator[Row]:
    """Tune every head on validation with the same budget, and report its best row."""
    workspace = _get_feature_workspace(context)
    for head in HEADS:
        yield _format_grid_row(_run_grid(workspace, head, TUNED_SETTINGS)[0])


def score_ablations(context: BenchmarkContext) -> Iterator[Row]:
    workspace = _get_feature_workspace(context)
    for head, ablations in ABLATIONS.items():
        for settings in [{}, *ablations]:
            yield from map(_format_grid_row, _run_grid(workspace, head, settings))


def score_preset(context: BenchmarkContext) -> Iterator[Row]:
    workspace, timing = run_preset(context, context.preset)
    yield Row(f"`run --preset {context.preset}`", f"{timing}; {timing.format_stages()}")
    arguments = "run", context.dataset_directory, "--preset", context.preset
    reruns = [run_command(*arguments, "--seed", seed, workspace=workspace) for seed in SEEDS[1:]]
    yield from _summarise_scores([timing, *reruns])


def score_folds(context: BenchmarkContext) -> Iterator[Row]:
    """Cross-validate `maxpool` within the train split."""
    artifact = Workspace.open(_get_feature_workspace(context)).find_artifact(None, "features")
    features, table = open_features(artifact), artifact.table
    classes, cameras = sorted(set(table.labels) - {""}), np.array(artifact.metadata.recipe.cameras)
    labels, rows = encode_labels(table.labels, classes), table.get_rows("train")
    settings, correct_count = resolve_settings("maxpool", {}, cameras), 0
    for fold_rows in np.array_split(np.random.default_rng(0).permutation(rows), FOLD_COUNT):
        classifier = fit(
            features,
            labels,
            np.setdiff1d(rows, fold_rows),
            rows[:0],
            head="maxpool",
            settings=settings,
            classes=classes,
            cameras=cameras,
        )
        predictions = classifier.apply(features, fold_rows).probabilities.argmax(1)
        correct_count += np.sum(predictions == labels[fold_rows])
    yield Row(f"Cross-validated: {format_lineage(artifact)}", f"{correct_count / len(rows):.1%}")


def score_rotated_copies(context: BenchmarkContext) -> Iterator[Row]:
    """Count the rotated and translated copies whose first search result is their original."""
    dataset, workspace = context.copy_sample(600, minimum=12), context.create_directory("rotated")
    run_command("run", dataset, "--preset=parts", workspace=workspace)
    paths, hit_count = sample_evenly(list_meshes(dataset), context.scale_count(200)), 0
    query_path, rng = context.create_directory("query") / "copy.ply", np.random.default_rng(0)
    for path in paths:
        mesh = load_mesh(path)
        vertices = Rotation.random(rng=rng).apply(mesh.vertices) + np.ptp(mesh.vertices)
        write_ply(Mesh(vertices, mesh.faces), query_path)
        (result,) = vars(pipeline.search(query_path, k=1, workspace=workspace)[0])["results"]
        ids = [result["id"], *result.get("copies", [])]
        hit_count += path.relative_to(dataset).as_posix() in ids
    yield Row("A rotated copy finds its original", f"{hit_count} of {len(paths)}", target="95%")


def _get_feature_workspace(context: BenchmarkContext) -> Path:
    """Return --workspace, or else one with the features of `--preset fast`."""
    return context.workspace or run_preset(context, "fast")[0]


def _run_grid(workspace: Path, head: str, settings: Mapping[str, object]) -> list[GridRow]:
    return pipeline.grid(head=head, set=COMMON_SETTINGS | settings, test=True, workspace=workspace)


def _format_grid_row(row: GridRow) -> Row:
    (cells,) = row.to_rows()
    scores = [f"{name} {cell}" for name, cell in cells.items() if "±" in cell]
    return Row(f"`{row.head}` {cells['settings']}", "; ".join(scores))


def _summarise_scores(timings: Sequence[Timing]) -> Iterator[Row]:
    """Yield the mean and standard deviation over seeds of each metric, in percent."""
    for split, key in [("Validation", "validation"), ("Test", "metrics")]:
        scores = [timing.results[-1][key] for timing in timings]
        if columns := {name: [100 * score[name] for score in scores] for name in scores[0]}:
            cells = [
                f"{statistics.mean(c):.1f} ± {statistics.stdev(c):.1f}" for c in columns.values()
            ]
            yield Row(f"{split} {' / '.join(columns)}", " / ".join(cells))
