import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from mvpipe.pipeline import export, extract, render, search

CHAIR_ID = "chair/test/chair_10.off"


@pytest.fixture
def select_parts_workspace(parts_workspace, monkeypatch):
    monkeypatch.setenv("MVPIPE_WORKSPACE", str(parts_workspace))


@pytest.mark.parametrize("suffix", ["stl", "obj", "ply", "glb", "3mf"])
@pytest.mark.parametrize("use_model", [True, False])
def test_original_ranks_first_for_scaled_and_translated_copy(
    workspace, baseline, chair_path, to_trimesh, suffix, use_model
):
    mesh = to_trimesh(chair_path).apply_scale(25.4).apply_translation([300, -1000, 70])
    mesh.export(f"copy.{suffix}")
    (query,) = search(f"copy.{suffix}", features=None if use_model else baseline.features.id, k=3)
    first, second, _ = query.results
    assert (first["id"], first["label"], first["split"]) == (CHAIR_ID, "chair", "test")
    assert first["distance"] < second["distance"] / 3
    assert query.dimensions == pytest.approx(25.4 * np.array(first["dimensions"]), rel=1e-3)


def test_gltf_copy_is_retrieved_without_labels(select_parts_workspace, dataset):
    (query,) = search(dataset / "chair/train/chair_01.off")
    assert query.results[0]["id"] == "chair.glb" and query.results[0]["distance"] < 0.05


def test_id_query_covers_all_splits_and_excludes_itself(run_cli, workspace):
    (query,) = run_cli("search", CHAIR_ID, "-k", 100, "--json").records
    ids, distances = ([result[key] for result in query["results"]] for key in ("id", "distance"))
    assert query["query"] == CHAIR_ID and CHAIR_ID not in ids and len(set(ids)) == 35
    assert distances == sorted(distances)


@pytest.mark.parametrize(
    "query",
    [r"chair\test\chair_10.off", r".\Chair\TEST\chair_10.OFF", "chair_10", Path(CHAIR_ID)],
)
def test_id_spellings_are_equivalent(workspace, query):
    assert search(query) == search(CHAIR_ID)


def test_unknown_and_ambiguous_ids_fail_independently(run_cli, select_parts_workspace):
    Path("truncated.stl").write_text("solid")
    queries = ["block", "M7", "", "truncated.stl", "M12"]
    *failures, success = run_cli("search", *queries, "--json").records
    assert "block.off, block.ply" in failures[0]["error"]
    assert "neither a file nor" in failures[1]["error"]
    assert all(failure["error"] and not failure["results"] for failure in failures)
    assert success["query"] == "M12.stl" and success["results"]
    assert run_cli("search", "M7", exit_code=1).stdout == ""


def test_csv_has_dimensions_and_escapes_formulas(run_cli, select_parts_workspace):
    rows = csv.DictReader(io.StringIO(run_cli("search", "M6.stl", "--csv").stdout))
    dimensions = {row["id"]: row["dimensions"] for row in rows}
    assert dimensions["block.off"] == "1 x 2 x 9"
    assert "'=1+1 & co.off" in dimensions


def test_scaled_copy_shares_group_but_not_size(run_cli, select_parts_workspace):
    (group,) = search(duplicates=True)
    sizes = {shape["id"]: shape["size"] for shape in group.shapes}
    assert sizes.keys() == {"M6.stl", "M6 copy.obj", "M12.stl"}
    assert sizes["M6.stl"] == sizes["M6 copy.obj"] != sizes["M12.stl"]
    assert not group.same_size and not group.spans_splits
    output = run_cli("search", "--duplicates").stdout
    assert "same shape, 2 sizes" in output and "and size" not in output


def test_duplicates_across_splits_are_marked(
    run_cli, workspace, mutable_dataset, chair_path, to_trimesh, render_options, backbone
):
    assert search(duplicates=True) == []
    copy_id = "chair/train/copy.ply"
    to_trimesh(chair_path).apply_translation([5, 5, 5]).export(mutable_dataset / copy_id)
    render(mutable_dataset, **render_options)
    extract(backbone=backbone)
    (group,) = run_cli("search", "--duplicates", "--json").records
    assert [shape["id"] for shape in group["shapes"]] == [CHAIR_ID, copy_id]
    assert group["same_size"] and group["spans_splits"]
    run_cli("search", "--duplicates", "--html", "duplicates.html")
    assert "same shape and size; spans train and test" in Path("duplicates.html").read_text("utf-8")
    # The features are newer than the model, so the index includes the new shape.
    assert search(CHAIR_ID)[0].results[0]["id"] == copy_id


def test_rotated_and_hollow_copies_are_distinguished(make_bolt, render_options, backbone):
    Path("parts").mkdir()
    rotation = trimesh.transformations.rotation_matrix(1, [1, 2, 3])
    make_bolt(6).export("parts/bolt.stl")
    make_bolt(6).apply_transform(rotation).export("parts/bolt rotated.stl")
    block, cavity = trimesh.creation.box([2, 3, 5]), trimesh.creation.box([1, 1.5, 2.5])
    block.export("parts/solid.stl")
    (block + cavity).export("parts/hollow.stl")
    render("parts", **render_options, align=True)
    extract(backbone=backbone)
    assert [(group.kind, group.note, len(group.shapes)) for group in search(duplicates=True)] == [
        ("same shape and size", "", 2),
        ("same outside and size", "hidden faces differ", 2),
    ]


def test_prerendered_views_have_no_size_and_reject_mesh_queries(
    run_cli, parts_workspace, backbone, chair_path
):
    export("views", to="images", workspace=parts_workspace)
    render("images", size=32)
    extract(backbone=backbone)
    assert [group.kind for group in search(duplicates=True)] == ["same shape, size unknown"]
    assert search("M6", k=1)[0].results[0]["id"] in ("M12", "M6 copy")
    assert "pre-rendered views" in run_cli("search", chair_path, exit_code=1).stderr


def test_html_shows_each_query_and_overwriting_requires_force(
    run_cli, workspace, chair_path, to_trimesh
):
    html_path = Path("results.html")
    search([to_trimesh(chair_path), trimesh.creation.box()], k=1, html=str(html_path))
    html = html_path.read_text("utf-8")
    images = [part.partition('"')[0] for part in html.split('src="')[1:]]
    assert len(images) == 4 and images[0] == images[1] != images[2]
    assert "--force" in run_cli("search", CHAIR_ID, "--html", html_path, exit_code=1).stderr
    assert html_path.read_text("utf-8") == html
    shutil.rmtree(workspace / "rows")
    assert "no images" in run_cli("search", CHAIR_ID, "--html", html_path, "--force").stderr
    assert html_path.read_text("utf-8").count("no view") == 11


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "--duplicates"),
        ([CHAIR_ID, "--duplicates"], "--duplicates"),
        ([CHAIR_ID, "-k", 0], "-k "),
        ([CHAIR_ID, "--model", "a", "--features", "b"], "not both"),
        (["--duplicates", "--model", "a"], "--model"),
    ],
)
def test_invalid_arguments_are_reported(run_cli, workspace, arguments, expected):
    assert expected in run_cli("search", *arguments, exit_code=1).stderr
