"""Reading a screenshot or a photo, and framing its object as mvpipe frames a view."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...data.errors import MvpipeError
from .segmentation import segment_object

FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")
MAX_MEGAPIXELS = 80
WORKING_SIZE = 1024  # pixels along the longer side, during segmentation
HIGHLIGHT_LEVEL = 200  # the typical 95th percentile of a shape's pixels in a view


def load_object(path: Path, colour: bool) -> Image.Image:
    """Return the object in the picture at `path`, cropped, with a transparent background."""
    segmented = segment_object(np.asarray(read_picture(path)))
    if segmented is None:
        raise MvpipeError(
            f"{path} shows nothing that differs from its background. "
            "Use a picture of one object on a plain background."
        )
    image = Image.fromarray(segmented)
    return image if colour else _normalise_brightness(image.convert("LA"))


def read_picture(path: Path) -> Image.Image:
    """Return the picture as upright 8-bit RGBA, reduced to at most WORKING_SIZE."""
    size_error = MvpipeError(f"{path} has more than {MAX_MEGAPIXELS} megapixels. Crop or scale it.")
    if not path.is_file():
        raise MvpipeError(f"--image {path} is not a file. Check the path.")
    try:
        # Pillow warns of large sizes, which are refused below, and of invalid metadata.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_MEGAPIXELS * 1e6:
                raise size_error
            file.draft(None, (WORKING_SIZE, WORKING_SIZE))
            image = _convert_to_rgba(ImageOps.exif_transpose(file))
    except Image.DecompressionBombError:
        raise size_error from None
    except UnidentifiedImageError:
        raise MvpipeError(
            f"{path} is not a picture in one of the formats {', '.join(FORMATS)}. Save it as PNG."
        ) from None
    except (OSError, ValueError, SyntaxError) as error:
        raise MvpipeError(f"{path} cannot be read ({error}). Save it again as PNG.") from error
    image.thumbnail((WORKING_SIZE, WORKING_SIZE), Image.Resampling.BOX)
    return image


def frame_object(
    image: Image.Image, size: int, fill_ratio: float, angle: float = 0, background: int = 0
) -> np.ndarray:
    """Return a view of `image`, rotated by `angle` degrees, that fills `fill_ratio` of `size`."""
    if angle:
        image = image.rotate(angle, Image.Resampling.BILINEAR, expand=True)
        image = image.crop(image.getbbox())
    side = max(image.size) / fill_ratio
    padding = int(side / 2) + 1
    canvas = Image.new(
        image.mode[:-1], (2 * padding,) * 2, f"rgb({','.join([str(background)] * 3)})"
    )
    left, top = padding - image.width // 2, padding - image.height // 2
    canvas.paste(image, (left, top), image)
    x, y = left + (image.width - side) / 2, top + (image.height - side) / 2
    box = np.clip([x, y, x + side, y + side], 0, canvas.width).tolist()
    return np.asarray(canvas.resize((size, size), Image.Resampling.HAMMING, tuple(box)))


def _convert_to_rgba(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip 16-bit and float values at 255
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        image = Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    return image.convert("RGBA")


def _normalise_brightness(image: Image.Image) -> Image.Image:
    """Scale a grey `image`, so that neither the object's colour nor the exposure matters."""
    grey, alpha = np.moveaxis(np.asarray(image), 2, 0)
    highlight = np.percentile(grey[alpha >= alpha.max() / 2], 95)
    scaled = (grey + 1.0) * (HIGHLIGHT_LEVEL / (highlight + 1))  # a black silhouette becomes grey
    return Image.fromarray(np.dstack([scaled.clip(0, 255).round().astype(np.uint8), alpha]))
