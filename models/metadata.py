"""Read and verify a saved model's head.json. This module does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.errors import MvpipeError
from ..data.files import read_json

FORMAT_VERSION = 2  # format 1 has another novelty detector


@contextmanager
def translate_model_errors(directory: Path) -> Iterator[None]:
    """Raise MvpipeError if the block finds the model in `directory` missing or malformed."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError) as error:
        raise MvpipeError(
            f"The model in {directory} is missing or damaged ({error}). Copy or train it again."
        ) from error


def read_model_metadata(directory: Path) -> dict[str, Any]:
    with translate_model_errors(directory):
        metadata = read_json(Path(directory) / "head.json")
        if metadata["format"] > FORMAT_VERSION:
            raise MvpipeError(f"The model in {directory} is from a newer mvpipe. Upgrade mvpipe.")
    return metadata


def requires_code_execution(directory: Path) -> bool:
    """Return whether the model in `directory` has a custom head, whose head.py must be run."""
    with translate_model_errors(directory):
        return read_model_metadata(directory)["package"] is not None
