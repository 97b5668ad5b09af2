"""`compare`, and search and duplicates in a library that `--preset parts` has indexed."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from mvpipe.data import MvpipeError
from mvpipe.data.store.metadata_cache import load_cache, save_cache
from mvpipe.pipeline import compare_meshes, export, run, search
from mvpipe.pipeline.inference.geometry_cache import CACHE_FILE

POSE = trimesh.transformations.rotation_matrix(1, [1, 2, 3], [40, 0, 9])


def make_washer(bore, sections=32):
    return trimesh.creation.annulus(bore / 2, 20, 4, sections=sections)


def make_bracket():
    """A chiral part of 140 x 90 x 50."""
    bounds = [(0, 0, 0), (140, 90, 8)], [(0, 0, 9), (10, 30, 50)]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=corners) for corners in bounds])


@pytest.fixture(scope="module")
def library(make_bolt, run_options, run_stage, tmp_path_factory):
    """The directory that holds `parts` and its workspace, `work`."""
    root = tmp_path_factory.mktemp("library")
    meshes = {f"M3x{3 * length}.stl": make_bolt(3, length) for length in (3, 4, 5)}
    meshes |= {
        "M3x9.glb": make_bolt(3, 3).apply_scale(1e-3),
        "M24x72.stl": make_bolt(24, 3),
        "washer_5.stl": make_washer(5),
        "washer_5.ply": make_washer(5, sections=19).apply_transform(POSE),
        "washer_5.5.stl": make_washer(5.5),
        "left.stl": make_bracket().apply_transform(POSE),
        "right.stl": make_bracket().apply_scale([1, -1, 1]),
        "spare.obj": make_bracket(),
    }
    (root / "parts").mkdir()
    for name, mesh in meshes.items():
        mesh.export(root / "parts" / name)
    run_stage(run, root / "parts", **run_options, preset="parts", workspace=root / "work")
    return root


@pytest.fixture
def select_library(library, monkeypatch):
    monkeypatch.setenv("MVPIPE_WORKSPACE", str(library / "work"))


def get_names(results):
    return [result["id"] for result in results]


def list_parts(group):
    sizes = sorted({shape["size"] for shape in group.shapes})
    return [get_names(s for s in group.shapes if s["size"] == size) for size in sizes]


def test_compare_reports_and_draws_a_difference(run_cli):
    make_washer(5).export("a.stl")
    make_washer(5.5).apply_transform(POSE).export("b.stl")
    (result,) = run_cli("compare", "a.stl", "b.stl", "--json", "--html", "page.html").records
    assert (result["relation"], result["scale"]) == ("different", 1)
    assert result["max_deviation"] == pytest.approx(0.25, abs=0.03)
    assert np.hypot(*result["location"][:2]) == pytest.approx(2.6, abs=0.2)
    assert re.search("data:image/png.*Dots mark", Path("page.html").read_text("utf-8"), re.DOTALL)


def test_page_explains_a_difference_in_volume_alone():
    pipes = [trimesh.creation.annulus(250 - wall, 250, 999, sections=64) for wall in (3, 3.2)]
    result = compare_meshes(pipes[0], pipes[1].apply_transform(POSE), html="page.html")
    assert result.relation == "different"
    assert "No point leaves" not in Path("page.html").read_text("utf-8")


def test_compare_measures_in_the_units_of_the_first_mesh():
    make_washer(5).apply_scale(1e-3).export("metres.glb")
    result = compare_meshes("metres.glb", make_washer(5.5), tolerance=0.3)
    assert (result.relation, result.scale) == ("identical", 1)
    assert result.max_deviation == pytest.approx(0.25e-3, abs=0.03e-3)
    assert np.linalg.det(result.transform) == pytest.approx(1e-9)


def test_compare_names_the_file_that_it_cannot_read(library):
    Path("truncated.off").write_text("OFF\n3 1 0\n0 0 0\n")
    with pytest.raises(MvpipeError, match=r"^truncated\.off "):
        compare_meshes(make_bracket(), "truncated.off")
    with pytest.raises(MvpipeError, match="holds 11 meshes"):
        compare_meshes(library / "parts", make_bracket())


def test_duplicates_are_verified_and_different_names_come_first(select_library):
    groups = search(duplicates=True)
    assert [(group.kind, list_parts(group)) for group in groups] == [
        ("mirror images", [["left.stl", "spare.obj"], ["right.stl"]]),
        ("same shape, 2 sizes", [["M24x72.stl"], ["M3x9.glb", "M3x9.stl"]]),
        ("same shape and size", [["washer_5.ply", "washer_5.stl"]]),
    ]
    assert groups[0].to_rows()[0]["dimensions"] == "140 x 90 x 50"
    (group,) = search(duplicates=True, tolerance=0.3, filter="washer*.stl")
    assert list_parts(group) == [["washer_5.5.stl", "washer_5.stl"]]


def test_size_counts_unless_its_weight_is_zero(select_library):
    (matches,) = search("M3x9.stl", k=3)
    assert get_names(matches.results) == ["M3x9.glb", "M3x12.stl", "M3x15.stl"]
    assert [result["relation"] for result in matches.results[:2]] == ["identical", "different"]
    second = search("M3x9.stl", k=3, size_weight=0)[0].results[1]
    assert (second["id"], second["relation"]) == ("M24x72.stl", "scaled")


def test_new_tessellation_is_verified_and_copies_take_no_rank(select_library):
    make_washer(5, sections=64).apply_transform(POSE @ POSE).export("query.stl")
    (matches,) = search("query.stl", k=100)
    first, second, *_ = matches.results
    assert (first["relation"], first["distance"]) == ("identical", 0)
    assert {first["id"], *first["copies"]} == {"washer_5.ply", "washer_5.stl"}
    assert (second["id"], second["relation"]) == ("washer_5.5.stl", "different")
    assert matches.oriented_dimensions == pytest.approx([40, 40, 4], rel=1e-4)
    ids = [id for result in matches.results for id in (result["id"], *result["copies"])]
    assert len(matches.results) == 8 and len(ids) == len(set(ids)) == 11


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"min_size": 12, "max_size": 20}, ["M3x12.stl", "M3x15.stl"]),
        ({"min_size": 140, "max_size": 140, "filter": "*.stl"}, ["left.stl", "right.stl"]),
        ({"filter": "m24*"}, ["M24x72.stl"]),
        ({"filter": "*x1?.*"}, ["M3x12.stl", "M3x15.stl"]),
        ({"min_size": 141}, []),
    ],
)
def test_options_narrow_the_results(select_library, options, expected):
    assert sorted(get_names(search("M3x9.stl", **options)[0].results)) == expected


def test_exported_model_ranks_by_size_without_its_meshes(
    workspace, baseline, dataset, run_options, capsys
):
    query = "flange/test/flange_10.off"
    by_shape = search(query, k=35)[0].results
    assert run(dataset, **run_options, geometry=True)[-1].cached
    search(query)
    assert f"Using features {baseline.features.id}" in capsys.readouterr().err
    expected = search(query, k=35, model=baseline.model.id)[0].results
    assert get_names(expected) != get_names(by_shape) and expected[0]["relation"] == "different"
    export("model", to="model")
    shutil.rmtree(workspace)
    assert search(query, k=35, model="model")[0].results == expected


def test_relations_of_an_earlier_version_are_verified_again(library):
    path = shutil.copytree(library / "work", Path("mvpipe-work")) / "geometry" / CACHE_FILE
    stored = load_cache(path)
    relations = {key.rpartition(" ")[0]: "identical" for key in stored["relations"]}
    save_cache(path, stored | {"relations": relations})
    assert search("spare", k=1, filter="right.stl")[0].results[0]["relation"] == "mirrored"
    assert search(duplicates=True)[0].kind == "mirror images"


def test_run_rebuilds_the_geometry_and_a_changed_file_is_not_verified(library, run_options, capsys):
    parts, work = (shutil.copytree(library / name, name) for name in ("parts", "work"))
    shutil.rmtree("work/geometry")  # as in a workspace of format 1
    moved = (library / "parts").rename(library / "moved")
    try:
        kinds = {group.kind for group in search(duplicates=True, workspace=work)}
        run(parts, **run_options, preset="parts", workspace=work)
    finally:
        moved.rename(library / "parts")
    assert kinds == {"same shape, size unknown"}
    assert search("spare", k=1, workspace=work)[0].results[0]["relation"] == "identical"

    make_washer(5.5).export("parts/washer_5.stl")
    capsys.readouterr()
    (matches,) = search("washer_5.5.stl", workspace=work, tolerance=0.3, filter="washer_5.stl")
    assert [result["relation"] for result in matches.results] == [None]
    assert "washer_5.stl is missing, or has changed" in capsys.readouterr().err
