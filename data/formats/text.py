"""Helpers for text formats. Content stays bytes: numbers are ASCII in any encoding of names."""

import codecs
import re

from .validation import FormatError


def normalise_text(data: bytes) -> bytes:
    """Remove a byte order mark and a trailing NUL from `data`, and transcode UTF-16 to UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\0")


def decode_name(raw: bytes) -> str:
    """Decode a file or material name. Non-UTF-8 bytes become surrogates, as in a path."""
    return raw.decode(errors="surrogateescape").strip().strip('"')


def make_token_error(data: bytes, offset: int, expected: str) -> FormatError:
    """Return the error for the token at `offset`, where `expected` was required."""
    line = 1 + max(data.count(b"\n", 0, offset), data.count(b"\r", 0, offset))
    token = re.split(rb"\s", data[offset : offset + 30])[0].decode(errors="replace")
    cause = f"has {repr(token) if token else 'nothing'} on line {line:,}, instead of {expected}"
    if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", token):
        return FormatError(cause, "Export it with decimal points, and spaces between the numbers.")
    return FormatError(cause)
