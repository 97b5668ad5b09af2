"""Rigs: the directions from a shape's centre to its cameras, with Z up."""

import os
import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..data.errors import MvpipeError, make_choice_error
from .rig_files import read_directions

MAX_CAMERAS = 256


def load_rig(rig: str, elevation: float = 30.0) -> np.ndarray:
    """Return the (V, 3) unit directions of `rig`: `ringN`, `dodecahedron` or a file path."""
    if match := re.fullmatch(r"ring(\d{1,18})", rig):
        return make_ring(int(match[1]), elevation)
    if rig == "dodecahedron":
        return make_dodecahedron()
    path = Path(rig)
    if os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a name that is too long)
        return unit_directions(read_directions(path), rig)
    if path.suffix or len(path.parts) > 1:
        raise MvpipeError(f"There is no rig file {rig}. Check the path.")
    raise make_choice_error("rig", rig, ["ring12", "ringN", "dodecahedron", "a file of directions"])


def make_ring(count: int, elevation: float) -> np.ndarray:
    """Return `count` directions at `elevation` degrees, anticlockwise about +Z from +X."""
    _check_camera_count(count, f"ring{count}")
    if not -90 < elevation < 90:
        raise MvpipeError(f"The elevation is {elevation}. Give degrees between -90 and 90.")
    azimuth, inclination = 2 * np.pi * np.arange(count) / count, np.radians(elevation)
    x, y = np.cos(inclination) * np.cos(azimuth), np.cos(inclination) * np.sin(azimuth)
    return np.column_stack([x, y, np.full(count, np.sin(inclination))])


def make_dodecahedron() -> np.ndarray:
    """Return the 20 vertex directions, in the order of view-GCN and the public image sets."""
    p = (1 + 5**0.5) / 2
    q = 1 / p
    vertices = [
        *product((1, -1), repeat=3),
        *product([0], (q, -q), (p, -p)),
        *product((p, -p), [0], (q, -q)),
        *[(x, y, 0) for y, x in product((p, -p), (q, -q))],
    ]
    return np.array(vertices) / 3**0.5


def unit_directions(directions: Any, name: str) -> np.ndarray:
    """Validate and normalise `directions` to (V, 3). `name` identifies them in errors."""
    _check_camera_count(len(directions), name)
    try:
        array = np.array(directions, np.float64).reshape(len(directions), 3)
    except (TypeError, ValueError):
        raise MvpipeError(f"{name} is not a list of directions. Give each as x, y, z.") from None
    lengths = np.hypot.reduce(array, axis=1)
    for index in np.flatnonzero(~np.isfinite(lengths) | (lengths == 0)):
        raise MvpipeError(
            f"Camera {index + 1} of {name} is at {array[index].tolist()}, which is not a "
            "direction. Give three finite numbers, not all zero."
        )
    # Unit vectors are left bit-identical, so normalising twice gives the same cache key.
    return array / np.where(abs(lengths - 1) < 1e-12, 1, lengths)[:, None] + 0.0


def _check_camera_count(count: int, name: str) -> None:
    if not 1 <= count <= MAX_CAMERAS:
        raise MvpipeError(f"{name} has {count} cameras. Give between 1 and {MAX_CAMERAS}.")
