"""Convert the colours of mesh files to `Paint`."""

import numpy as np

from ..mesh import Paint

WHITE = 255  # the tint of a textured face without a colour
DEFAULT_GREY = 200  # faces without a colour, in a mesh where others have one


def quantise_colours(colours: np.ndarray, maximum: float | None = None) -> np.ndarray:
    """Scale `colours` from [0, `maximum`] to uint8. By default, infer a maximum of 1 or 255."""
    colours = np.nan_to_num(colours)
    if maximum is None:
        maximum = 255 if (colours > 1.5).any() else 1
    return np.rint(np.clip(colours, 0, maximum) * (255 / maximum)).astype(np.uint8)


def create_paint(
    face_count: int,
    colours: np.ndarray | None = None,
    uv: np.ndarray | None = None,
    texture: np.ndarray | int = -1,
) -> Paint:
    """Return paint for `face_count` faces, broadcasting the arguments to the shapes of `Paint`."""
    paint = Paint(
        np.empty((face_count, 3, 3), np.uint8),
        np.zeros((face_count, 3, 2), np.float32),
        np.full(face_count, -1, np.int32),
    )
    if uv is not None:
        paint.uv[:] = uv
        np.nan_to_num(paint.uv, copy=False, posinf=0, neginf=0)
        paint.texture[:] = texture
    if colours is None:
        colours = np.where(paint.texture < 0, DEFAULT_GREY, WHITE)[:, None, None]
    paint.colours[:] = colours
    return paint
