import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mvpipe.pipeline import evaluate, export, report

PSB_METRICS = {"nearest_neighbour", "first_tier", "second_tier", "e_measure", "dcg"}


@pytest.fixture
def compute_exported_map(read_csv):
    """Compute the mAP of the descriptors that were exported to d.npy, independently of mvpipe."""

    def compute_exported_map(query_split, gallery_split):
        descriptors, rows = np.load("d.npy"), read_csv("d.csv")
        labels, splits = (np.array([row[key] for row in rows]) for key in ("label", "split"))
        gallery = np.flatnonzero((splits == gallery_split) | (gallery_split == "all"))
        average_precisions = []
        for query in np.flatnonzero((splits == query_split) | (query_split == "all")):
            candidates = gallery[gallery != query]
            distances = np.linalg.norm(descriptors[candidates] - descriptors[query], axis=1)
            relevant = labels[candidates[distances.argsort(kind="stable")]] == labels[query]
            precisions = relevant.cumsum() / np.arange(1, len(relevant) + 1)
            average_precisions.append(precisions[relevant].mean())
        return np.mean(average_precisions)

    return compute_exported_map


@pytest.fixture
def shrec_workspace(shrec_models):
    return shutil.copytree(shrec_models[0].path.parents[1], Path("mvpipe-work"))


def read_ranked_lists(directory):
    """Return the result ids in each SHREC'17 result file, by query id."""
    return {path.name: path.read_text().split()[::2] for path in directory.iterdir()}


def read_shape_table(result):
    return json.loads((result.path / "shapes.json").read_bytes())


@pytest.mark.parametrize("source", ["model", "features"])
def test_modelnet_protocol_scores_four_ranges(
    run_cli, workspace, baseline, compute_exported_map, source
):
    id_prefix = getattr(baseline, source).id[:6]
    (result,) = run_cli("evaluate", f"--{source}", id_prefix, "--json").records
    export("descriptors", to="d.npy", **{source: id_prefix})
    ranges = ["test-test", "test-train", "train-train", "all-all"]
    expected_ranges = {name: compute_exported_map(*name.split("-")) for name in ranges}
    assert result["ranges"] == pytest.approx(expected_ranges, abs=1e-3)
    expected_metrics = {
        "model": baseline.model.metrics,
        "features": {"map": result["ranges"]["test-test"]},
    }
    assert result["metrics"] == pytest.approx(expected_metrics[source])
    directory = Path(result["path"])
    assert json.loads((directory / "scores.json").read_text())["metrics"] == result["metrics"]
    assert len((directory / "precision-recall.csv").read_text().splitlines()) == 1 + 4 * 20
    (repeated,) = run_cli("evaluate", f"--{source}", id_prefix, "--json").records
    assert (repeated["path"], repeated["digest"]) == (result["path"], result["digest"])


def test_psb_protocol_is_detected_and_has_no_accuracy(psb_results, compute_exported_map):
    _, features, model = psb_results
    shutil.copytree(model.path.parents[1], "mvpipe-work")
    result = evaluate()
    assert result.protocol == "psb" and result.metrics.keys() == PSB_METRICS | {"map"}
    assert result.metrics == model.metrics
    export("descriptors", to="d.npy")
    assert result.metrics["map"] == pytest.approx(compute_exported_map("test", "test"), abs=1e-3)
    assert evaluate(features=features.id).metrics["nearest_neighbour"] > 0.6
    assert evaluate(protocol="modelnet").metrics.keys() == {"map"}


def test_shrec17_metrics_match_result_files(shrec_workspace, shrec_models):
    model, _ = shrec_models
    result = evaluate(model=model.id)
    assert result.protocol == "shrec17" and len(result.metrics) == len(result.validation) == 10
    assert len(read_ranked_lists(result.path / "val_normal")) == 8
    table = read_shape_table(model)
    labels = dict(zip(table["ids"], table["labels"], strict=True))
    ranked_lists = read_ranked_lists(result.path / "test_normal")
    assert len(ranked_lists) == 12
    assert all(len(query) == 6 and ids[0] == query for query, ids in ranked_lists.items())
    relevance = [[labels[id] == labels[query] for id in ids] for query, ids in ranked_lists.items()]
    expected_precision = np.mean([np.mean(relevant) for relevant in relevance])
    expected_recall = np.mean([sum(relevant) / 6 for relevant in relevance])
    assert result.metrics["micro_precision"] == pytest.approx(expected_precision)
    assert result.metrics["micro_recall"] == pytest.approx(expected_recall)
    assert evaluate(model=model.id, threshold=result.threshold).metrics == result.metrics
    assert max(map(len, str(result).splitlines()[2:-1])) <= 100


def test_reranking_puts_predicted_subclass_first(shrec_workspace, shrec_models):
    class_model, subclass_model = shrec_models
    original = evaluate(model=class_model.id, threshold=2)
    reranked = evaluate(model=class_model.id, threshold=2, rerank_model=subclass_model.id)
    predictions = load_file(subclass_model.path / "outputs.safetensors")["probabilities"].argmax(1)
    subclasses = dict(zip(read_shape_table(subclass_model)["ids"], predictions, strict=True))
    original_lists = read_ranked_lists(original.path / "test_normal")
    reranked_lists = read_ranked_lists(reranked.path / "test_normal")
    assert original_lists != reranked_lists
    for query, ids in original_lists.items():
        expected = sorted(ids, key=lambda id: subclasses[id] != subclasses[query])
        assert reranked_lists[query] == expected


