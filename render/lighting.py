"""Phong coefficients for both renderers, with one directional light along the camera's axis.

Intensity is attenuated by `MIN_DEPTH / depth`, which distinguishes parallel faces. The coefficients
sum to 1 and no surface is closer than `MIN_DEPTH`, so no pixel saturates.
"""

from typing import Any

from numpy import float32

from ..data.jit import inline
from .camera import CAMERA_DISTANCE

AMBIENT = 0.17
DIFFUSE = 0.77
SPECULAR = 0.06
SHININESS = 8
MIN_DEPTH = CAMERA_DISTANCE - 1
MIN_ALBEDO = 0.2  # darker colours are raised to this, to contrast with the black background


@inline
def compute_phong(cosine: Any) -> Any:
    """Return the intensity, plus 0.5 for rounding. The light and view directions are equal."""
    reflected = max(cosine * cosine * float32(2) - float32(1), float32(0))
    highlight = reflected
    for _ in range(SHININESS - 1):
        highlight = highlight * reflected
    intensity = cosine * float32(255 * DIFFUSE) + highlight * float32(255 * SPECULAR)
    return intensity + float32(255 * AMBIENT + 0.5)
