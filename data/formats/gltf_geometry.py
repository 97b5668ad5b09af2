"""The triangles of a glTF primitive, with morph targets and skinning applied."""

from collections.abc import Sequence

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .gltf_file import Document, Json, make_extension_error
from .gltf_paint import read_paint
from .polygons import triangulate_fan, triangulate_strip
from .repair import validate_indices
from .scene import select_used_vertices
from .skinning import Influences, skin_vertices
from .validation import FormatError

TRIANGLES, STRIP, FAN = 4, 5, 6


def has_surface(primitive: Json) -> bool:
    return primitive.get("mode", TRIANGLES) >= TRIANGLES and "POSITION" in primitive["attributes"]


def is_skinned(primitive: Json) -> bool:
    return {"JOINTS_0", "WEIGHTS_0"} <= primitive["attributes"].keys()


def read_primitive(
    document: Document,
    primitive: Json,
    context: ReadContext,
    morph_weights: Sequence[float],
    joint_matrices: np.ndarray | None = None,
) -> Mesh:
    """Apply `morph_weights` to `primitive`, and then the (J, 4, 4) `joint_matrices` if given."""
    attributes, index = primitive["attributes"], primitive.get("indices")
    for accessor in {attributes["POSITION"], index} - {None}:
        if not {"bufferView", "sparse"} & document.get_entry("accessors", accessor).keys():
            raise make_extension_error(
                ", ".join(primitive.get("extensions", ["an empty accessor"]))
            )
    positions = document.read_accessor(attributes["POSITION"])
    if positions.shape[1] != 3:
        raise FormatError("has positions that are not 3D")
    corners = np.arange(len(positions)) if index is None else document.read_accessor(index).ravel()
    if (mode := primitive.get("mode", TRIANGLES)) != TRIANGLES:
        corners = {STRIP: triangulate_strip, FAN: triangulate_fan}[mode](corners)
    faces = validate_indices(corners, len(positions)).reshape(-1, 3)
    paint = read_paint(document, primitive, faces, context) if context.colour else None

    used, faces = select_used_vertices(len(positions), faces)
    vertices = positions[used]
    context.reserve_capacity(faces=len(faces), vertices=len(vertices))
    for weight, target in zip(morph_weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            vertices = (
                vertices + np.float64(weight) * document.read_accessor(target["POSITION"])[used]
            )
    if joint_matrices is not None:
        influences = _read_influences(document, attributes, used)
        vertices = skin_vertices(vertices, influences, joint_matrices)
    return Mesh(vertices, faces, paint=paint)


def _read_influences(document: Document, attributes: Json, used: np.ndarray | slice) -> Influences:
    """Join the attribute sets JOINTS_n and WEIGHTS_n, each of which has four joints per vertex."""
    suffixes = [name.removeprefix("JOINTS") for name in attributes if name.startswith("JOINTS_")]
    joints, weights = (
        np.hstack([document.read_accessor(attributes[name + suffix])[used] for suffix in suffixes])
        for name in ("JOINTS", "WEIGHTS")
    )
    rows = np.repeat(np.arange(len(joints)), joints.shape[1])
    return Influences(rows, joints.ravel(), weights.ravel())
