import h5py
import numpy as np
import pytest
from PIL import Image

from mvpipe.data import MvpipeError, open_views
from mvpipe.pipeline import export, predict, render, report, run, search, verify

CHAIR_ID = "chair/test/chair_10.off"


@pytest.fixture(scope="module")
def results(dataset, run_options, run_stage, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("maps") / "work"
    return run_stage(run, dataset, **run_options, maps=True, workspace=workspace)


@pytest.fixture(autouse=True)
def select_workspace(isolate_environment, results, monkeypatch):
    monkeypatch.setenv("MVPIPE_WORKSPACE", str(results[0].path.parents[1]))


def read_features(result):
    with h5py.File(result.path / "features.h5") as file:
        return file["features"][:]


def test_features_of_maps_follow_those_of_the_view(results, baseline):
    views, plain_views = open_views(results[0].path), open_views(baseline.views.path)
    assert np.array_equal(views[CHAIR_ID], plain_views[CHAIR_ID])
    assert views.read_maps(CHAIR_ID).shape == (6, 3, 32, 32)
    first, *others = np.split(read_features(results[1]), 4, axis=2)
    np.testing.assert_allclose(first, read_features(baseline.features), atol=1e-5)
    assert not any(np.allclose(first, features, atol=1e-3) for features in others)
    assert verify(recompute=results[1].id).problems == []
    with pytest.raises(MvpipeError, match="no maps"):
        plain_views.read_maps(CHAIR_ID)


def test_exported_model_renders_maps_of_new_meshes(chair_path):
    model = export("model", to="exported").path
    (matches,) = search(chair_path, k=1, model=model, html="matches.html")
    assert matches.results[0]["id"] == CHAIR_ID
    assert matches.results[0]["distance"] < 0.01
    assert predict(chair_path, model=model)[0].label == "chair"


def test_pages_and_picture_search_use_shaded_views(results):
    view = open_views(results[0].path)[CHAIR_ID][1].repeat(6, 0).repeat(6, 1)
    Image.fromarray(np.pad(view, 20)).save("picture.png")
    assert CHAIR_ID in [item["id"] for item in search(image="picture.png", k=3)[0].results]
    assert "data:image/jpeg" in report(to="report.html").path.read_text()
    images = export("views", to="images")
    assert {Image.open(path).size for path in images.path.rglob("*.png")} == {(32, 32)}
    with pytest.raises(MvpipeError, match="holds images"):
        render(images.path, maps=True, rig="ring6", workspace="other")


@pytest.mark.parametrize("option", ["finetune", "end_to_end"])
def test_training_a_backbone_is_refused(dataset, run_options, option):
    with pytest.raises(MvpipeError, match="--no-maps"):
        run(dataset, **run_options, maps=True, **{option: True})
