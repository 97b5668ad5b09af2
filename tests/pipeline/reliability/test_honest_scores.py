"""No score is measured on a shape that trained the head or the backbone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from mvpipe.data import Mesh, MvpipeError, load_mesh, open_views
from mvpipe.data.datasets import write_off
from mvpipe.data.store.artifact import Artifact
from mvpipe.data.store.features import open_features
from mvpipe.data.store.outputs import load_outputs
from mvpipe.pipeline import extract, finetune, render, run, train


def compute_literal_map(descriptors, labels):
    precisions = []
    for query in range(len(labels)):
        order = np.argsort(np.linalg.norm(descriptors - descriptors[query], axis=1), kind="stable")
        ranks = np.flatnonzero(labels[order[order != query]] == labels[query]) + 1
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return np.mean(precisions)


def test_map_excludes_class_probabilities(workspace, baseline, train_options):
    result = train(head="maxpool", set=train_options["set"] | {"class_share": 0.9})
    model = Artifact.open(baseline.model.path, "models")
    rows = model.table.get_rows("test")
    descriptors, labels = load_outputs(model)["descriptors"], np.array(model.table.labels)
    assert descriptors.shape[1] == 256  # the hidden layer of `maxpool`, with nothing appended
    expected = compute_literal_map(descriptors[rows], labels[rows])
    assert result.metrics["map"] == pytest.approx(expected)
    assert baseline.model.metrics["map"] == pytest.approx(expected)


def test_untrained_descriptors_are_centred_without_test_shapes(baseline):
    features = Artifact.open(baseline.features.path, "features")
    expected = open_features(features)[features.table.get_rows("train")].mean((0, 1))
    np.testing.assert_allclose(load_outputs(features)["centre"], expected, rtol=1e-4, atol=1e-6)


def test_small_unsplit_dataset_is_cross_validated(workspace, dataset, run_options):
    for path in dataset.rglob("*.off"):
        Path("unsplit", path.parts[-3]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("unsplit", path.parts[-3]))
    result = run("unsplit", **run_options)[-1]
    assert (result.fold_count, result.test_count) == (5, 36)
    assert set(Artifact.open(result.path, "models").table.splits) == {"train"}
    expected = binomtest(round(36 * result.metrics["accuracy"]), 36).proportion_ci(method="wilson")
    assert result.accuracy_interval == pytest.approx(tuple(expected))
    assert result.metrics["accuracy"] > 0.6
    assert "5-fold CV" in str(result)


def test_cross_validation_keeps_copies_together(workspace, dataset, run_options):
    """The labels are arbitrary, so only a copy in another fold could predict them."""
    for index, path in enumerate(sorted(dataset.rglob("*.off"))):
        mesh, directory = load_mesh(path), Path("copies", "ab"[index % 2])
        directory.mkdir(parents=True, exist_ok=True)
        for scale in (1, 25.4):
            copy = Mesh(mesh.vertices * scale + scale, mesh.faces[::-1])
            write_off(copy, directory / f"{index}-{scale:.0f}.off")
    options = run_options | {"set": {"epochs": 2, "min_steps": 100, "dropout": 0}}
    result = run("copies", **options)[-1]
    model = Artifact.open(result.path, "models")
    assert model.table.folds[::2] == model.table.folds[1::2]
    assert model.manifest.history[-1]["accuracy"] > 0.9
    assert result.metrics["accuracy"] < 0.75


def test_backbone_is_not_scored_on_its_training_shapes(
    workspace, mutable_dataset, backbone, render_options, train_options, capsys
):
    tuned = finetune(backbone=backbone, refit=True, set={"epochs": 1, "min_steps": 0})
    exported = shutil.copytree(tuned.path, "exported")
    extract(backbone=tuned.id)
    result = train(**train_options)
    assert (result.test_count, result.validation) == (9, {})
    assert "so they are not scored" in capsys.readouterr().err

    mesh = load_mesh(mutable_dataset / "mug/train/mug_01.off")
    write_off(Mesh(mesh.vertices * 2, mesh.faces), mutable_dataset / "mug/test/scaled.off")
    render(mutable_dataset, **render_options)
    message = "trained on 1 test shape of shapes, such as mug/test/scaled.off"
    with pytest.raises(MvpipeError, match=message):
        train(end_to_end=True, backbone=tuned.id, **train_options)
    extract(backbone=exported)
    with pytest.raises(MvpipeError, match=message):
        train(**train_options)

    for directory in mutable_dataset.iterdir():
        for old, new in [("train", "swap"), ("test", "train"), ("swap", "test")]:
            (directory / old).rename(directory / new)
    render(mutable_dataset, **render_options)
    (tuned.path / "training-shapes.json").rename("record.json")  # as in format 1
    with pytest.raises(MvpipeError, match="trained on 27 test shapes"):
        train(end_to_end=True, backbone=tuned.path, **train_options)


def test_explicit_default_up_axis_is_not_cached(workspace, baseline, dataset, render_options):
    """It changes how the model treats a glTF file, although these views stay the same."""
    result = render(dataset, **render_options, up="z")
    assert (result.computed, result.digest) == (0, baseline.views.digest)
    assert result.id != baseline.views.id
    assert open_views(result.path).artifact.metadata.up_given
