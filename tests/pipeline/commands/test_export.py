import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from mvpipe.data import MvpipeError, open_views
from mvpipe.pipeline import export, load_model, render, run


@pytest.fixture
def assert_portable(tmp_path, monkeypatch, read_csv):
    """Export a model to ./imported, and check its test outputs with no workspace or cache."""

    def assert_portable(result, dataset):
        export("model", to="exported", model=result.id, workspace=result.path.parents[1])
        export("descriptors", to="stored", model="exported")
        shutil.rmtree("mvpipe-work", ignore_errors=True)
        monkeypatch.setenv("MVPIPE_CACHE", str(tmp_path / "empty-cache"))
        model = load_model(shutil.move("exported", "imported"))
        rows, descriptors = read_csv("stored/ids.csv"), np.load("stored/descriptors.npy")
        correct = []
        for row, descriptor in zip(rows, descriptors, strict=True):
            if row["split"] == "test":
                np.testing.assert_allclose(model.embed(dataset / row["id"]), descriptor, atol=2e-3)
                correct.append(model.classify(dataset / row["id"]).label == row["label"])
        assert np.mean(correct) == result.metrics["accuracy"]
        assert not Path("mvpipe-work").exists()

    return assert_portable


def test_end_to_end_model_is_portable(end_to_end_model, dataset, assert_portable):
    assert_portable(end_to_end_model, dataset)


def test_model_with_finetuned_backbone_is_portable(
    workspace, dataset, run_options, assert_portable, read_csv
):
    settings = run_options["set"] | {"finetune.epochs": 1, "finetune.min_steps": 4}
    _, backbone, _, model = run(dataset, **run_options | {"set": settings}, finetune=True)
    export("history", to="curves", backbone=backbone.id)
    assert [row["epoch"] for row in read_csv("curves/history.csv")] == ["1"]
    assert_portable(model, dataset)


def test_colour_model_is_portable(dataset, run_options, to_trimesh, assert_portable):
    colours = {"chair": [200, 30, 30], "flange": [30, 200, 30], "mug": [30, 30, 200]}
    for path in dataset.glob("*/*/*.off"):
        coloured_path = "coloured" / path.relative_to(dataset).with_suffix(".ply")
        coloured_path.parent.mkdir(parents=True, exist_ok=True)
        mesh = to_trimesh(path)
        mesh.visual.vertex_colors = colours[path.parts[-3]]
        mesh.export(coloured_path)
    try:
        rendered, _, trained = run("coloured", **run_options, renderer="gl", colour=True)
    except MvpipeError as error:
        if "EGL" not in str(error):
            raise
        pytest.skip(f"EGL is unavailable: {error}")
    export("views", to="images")
    imported = render("images", colour=True, size=32)
    np.testing.assert_array_equal(
        open_views(imported.path)["mug/test/mug_10"],
        open_views(rendered.path)["mug/test/mug_10.ply"],
    )
    assert_portable(trained, Path("coloured"))
    model = load_model("imported")
    np.testing.assert_allclose(model.embed(mesh), model.embed(coloured_path), atol=2e-3)


