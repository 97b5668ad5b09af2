"""The meshes and pictures that were dropped on a page, kept in a temporary directory."""

import uuid
from collections.abc import AsyncIterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...data.errors import MvpipeError
from ...data.files import remove_path
from ..stages.explore import QUERY_SUFFIXES

MAX_UPLOAD_COUNT = 8


class Upload(NamedTuple):
    name: str  # from the browser; it is only displayed
    path: Path


class Uploads:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._uploads: dict[str, Upload] = {}

    async def save_file(self, name: str, chunks: AsyncIterable[bytes]) -> str:
        """Return the new upload's id. Beyond `MAX_UPLOAD_COUNT`, the oldest one is removed."""
        if (suffix := PurePosixPath(name).suffix.lower()) not in QUERY_SUFFIXES:
            expected = " ".join(sorted(QUERY_SUFFIXES))
            raise MvpipeError(f"{name} is neither a mesh nor a picture. Use one of: {expected}")
        id = uuid.uuid4().hex
        path = self._directory / id / f"query{suffix}"  # alone, so that it can link to no file
        path.parent.mkdir(parents=True)
        self._uploads[id] = Upload(name, path)
        if len(self._uploads) > MAX_UPLOAD_COUNT:
            remove_path(self._uploads.pop(next(iter(self._uploads))).path.parent)
        with path.open("wb") as file:
            async for chunk in chunks:
                file.write(chunk)
        return id

    def get_upload(self, id: str) -> Upload:
        if id not in self._uploads:
            raise MvpipeError("The file of this search is no longer stored. Drop it again.")
        return self._uploads[id]
