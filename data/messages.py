"""Formatting of counts and lists in notes and error messages."""

from collections.abc import Collection
from itertools import islice


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    suffix = "" if count == 1 else "es" if noun.endswith(("s", "sh")) else "s"
    return f"{count:,} {noun}{suffix}"


def format_names(names: Collection[str], limit: int = 3) -> str:
    """Join the first `limit` of `names`, and append the number of omitted ones."""
    omitted = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(islice(names, limit)) + omitted