def test_refitted_model_has_no_validation_metrics(shrec_workspace, shrec_models, edit_manifest):
    directory = shutil.copytree(shrec_models[0].path, Path("refitted"))
    with edit_manifest(directory) as manifest:
        manifest["options"]["refit"] = True
    for protocol in ("shrec17", "modelnet"):
        result = evaluate(model=directory, protocol=protocol)
        assert result.metrics and not result.validation


def test_map_excludes_class_probabilities(workspace, baseline, edit_manifest):
    """In format 1, the stored descriptors and the stored mAP include them."""
    path = workspace / "models" / baseline.model.id
    outputs = load_file(path / "outputs.safetensors")
    labels = np.unique(read_shape_table(baseline.model)["labels"], return_inverse=True)[1]
    noise = np.random.default_rng(0).normal(size=(36, 8))
    noise /= np.linalg.norm(noise, axis=1, keepdims=True)
    results = []
    for class_share, descriptors in {
        0: noise,
        0.5: np.c_[noise, np.eye(3)[labels]] / 2**0.5,
    }.items():
        with edit_manifest(path) as manifest:
            outputs["descriptors"] = descriptors.astype(np.float32)
            save_file(outputs, path / "outputs.safetensors")
            manifest["options"]["settings"]["class_share"] = class_share
            manifest["metrics"]["map"] = 0.9999
        results.append(evaluate())
    assert results[1].metrics == pytest.approx(results[0].metrics)
    assert results[1].ranges == pytest.approx(results[0].ranges)
    assert results[0].metrics["map"] < 0.7
    html = report().path.read_text("utf-8")
    assert f"{results[0].metrics['map']:.2%}" in html and "99.99%" not in html


def test_format_1_features_are_centred_without_test_shapes(workspace, baseline, edit_manifest):
    path = workspace / "features" / baseline.features.id
    expected = evaluate(features=baseline.features.id)
    with edit_manifest(path) as manifest:
        outputs = load_file(path / "outputs.safetensors")
        outputs["descriptors"] = np.ones_like(outputs["descriptors"])
        save_file(outputs, path / "outputs.safetensors")
        manifest["format"] = 1
    assert evaluate(features=baseline.features.id).ranges == expected.ranges


@pytest.mark.parametrize("command", ["evaluate", "report"])
def test_shapes_that_trained_the_backbone_are_not_scored(
    run_cli, end_to_end_model, edit_manifest, command
):
    workspace = shutil.copytree(end_to_end_model.path.parents[1], Path("mvpipe-work"))
    export("model", to="valid")
    for model in (None, "valid"):
        result = evaluate(model=model)
        assert result.metrics == pytest.approx(end_to_end_model.metrics)
        assert result.validation == pytest.approx(end_to_end_model.validation)
    path, table = workspace / "models" / end_to_end_model.id, read_shape_table(end_to_end_model)
    table["splits"] = ["train" if split == "test" else "test" for split in table["splits"]]
    with edit_manifest(path):
        (path / "shapes.json").write_text(json.dumps(table))
    assert "was trained on" in run_cli(command, exit_code=1).stderr
    export("model", to="exported")
    shutil.rmtree(workspace)
    export("model", to="reexported", model="exported")
    assert "was trained on" in run_cli(command, "--model=reexported", exit_code=1).stderr


def test_older_export_that_cannot_be_checked_is_reported(workspace, edit_manifest, capsys):
    path = export("model", to="exported").path
    for other_views_id, is_reported in [(None, False), ("0" * 12, True)]:
        with edit_manifest(path) as manifest:
            manifest["options"]["version"], steps = 1, manifest["about"]["steps"]
            steps.insert(1, steps[0] | {"id": other_views_id or steps[0]["id"]})
        evaluate(model=path)
        assert ("fine-tuned on other views" in capsys.readouterr().err) == is_reported


def test_scores_are_printed_in_read_only_workspace(run_cli, workspace, baseline, monkeypatch):
    def refuse_write(path, *_, **__):  # permissions do not apply to root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    monkeypatch.setattr(Path, "mkdir", refuse_write)
    (result,) = run_cli("evaluate", "--json").records
    assert result["metrics"] == pytest.approx(baseline.model.metrics) and result["path"] is None
    output = run_cli("evaluate").stdout
    assert f"{baseline.model.metrics['map']:.2%}" in output and "None" not in output


def test_cross_validated_estimate_replaces_test_split(cross_validated_model, compute_exported_map):
    workspace = shutil.copytree(cross_validated_model.path.parents[1], Path("mvpipe-work"))
    result = evaluate()
    assert result.metrics == cross_validated_model.metrics and not result.ranges
    assert (result.fold_count, result.test_count) == (cross_validated_model.fold_count, 18)
    assert result.accuracy_interval == cross_validated_model.accuracy_interval
    (features,) = workspace.glob("features/*")
    export("descriptors", to="d.npy", features=features.name)
    expected = compute_exported_map("all", "all")
    assert evaluate(features=features.name).metrics == {"map": pytest.approx(expected, abs=1e-3)}


def test_invalid_arguments_are_reported(run_cli, shrec_workspace, shrec_models, parts_workspace):
    class_id, subclass_id = (model.id for model in shrec_models)
    for arguments, expected in [
        (["--protocol", "shrec"], "Did you mean 'shrec17'"),
        (["--protocol", "psb", "--threshold", 1], "--protocol shrec17"),
        (["--threshold", -1], "--threshold"),
        (["--rerank-model", subclass_id], "--model"),
        (["--model", subclass_id, "--rerank-model", class_id], "--label subclass"),
        (["--workspace", parts_workspace], "no labelled test shapes"),
    ]:
        assert expected in run_cli("evaluate", *arguments, exit_code=1).stderr
    assert not list(shrec_workspace.glob("evaluations/*"))
