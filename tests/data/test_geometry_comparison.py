"""Generated parts with known changes: their relation, pose, deviation, measures and groups."""

from itertools import combinations

import numpy as np
import pytest
import trimesh
from mapbox_earcut import triangulate_float64
from scipy.spatial.transform import Rotation

from mvpipe.data import Mesh, MeshError, load_mesh
from mvpipe.data.geometry import comparison
from mvpipe.data.geometry.candidates import NEIGHBOUR_COUNT, find_candidate_pairs
from mvpipe.data.geometry.comparison import (
    compare_surfaces,
    compute_file_transform,
    locate_differences,
)
from mvpipe.data.geometry.dimensions import measure_dimensions
from mvpipe.data.geometry.grouping import group_shapes
from mvpipe.data.geometry.measures import measure_surface, stack_measures
from mvpipe.data.geometry.proximity import IndexedSurface

BOLT_CIRCLE = [(35 * np.cos(angle), 35 * np.sin(angle), 8) for angle in np.arange(6) * np.pi / 3]


def make_circle(x, y, diameter, segments):
    angles = (np.arange(segments) + segments / 7) * 2 * np.pi / segments
    return np.column_stack([np.cos(angles), np.sin(angles)]) * diameter / 2 + [x, y]


def extrude(outline, height, holes=()):
    rings = [np.asarray(ring, float) for ring in (outline, *holes)]
    points = np.concatenate(rings)
    ends = np.cumsum([len(ring) for ring in rings]).astype(np.uint32)
    faces = triangulate_float64(points, ends).reshape(-1, 3)
    return trimesh.creation.extrude_triangulation(points, faces, height)


def make_disc(segments, holes=(), diameter=100, height=5):
    circles = [make_circle(*hole, segments) for hole in holes]
    return extrude(make_circle(0, 0, diameter, segments), height, circles)


def make_plate(segments, holes, size=(100, 60, 5)):
    outline = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size[:2] / 2
    return extrude(outline, size[2], [make_circle(*hole, segments) for hole in holes])


def make_tube(segments, wall, length=50):
    """A square hollow section whose outer corners have a radius of 6."""

    def make_outline(radius):
        angles = np.linspace(0, np.pi / 2, segments + 1)
        corner = 44 + 44j + radius * np.exp(1j * angles)
        points = np.concatenate([corner * 1j**turn for turn in range(4)])
        return np.column_stack([points.real, points.imag])

    return extrude(make_outline(6), length, [make_outline(6 - wall)])


def make_bent_bar(degrees, holes=()):
    x, y = 100 * np.cos(np.radians(degrees)), 100 * np.sin(np.radians(degrees))
    outline = [(-100, 0), (0, 0), (x, y), (x, y + 30), (0, 30), (-100, 30)]
    return extrude(outline, 60, [make_circle(*hole, 16) for hole in holes])


def make_box(lower, upper):
    return trimesh.creation.box(bounds=[lower, upper])


def make_bracket():
    """No plane of symmetry."""
    return make_plate(12, [(30, 10, 8)]) + make_box((-40, -20, 5.5), (-30, 0, 30))


def make_die(segments):
    """A cube whose principal axes are all arbitrary, with a small off-centre hole."""
    return make_plate(segments, [(9, 4, 1)], (40, 40, 40))


def select_top(mesh):
    """Return a surface without thickness."""
    return trimesh.Trimesh(mesh.vertices, mesh.faces[mesh.face_normals[:, 2] > 0.9])


def make_sheet(holes, thickness=0.8):
    return make_plate(24, holes, (1200, 800, thickness))


def make_pipe(segments, diameter, wall):
    return make_disc(segments, [(0, 0, diameter - 2 * wall)], diameter, 1000)


def to_surface(mesh, seed=None, scale=1.0, unit=None):
    """With a `seed`, pose `mesh` at random and round it as a binary STL does."""
    vertices = mesh.vertices * scale
    if seed is not None:
        rng = np.random.default_rng(seed)
        vertices = Rotation.random(rng=rng).apply(vertices) + rng.normal(0, 100, 3) * np.abs(scale)
    return IndexedSurface(Mesh(vertices.astype(np.float32).astype(float), mesh.faces, unit=unit))


def compare(first, second, tolerance=0.0):
    match = compare_surfaces(first, second, tolerance)
    differences = locate_differences(first, second, match.pose, tolerance)
    return match, max(side.max_distance for side in differences), differences


