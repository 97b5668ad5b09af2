"""Separating the object in a picture from a transparent, plain or graded background."""

import numpy as np
from scipy import ndimage

from ..progress import logger

MIN_CONTRAST = 10  # grey levels from the background; above the ringing of a typical JPEG
MAX_BACKGROUND_NOISE = 12  # the median deviation of a border that is still a plain background
MIN_RELATIVE_AREA = 0.25  # of a detached region, to the largest; smaller ones are icons or text
GAP_RATIO = 0.04  # of the picture's shorter side; regions closer than this are one object
MAX_NESTING_DEPTH = 3  # of a viewport in a window on a desktop


def segment_object(pixels: np.ndarray, depth: int = 0) -> np.ndarray | None:
    """Crop uint8 RGBA `pixels` to the object, with its coverage as alpha. None if there is none."""
    colours, alpha = pixels[..., :3].astype(np.float32), pixels[..., 3] / np.float32(255)
    if alpha.min() > 0.5:
        background, noise = _fit_background(colours)
        if noise > MAX_BACKGROUND_NOISE:
            if depth:
                return None
            logger.warning("The picture has no plain background, so all of it is the query.")
            return pixels
        colours, alpha = _remove_background(colours, background, max(MIN_CONTRAST, 5 * noise))
    if not (is_object := _select_main_regions(alpha > 0.25)).any():
        return None
    (box,) = ndimage.find_objects(is_object.astype(np.uint8))
    if is_object[box].mean() > 0.97 and depth < MAX_NESTING_DEPTH:
        # A rectangle is a viewport if it contains an object, and otherwise the object itself.
        margin = 2 + min(is_object[box].shape) // 50
        interior = pixels[box][margin:-margin, margin:-margin]
        inner = segment_object(interior, depth + 1) if interior.size else None
        if inner is not None and np.less(inner.shape[:2], interior.shape[:2]).all():
            return inner
    result = np.dstack([colours[box], 255 * alpha[box] * is_object[box]])
    return result.clip(0, 255).round().astype(np.uint8)


def _fit_background(colours: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a colour gradient to the border. Return it, and the border's median deviation from it."""
    height, width = colours.shape[:2]
    is_border = np.ones((height, width), bool)
    is_border[1:-1, 1:-1] = False
    rows, columns = np.nonzero(is_border)
    y, x = (np.linspace(-1, 1, count, dtype=np.float32) for count in (height, width))
    basis = np.stack([np.ones(len(rows)), y[rows], y[rows] ** 2, x[columns]], 1)
    border, coefficients = colours[rows, columns], np.zeros((4, 3))
    coefficients[0] = np.median(border, 0)
    for _ in range(4):  # each pass excludes the pixels at which the object touches the border
        errors = np.abs(basis @ coefficients - border).max(1)
        is_inlier = errors <= 2 * np.median(errors) + 1
        coefficients = np.linalg.lstsq(basis[is_inlier], border[is_inlier])[0]
    noise = np.median(np.abs(basis @ coefficients - border).max(1))
    constant, linear, quadratic, horizontal = coefficients.astype(np.float32)
    vertical = constant + np.outer(y, linear) + np.outer(y**2, quadratic)
    return vertical[:, None] + np.outer(x, horizontal), float(noise)


def _remove_background(
    colours: np.ndarray, background: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the object's colours and coverage. An edge pixel is a blend with the background."""
    differences = colours - background
    contrast = np.maximum.reduce([np.abs(differences[..., channel]) for channel in range(3)])
    is_object = contrast > threshold
    is_edge = is_object & ~ndimage.minimum_filter(is_object, 3)
    alpha = is_object.astype(np.float32)
    alpha[is_edge] = contrast[is_edge] / ndimage.maximum_filter(contrast, 3)[is_edge]
    colours = colours.copy()
    colours[is_edge] = background[is_edge] + differences[is_edge] / alpha[is_edge, None]
    return colours, alpha


def _select_main_regions(mask: np.ndarray) -> np.ndarray:
    """Keep the largest region and those of similar area. Drop toolbars, which span a whole side."""
    gap = 1 + round(GAP_RATIO * min(mask.shape))
    labels = np.zeros(mask.shape, np.int32)
    ndimage.label(ndimage.maximum_filter(mask, gap), output=labels)
    areas = np.bincount(labels[mask], minlength=labels.max() + 1)
    sides = labels[0], labels[-1], labels[:, 0], labels[:, -1]
    toolbars = {side[0] for side in sides if side[0] and (side == side[0]).all()}
    if len(toolbars) < np.count_nonzero(areas):
        areas[list(toolbars)] = 0
    return mask & (areas >= MIN_RELATIVE_AREA * areas.max())[labels]
