"""The materials of an OBJ file."""

import re
from dataclasses import dataclass

import numpy as np

from ..errors import MeshError
from ..source import Source
from .context import ReadContext
from .paint import quantise_colours
from .text import decode_name, normalise_text

LIBRARY = re.compile(rb"mtllib(?<!\Smtllib)(?<!# mtllib)[ \t]+([^\r\n]+)")
STATEMENT = re.compile(rb"(?<![^\r\n])[ \t]*(newmtl|kd|map_kd)[ \t]+([^\r\n]*)", re.IGNORECASE)
NUMBER = rb"[-+]?(?:\d+\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?"
OPTION = re.compile(
    rb"-(?:([ost]|mm)((?:\s+%b(?=\s)){1,3})|(?:blend[uv]|bm|boost|cc|clamp|imfchan|texres)\s+\S+)\s+"
    % NUMBER
)


@dataclass
class Material:
    library: Source
    colour: np.ndarray | None = None  # (3,) uint8
    image: str | None = None
    scale: tuple[float, float] = (1, 1)  # of the texture coordinates
    offset: tuple[float, float] = (0, 0)


def read_materials(obj: bytes, context: ReadContext) -> dict[str, Material]:
    """Return the materials, by name, of every library that the OBJ content `obj` links to."""
    materials = {}
    for line in dict.fromkeys(LIBRARY.findall(obj)):
        # Spaces separate library names, but exporters also write names that contain spaces.
        line = decode_name(line)
        for link in [line] if context.resolve_link(line) else re.split(r"(?i)(?<=\.mtl)\s+", line):
            library = context.resolve_link(link)
            try:
                if library:
                    materials |= _parse_library(library)
                    continue
            except MeshError:
                pass
            context.repairs.append(f"skipped the materials of {link!r}, which cannot be read")
    return materials


def _parse_library(library: Source) -> dict[str, Material]:
    materials, material = {}, Material(library)
    for keyword, args in STATEMENT.findall(normalise_text(library.read_bytes())):
        if keyword.lower() == b"newmtl":
            material = materials[decode_name(args)] = Material(library)
        elif keyword.lower() == b"map_kd":
            _parse_texture_map(args, material)
        elif args[:1] not in b"sx" and (rgb := re.findall(NUMBER, args.replace(b",", b"."))):
            material.colour = quantise_colours(np.resize([float(value) for value in rgb], 3))
    return materials


def _parse_texture_map(args: bytes, material: Material) -> None:
    offset = 0
    while option := OPTION.match(args, offset):
        offset = option.end()
        values = [float(value) for value in (option[2] or b"").split()]
        if option[1] == b"s":
            material.scale = (values[0], [*values, 1][1])
        elif option[1] == b"o":
            material.offset = (values[0], [*values, 0][1])
    material.image = decode_name(args[offset:]) or None


def resolve_links(data: bytes, context: ReadContext) -> None:
    for material in read_materials(normalise_text(data), context).values():
        if material.image:
            context.resolve_link(material.image, material.library, image=True)
