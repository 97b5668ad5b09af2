"""STL, binary and text."""

import re

import numpy as np

from ..jit import kernel
from ..mesh import Mesh
from .context import ReadContext
from .paint import DEFAULT_GREY, quantise_colours
from .polygons import Polygons, triangulate_polygons
from .text import make_token_error, normalise_text
from .tokeniser import (
    ONE,
    count_tokens,
    find_line_end,
    is_space,
    parse_number,
    peek_byte,
    read_keyword,
)
from .validation import (
    ZERO_RUN,
    FormatError,
    check_limits,
    format_count,
    make_truncation_error,
    make_zero_fill_error,
)

HEADER_SIZE = 84
RECORD = np.dtype([("normal", "<f4", 3), ("points", "<f4", (3, 3)), ("attribute", "<u2")])
KEYWORDS = b"vertex end loop solid endloop endfacet endsolid".split()
VERTEX, END, LOOP, SOLID, ENDLOOP, ENDFACET, ENDSOLID = (int.from_bytes(k[:7]) for k in KEYWORDS)


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    colours = None
    if _is_binary(data):
        records = _read_records(data, context)
        points, sizes = records["points"] + np.float32(0), np.full(len(records), 3, np.int8)
        if context.colour:
            colours = _decode_colours(data[:80], records["attribute"])
    else:
        points, sizes = _read_text(normalise_text(data))
    points = points.reshape(-1, 3)
    corners = np.empty(len(points), np.int32)
    table = np.zeros(1 << (3 * len(points) // 2).bit_length(), np.int32)
    points = points[: _merge_vertices(points.view(np.uint32), table, corners)]
    return triangulate_polygons(Polygons(points, corners, sizes, colours), context)


def _is_binary(data: bytes) -> bool:
    """Detect binary STL by control bytes in its face count: it may begin with "solid" too."""
    start = normalise_text(data[:1024])[80:]
    has_low_bytes = len(data) >= HEADER_SIZE and re.search(rb"[\0-\x08]", start)
    return bool(has_low_bytes) and b"outer loop" not in start  # a name may be padded with zeros


def _read_records(data: bytes, context: ReadContext) -> np.ndarray:
    declared, present = _count_faces(data)
    if present < declared:
        raise make_truncation_error(present, declared, "faces")
    check_limits(faces=present)
    records = np.frombuffer(data, RECORD, present, HEADER_SIZE)
    end = HEADER_SIZE + declared * RECORD.itemsize
    if data.endswith(ZERO_RUN, HEADER_SIZE, end):
        raise make_zero_fill_error()
    tail, extra = data[end:], records[declared:]
    if tail and len(tail) <= data.count(b"\r\n") == data.count(b"\n"):
        raise FormatError("is binary, but was saved or copied as text, which changed its bytes")
    if not extra["points"].any():  # padding
        return records[:declared]
    if 0 < _count_faces(tail)[0] <= _count_faces(tail)[1]:
        raise FormatError("is a concatenation of binary STL files", "Save them separately.")
    lengths = np.linalg.norm(extra["normal"], axis=1)
    same_attribute = extra["attribute"] == records[max(declared - 1, 0)]["attribute"]
    if (same_attribute | (lengths == 0) | (abs(lengths - 1) < 0.01)).all():
        context.repairs.append(f"read {format_count(len(extra), 'face')} past the header's count")
        return records
    context.repairs.append(f"ignored {len(tail):,} bytes after the last face")
    return records[:declared]


def _count_faces(data: bytes) -> tuple[int, int]:
    """Return the face count that binary `data` declares, and the count that its size allows."""
    declared = int.from_bytes(data[80:HEADER_SIZE], "little")
    return declared, (len(data) - HEADER_SIZE) // RECORD.itemsize


def _decode_colours(header: bytes, attributes: np.ndarray) -> np.ndarray | None:
    """Decode 5-bit channels. Magics and VisCAM differ in channel order and in the flag bit."""
    channels = quantise_colours(attributes[:, None] >> np.array([0, 5, 10], np.uint16) & 31, 31)
    flagged = attributes[:, None] >= 1 << 15
    if magics := re.search(rb"COLOR=(...)", header, re.DOTALL):
        default = np.frombuffer(magics[1], np.uint8)
        colours = np.where(flagged | ~attributes.any(), default, channels)
    elif flagged.any():
        colours = np.where(flagged, channels[:, ::-1], DEFAULT_GREY)
    else:
        return None
    return np.repeat(colours, 3, axis=0)


def _read_text(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    if b"\0" in data and ZERO_RUN in data.rstrip(b"\0"):
        raise make_zero_fill_error()
    text = np.frombuffer(data, np.uint8)
    capacity = count_tokens(text) // 4 + 1
    points, sizes = np.empty((capacity, 3)), np.empty(capacity, np.int32)
    count, face_count, closed, error_offset = _scan_text(text, points, sizes)
    if error_offset >= 0:
        raise make_token_error(data, error_offset, "a number")
    if not count and not closed:
        raise FormatError("contains no STL facets")
    if not closed or sizes[:face_count].sum() != count:
        raise FormatError(f"is truncated: 'endsolid' is missing after face {face_count:,}")
    if (sizes[:face_count] < 3).any():
        raise FormatError("has a facet with fewer than three vertices")
    return points[:count], sizes[:face_count]


@kernel
def _scan_text(
    text: np.ndarray, points: np.ndarray, sizes: np.ndarray
) -> tuple[int, int, bool, int]:
    offset, count, face_count, size, closed = np.uint64(0), 0, 0, 0, False
    keyword = 0
    while offset < np.uint64(text.size):
        if is_space(text[offset]):
            offset += ONE
            continue
        after_end = keyword == END  # some exporters write "end loop"
        keyword, offset = read_keyword(text, offset)
        if keyword == VERTEX:
            for axis in range(3):
                while offset < np.uint64(text.size) and is_space(peek_byte(text, offset)):
                    offset += ONE
                value, end = parse_number(text, offset)
                if end == offset:
                    return count, face_count, closed, int(np.int64(offset))
                points[count, axis], offset = value + 0.0, end
            count, size, closed = count + 1, size + 1, False
        elif size and (keyword in (ENDLOOP, ENDFACET) or (after_end and keyword == LOOP)):
            sizes[face_count] = size
            face_count, size = face_count + 1, 0
        elif (keyword == SOLID) | (keyword == ENDSOLID):
            offset = find_line_end(text, offset)  # the solid's name may contain keywords
            closed = after_end or keyword == ENDSOLID
    return count, face_count, closed, -1


@kernel
def _merge_vertices(points: np.ndarray, table: np.ndarray, corners: np.ndarray) -> int:
    """Move the unique rows of `points` to the front, in order, and return their count.

    Fill `corners` with each row's new index. Rows are compared bitwise, so callers add zero to
    turn -0.0 into 0.0. `table` is an open-addressing hash table of row indices plus one.
    """
    count, mask = 0, len(table) - 1
    for row in range(len(points)):
        slot = 0
        for column in range(points.shape[1]):
            slot = (slot ^ points[row, column]) * 0x2545F4914F6CDD1D
            slot ^= slot >> 32
        while table[slot & mask]:
            other, same = table[slot & mask], True
            for column in range(points.shape[1]):
                same &= points[row, column] == points[other - 1, column]
            if same:
                break
            slot += 1
        if not table[slot & mask]:
            for column in range(points.shape[1]):
                points[count, column] = points[row, column]
            count += 1
            table[slot & mask] = count
        corners[row] = table[slot & mask] - 1
    return count
