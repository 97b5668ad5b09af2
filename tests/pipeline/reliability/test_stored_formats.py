"""Every version must open `format1/`, `format2/` and `head2/`. Never regenerate or edit them.

Each workspace holds a few procedural shapes and an invalid one, their features and a `maxpool`
model. That of format 2 also holds geometry and a random backbone, and its model is exported.
`head2/` adds a label file to it, and an end-to-end model whose head.json has format 2.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
import trimesh
from safetensors.numpy import load_file

from mvpipe.data import open_views
from mvpipe.data.store.artifact import Artifact
from mvpipe.data.store.shards import read_records
from mvpipe.features import Backbone
from mvpipe.features.network import build_network
from mvpipe.pipeline import clean, evaluate, export, load_model, search, status, train, verify
from mvpipe.pipeline.browsing.label_file import LabelStore


class StoredWorkspace(NamedTuple):
    directory: str
    views_id: str
    features_id: str
    model_id: str
    features_shape: tuple[int, int, int]
    classes: list[str]
    test_map: float


FORMAT_1 = StoredWorkspace(
    "format1", "17deb24f5fc0", "365d58ca427a", "fb5f9090c33b", (10, 3, 512), ["chair", "mug"], 1
)
FORMAT_2 = StoredWorkspace(
    *("format2/workspace", "20ca8b7de78a", "cae1866ae8c4", "e1dc9221055c"),
    *((11, 3, 256), ["bracket", "washer"], 5 / 6),
)
requires_format_2 = pytest.mark.parametrize("stored", [FORMAT_2], ids=["format2"], indirect=True)


@pytest.fixture(params=[FORMAT_1, FORMAT_2], ids=["format1", "format2"])
def stored(request):
    return request.param


@pytest.fixture
def workspace(stored, tmp_path):
    return shutil.copytree(Path(__file__).parent / stored.directory, tmp_path / "mvpipe-work")


@pytest.fixture
def exported(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format2/exported", tmp_path / "exported")


def assert_stored_results(stored, model):
    """`model` is a value of `--model`."""
    workspace, loaded = Path(__file__).parent / stored.directory, load_model(model)
    with h5py.File(workspace / "features" / stored.features_id / "features.h5") as file:
        outputs = loaded.classifier.apply(file["features"][:])
    assert loaded.classes == stored.classes
    expected = load_file(workspace / "models" / stored.model_id / "outputs.safetensors")
    for name in ("probabilities", "descriptors"):
        assert np.allclose(getattr(outputs, name), expected[name], atol=1e-3)
    assert evaluate(model=model).metrics["map"] == pytest.approx(stored.test_map)


def list_matches(query, **options):
    """Return the relation of each part to `query`, by the names of its files."""
    return {
        tuple(sorted(Path(id).name for id in (result["id"], *result["copies"]))): result["relation"]
        for result in search(query, k=3, **options)[0].results
    }


def test_artifacts_are_listed_and_intact(stored, workspace):
    tree = [(entry.depth, entry.id) for entry in status()]
    assert tree == [(0, stored.views_id), (1, stored.features_id), (2, stored.model_id)]
    assert "3 artifacts and 6 shards: 0 problems" in str(verify())
    assert clean() == []


def test_views_and_features_are_readable(stored, workspace):
    views = open_views(workspace / "views" / stored.views_id)
    assert {array.shape for array in views.values()} == {(3, 32, 32)}
    shards = workspace.glob("rows/views/*/*.h5")
    stored_keys = {key for shard in shards for key, _ in read_records(shard)}
    assert stored_keys > set(views.table.keys)  # the invalid shape also has a row
    with h5py.File(workspace / "features" / stored.features_id / "features.h5") as file:
        assert file["features"].shape == stored.features_shape
        assert list(file["ids"].asstr()) == list(views)


def test_model_reproduces_stored_outputs(stored, workspace):
    assert_stored_results(stored, model=None)


def test_features_can_train_new_model(stored, workspace):
    result = train(head="meanpool", set={"epochs": 1, "min_steps": 2})
    assert (result.shapes, len(result.failed)) == (stored.features_shape[0], 1)
    assert verify().problems == []


def test_exported_model_reproduces_stored_outputs(exported):
    assert_stored_results(FORMAT_2, exported)
    washer = trimesh.creation.annulus(2.5, 20, 4, sections=16)
    (matches,) = search(washer, k=1, model=exported)
    assert matches.results[0]["id"] == "washer/train/small.stl"
    assert matches.results[0]["distance"] < 0.01


@requires_format_2
def test_stored_geometry_needs_no_mesh(workspace, exported, capsys):
    groups = search(duplicates=True)
    assert [(g.kind, [(Path(s["id"]).name, s["size"]) for s in g.shapes]) for g in groups] == [
        ("mirror images", [("left.ply", 1), ("left.stl", 1), ("right.stl", 2)]),
        ("same shape, 2 sizes", [("large.stl", 1), ("small.stl", 2)]),
    ]
    assert groups[0].to_rows()[0]["dimensions"] == "140 x 90 x 50"

    # Only left.ply was compared with right.stl. The relation of its copy follows from that.
    expected = {("left.ply", "left.stl"): "mirrored"}
    expected |= {("short.stl",): "different", ("medium.stl",): "different"}
    for model in (None, exported, export("model", to="reexported").path):
        assert list_matches("right.stl", model=model) == expected
    assert "Could not verify" not in capsys.readouterr().err


@requires_format_2
def test_head_format_2_reproduces_stored_outputs(workspace, tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "head2/exported", tmp_path / "exported")
    assert evaluate(model=directory).metrics["map"] == pytest.approx(2 / 3)
    views = np.stack(list(open_views(workspace / "views" / FORMAT_2.views_id).values()))
    encoder = build_network(Backbone.load(directory / "backbone"), size=32)
    outputs = load_model(directory).classifier.apply(views, encoder=encoder)
    for name, expected in load_file(directory / "outputs.safetensors").items():
        assert np.allclose(getattr(outputs, name), expected, atol=1e-2)


@requires_format_2
def test_label_file_keeps_its_edit(workspace):
    shutil.copytree(Path(__file__).parent / "head2/labels", workspace / "labels")
    store = LabelStore(Artifact.open(workspace / "views" / FORMAT_2.views_id, "views"))
    entries = store.read_entries()
    edits = {id: entry.label for id, entry in entries.items() if entry.label != entry.original}
    assert (len(entries), edits) == (11, {"bracket/test/medium.stl": "=clamp"})