SAME_PARTS = {
    "bar": make_disc,
    "bar with equal principal moments": lambda n: make_disc(n, height=86.6),
    "thin washer": lambda n: make_disc(n, [(0, 0, 60)], height=0.3),
    "disc with a pin hole": lambda n: make_disc(n, [(40, 9, 2)], height=1),
    "flange with an index hole": lambda n: make_disc(n, [*BOLT_CIRCLE, (20, 5, 2)]),
    "plate": lambda n: make_plate(n, [(40, 20, 5), (-40, 20, 5)]),
    "large sheet": lambda n: make_plate(n, [(400, 200, 200)], (1200, 800, 0.8)),
    "round sheet": lambda n: make_disc(n, [(100, 30, 40)], 600, 0.5),
    "open surface": lambda n: select_top(make_disc(n, [(30, 3, 4)])),
    "pipe": lambda n: make_pipe(n, 500, 3),
    "die": make_die,
    "tube": lambda n: make_tube(n // 4, 3),
    "sphere": lambda n: trimesh.creation.uv_sphere(20, count=[min(n, 30), min(n, 30) // 2 + 5]),
    "cone": lambda n: trimesh.creation.cone(10, 30, sections=n),
    "torus": lambda n: trimesh.creation.torus(30, 8, n, n // 3 + 8),
}


@pytest.mark.parametrize("name", SAME_PARTS)
@pytest.mark.parametrize("segments", [(16, 72), (48, 21)])
def test_tessellation_and_pose_do_not_change_a_part(name, segments):
    first, second = (to_surface(SAME_PARTS[name](count), seed=count) for count in segments)
    match, _, differences = compare(first, second)
    assert (match.relation, match.scale) == ("identical", 1)
    assert not any(len(side.points) for side in differences)


CHANGED_PARTS = {  # each pair of meshes, and the distance between their true surfaces
    "larger hole": (make_plate(48, [(40, 20, 5)]), make_plate(32, [(40, 20, 5.5)]), 0.25),
    "moved hole": (make_plate(48, [(40, 20, 5)]), make_plate(32, [(39.7, 20, 5)]), 0.3),
    "added hole": (make_plate(48, []), make_plate(32, [(7, 3, 2)]), 2.5),
    "hole in a coarse disc": (make_disc(24, [(30, 0, 5)]), make_disc(24, [(30, 0, 5.5)]), None),
    "hole in a thin disc": (make_disc(24, height=0.4), make_disc(24, [(30, 0, 2)], 100, 0.4), None),
    "thicker disc": (make_disc(32, height=3), make_disc(48, height=3.2), None),
    "thicker wall": (make_tube(6, 3), make_tube(8, 3.2), 0.2),
    "thicker wall, 6 m long": (make_tube(6, 3, 6000), make_tube(8, 3.2, 6000), 0.2),
    "thicker sheet": (make_sheet([(400, 200, 200)]), make_sheet([(400, 200, 200)], 1), None),
    "larger hole in a sheet": (make_sheet([(9, 9, 5)], 3), make_sheet([(9, 9, 5.5)], 3), 0.25),
    "moved hole in a sheet": (make_sheet([(100, 50, 30)]), make_sheet([(40, 90, 30)]), None),
    "added hole in a sheet": (make_sheet([]), make_sheet([(-100, 90, 20)]), None),
    "moved hole in a surface": (
        *(select_top(make_plate(24, [(x, 5, 3)])) for x in (10, -5)),
        None,
    ),
    "octagon and circle": (make_disc(8), make_disc(64), None),
    "shallow bend": (make_bent_bar(20), make_bent_bar(20.5), None),
    "hole beside a shallow bend": (make_bent_bar(20), make_bent_bar(20, [(-50, 3, 1)]), None),
    "cavity": (make_die(16), make_die(16) + make_box((0, 0, 9), (1, 1, 10)), None),
    "added boss": (make_die(16), make_die(16) + make_box((0, 0, 40.1), (15, 15, 50)), 10),
}


@pytest.mark.parametrize("name", CHANGED_PARTS)
@pytest.mark.parametrize("order", [1, -1])
def test_small_change_makes_a_different_part(name, order):
    *meshes, expected = CHANGED_PARTS[name]
    first, second = meshes[::order]
    match, deviation, differences = compare(to_surface(first), to_surface(second, seed=1))
    assert match.relation == "different" and any(len(side.points) for side in differences)
    assert expected is None or deviation == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("diameter", [60.3, 114.3, 508])
@pytest.mark.parametrize("segments", [64, 48])
def test_wall_of_a_pipe_is_resolved_below_its_chord_error(diameter, segments):
    first = to_surface(make_pipe(64, diameter, 3))
    second = to_surface(make_pipe(segments, diameter, 3.2), seed=1)
    assert compare_surfaces(first, second).relation == "different"


@pytest.mark.parametrize(
    ("digit_count", "diameter", "expected"), [(9, 5.5, "different"), (6, 5, "identical")]
)
def test_distant_part_is_as_precise_as_its_coordinates(digit_count, diameter, expected):
    first, second = make_plate(48, [(40, 20, 5)]), make_plate(32, [(40, 20, diameter)])
    distant = np.float32(np.strings.mod(f"%.{digit_count}g", second.vertices + 60_000.321))
    second = IndexedSurface(Mesh(distant.astype(float), second.faces))
    assert compare_surfaces(to_surface(first), second).relation == expected


def test_differences_are_located_at_the_added_hole():
    first, second, _ = CHANGED_PARTS["added hole"]
    surface = to_surface(first)
    *_, (_, added) = compare(surface, to_surface(second, seed=2))
    positions = np.abs(added.points + surface.centroid)[:, :2]  # the plain plate is symmetric
    assert np.linalg.norm(positions - [7, 3], axis=1) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("tolerance", "expected"), [(0.1, "different"), (0.3, "identical")])
def test_tolerance_is_a_length(tolerance, expected):
    first, second, _ = CHANGED_PARTS["larger hole"]
    assert (
        compare_surfaces(to_surface(first), to_surface(second, 3), tolerance).relation == expected
    )


@pytest.mark.parametrize(
    ("scale", "units", "relation", "expected_scale"),
    [
        (1, (None, None), "identical", 1),
        (2, (None, None), "scaled", 0.5),
        (1.01, (None, None), "scaled", 1 / 1.01),
        (-1, (None, None), "mirrored", 1),
        (-4, (None, None), "mirrored", 0.25),
        (25.4, (25.4, 1.0), "identical", 1),
        (25.4, (25.4, None), "identical", 1),
        (1, (25.4, None), "identical", 1),  # the file without a unit is in inches too
        (1, (None, 1000.0), "identical", 1),
        (1, (25.4, 1.0), "scaled", 25.4),
    ],
)
def test_transform_maps_second_file_onto_first(scale, units, relation, expected_scale):
    mesh = make_bracket()
    first, second = to_surface(mesh, 4, unit=units[0]), to_surface(mesh, 5, scale, units[1])
    match = compare_surfaces(first, second)
    assert (match.relation, match.scale) == (relation, pytest.approx(expected_scale, rel=1e-4))
    fixed, moving = ((s.vertices + s.centroid) / (s.unit or 1) for s in (first, second))
    moved = trimesh.transform_points(moving, compute_file_transform(first, second, match.pose))
    assert np.linalg.norm(moved[:, None] - fixed, axis=2).min(axis=1).max() < 1e-2


def test_symmetric_part_is_not_mirrored_even_if_only_its_reflection_aligns(monkeypatch):
    register = comparison.register_surfaces

    def fail_without_reflection(*surfaces, reflect, **options):
        result = register(*surfaces, reflect=reflect, **options)
        return result._replace(is_match=result.is_match and reflect)

    monkeypatch.setattr(comparison, "register_surfaces", fail_without_reflection)
    match, deviation, _ = compare(to_surface(make_die(16)), to_surface(make_die(16), seed=1))
    assert match.relation == "identical" and deviation < 0.02
    assert np.linalg.det(match.pose.rotation) == pytest.approx(1)


def test_winding_duplicate_faces_and_subdivision_do_not_change_a_part():
    mesh = make_disc(24, BOLT_CIRCLE[:2])
    faces = mesh.faces.copy()
    faces[::3] = faces[::3, ::-1]
    untidy = trimesh.Trimesh(mesh.vertices, np.vstack([faces, faces[:40]]), process=False)
    for copy in (untidy, mesh.subdivide()):
        assert compare_surfaces(to_surface(mesh), to_surface(copy, 6)).relation == "identical"


def test_flat_mesh_is_compared_and_zero_area_is_refused():
    triangle = trimesh.Trimesh([(0, 0, 0), (4, 0, 0), (0, 3, 0)], [(0, 1, 2)])
    assert compare_surfaces(to_surface(triangle), to_surface(triangle, 7)).relation == "identical"
    assert measure_dimensions(to_surface(triangle, 7)).round(3).tolist() in ([4, 3, 0], [5, 2.4, 0])
    with pytest.raises(MeshError, match="zero area"):
        IndexedSurface(Mesh(np.ones((3, 3)), np.array([[0, 1, 2]])))


@pytest.mark.parametrize(
    ("mesh", "expected"),
    [
        (extrude([(0, 0), (140, 0), (140, 8), (8, 8), (8, 90), (0, 90)], 50), [140, 90, 50]),
        (make_disc(21, height=30), [100, 100, 30]),
        (make_disc(21, diameter=10, height=80), [80, 10, 10]),
        (make_die(16), [40, 40, 40]),
        (make_disc(6), [100, 50 * 3**0.5, 5]),
    ],
)
def test_dimensions_are_those_of_the_drawing(mesh, expected):
    assert measure_dimensions(to_surface(mesh, seed=8)) == pytest.approx(expected, rel=1e-4)


def test_measures_are_in_millimetres_and_volume_is_that_of_round_holes():
    mesh = make_plate(16, [(30, 10, 8)])
    measures = measure_surface(to_surface(mesh, seed=9, unit=25.4))
    assert measures.area == pytest.approx(mesh.area * 25.4**2, rel=1e-5)
    assert measures.volume == pytest.approx((6000 - 16 * np.pi) * 5 * 25.4**3, rel=1e-5)
    moments = np.linalg.eigvalsh(np.cov(trimesh.sample.sample_surface(mesh, 50_000, seed=0)[0].T))
    assert measures.radii == pytest.approx(25.4 * np.sqrt(moments[::-1]), rel=0.01)
    mesh.update_faces(np.arange(1, len(mesh.faces)))
    assert np.isnan(measure_surface(to_surface(mesh)).volume)


def test_groups_separate_parts_and_a_series_does_not_chain():
    surfaces = [
        to_surface(make_bracket()),
        to_surface(make_bracket(), 1, scale=-1),
        to_surface(make_bracket(), 2),
        to_surface(make_bracket(), 3, scale=2),
        to_surface(make_bracket(), 4, scale=25.4, unit=1 / 25.4),
        *(to_surface(make_plate(32, [(40, 20, diameter)])) for diameter in (5, 5.4, 5.8)),
    ]
    grouping = group_shapes(
        stack_measures([measure_surface(surface) for surface in surfaces]),
        lambda first, second: compare_surfaces(surfaces[first], surfaces[second], 0.25).relation,
        tolerance=0.25,
    )
    assert grouping.parts.tolist() == [0, 1, 0, 3, 0, 5, 5, 7]
    assert grouping.families.tolist() == [0, 0, 0, 0, 0, 5, 5, 7]
    assert grouping.relations[:4] == ["identical", "mirrored", "identical", "scaled"]


def test_candidate_count_is_linear_even_if_all_measures_are_equal():
    table = stack_measures([measure_surface(to_surface(make_die(8)))] * 500)
    pairs = find_candidate_pairs(table)
    assert len(np.unique(pairs)) == 500 and len(pairs) <= 500 * (NEIGHBOUR_COUNT + 1)


def test_thousands_of_copies_are_one_part():
    measures = measure_surface(to_surface(make_bracket()))
    factors = np.random.default_rng(0).normal(1, 1e-7, (5000, 3))
    table = stack_measures([measures._replace(radii=measures.radii * row) for row in factors])
    assert set(group_shapes(table, lambda *_: "identical").parts) == {0}


def test_sample_plates_differ_and_brackets_are_mirrored(samples):
    paths = sorted((samples / "plates").glob("*.stl"))
    surfaces = [IndexedSurface(load_mesh(path)) for path in paths]
    assert compare_surfaces(*surfaces[:2]).relation == "mirrored"
    relations = [compare_surfaces(*pair).relation for pair in combinations(surfaces[2:], 2)]
    assert relations == ["different"] * 15


def test_sample_step_in_inches_matches_its_stl(samples):
    pytest.importorskip("cascadio")
    step, stl = (load_mesh(samples / f"step/featuretype.{suffix}") for suffix in ("STEP", "STL"))
    assert (step.unit, stl.unit) == (pytest.approx(25.4), None)
    assert compare_surfaces(IndexedSurface(step), IndexedSurface(stl)).relation == "identical"


@pytest.mark.parametrize(("suffix", "expected"), [("glb", 1000), ("3mf", 1), ("ply", None)])
def test_unit_is_that_of_the_format(tmp_path, suffix, expected):
    trimesh.creation.box().export(path := tmp_path / f"box.{suffix}")
    assert load_mesh(path).unit == expected
