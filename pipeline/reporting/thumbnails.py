"""Selecting the view that represents a shape on a page, and encoding it as an image."""

import io
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.views import Views
from ..artifacts.selection import open_source_views
from ..config import PathLike
from ..progress import logger

THUMBNAIL_SIZE = 176  # about twice a tile's width on the page, for print and dense screens
THREE_QUARTER_DIRECTION = (-0.7, -0.5, 0.5)  # shapes tend to face -X, as in ModelNet10, or -Y


class Tile(NamedTuple):
    view: np.ndarray | None  # uint8, (H, W) or (H, W, 3)
    name: str
    captions: Sequence[str]
    highlighted: bool = False


def try_open_views(artifact: Artifact, workspace: PathLike | None) -> Views | None:
    """Return None if the views are unavailable: a page is still useful without thumbnails."""
    try:
        return open_source_views(artifact, workspace)
    except MvpipeError as error:
        logger.info(f"The page has no images of the dataset's shapes. {error}")
        return None


def select_thumbnail_view(artifact: Artifact) -> int:
    """Return the index of the camera that best shows the front, a side and the top at once."""
    return int(np.argmax(np.asarray(artifact.metadata.recipe.cameras) @ THREE_QUARTER_DIRECTION))


def encode_thumbnail(view: np.ndarray) -> str:
    return encode_data_url("image/jpeg", encode_jpeg(view, THUMBNAIL_SIZE))


def encode_jpeg(view: np.ndarray, max_size: int) -> bytes:
    from PIL import Image

    image, file = Image.fromarray(_whiten_background(view)), io.BytesIO()
    image.thumbnail((max_size, max_size), Image.Resampling.BICUBIC)
    image.save(file, "JPEG", quality=88, optimize=True)
    return file.getvalue()


def encode_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def _whiten_background(view: np.ndarray) -> np.ndarray:
    """Replace a render's black background with white, for print. Return other images unchanged."""
    pixels = np.atleast_3d(view)
    level = pixels.max(2)
    if level[[0, 0, -1, -1], [0, -1, 0, -1]].any():
        return view
    padded, (height, width) = np.pad(level, 1), level.shape
    window = np.stack([padded[y : y + height, x : x + width] for y in range(3) for x in range(3)])
    # An edge pixel is blended with black, so its brightest neighbour gives its coverage.
    alpha = np.where(window.min(0) > 0, 1, level / np.maximum(window.max(0), 1).astype(np.float32))
    darkened = pixels * np.float32(0.88)  # or a highlight would be lost against the page
    return (darkened + 255 * (1 - alpha[..., None])).astype(np.uint8).reshape(view.shape)
