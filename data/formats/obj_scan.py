"""One pass over the statements of an OBJ file."""

from typing import NamedTuple

import numpy as np

from ..jit import inline, kernel
from .text import make_token_error
from .tokeniser import (
    HASH,
    LOWERCASE_BIT,
    MINUS,
    ONE,
    PLUS,
    ZERO,
    count_tokens,
    find_line_end,
    is_digit,
    is_line_break,
    is_space,
    parse_number,
    peek_byte,
    read_keyword,
)
from .validation import FormatError

V, VT, F, FO, USEMTL, SURF = map(int.from_bytes, b"v vt f fo usemtl surf".split())
SLASH, BACKSLASH, A, Z = b"/\\az"
EXPECTED_TOKENS = ("", "a number", "a vertex index", "a statement")
OK, BAD_NUMBER, BAD_INDEX, BAD_STATEMENT, FREE_FORM = range(5)


class Statements(NamedTuple):
    """Parsed arrays, with zero-based indices. Without `colour`, only the first three are filled."""

    vertices: np.ndarray  # (N, 3)
    corners: np.ndarray  # (C,)
    sizes: np.ndarray  # (P,)
    colours: np.ndarray  # (N, 3), NaN where a vertex has none
    uv: np.ndarray  # (T, 2)
    uv_corners: np.ndarray  # (C,), negative where a corner has none
    material_ranges: np.ndarray  # (M, 3) per usemtl: first polygon, start and end of the name


def scan_statements(data: bytes, colour: bool) -> Statements:
    text = np.frombuffer(data, np.uint8)
    capacity = count_tokens(text) + 1  # bounds every count; untouched pages use no memory
    colour_capacity = capacity if colour else 0
    statements = Statements(
        np.empty((capacity // 4 + 1, 3)),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty((colour_capacity // 4 + 1, 3), np.float32),
        np.empty((colour_capacity, 2), np.float32),
        np.empty(colour_capacity, np.int32),
        np.empty((min(colour_capacity, len(data) // 6 + 1), 3), np.int64),
    )
    status, offset, counts = _scan_text(text, colour, np.zeros(3 + 3), *statements)
    if status == FREE_FORM:
        raise FormatError("contains unsupported free-form surfaces", "Export it as polygons.")
    if status != OK:
        raise make_token_error(data, int(offset), EXPECTED_TOKENS[status])
    return Statements(*(array[:count] for array, count in zip(statements, counts, strict=True)))


@inline
def _find_next_token(text: np.ndarray, offset: np.uint64) -> tuple[bool, np.uint64]:
    """Return whether the statement has another token, and its offset. Join continued lines."""
    while True:
        byte = peek_byte(text, offset)
        if byte == BACKSLASH:
            offset += ONE
            while offset < np.uint64(text.size) and is_space(text[offset]):
                offset += ONE
        elif is_space(byte) and not is_line_break(byte):
            offset += ONE
        else:
            return not (is_line_break(byte) or byte == HASH), offset


@inline
def _parse_index(text: np.ndarray, offset: np.uint64, count: int) -> tuple[int, np.uint64]:
    """Parse a zero-based index, negative if invalid. A minus sign is relative to `count`."""
    sign = peek_byte(text, offset)
    offset += np.uint64((sign == MINUS) | (sign == PLUS))
    value = 0
    while is_digit(peek_byte(text, offset)):
        value = min(10 * value + text[offset] - ZERO, (1 << 31) - 1)
        offset += ONE
    return count - value if sign == MINUS and value else value - 1, offset


@kernel
def _scan_text(
    text: np.ndarray,
    colour: bool,
    row: np.ndarray,
    vertices: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
    colours: np.ndarray,
    uv: np.ndarray,
    uv_corners: np.ndarray,
    material_ranges: np.ndarray,
) -> tuple[int, np.uint64, tuple[int, ...]]:
    offset, status, continued = np.uint64(0), OK, False
    n = c = p = t = m = 0  # N, C, P, T and M in `Statements`
    while offset < np.uint64(text.size) and status == OK:
        first = text[offset]
        if is_space(first):
            offset += ONE
            continue
        start, second = offset, peek_byte(text, offset + ONE)
        if is_space(second):
            keyword, offset = np.int64(first | LOWERCASE_BIT), offset + ONE
        else:
            keyword, offset = read_keyword(text, offset)
        if keyword == V or (keyword == VT and colour):
            value_count = 0
            while True:
                has_token, offset = _find_next_token(text, offset)
                if not has_token:
                    break
                value, end = parse_number(text, offset)
                if end == offset:
                    break
                if value_count < len(row):
                    row[value_count] = value
                value_count, offset = value_count + 1, end
            if keyword == VT:
                uv[t, 0] = row[0] if value_count else 0.0
                uv[t, 1] = row[1] if value_count > 1 else 0.0
                t += 1
            elif has_token or value_count < 3 or n == len(vertices):
                status = BAD_NUMBER
            else:
                for axis in range(3):
                    vertices[n, axis] = row[axis]
                    if colour:
                        colours[n, axis] = row[3 + axis] if value_count >= 6 else np.nan
                n += 1
        elif (keyword == F) | (keyword == FO):
            first_corner = c
            while True:
                has_token, offset = _find_next_token(text, offset)
                if not has_token:
                    break
                vertex, end = _parse_index(text, offset, n)
                uv_index = -1
                if colour and peek_byte(text, end) == SLASH:
                    uv_index, end = _parse_index(text, end + ONE, t)
                byte = peek_byte(text, end)
                while is_digit(byte) | (byte == SLASH) | (byte == MINUS):
                    end += ONE
                    byte = peek_byte(text, end)
                is_terminated = is_space(byte) | (byte == HASH) | (byte == BACKSLASH)
                if vertex < 0 or not is_terminated or c == len(corners):
                    status = BAD_INDEX
                    break
                corners[c] = vertex
                if colour:
                    uv_corners[c] = uv_index
                c, offset = c + 1, end
            sizes[p] = c - first_corner
            p += 1
        elif keyword == USEMTL and colour:
            material_ranges[m, 0], material_ranges[m, 1] = p, offset
            material_ranges[m, 2] = find_line_end(text, offset)
            m += 1
        elif keyword == SURF:
            status = FREE_FORM
        elif not (first == HASH or continued or _is_valid_keyword(first, second)):
            status, offset = BAD_STATEMENT, start
        if status == OK:
            offset = find_line_end(text, offset)
            continued = text[offset - ONE] == BACKSLASH
    return status, offset, (n, c, p, n, t, c, m)


@inline
def _is_valid_keyword(first: int, second: int) -> bool:
    """Reject a corrupt keyword such as `v1.5`: skipping a vertex would shift later indices."""
    first, second = first | LOWERCASE_BIT, second | LOWERCASE_BIT
    return A <= first <= Z and ((first != V) & (first != F) or A <= second <= Z)
