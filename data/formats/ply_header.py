"""The header of a PLY file."""

import re
from typing import NamedTuple

import numpy as np

from .context import ReadContext
from .text import decode_name, normalise_text
from .validation import FormatError

HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(?:\r\n|\n|\r|\Z)", re.IGNORECASE)
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8"}
TYPES |= {f"{kind}{8 * n}": f"{kind[0]}{n}" for kind in ("int", "uint") for n in (1, 2, 4, 8)}


class Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # the type of a list's length


class Element(NamedTuple):
    name: str
    record_count: int
    properties: list[Property]


class Header(NamedTuple):
    encoding: str
    elements: list[Element]
    textures: list[str]
    size: int


def normalise_ply(data: bytes) -> bytes:
    return data if data.startswith(b"ply") else normalise_text(data)


def read_header(data: bytes) -> Header:
    if not re.match(rb"\s*ply\s", data[:100], re.IGNORECASE):
        raise FormatError("does not begin with 'ply'")
    if not (end := HEADER_END.search(data, 0, 1 << 20)):
        raise FormatError("is truncated: 'end_header' is missing")
    encoding, elements, textures = "", [], []
    for line in data[: end.start()].splitlines():
        tokens = line.decode("latin-1").lower().split()
        order = BYTE_ORDERS.get(encoding, "=")
        types = [np.dtype(order + TYPES[token]) for token in tokens[1:-1] if token in TYPES]
        match tokens:
            case ["format", name, *_] if name in BYTE_ORDERS and not elements:
                encoding = name
            case ["element", name, count] if encoding and re.fullmatch("[0-9]{1,18}", count):
                elements.append(Element(name, int(count), []))
            case ["property", "list", _, _, name] if elements and len(types) == 2:
                elements[-1].properties.append(Property(name, types[1], types[0]))
            case ["property", type_name, *name] if elements and type_name in TYPES and name:
                elements[-1].properties.append(Property(" ".join(name), types[0]))
            case ["comment", "texturefile", _, *_]:
                textures.append(decode_name(line.split(maxsplit=2)[-1]))
            case ["format" | "element" | "property", *_]:
                raise FormatError(f"has an invalid header line: {' '.join(tokens)[:80]!r}")
    return Header(encoding, elements, textures, end.end())


def resolve_links(data: bytes, context: ReadContext) -> None:
    for link in read_header(normalise_ply(data)).textures:
        context.resolve_link(link, image=True)
