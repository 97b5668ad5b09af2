"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class MvpipeError(Exception):
    """The message names the cause and the next step."""


class MeshError(MvpipeError):
    """A shape's files are invalid: reading the same bytes again would fail in the same way."""


def make_choice_error(parameter: str, value: str, choices: Iterable[str]) -> MvpipeError:
    """Return the error for a `value` that is not in `choices`, with the closest match as a hint."""
    names = list(choices)
    closest = get_close_matches(value.lower(), names, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return MvpipeError(f"Unknown {parameter} {value!r}.{hint} Choose from: {', '.join(names)}.")
