"""Decoding of pre-rendered view images."""

import io

import numpy as np

from ..errors import MeshError
from ..source import Source
from .dataset import Shape

MAX_SIDE = 8192


def load_images(shape: Shape, size: int, colour: bool) -> np.ndarray:
    """Return the uint8 views of `shape` on black: (V, size, size), plus an RGB axis if `colour`."""
    if shape.error:
        raise MeshError(shape.error)
    return np.stack([_load_image(source, size, colour) for source in shape.images])


def _load_image(source: Source, size: int, colour: bool) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        content = source.read_bytes()
    except FileNotFoundError as error:
        raise MeshError(f"{source.name} is missing. Restore it, or remove the shape.") from error
    try:
        image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
        if max(image.size) > MAX_SIDE:
            raise MeshError(f"{source.name} exceeds {MAX_SIDE} pixels on a side. Downscale it.")
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError as error:
        raise MeshError(f"{source.name} has too many pixels. Downscale it.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise MeshError(f"{source.name} is not a valid PNG or JPEG. Render it again.") from error

    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip rather than scale
        pixels = np.asarray(image)
        opaque = pixels != image.info.get("transparency", -1)
        image = Image.fromarray((opaque * pixels / 257).round().astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    image = image.convert("RGB" if colour else "L")
    width, height = (max(round(side * size / max(image.size)), 1) for side in image.size)
    padded = Image.new(image.mode, (size, size))
    resized = image.resize((width, height), Image.Resampling.LANCZOS)
    padded.paste(resized, ((size - width) // 2, (size - height) // 2))
    return np.asarray(padded)
