"""Expanding the arguments of `predict` and `search` to one query per mesh."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...data.datasets import list_meshes
from ...data.errors import MeshError, MvpipeError
from ...data.loading import convert_trimesh, load_mesh
from ...data.mesh import Mesh
from ...data.source import Source
from ..rendering.tasks import NAME_PLACEHOLDER, describe_error

if TYPE_CHECKING:
    from trimesh import Trimesh

type MeshLike = str | os.PathLike[str] | Trimesh


class Query(NamedTuple):
    name: str
    source: "Source | Trimesh | Mesh | MeshError"  # an error if the argument cannot be listed
    is_standalone: bool = False  # a file that was named itself, not found in a directory or zip

    def convert_to_mesh(self, colour: bool) -> "Query":
        """Replace a Trimesh with a Mesh, which a subprocess can unpickle without trimesh."""
        if isinstance(self.source, Source | Mesh | MeshError):
            return self
        return self._replace(source=convert_trimesh(self.source, colour=colour))


def list_arguments(meshes: MeshLike | Iterable[MeshLike]) -> list[MeshLike]:
    if isinstance(meshes, str | os.PathLike) or not isinstance(meshes, Iterable):
        return [meshes]
    return list(meshes)


def expand_argument(argument: MeshLike) -> list[Query]:
    """Return a query for a mesh, or for each mesh in a directory or zip."""
    if not isinstance(argument, str | os.PathLike):
        return [Query("mesh", argument)]
    path = os.fspath(argument)
    try:
        return [Query(name, source, name == path) for name, source in list_meshes([path])]
    except (MvpipeError, OSError, ValueError) as error:
        return [Query(path, convert_error(error, path))]


def load_query_mesh(query: Query, colour: bool) -> Mesh:
    """Name the file in an error as `query` does, whatever this process's working directory is."""
    if not isinstance(source := query.source, Source):
        assert isinstance(source, Mesh)
        return source
    path = Path(source.root, source.name)
    try:
        return load_mesh(path if query.is_standalone else source, colour=colour)
    except MvpipeError as error:  # also a missing reader, which other formats do not need
        subject = f"{path if query.is_standalone else source.name} "
        if str(error).startswith(subject):
            raise MeshError(f"{query.name} {str(error).removeprefix(subject)}") from None
        raise


def convert_error(error: Exception, name: str) -> MeshError:
    return MeshError(describe_error(error).replace(NAME_PLACEHOLDER, name))
