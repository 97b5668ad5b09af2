"""The accuracy of zero-shot labels, text and picture search, and the latency of warm searches."""

import shutil
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from context import BenchmarkContext
from harness import Row, time_call
from PIL import Image

from mvpipe.data.loading import load_mesh
from mvpipe.data.store.artifact import Artifact
from mvpipe.data.store.features import FEATURES_FILE, open_features
from mvpipe.data.store.shards import open_hdf5
from mvpipe.data.store.table import ShapeTable
from mvpipe.data.store.workspace import Workspace
from mvpipe.pipeline import extract, predict, render, search
from mvpipe.pipeline.rendering.tasks import render_mesh
from mvpipe.pipeline.sampling import sample_evenly
from mvpipe.render import RenderOptions

PICTURE_COUNT = 500
LARGE_SHAPE_COUNT = 50_000
TEXTS = ("office chair", "M3x10", "hex nut", "bracket", "a round table")


def score_zero_shot(context: BenchmarkContext) -> Iterator[Row]:
    """Label the meshes in CLASS/test of the dataset, given only the names of its classes."""
    paths = [path for path in context.mesh_paths if path.parent.name == "test"]
    classes = sorted({path.parents[1].name for path in paths})
    paths = sample_evenly(paths, context.scale_count(len(paths)))
    predictions = predict(paths, classes=classes)
    accuracy = np.mean([item.label == Path(item.input).parents[1].name for item in predictions])
    yield Row(f"Zero-shot, {len(paths):,} shapes", f"{accuracy:.1%}", target="75%")


def score_text_search(context: BenchmarkContext) -> Iterator[Row]:
    """Search for each class name among five test shapes per class, whose files have no name."""
    dataset, workspace = context.create_directory("unnamed"), context.create_directory("text")
    labels = {}
    for directory in sorted(context.dataset_directory.glob("*/test")):
        for path in sample_evenly(sorted(directory.iterdir()), 5):
            id = f"{len(labels)}{path.suffix}"
            labels[id] = directory.parent.name
            shutil.copyfile(path, dataset / id)
    _extract_features(dataset, workspace, "clip-laion", "ring6", size=224)
    hits = [
        labels[result["id"]] == name
        for name in set(labels.values())
        for result in search(text=name, k=5, workspace=workspace)[0].results
    ]
    yield Row(f"Precision at 5 of class names, {len(labels)} shapes", f"{np.mean(hits):.1%}")


def score_picture_search(context: BenchmarkContext) -> Iterator[Row]:
    """Search the dataset for OpenGL pictures of its shapes, from random viewpoints."""
    workspace, rng = context.create_directory("pictures"), np.random.default_rng(1)
    for rig in ("ring6", "ring12"):
        features = _extract_features(context.dataset_directory, workspace, "resnet50-stage3", rig)
        ids, hits = rng.permutation(features.table.ids)[: context.scale_count(PICTURE_COUNT)], []
        for id in ids:
            picture = _write_picture(context.dataset_directory / id, features, rng, workspace)
            results = search(image=picture, k=5, workspace=workspace)[0].results
            hits.append(any(id in (result["id"], *result["copies"]) for result in results))
        yield Row(f"Top 5 of {len(ids)} pictures, {rig}", f"{np.mean(hits):.1%}", target="90%")


def time_warm_searches(context: BenchmarkContext) -> Iterator[Row]:
    """Time `search` on the CLIP features of a sample, repeated to make a large collection."""
    workspace, dataset = context.create_directory("warm-search"), context.copy_sample(20)
    features = _extract_features(dataset, workspace, "clip-laion", "ring12", size=224)
    rng, count = np.random.default_rng(0), context.scale_count(LARGE_SHAPE_COUNT)
    picture = _write_picture(dataset / features.table.ids[0], features, rng, workspace)
    find_shapes = partial(search, workspace=workspace, features=_repeat_shapes(features, count))
    queries = {"text": TEXTS, "image": [picture] * len(TEXTS)}
    for option, values in queries.items():
        seconds = [time_call(partial(find_shapes, **{option: value})) for value in values]
        measurement = f"{statistics.median(seconds[1:]):.2f} s; the first, {seconds[0]:.1f} s"
        yield Row(f"Warm search --{option}, {count:,} shapes", measurement, target="0.5 s")


def _extract_features(
    dataset: Path, workspace: Path, backbone: str, rig: str, size: int = 96
) -> Artifact:
    render(dataset, rig=rig, size=size, workspace=workspace)
    return Artifact.open(extract(backbone=backbone, workspace=workspace).path, "features")


def _write_picture(
    mesh_path: Path, features: Artifact, rng: np.random.Generator, directory: Path
) -> Path:
    azimuth, elevation = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(15, 45))
    camera = (np.cos(azimuth), np.sin(azimuth), np.tan(elevation))
    options = RenderOptions((camera,), size=640, framing="sphere", renderer="gl")
    view = render_mesh(load_mesh(mesh_path), options, features.metadata.up, "0")[0][0]
    # Reducing the picture blends its edges with the new background.
    Image.fromarray(np.where(view > 0, view, 255)).reduce(2).save(path := directory / "query.png")
    return path


def _repeat_shapes(features: Artifact, count: int) -> str:
    """Publish features with `count` distinct shapes, and return their id."""
    rows = np.arange(count) % len(features.table)
    columns = {name: [v[row] for row in rows] for name, v in vars(features.table).items() if v}
    table = replace(
        ShapeTable(**columns),
        ids=[f"{index}/{id}" for index, id in enumerate(columns["ids"])],
        keys=list(map(str, range(count))),
        radii=[0.0] * count,  # no two are compared as possible copies
    )
    manifest = features.manifest.replace(id="0" * 12, digest="")
    with Workspace.from_artifact(features).publish_artifact(manifest) as directory:
        table.save(directory)
        with open_hdf5(directory / FEATURES_FILE, "w") as file:
            file["features"] = open_features(features)[rows]
    return manifest.id
