"""Reading a collection's meshes in subprocesses, for the 3D viewer and for comparison."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...data.errors import MeshError
from ...data.geometry.comparison import Relation
from ...data.geometry.proximity import IndexedSurface
from ...render.pose import UP_ROTATIONS
from ..config import TimeoutOption
from ..execution.subprocess_main import exclude_compilation_from_timeout
from ..execution.subprocess_pool import Role
from ..inference.catalogue import locate_mesh
from ..inference.comparison import compare_parts
from ..inference.geometry_tasks import GeometryWorkers, MeshReference
from ..inference.queries import Query, convert_error, load_query_mesh
from ..inference.subprocess_threads import SubprocessThreads
from ..rendering.tasks import resolve_up_axis
from .collection import Collection

MAX_VIEWER_FACES = 1_000_000
INITIAL_GRID_SIZE = 1024  # cells along the diameter, for a mesh with more faces

_readers = SubprocessThreads(2)  # with one, a slow mesh would block the others
_comparers = GeometryWorkers(TimeoutOption.timeout, process_count=1)


class Deviation(NamedTuple):
    relation: Relation
    scale: float  # the size of the second mesh, as a multiple of that of the first
    distance: float  # the greatest, once they are aligned; in mm if the first file has a unit
    has_unit: bool


def load_viewer_mesh(collection: Collection, row: int) -> bytes:
    """Return the result of `encode_mesh` for the shape at `row`, or raise MeshError."""
    reference, up = _get_reference(collection, row)
    return _readers.threads.submit(_encode_in_subprocess, reference.query, up).result()


def compare_rows(collection: Collection, first: int, second: int) -> Deviation:
    return _compare_references(*(_get_reference(collection, row)[0] for row in (first, second)))


def encode_mesh(query: Query, up: str) -> bytes:
    """Return the vertex count, the vertices and the faces, as little-endian 32-bit numbers.

    The vertices are rotated to Z up, and fitted to the unit sphere.
    """
    exclude_compilation_from_timeout()
    mesh = load_query_mesh(query, colour=False)
    used, faces = np.unique(mesh.faces, return_inverse=True)
    rotation = np.array(UP_ROTATIONS[resolve_up_axis(mesh, up)])
    vertices = mesh.vertices[used] @ rotation.T
    vertices -= (vertices.min(0) + vertices.max(0)) / 2
    vertices /= np.linalg.norm(vertices, axis=1).max()
    vertices, faces = simplify_mesh(vertices, faces, MAX_VIEWER_FACES)
    arrays = np.array([len(vertices)], "<u4"), vertices.astype("<f4"), faces.astype("<u4")
    return b"".join(array.tobytes() for array in arrays)


def simplify_mesh(
    vertices: np.ndarray, faces: np.ndarray, max_face_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the `vertices`, which lie in the unit sphere, on a grid coarse enough for the limit."""
    grid_size = INITIAL_GRID_SIZE
    while len(faces) > max_face_count:
        cells = ((vertices + 1) * (grid_size / 2)).astype(np.int64) @ (grid_size + 1) ** np.arange(
            3
        )
        _, first_indices, indices = np.unique(cells, return_index=True, return_inverse=True)
        vertices, faces = vertices[first_indices], indices[faces]
        faces, grid_size = faces[(faces != np.roll(faces, 1, axis=1)).all(1)], grid_size // 2
    return vertices, faces


def _get_reference(collection: Collection, row: int) -> tuple[MeshReference, str]:
    if collection.artifact.metadata.recipe.driver == "images":
        raise MeshError("The dataset has pre-rendered views, and no meshes.")
    return locate_mesh(collection.artifact, collection.shapes, row)


def _encode_in_subprocess(query: Query, up: str) -> bytes:
    with _readers.pool.acquire_process(Role("viewer")) as process:
        (result,) = process.map(encode_mesh, [(query, up)], timeout=TimeoutOption.timeout)
    if isinstance(result, Exception):
        raise convert_error(result, query.name)
    return result


@lru_cache(maxsize=4096)
def _compare_references(first: MeshReference, second: MeshReference) -> Deviation:
    return _comparers.map(
        lambda pair: _comparers.call(_compare_surfaces, *pair), [(first, second)]
    )[0]


def _compare_surfaces(first: IndexedSurface, second: IndexedSurface) -> Deviation:
    result = compare_parts(first, second, tolerance=0.0)[0]
    distance = result.max_deviation * (first.unit or 1)
    return Deviation(result.relation, 1 / result.scale, distance, bool(first.unit))
