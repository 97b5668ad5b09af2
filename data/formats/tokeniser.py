"""The number scanner that the text formats share.

Offsets are unsigned, so that Numba omits its negative-index check on every byte.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from ..jit import inline, kernel
from .text import make_token_error

ONE = np.uint64(1)
LF, CR, SPACE, HASH, PLUS, MINUS, DOT, ZERO, D, E = b"\n\r #+-.0de"
LOWERCASE_BIT = 0x20  # the bit that makes an ASCII letter lower case
NAN, INF = map(int.from_bytes, (b"nan", b"inf"))

# Powers of ten, each as the nearest float and its rounding error.
MAX_POWER = 280
_EXACT_POWERS = [Fraction(10) ** power for power in range(-MAX_POWER, MAX_POWER + 1)]
POWERS_OF_TEN = np.array([(float(ten), float(ten - Fraction(float(ten)))) for ten in _EXACT_POWERS])


@inline
def peek_byte(text: np.ndarray, offset: np.uint64) -> Any:
    """Return the byte at `offset`, or a line feed past the end of `text`."""
    return text[offset] if offset < np.uint64(text.size) else np.uint8(LF)


@inline
def is_line_break(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inline
def is_space(byte: int) -> bool:
    """Treat control characters as whitespace, except NUL, which indicates a corrupt file."""
    return (byte > 0) & (byte <= SPACE)


@inline
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= ZERO + 9)


@kernel
def find_line_end(text: np.ndarray, offset: np.uint64) -> np.uint64:
    while not is_line_break(peek_byte(text, offset)):
        offset += ONE
    return offset


@kernel
def read_keyword(text: np.ndarray, offset: np.uint64) -> tuple[int, np.uint64]:
    """Return a token's first 7 bytes, lowercased and packed big-endian, and its end offset."""
    packed = 0
    while not is_space(peek_byte(text, offset)):
        if packed < 1 << 48:
            packed = packed << 8 | text[offset] | LOWERCASE_BIT
        offset += ONE
    return packed, offset


@kernel
def _scale_by_power(digits: int, power: int) -> float:
    """Return `digits` × 10^`power`, rounded once by using Dekker's exact product."""
    high = float(digits)
    if abs(power) > MAX_POWER:
        return high * 10.0 ** float(power // 2) * 10.0 ** float(power - power // 2) if high else 0.0
    ten, residual = POWERS_OF_TEN[MAX_POWER + power, 0], POWERS_OF_TEN[MAX_POWER + power, 1]
    a, b = high * 134217729.0, ten * 134217729.0
    a, b = a - (a - high), b - (b - ten)
    product = high * ten
    error = a * b - product + a * (ten - b) + (high - a) * b + (high - a) * (ten - b)
    return product + (error + high * residual + (digits - int(high)) * ten)


@kernel
def _parse_number_slow(text: np.ndarray, start: np.uint64) -> tuple[float, np.uint64]:
    """Parse an unsigned number that is long, has an exponent, or is not finite."""
    digits, power, offset, fraction, has_digits = 0, 0, start, False, False
    byte = peek_byte(text, offset)
    while is_digit(byte) or (byte == DOT and not fraction):
        if byte == DOT:
            fraction = True
        elif digits < 10**17:
            digits, power, has_digits = 10 * digits + byte - ZERO, power - fraction, True
        else:
            power += not fraction
        offset += ONE
        byte = peek_byte(text, offset)
    if not has_digits or (byte == HASH and text[offset - ONE] == DOT):  # Windows writes 1.#QNAN
        packed, end = read_keyword(text, start)
        while packed >= 1 << 24:
            packed >>= 8
        return np.nan, end if has_digits or (packed == NAN) | (packed == INF) else start
    if (byte | LOWERCASE_BIT == D) | (byte | LOWERCASE_BIT == E):  # Fortran writes a D
        sign = peek_byte(text, offset + ONE)
        offset += ONE + np.uint64((sign == MINUS) | (sign == PLUS))
        if not is_digit(peek_byte(text, offset)):
            return np.nan, start
        exponent = 0
        while is_digit(peek_byte(text, offset)):
            exponent = min(10 * exponent + text[offset] - ZERO, 1 << 40)
            offset += ONE
        power += -exponent if sign == MINUS else exponent
    return _scale_by_power(digits, power), offset


@inline
def _parse_digits(text: np.ndarray, offset: np.uint64, value: int) -> tuple[int, np.uint64]:
    while is_digit(peek_byte(text, offset)):
        value = 10 * value + text[offset] - ZERO
        offset += ONE
    return value, offset


@inline
def parse_number(text: np.ndarray, start: np.uint64) -> tuple[float, np.uint64]:
    """Return the number at `start` and its end offset, which equals `start` if it is invalid."""
    sign = peek_byte(text, start)
    first = offset = start + np.uint64((sign == MINUS) | (sign == PLUS))
    digits, offset = _parse_digits(text, offset, 0)
    value, point, byte = float(digits), offset, peek_byte(text, offset)
    if byte == DOT:
        digits, offset = _parse_digits(text, offset + ONE, digits)
        byte = peek_byte(text, offset)
        # Both operands are exact, so the quotient is correctly rounded.
        value = digits / POWERS_OF_TEN[MAX_POWER + min(np.int64(offset - point) - 1, 15), 0]
    if point == first or np.int64(offset - first) > 16 or not is_space(byte):
        value, offset = _parse_number_slow(text, first)
        byte = peek_byte(text, offset)
        if offset == first or not (is_space(byte) or byte == HASH):
            offset = start
    return -value if sign == MINUS else value, offset


@kernel
def count_tokens(text: np.ndarray) -> int:
    token_count = 1
    for offset in range(text.size - 1):
        token_count += is_space(text[offset]) & (not is_space(text[offset + 1]))
    return token_count


@kernel
def _scan_rows(text: np.ndarray, values: np.ndarray, starts: np.ndarray) -> tuple[int, int, int]:
    offset, count, row_count = np.uint64(0), 0, 0
    starts[0] = 0
    while offset <= np.uint64(text.size):
        byte = peek_byte(text, offset)
        if is_space(byte):
            if is_line_break(byte) and count > starts[row_count]:
                row_count += 1
                starts[row_count] = count
            offset += ONE
        elif byte == HASH:
            offset = find_line_end(text, offset)
        else:
            values[count], end = parse_number(text, offset)
            if end == offset:
                return count, row_count, int(np.int64(offset))
            count, offset = count + 1, end
    return count, row_count, -1


def read_rows(data: bytes, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Parse all numbers from offset `start`. Row i is `values[starts[i] : starts[i + 1]]`.

    A row is a line that contains numbers. Blank lines and `#` comments are skipped.
    """
    text = np.frombuffer(data, np.uint8)[start:]
    token_count = count_tokens(text)
    values, starts = np.empty(token_count), np.empty(token_count + 1, np.int64)
    count, row_count, error_offset = _scan_rows(text, values, starts)
    if error_offset >= 0:
        raise make_token_error(data, start + error_offset, "a number")
    return values[:count], starts[: row_count + 1]
