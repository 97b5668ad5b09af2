"""Properties of a mesh that its views discard: its size, and a hash of its triangles."""

from typing import TYPE_CHECKING, NamedTuple

from ..data.mesh import Mesh

if TYPE_CHECKING:
    from .normalisation import NormalisedMesh


class Measures(NamedTuple):
    dimensions: tuple[float, float, float]  # extents along the file's axes, in its units
    radius: float  # RMS distance of the surface from its centroid: invariant to pose
    geometry: str  # hash of the float32 triangles, independent of their order


def measure(mesh: Mesh) -> Measures:
    from .normalisation import normalise_mesh

    return compute_measures(mesh, normalise_mesh(mesh))


def compute_measures(mesh: Mesh, normalised: "NormalisedMesh") -> Measures:
    """Measure `mesh`, given its normalisation without a rotation."""
    from .geometry_hash import hash_triangles
    from .moments import compute_area_weights, compute_mean_and_covariance

    points, faces, extents, scale = normalised
    _, covariance = compute_mean_and_covariance(points, faces, compute_area_weights(points, faces))
    return Measures(extents, scale * float(abs(covariance.trace())) ** 0.5, hash_triangles(mesh))
