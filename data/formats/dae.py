"""COLLADA 1.4 and 1.5: the nodes and instances of the visual scene."""

from collections import defaultdict

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .dae_controllers import apply_bind_shape, apply_morph, apply_skin
from .dae_file import Document, Element
from .dae_geometry import find_primitives, read_positions, read_primitive
from .dae_transforms import compute_world_matrix, read_local_matrix
from .scene import Node, flatten_scene
from .validation import FormatError, wrap_parser_errors


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    with wrap_parser_errors("COLLADA"):
        document = Document(data)
        up = document.root.findtext("asset/up_axis", "").strip().lower()[:1]
        context.unit = _read_unit(document)
        scene = _SceneBuilder(document, context).build_scene()
        return flatten_scene(scene, up if up in ("x", "z") else "y")


def _read_unit(document: Document) -> float | None:
    """Return the declared unit in millimetres, or None if it is absent or not a number."""
    unit = document.root.find("asset/unit")
    try:
        return None if unit is None else 1000 * float(unit.get("meter", "1").replace(",", "."))
    except ValueError:
        return None


class _SceneBuilder:
    def __init__(self, document: Document, context: ReadContext) -> None:
        self.document, self.context = document, context
        self.primitives: dict[tuple, Mesh] = {}

    def build_scene(self) -> Node:
        """Convert the default scene, else the first scene, else every geometry."""
        document, root = self.document, self.document.root
        scene = root.find("library_visual_scenes/visual_scene")
        if (instance := root.find("scene/instance_visual_scene")) is not None:
            scene = document.get_element(instance.get("url"), "visual_scene")
        if scene is None:
            geometries = root.iterfind("library_geometries/geometry")
            return Node([self._instantiate(geometry, geometry) for geometry in geometries])

        nodes: dict[Element, Node] = defaultdict(Node)  # instances of a node share its entry
        stack = [scene]
        while stack:
            node = nodes[element := stack.pop()]
            node.matrix = read_local_matrix(element)
            for child in element:
                if child.tag in ("instance_geometry", "instance_controller"):
                    target = document.get_element(
                        child.get("url"), child.tag.removeprefix("instance_")
                    )
                    node.children.append(self._instantiate(target, child))
                elif child.tag in ("node", "instance_node"):
                    target = (
                        child
                        if child.tag == "node"
                        else document.get_element(child.get("url"), "node")
                    )
                    if target not in nodes:
                        stack.append(target)
                    node.children.append(nodes[target])
        return nodes[scene]

    def _instantiate(self, target: Element, instance: Element) -> Node:
        """Convert `target`, a geometry or a controller, with the materials of `instance`."""
        node, (geometry, deformers) = Node(), self._resolve_controllers(target)
        if not (primitives := find_primitives(geometry)):
            return node
        positions = read_positions(self.document, geometry)
        for deformer in deformers:
            if deformer.tag == "morph":
                positions = apply_morph(self.document, deformer, positions)
                continue
            positions = apply_bind_shape(deformer, positions)
            if (skinned := apply_skin(self.document, deformer, instance, positions)) is None:
                self.context.repairs.append("left a skin in its bind pose: a joint is missing")
            else:  # joints alone position a skin, so cancel the transform of its node
                positions = skinned
                node.matrix = np.linalg.pinv(compute_world_matrix(instance.getparent()))

        bindings = {item.get("symbol"): item for item in instance.iter("instance_material")}
        for primitive in primitives:
            binding = bindings.get(primitive.get("material")) if self.context.colour else None
            material = None if binding is None else (binding.get("target"), *binding.xpath("*/@*"))
            if (
                key := (primitive, material, instance if deformers else None)
            ) not in self.primitives:
                self.primitives[key] = read_primitive(
                    self.document, primitive, positions, binding, self.context
                )
            node.children.append(self.primitives[key])
        return node

    def _resolve_controllers(self, target: Element) -> tuple[Element, list[Element]]:
        """Return the geometry under `target`, and its morphs and skins in order of application."""
        deformers = []
        while target.tag == "controller":
            if (deformer := target.xpath("skin | morph")[0]) in deformers:
                raise FormatError(f"has a controller, {target.get('id')!r}, that contains itself")
            deformers.insert(0, deformer)
            target = self.document.get_element(deformer.get("source"), "geometry", "controller")
        return target, deformers