def test_commands_accept_exported_model(run_cli, workspace, baseline, chair_path, tmp_path_factory):
    (result,) = run_cli("export", "model", "--to", "exported", "--json").records
    assert result == {"path": str(Path("exported").absolute())}
    shutil.rmtree(workspace)
    model_option = "--model=exported"
    assert run_cli("predict", model_option, chair_path, "--json").records[0]["label"]
    (query,) = run_cli("search", model_option, chair_path, "--html=results.html", "--json").records
    assert query["results"][0]["id"] == "chair/test/chair_10.off"
    run_cli("export", "model", model_option, "--to", "reexported")
    assert not workspace.exists()
    (evaluation,) = run_cli("evaluate", "--model", "reexported", "--json").records
    assert evaluation["metrics"] == pytest.approx(baseline.model.metrics)
    files = [path for path in Path("exported").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    private_path = json.dumps(str(tmp_path_factory.getbasetemp()))[1:-1].encode()
    assert not [path for path in files if private_path in path.read_bytes()]


def test_exported_model_holds_no_local_path(cross_validated_model):
    workspace = cross_validated_model.path.parents[1]
    assert b"private" in (cross_validated_model.path / "manifest.json").read_bytes()
    export("model", to="exported", workspace=workspace)
    files = [path for path in Path("exported").rglob("*") if path.is_file()]
    assert Path("exported/head.py") in files
    for text in (b"private", workspace.parent.name.encode()):
        assert not [path for path in files if text in path.read_bytes()]
    failures = json.loads(Path("exported/manifest.json").read_bytes())["failed"]
    assert [failure["id"] for failure in failures] == ["empty.off", "unreadable.obj"]


def read_event_scalars(path):
    """Parse TFRecord framing: an 8-byte length and the data, each followed by a 4-byte CRC."""
    data, scalars = path.read_bytes(), {}
    while data:
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    return scalars


def test_history_is_exported_as_csv_and_tensorboard_events(workspace, baseline, read_csv):
    export("history", to="curves")
    history = json.loads((baseline.model.path / "head.json").read_bytes())["history"]
    rows = read_csv("curves/history.csv")
    assert [{key: float(value) for key, value in row.items()} for row in rows] == history
    scalars = read_event_scalars(Path(f"curves/events.out.tfevents.{baseline.model.id}"))
    assert len(scalars) == 4 * len(history) == 8
    assert scalars["loss/train", 1] == pytest.approx(history[0]["loss"])
    assert scalars["loss/validation", 2] == pytest.approx(history[1]["validation_loss"])


def test_views_use_mvcnn_layout_and_round_trip(workspace, mutable_dataset, chair_path):
    shutil.copy(chair_path, mutable_dataset / "unlabelled.off")
    stored = open_views(render(mutable_dataset, rig="ring12", size=32).path)
    export("views", to="images")
    files = sorted(Path("images/chair/test").glob("*.png"))
    assert len(files) == 36 and files[0].name == "chair_10.obj.shaded_v001.png"
    first_views = np.stack([Image.open(path) for path in files[:12]])
    np.testing.assert_array_equal(first_views, stored["chair/test/chair_10.off"])

    imported = open_views(render("images", size=32).path)
    assert [f"{id}.off" for id in imported] == list(stored)
    for column in ("labels", "splits", "checksums"):
        assert getattr(imported.table, column) == getattr(stored.table, column)


def test_model_option_selects_its_upstream_views(workspace, baseline, chair_path):
    render(chair_path, size=32)
    export("views", to="images", model=baseline.model.id)
    assert len(list(Path("images").rglob("*.png"))) == 36 * 6


def test_descriptors_are_exported_without_model(parts_workspace, read_csv):
    export("descriptors", to="d.npy", workspace=parts_workspace)
    descriptors = np.load("d.npy", allow_pickle=False)
    ids = [row["id"] for row in read_csv("d.csv")]
    assert len(ids) == len(descriptors) == 8 and "'=1+1 & co.off" in ids
    np.testing.assert_allclose(np.linalg.norm(descriptors, axis=1), 1, atol=1e-5)
    assert descriptors[ids.index("M6.stl")] @ descriptors[ids.index("M12.stl")] > 0.999


@pytest.mark.parametrize(
    ("kind", "destination", "existing_path"),
    [
        ("model", "out", Path("out/head.json")),
        ("views", "out", Path("out/notes.txt")),
        ("descriptors", "out", Path("out/ids.csv")),
        ("descriptors", "out/d.npy", Path("out/d.npy")),
        ("descriptors", "out/d.npy", Path("out/d.csv")),
    ],
    ids=str,
)
def test_overwriting_requires_force(run_cli, workspace, kind, destination, existing_path):
    Path("out").mkdir()
    existing_path.write_text("user data")
    assert "--force" in run_cli("export", kind, "--to", destination, exit_code=1).stderr
    assert list(Path("out").iterdir()) == [existing_path]
    assert existing_path.read_text() == "user data"
    run_cli("export", kind, "--to", destination, "--force")
    assert (existing_path.read_bytes() == b"user data") == (kind == "views")


def test_force_removes_only_previously_exported_files(workspace):
    export("views", to="out")
    for name in ("out/mug/notes.txt", "outside.txt"):
        Path(name).write_text("user data")
    listing = Path("out/mvpipe-export.json")
    listing.write_text(json.dumps([*json.loads(listing.read_text()), "../outside.txt"]))
    export("descriptors", to="out", force=True)
    remaining = {path.relative_to("out").as_posix() for path in Path("out").rglob("*")}
    assert remaining == {"descriptors.npy", "ids.csv", listing.name, "mug", "mug/notes.txt"}
    assert Path("outside.txt").exists()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="named pipes are not supported")
def test_force_does_not_replace_named_pipe(run_cli, workspace):
    os.mkfifo("d.npy")
    run_cli("export", "descriptors", "--to", "d.npy", "--force", exit_code=1)
    assert Path("d.npy").is_fifo()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["modle"], "Did you mean 'model'"),
        (["model", "--features", "a"], "--model"),
        (["descriptors", "--views", "a"], "--features or --model"),
    ],
)
def test_invalid_arguments_are_reported(run_cli, workspace, arguments, expected):
    assert expected in run_cli("export", *arguments, "--to", "out", exit_code=1).stderr
    assert not Path("out").exists()
