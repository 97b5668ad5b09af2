"""The geometry of a shape."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Paint:
    """Per-corner colours and textures of a mesh. A texel is multiplied by the corner colour."""

    colours: np.ndarray  # (F, 3, 3) uint8: RGB at each corner of each face
    uv: np.ndarray  # (F, 3, 2) float32, with v = 0 at the bottom of the image
    texture: np.ndarray  # (F,) int32 index into `images`, or -1
    images: tuple[np.ndarray, ...] = ()  # each (H, W, 3) uint8


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray  # (N, 3) float64, in the file's units
    faces: np.ndarray  # (F, 3) int32
    up: str | None = None  # "x", "y" or "z", if the format defines one
    repairs: tuple[str, ...] = ()  # such as "dropped 2 faces with NaN vertices"
    paint: Paint | None = None
    unit: float | None = None  # millimetres per unit of `vertices`, if the format defines it
