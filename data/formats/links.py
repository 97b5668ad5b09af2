"""Resolve the links of a mesh to files inside its dataset."""

import errno
import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from ..source import Source

NETWORK_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
ABSOLUTE_PATH = re.compile(r"/|[a-z]:|file:", re.IGNORECASE)


def find_link_candidates(
    link: str, referrer: Source, mesh: Source, parent_levels: int = 0
) -> tuple[list[Source], bool]:
    """Return the paths probed for `link` in the file `referrer`, and whether the last exists.

    Probe `link` verbatim, percent-decoded, then by its base name, which resolves an absolute path
    from the author's machine. A path may ascend `parent_levels` directories above the root.
    """
    if NETWORK_URL.match(link):
        return [], False
    variants = [variant.replace("\\", "/") for variant in (link, unquote(link))]
    variants += [posixpath.basename(variant) for variant in variants]
    candidates = []
    for variant in dict.fromkeys(variants):
        name = posixpath.normpath(posixpath.join(posixpath.dirname(referrer.name), variant))
        parent_count = name.split("/").count("..")
        if ABSOLUTE_PATH.match(variant) or not _is_valid_name(name) or parent_count > parent_levels:
            continue
        candidate = mesh._replace(name=name)
        try:
            resolved = candidate.resolve_case()
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                raise
            continue
        source = resolved or candidate
        if source.zipped or _is_inside_dataset(source, mesh, parent_levels):
            candidates.append(source)
            if resolved:
                return candidates, True
    return candidates, False


def _is_valid_name(name: str) -> bool:
    """Check that `name` can be a file name. On Windows, a colon denotes a drive or a stream."""
    forbidden = re.search("[\0-\x1f:\ud800-\udc7f\udd00-\udfff]", name)
    return not forbidden and len(name) < 1000 and posixpath.basename(name) not in (".", "..")


def _is_inside_dataset(source: Source, mesh: Source, parent_levels: int) -> bool:
    """Check that `source` resolves under the root, or near the target of a symlinked `mesh`."""
    root = _resolve_path(mesh.root, "../" * parent_levels)
    target = _resolve_path(mesh.root, source.name)
    if target.is_relative_to(root):
        return True
    mesh_path = _resolve_path(mesh.root, mesh.name)
    return not mesh_path.is_relative_to(root) and target.is_relative_to(mesh_path.parent.parent)


def _resolve_path(root: str, name: str) -> Path:
    return Path(os.path.realpath(f"{root}/{name}"))  # `Path.resolve` can raise on a loop
