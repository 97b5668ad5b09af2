"""The records of a PLY file. Text is read as binary in which every value is a float64."""

import re
from typing import NamedTuple

import numpy as np

from ..jit import kernel
from .context import ReadContext
from .ply_header import Element, Header, Property
from .polygons import expand_ranges
from .text import normalise_text
from .tokeniser import read_rows
from .validation import FormatError, make_truncation_error

TEXT_DTYPE = np.dtype(np.float64)
NO_LINES = np.empty(0, np.int64)  # line offsets for records that are not delimited by lines
PLURALS = {"vertex": "vertices", "face": "faces"}


class Column(NamedTuple):
    values: np.ndarray  # one value per record, or the items of all lists in C order
    sizes: np.ndarray | None  # the length of each record's list
    declared_dtype: np.dtype


Table = dict[str, Column]


def read_records(data: bytes, header: Header, context: ReadContext) -> dict[str, Table]:
    """Return the columns by element name and property name."""
    elements = [item for item in header.elements if item.record_count and item.properties]
    if header.encoding == "ascii":
        return _read_text(*read_rows(normalise_text(data), header.size), elements, context)
    tables, offset, record_size = {}, header.size, 0
    for element in elements:
        body = np.frombuffer(data, np.uint8)[offset:]
        tables[element.name], size = _read_element(body, element, NO_LINES)
        offset, record_size = offset + size, size // element.record_count
    if tail := data[offset:]:
        # Misaligned or zero-filled records also leave trailing bytes.
        lists = (column.sizes for column in tables.get("face", {}).values())
        if (sizes := next((s for s in lists if s is not None), None)) is not None and 0 in sizes:
            raise FormatError("has faces that do not match its header")
        if tail.strip(b"\0\t\r\n\x1a "):
            if len(tail) >= record_size and re.search(rb"[\0-\x08]", tail):
                raise FormatError("has more data than its header declares")
            context.repairs.append(f"ignored {len(tail):,} bytes after the last record")
    return tables


def _read_text(
    values: np.ndarray, starts: np.ndarray, elements: list[Element], context: ReadContext
) -> dict[str, Table]:
    """Delimit records by line if the line count matches, and otherwise by their lengths."""
    by_line = len(starts) - 1 == sum(element.record_count for element in elements)
    body, starts = values.view(np.uint8), starts * TEXT_DTYPE.itemsize
    tables, offset = {}, 0
    for element in elements:
        lines = starts[: element.record_count + 1] - offset if by_line else NO_LINES
        part = body[offset : offset + lines[-1]] if by_line else body[offset:]
        stored = [
            Property(prop.name, TEXT_DTYPE, None if prop.length_dtype is None else TEXT_DTYPE)
            for prop in element.properties
        ]
        table, size = _read_element(part, element._replace(properties=stored), lines)
        tables[element.name] = {
            prop.name: table[prop.name]._replace(declared_dtype=prop.dtype)
            for prop in element.properties
        }
        if by_line and size < len(part):
            context.repairs.append(f"ignored {element.name} values that the header does not list")
        offset, starts = offset + (len(part) if by_line else size), starts[element.record_count :]
    if offset < len(body):
        raise FormatError("has more data than its header declares")
    return tables


def _read_element(body: np.ndarray, element: Element, lines: np.ndarray) -> tuple[Table, int]:
    """Return the columns of `element` and their size in bytes. `lines` holds record offsets."""
    count, properties, table = element.record_count, element.properties, {}
    offsets, sizes, stride = _locate_properties(body, element, 1, lines)
    if count * stride <= len(body) and (np.diff(lines) == stride).all():
        # Fast path: records of equal size are viewed without a copy.
        columns = zip(properties, offsets[0].tolist(), sizes[0].tolist(), strict=True)
        for (name, dtype, length_dtype), offset, size in columns:
            if length_dtype is None:
                table[name] = Column(np.ndarray(count, dtype, body, offset, stride), None, dtype)
                continue
            lengths = np.ndarray(count, length_dtype, body, offset - length_dtype.itemsize, stride)
            if (lengths != size).any():
                break
            items = np.ndarray((count, size), dtype, body, offset, (stride, dtype.itemsize))
            table[name] = Column(items, np.broadcast_to(size, count), dtype)
        else:
            return table, count * stride

    min_size = sum(
        (dtype if length is None else length).itemsize for _, dtype, length in properties
    )
    count = min(count, len(body) // min_size + 1)
    offsets, sizes, byte_count = _locate_properties(body, element, count, lines)
    for (name, dtype, length_dtype), offset, size in zip(
        properties, offsets.T, sizes.T, strict=True
    ):
        unaligned = np.ndarray(max(len(body) - dtype.itemsize + 1, 0), dtype, body, 0, 1)
        if length_dtype is None:
            table[name] = Column(unaligned[offset], None, dtype)
        else:
            table[name] = Column(
                unaligned[expand_ranges(offset, size, dtype.itemsize)], size, dtype
            )
    return table, byte_count


def _locate_properties(
    body: np.ndarray, element: Element, count: int, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the offsets and lengths of properties in `count` records, and their total bytes."""
    layout = np.zeros((len(element.properties), 3), np.int64)
    for row, (_, dtype, length_dtype) in zip(layout, element.properties, strict=True):
        row[0] = dtype.itemsize
        if length_dtype is not None:
            row[1] = length_dtype.itemsize
            row[2] = -1 if length_dtype == TEXT_DTYPE else length_dtype.str[0] == ">"
    offsets, sizes = np.empty((2, count, len(layout)), np.int64)
    read_only = body.view()
    read_only.flags.writeable = False  # one signature for Numba to compile
    scratch = np.empty(8, np.uint8)
    read_count, byte_count = _scan_records(read_only, lines, layout, offsets, sizes, scratch)
    if read_count < count and len(lines) and read_count < element.record_count - 1:
        raise FormatError(f"has too few values in {element.name} {read_count + 1:,}")
    if read_count < count:
        noun = PLURALS.get(element.name, f"{element.name!r} records")
        raise make_truncation_error(read_count, element.record_count, noun)
    return offsets, sizes, byte_count


@kernel
def _scan_records(
    body: np.ndarray,
    lines: np.ndarray,
    layout: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """Fill `offsets` and `sizes`. Return the number of complete records and their total bytes.

    A `layout` row is: item size, length-prefix size, prefix type (0 little, 1 big, -1 float64).
    """
    offset, end, byte_count, as_float = 0, len(body), 0, scratch.view(np.float64)
    for record in range(len(offsets)):
        if len(lines):
            offset, end = lines[record], lines[record + 1]
        for column in range(len(layout)):
            width, prefix, order = layout[column, 0], layout[column, 1], layout[column, 2]
            if offset + prefix > end:
                return record, byte_count
            size = 0.0 if prefix else 1.0
            for byte in range(prefix):
                scratch[byte] = body[offset + byte]
                size = 256 * size + body[offset + (byte if order == 1 else prefix - 1 - byte)]
            if order < 0:
                size = as_float[0]
            offset += prefix
            if not 0 <= size * width <= end - offset or size != int(size):
                return record, byte_count
            offsets[record, column], sizes[record, column] = offset, size
            offset += int(size) * width
            byte_count += prefix + int(size) * width
    return len(offsets), byte_count
