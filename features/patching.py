"""Temporary changes to the state of other libraries."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def patch_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute `name` of `target` to `value`, and restore it on exit."""
    original = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, original)
