"""Errors for invalid mesh files, and the size limits."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import MvpipeError

MAX_FACES = 50_000_000
MAX_VERTICES = 3 * MAX_FACES
MAX_INSTANCES = 1_000_000

SIMPLIFY_ADVICE = "Simplify it, or remove it."
ZERO_RUN = bytes(1000)  # longer than the zero padding of any name field


class FormatError(Exception):
    """A `MeshError` without the file name. `cause` is the predicate of the message."""

    def __init__(self, cause: str, advice: str = "Export it again, or remove it.") -> None:
        super().__init__(f"{cause}. {advice}")


def make_truncation_error(actual: int, declared: int, noun: str) -> FormatError:
    return FormatError(
        f"is truncated: the header declares {declared:,} {noun}, but {actual:,} were read"
    )


def make_zero_fill_error() -> FormatError:
    return FormatError(
        "has a run of zero bytes, which indicates an incomplete copy", "Copy it again."
    )


def make_no_surface_error(detail: str) -> FormatError:
    return FormatError(f"has no surface: {detail}", "Export it as a surface mesh, or remove it.")


def check_limits(*, faces: int = 0, vertices: int = 0, instances: int = 0) -> None:
    for noun, count, limit in (
        ("faces", faces, MAX_FACES),
        ("vertices", vertices, MAX_VERTICES),
        ("instances", instances, MAX_INSTANCES),
    ):
        if count > limit:
            raise FormatError(
                f"declares {count:,} {noun}, over the limit of {limit:,}", SIMPLIFY_ADVICE
            )


@contextmanager
def wrap_parser_errors(format_name: str) -> Iterator[None]:
    """Convert a parser's exceptions to FormatError. Let I/O and memory errors propagate."""
    try:
        yield
    except (FormatError, MvpipeError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        detail = f"{type(error).__name__}: {str(error)[:200]}".removesuffix(": ")
        raise FormatError(f"is not valid {format_name} ({detail})") from error


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
