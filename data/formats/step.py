"""STEP, tessellated by OpenCASCADE through the optional cascadio."""

import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock

import cascadio

from ..mesh import Mesh
from .context import ReadContext
from .gltf import read_scene
from .gltf_file import open_document
from .text import normalise_text
from .validation import FormatError, format_count, wrap_parser_errors

PREFIXES = {b"$": 1, b".KILO.": 1e3, b".DECI.": 0.1, b".CENTI.": 0.01, b".MILLI.": 1e-3}
PREFIXES |= {b".MICRO.": 1e-6, b".NANO.": 1e-9}

# A multiple of 4 puts a vertex on each axis of a circle, so that its extents equal its diameter.
CIRCLE_SEGMENTS = 64
# OpenCASCADE's segments span up to half of this angle. The margin absorbs rounding errors.
ANGULAR_TOLERANCE = 1.001 * 4 * math.pi / CIRCLE_SEGMENTS
FACE_ENTITY = re.compile(rb"(?:^|[()])(?:ADVANCED_FACE|FACE_SURFACE)\(")

_lock = Lock()  # OpenCASCADE's STEP reader has global state


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    data = normalise_text(data)
    stripped = re.sub(rb"(?s)'[^']*+'|/\*.*?(?:\*/|\Z)", b"", data).translate(None, b" \t\r\n")
    if not stripped.startswith(b"ISO-10303-21;"):
        raise FormatError("does not begin with 'ISO-10303-21'")
    if b"END-ISO-10303-21" not in stripped:
        raise FormatError("is truncated: 'END-ISO-10303-21' is missing")
    entities = dict(re.findall(rb"#(\d++)=([^;]*)", stripped))
    if missing := set(re.findall(rb"#([1-9]\d*)", stripped)) - entities.keys():
        # OpenCASCADE would silently skip the faces that reference it.
        raise FormatError(f"uses entity #{min(missing).decode()}, which it does not define")

    # The tolerance is relative, so that a part gives the same faces in any unit.
    with wrap_parser_errors("STEP"), _lock, _capture_stdout() as messages:
        glb = cascadio.load(
            data,
            tol_linear=0.1,
            tol_angular=ANGULAR_TOLERANCE,
            tol_relative=True,
            merge_primitives=False,
            use_parallel=False,
        )
    if not glb or b"ERR StepFile" in messages:  # it skips what it cannot parse
        raise FormatError("is not STEP that OpenCASCADE can read")
    if b"ERR " in messages:
        context.repairs.append("skipped entities that OpenCASCADE reported as invalid")
    with wrap_parser_errors("STEP"):
        document = open_document(glb, context)
        mesh = read_scene(document, context)  # in metres, on the axes of the STEP file
    # Each face becomes one primitive. OpenCASCADE omits those it cannot build, with no message.
    face_count = sum(bool(FACE_ENTITY.search(entity)) for entity in entities.values())
    lost_count = face_count - sum(len(item["primitives"]) for item in document.header["meshes"])
    if lost_count > 0:
        lost = f"{lost_count:,} of {format_count(face_count, 'STEP face')}"
        context.repairs.append(f"skipped {lost}, which OpenCASCADE could not tessellate")
    metres = _get_length_unit(entities)
    context.unit = 1000 * metres
    return replace(mesh, vertices=mesh.vertices / metres, up=None)


def _get_length_unit(entities: dict[bytes, bytes]) -> float:
    """Return the length unit in metres. If an assembly mixes units, use the first."""
    for entity in entities.values():
        if assigned := re.search(rb"GLOBAL_UNIT_ASSIGNED_CONTEXT\(\(([^)]*)", entity):
            for unit in re.findall(rb"#(\d+)", assigned[1]):
                if b"LENGTH_UNIT" in entities.get(unit, b""):
                    return _convert_to_metres(entities, unit) or 1e-3
    return 1e-3


def _convert_to_metres(entities: dict[bytes, bytes], unit: bytes) -> float | None:
    """Convert `unit`, such as the inch, to metres through the SI unit that defines it."""
    scale = 1.0
    for _ in range(4):
        entity = entities.get(unit, b"")
        if si := re.search(rb"SI_UNIT\(([^,]*),\.METRE", entity):
            return scale * PREFIXES.get(si[1], 0)
        conversion = re.search(rb"CONVERSION_BASED_UNIT\(,#(\d+)", entity)
        pattern = rb"MEASURE\((\d+\.?\d*(?:[eE][-+]?\d+)?)\),#(\d+)"
        if not conversion or not (measure := re.search(pattern, entities.get(conversion[1], b""))):
            break
        scale, unit = scale * float(measure[1]), measure[2]
    return None


@contextmanager
def _capture_stdout() -> Iterator[bytearray]:
    """Capture file descriptor 1, where OpenCASCADE's messages would corrupt `--json` output."""
    output, saved = bytearray(), os.dup(1)
    with tempfile.TemporaryFile() as file:
        try:
            os.dup2(file.fileno(), 1)
            yield output
        finally:
            os.dup2(saved, 1)
            os.close(saved)
        file.seek(0)
        output += file.read()
