"""glTF and GLB: the visible nodes of the default scene."""

from collections.abc import Iterator

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .gltf_file import Document, Json, open_document
from .gltf_geometry import has_surface, is_skinned, read_primitive
from .scene import Node, flatten_scene
from .validation import FormatError, make_no_surface_error, wrap_parser_errors

IDENTITY = np.eye(4).ravel().tolist()


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    context.unit = 1000.0  # glTF is always in metres
    with wrap_parser_errors("glTF"):
        return read_scene(open_document(data, context), context)


def read_scene(document: Document, context: ReadContext) -> Mesh:
    """Merge the default scene of `document` into one mesh."""
    mesh = flatten_scene(_SceneBuilder(document, context).build_scene(), up="y")
    if not len(mesh.faces):
        raise make_no_surface_error("its scene has no visible triangles")
    return mesh


class _SceneBuilder:
    """Nodes are visited last to first, which determines the order of the faces."""

    def __init__(self, document: Document, context: ReadContext) -> None:
        self.document, self.context, header = document, context, document.header
        if not header.get("nodes"):
            header["nodes"] = [{"mesh": index} for index in range(len(header.get("meshes", [])))]
        self.world_matrices = self._compute_world_matrices()
        self.primitives: dict[tuple, Mesh] = {}
        self.joint_matrices: dict[int, np.ndarray] = {}

    def build_scene(self) -> Node:
        header, scene = self.document.header, Node()
        stack = self._find_roots()
        if header.get("scenes"):
            stack = [*self.document.get_entry("scenes", header.get("scene", 0)).get("nodes", [])]
        visited = set()
        while stack:
            node = self.document.get_entry("nodes", index := stack.pop())
            if index in visited or index not in self.world_matrices:
                raise _make_hierarchy_error()
            visited.add(index)
            if _get_extension(node, "KHR_node_visibility").get("visible", True):
                stack += node.get("children", [])
                if "mesh" in node:
                    scene.children += self._instantiate_mesh(node, self.world_matrices[index])
        return scene

    def _find_roots(self) -> list[int]:
        nodes = self.document.header["nodes"]
        children = {index for node in nodes for index in node.get("children", [])}
        return [index for index in range(len(nodes)) if index not in children]

    def _compute_world_matrices(self) -> dict[int, np.ndarray]:
        """Include the nodes that are hidden or outside the scene, since they can be joints."""
        matrices, stack = {}, [(index, np.eye(4)) for index in self._find_roots()]
        while stack:
            index, parent_matrix = stack.pop()
            if index in matrices:
                raise _make_hierarchy_error()
            node = self.document.get_entry("nodes", index)
            matrices[index] = parent_matrix @ _read_transform(node)
            stack += [(child, matrices[index]) for child in node.get("children", [])]
        return matrices

    def _instantiate_mesh(self, node: Json, world_matrix: np.ndarray) -> list[Node]:
        """Return the instances of `node`'s mesh. Joints alone position a skinned primitive."""
        mesh = self.document.get_entry("meshes", node["mesh"])
        weights = tuple(node.get("weights") or mesh.get("weights", []))
        rigid, skinned = Node(), Node()
        for primitive in filter(has_surface, mesh["primitives"]):
            skin = node.get("skin") if is_skinned(primitive) else None
            if (key := (id(primitive), weights, skin)) not in self.primitives:
                joints = None if skin is None else self._get_joint_matrices(skin)
                self.primitives[key] = read_primitive(
                    self.document, primitive, self.context, weights, joints
                )
            (rigid if skin is None else skinned).children.append(self.primitives[key])
        instances = [Node(rigid.children, world_matrix @ m) for m in self._read_instances(node)]
        return [*instances, skinned] if skinned.children else instances

    def _get_joint_matrices(self, index: int) -> np.ndarray:
        if index not in self.joint_matrices:
            skin = self.document.get_entry("skins", index)
            matrices = np.array([self.world_matrices[joint] for joint in skin["joints"]])
            if "inverseBindMatrices" in skin:
                inverse_binds = self.document.read_accessor(skin["inverseBindMatrices"])
                matrices = matrices @ inverse_binds[: len(matrices)].reshape(-1, 4, 4).mT
            self.joint_matrices[index] = matrices
        return self.joint_matrices[index]

    def _read_instances(self, node: Json) -> Iterator[np.ndarray]:
        """Yield the local matrix of each GPU instance of `node`, or the identity if it has none."""
        attributes = _get_extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
        columns = {name.lower(): self.document.read_accessor(i) for name, i in attributes.items()}
        count = max(map(len, columns.values()), default=1)
        self.context.reserve_capacity(instances=count)
        for row in reversed(range(count)):
            yield _read_transform({name: values[row] for name, values in columns.items()})


def _get_extension(node: Json, name: str) -> Json:
    return node.get("extensions", {}).get(name, {})


def _make_hierarchy_error() -> FormatError:
    return FormatError("has a node with two parents, or one that contains itself")


def _read_transform(node: Json) -> np.ndarray:
    """Return the local matrix of `node`. If an exporter wrote both forms, use `matrix`."""
    if node.get("matrix", IDENTITY) != IDENTITY:
        return np.array(node["matrix"], float).reshape(4, 4).T
    quaternion = np.array(node.get("rotation", (0, 0, 0, 1)), float)
    x, y, z, w = quaternion * np.sqrt(2 / (np.square(quaternion).sum() or 1))
    matrix = np.eye(4)
    matrix[0, :3] = 1 - y * y - z * z, x * y - z * w, x * z + y * w
    matrix[1, :3] = x * y + z * w, 1 - x * x - z * z, y * z - x * w
    matrix[2, :3] = x * z - y * w, y * z + x * w, 1 - x * x - y * y
    matrix[:3, :3] *= node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix
