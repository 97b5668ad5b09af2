"""A streaming parser for the model parts of a 3MF package."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import IO
from urllib.parse import unquote
from xml.parsers import expat

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .paint import DEFAULT_GREY, create_paint
from .repair import validate_indices
from .scene import Node
from .threemf_slicers import CURA_HELPER_SETTINGS, HELPER_OBJECT_TYPES, HelperVolumes
from .validation import FormatError

type Attributes = dict[str, str]
UNSUPPORTED_TAGS = {"beam", "ball", "booleanshape", "displacementmesh", "levelset", "mirrormesh"}
MILLIMETRES_PER_UNIT = {"micron": 1e-3, "millimeter": 1.0, "centimeter": 10.0, "meter": 1e3}
MILLIMETRES_PER_UNIT |= {"inch": 25.4, "foot": 304.8}
# Elements of any other namespace are skipped, with their descendants.
KNOWN_NAMESPACES = (
    "http://schemas.microsoft.com/3dmanufacturing/",
    "http://schemas.3mf.io/3dmanufacturing/",
    "http://schemas.slic3r.org/3mf/",
)


def normalise_part_name(name: str) -> str:
    return unquote(name).lstrip("/").lower()


@dataclass
class _Object:
    attributes: Attributes = field(default_factory=dict)
    node: Node = field(default_factory=Node)
    vertices: array = field(default_factory=lambda: array("d"))
    faces: array = field(default_factory=lambda: array("q"))
    colours: bytearray = field(default_factory=bytearray)
    helper_faces: list[slice] = field(default_factory=list)

    def get_model_mask(self) -> np.ndarray:
        """Return which faces are outside the helper volumes."""
        mask = np.ones(len(self.faces) // 3, bool)
        for faces in self.helper_faces:
            mask[faces] = False
        return mask

    def build_mesh(self, mask: np.ndarray) -> Mesh:
        vertices = np.frombuffer(self.vertices).reshape(-1, 3)
        faces = validate_indices(np.frombuffer(self.faces, np.int64), len(vertices)).reshape(-1, 3)
        colours = np.frombuffer(self.colours, np.uint8).reshape(-1, 3, 3)
        paint = create_paint(int(mask.sum()), colours[mask]) if len(colours) else None
        return Mesh(vertices, faces[mask], paint=paint)


class ModelParser:
    """Objects and colour groups are keyed by (part, id).

    Prefixes are resolved here, since expat's namespace mode rejects undeclared ones.
    """

    def __init__(self, root: str, helper_volumes: HelperVolumes, context: ReadContext) -> None:
        self.context, self.helper_volumes, self.parts = context, helper_volumes, [root]
        self.build, self.object, self.has_helpers = Node(), _Object(), False
        self.objects: dict[tuple[str, str], _Object] = defaultdict(_Object)
        self.palettes: dict[tuple[str, str], list[bytes]] = {}
        self.palette: list[bytes] = []

    def parse_part(self, part: str, file: IO[bytes]) -> None:
        self.part, self.parser, self.skip_depth = part, expat.ParserCreate(), 0
        self.namespaces: Attributes = {}
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_model
        while block := file.read(1 << 20):
            self.parser.Parse(block, False)
        self.parser.Parse(b"", True)

    def build_scene(self) -> Node:
        """Return the build without its helper volumes, unless the package has nothing else."""
        masks = [item.get_model_mask() for item in self.objects.values()]
        if not any(mask.any() for mask in masks):
            masks = [~mask for mask in masks]
        if self.has_helpers or not all(mask.all() for mask in masks):
            self.context.repairs.append("skipped a slicer's modifiers, supports and negative parts")
        for ((_, object_id), item), mask in zip(self.objects.items(), masks, strict=True):
            if not item.attributes:
                raise FormatError(f"uses object {object_id}, which it does not define")
            if item.vertices or item.faces:
                item.node.children.append(item.build_mesh(mask))
        return self.build

    def _start_model(self, tag: str, attrs: Attributes) -> None:
        prefix = tag.removesuffix(tag.rpartition(":")[2])
        self.vertex_tag, self.triangle_tag = f"{prefix}vertex", f"{prefix}triangle"
        self.core_namespace, self.namespaces = self._resolve_namespace(tag, attrs)
        if self.part == self.parts[0]:
            self.context.unit = MILLIMETRES_PER_UNIT.get(attrs.get("unit", "millimeter"))
        self.parser.StartElementHandler = self._start_element

    def _resolve_namespace(self, tag: str, attrs: Attributes) -> tuple[str, Attributes]:
        """Return the namespace of `tag`, and the declarations in scope with those of `attrs`."""
        scope = self.namespaces | {
            key: uri for key, uri in attrs.items() if key.startswith("xmlns")
        }
        prefix = tag.rpartition(":")[0]
        default = KNOWN_NAMESPACES[0] if prefix else ""
        return scope.get(f"xmlns:{prefix}" if prefix else "xmlns", default), scope

    def _start_element(self, tag: str, attrs: Attributes) -> None:
        """Handle an element. There is no end handler, which would double the number of calls."""
        if tag == self.triangle_tag:
            self.object.faces.extend((int(attrs["v1"]), int(attrs["v2"]), int(attrs["v3"])))
            if self.context.colour and self.palettes:
                self._append_colours(attrs)
        elif tag == self.vertex_tag:
            self.object.vertices.extend((float(attrs["x"]), float(attrs["y"]), float(attrs["z"])))
        else:
            namespace, scope = self._resolve_namespace(tag, attrs)
            name = tag.rpartition(":")[2]
            if namespace == self.core_namespace:
                self.namespaces = scope
                self._start_core_element(name, attrs)
            elif namespace.startswith(KNOWN_NAMESPACES) and name != "slicestack":
                self._start_extension_element(name, attrs)
            else:
                self._start_skipped_element(tag, attrs)

    def _start_skipped_element(self, _tag: str, _attrs: Attributes) -> None:
        self.skip_depth += 1
        self.parser.StartElementHandler = self._start_skipped_element
        self.parser.EndElementHandler = self._end_skipped_element

    def _end_skipped_element(self, _tag: str) -> None:
        self.skip_depth -= 1
        if not self.skip_depth:
            self.parser.StartElementHandler = self._start_element
            self.parser.EndElementHandler = self.parser.CharacterDataHandler = None

    def _start_core_element(self, name: str, attrs: Attributes) -> None:
        is_root = self.part == self.parts[0]
        match name:
            case "object":
                self.object = self.objects[self.part, attrs["id"]]
                if self.object.attributes:
                    raise FormatError(f"defines object {attrs['id']} twice")
                self.object.attributes = attrs
                if is_root:
                    self.object.helper_faces += self.helper_volumes.face_ranges[attrs["id"]]
                if attrs.get("type") in HELPER_OBJECT_TYPES:
                    self.object.helper_faces.append(slice(None))
            case "component":
                object_id = self.object.attributes.get("id")
                if is_root and self.helper_volumes.pop_component(object_id, attrs["objectid"]):
                    self.has_helpers = True
                else:
                    self.object.node.children.append(self._create_instance(attrs))
            case "build":
                self.object = _Object()
            case "item" if is_root:
                self.build.children.append(self._create_instance(attrs))
            case "metadata" if attrs.get("name") in CURA_HELPER_SETTINGS:
                self.parser.CharacterDataHandler = self._read_helper_setting
                self._start_skipped_element(name, attrs)
            case _:
                self._start_extension_element(name, attrs)

    def _start_extension_element(self, name: str, attrs: Attributes) -> None:
        match name:
            case "basematerials" | "colorgroup":
                self.palette = self.palettes[self.part, attrs["id"]] = []
            case "base" | "color" if self.context.colour:
                rgb = bytes.fromhex((attrs.get("displaycolor") or attrs.get("color", ""))[1:7])
                self.palette.append(rgb.ljust(3, bytes([DEFAULT_GREY])))
            case "texture2dgroup" | "multiproperties" | "compositematerials" if self.context.colour:
                self.context.repairs.append("skipped the textures and layered materials of 3MF")
            case "volume" if attrs.get("modifier") == "1":  # Slic3r
                self.object.helper_faces.append(slice(int(attrs["ts"]), int(attrs["te"]) + 1))
            case _ if name in UNSUPPORTED_TAGS:
                raise FormatError(f"contains an unsupported <{name}>", "Export it as triangles.")

    def _read_helper_setting(self, text: str) -> None:
        if text.strip().lower() in ("true", "1"):
            self.object.helper_faces.append(slice(None))

    def _create_instance(self, attrs: Attributes) -> Node:
        self.context.reserve_capacity(instances=1)
        paths = [path for key, path in attrs.items() if key.endswith(":path")]
        part = normalise_part_name(paths[0]) if paths else self.part
        if part not in self.parts:
            self.parts.append(part)
        node = Node([self.objects[part, attrs["objectid"]].node])
        if attrs.get("transform"):
            node.matrix[:3] = np.array(attrs["transform"].split(), float).reshape(4, 3).T
        return node

    def _append_colours(self, attrs: Attributes) -> None:
        defaults = self.object.attributes
        palette = self.palettes.get((self.part, attrs.get("pid") or defaults.get("pid", "")), [])
        first = attrs.get("p1") or defaults.get("pindex", 0)
        for index in map(int, (first, attrs.get("p2", first), attrs.get("p3", first))):
            is_defined = 0 <= index < len(palette)
            self.object.colours += palette[index] if is_defined else bytes([DEFAULT_GREY] * 3)
