import csv
import io
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh

from mvpipe.data import MeshError, MvpipeError
from mvpipe.pipeline import export, extract, load_model, predict, render


def test_predictions_reproduce_test_accuracy(run_cli, workspace, baseline, dataset):
    predictions = run_cli("predict", *dataset.glob("*/test"), "--json").records
    correct = [record["label"] == Path(record["input"]).parts[-3] for record in predictions]
    assert len(correct) == 9
    assert np.mean(correct) == baseline.model.metrics["accuracy"]
    for record in predictions:
        assert record["top"][0] == {"label": record["label"], "probability": record["probability"]}
        assert sum(candidate["probability"] for candidate in record["top"]) == pytest.approx(1)


def test_file_and_trimesh_match_stored_descriptor(workspace, chair_path, to_trimesh, read_csv):
    export("descriptors", to="all.npy")
    ids = [row["id"] for row in read_csv("all.csv")]
    expected, model = np.load("all.npy")[ids.index("chair/test/chair_10.off")], load_model()
    np.testing.assert_allclose(model.embed(chair_path), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(to_trimesh(chair_path)), expected, atol=1e-5)
    assert model.classify(to_trimesh(chair_path)).top == model.classify(str(chair_path)).top
    assert model.classes == ["chair", "flange", "mug"]


def test_built_in_head_needs_no_torch_once_converted(workspace, chair_path, cache_directory):
    expected = predict(chair_path)[0]
    for path in cache_directory.glob("heads/*/head.bin"):
        path.write_bytes(bytes(path.stat().st_size))
    assert predict(chair_path)[0] == expected  # a damaged conversion is replaced
    script = (
        "import sys; from mvpipe.pipeline import predict, search; search(sys.argv[1]); "
        "print(predict(sys.argv[1])[0].probability, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, chair_path], text=True)
    assert output.split() == [str(expected.probability), "False"]


def test_single_mesh_methods_reject_other_inputs(workspace, dataset):
    model = load_model()
    with pytest.raises(MvpipeError, match="classify_all"):
        model.classify(dataset)
    with pytest.raises(MeshError, match=r"missing\.off does not exist"):
        model.embed("missing.off")
    with pytest.raises(MeshError):
        model.classify(trimesh.Trimesh())


def test_zip_directory_and_home_paths_agree(workspace, chair_path, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    Path("in").mkdir()
    shutil.copy(chair_path, "in/a.off")
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write(chair_path, "a.off")
    predictions = predict(["in.zip", "in", "~/in/a.off", "~/in"])
    inputs = [prediction.input for prediction in predictions]
    assert inputs == ["in.zip/a.off", "in/a.off", "~/in/a.off", "~/in/a.off"]
    probabilities = [prediction.probability for prediction in predictions]
    assert probabilities == pytest.approx([predict(chair_path)[0].probability] * 4)


def test_invalid_inputs_are_reported_and_others_are_classified(run_cli, workspace, chair_path):
    Path("empty").mkdir()
    Path("parent/child").mkdir(parents=True)
    for name in ("truncated.off", "parent/child/truncated.off"):
        Path(name).write_bytes(chair_path.read_bytes()[:200])
    Path("corrupt.zip").write_bytes(b"PK not a zip")
    Path("notes.txt").write_text("hello")
    invalid_inputs = ["truncated.off", "missing.stl", "empty", "corrupt.zip", "notes.txt", "parent"]
    invalid_inputs.append("x" * 300 + ".off")
    result = run_cli("predict", *invalid_inputs, chair_path, "--json")
    *failures, success = result.records
    assert success["label"] and success["error"] is None
    assert len(failures) == len(invalid_inputs)
    for failure in failures:
        assert failure["label"] is None
        assert failure["input"] in failure["error"] and failure["error"] in result.stderr
    strict_result = run_cli("predict", "truncated.off", chair_path, "--strict", exit_code=1)
    assert "chair_10" in strict_result.stdout
    assert "No shape could be read" in run_cli("predict", *invalid_inputs, exit_code=1).stderr


def test_gltf_up_axis_defaults_to_y(workspace, chair_path, to_trimesh):
    to_trimesh(chair_path).export("z_up.glb")
    rotation = trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])
    to_trimesh(chair_path).apply_transform(rotation).export("y_up.glb")
    model = load_model()
    assert model.embed("y_up.glb") @ model.embed(chair_path) > 0.999
    assert load_model(up="z").embed("z_up.glb") @ model.embed(chair_path) > 0.999


def test_outlier_is_marked_unsure(run_cli, workspace, dataset):
    # Random weights separate few shapes, so only one of the outliers is required to be detected.
    Path("outliers").mkdir()
    for index, extents in enumerate([(9, 0.1, 9), (0.1, 9, 9), (9, 0.1, 20), (100, 1, 1)]):
        trimesh.creation.box(extents).export(f"outliers/{index}.stl")
    rows = csv.DictReader(io.StringIO(run_cli("predict", "outliers", "--csv").stdout))
    unsure = [row["note"].startswith("unsure") for row in rows]
    assert any(unsure) and unsure == [prediction.unsure for prediction in predict("outliers")]
    assert np.mean([prediction.unsure for prediction in predict(dataset.glob("*/train"))]) < 0.2


def test_unlabelled_shapes_are_classified_from_stored_features(
    run_cli, workspace, mutable_dataset, chair_path, render_options, backbone
):
    assert "Every shape" in run_cli("predict", "--unlabelled").stderr
    export("model", to="exported")
    shutil.copy(chair_path, mutable_dataset / "new.off")
    render(mutable_dataset, **render_options)
    extract(backbone=backbone)
    shutil.rmtree(mutable_dataset)
    for model in (None, "exported"):
        (prediction,) = predict(unlabelled=True, model=model)
        assert prediction.input == "new.off"
        assert prediction.probability == pytest.approx(predict(chair_path)[0].probability, abs=1e-5)


def test_features_of_another_recipe_are_not_classified(
    run_cli, workspace, chair_path, render_options, backbone
):
    render(chair_path, **render_options, framing="sphere")
    features = extract(backbone=backbone)
    result = run_cli("predict", "--unlabelled")
    assert result.stdout == "" and features.id in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        ([], "--unlabelled"),
        (["a.off", "--model", "mymodel"], r"mymodel.* neither"),
        (["a.off", "--model", "."], "neither"),
        (["a.off", "--up", "w"], r"up.*'w'"),
    ],
)
def test_invalid_arguments_are_reported(run_cli, workspace, arguments, expected_pattern):
    message = run_cli("predict", *arguments, exit_code=1).stderr
    assert re.search(expected_pattern, message), message


def test_damaged_model_is_rejected(run_cli, workspace, chair_path):
    (weights_path,) = workspace.glob("models/*/head.safetensors")
    weights_path.write_bytes(weights_path.read_bytes()[:-4] + b"junk")
    assert "damaged" in run_cli("predict", chair_path, exit_code=1).stderr
