"""Depth, occlusion and X-ray maps of a view, from the rasteriser's samples."""

import numpy as np

from .framebuffer import DEPTH_SCALE

FARTHEST_LEVEL = 55  # in the depth map, where the nearest surface is 255
MIN_DEPTH_RANGE = 0.002  # of inverse depth, so that rounding is not amplified on a flat face
OCCLUSION_RADII = (1 / 96, 1 / 48, 1 / 24)  # as fractions of the view's width
OCCLUSION_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
OCCLUSION_SLOPE = 0.6  # the concavity of inverse depth, per view width, that occludes fully
HALF_OPAQUE_COUNT = 4  # the number of surfaces at which the X-ray map is mid-grey


def compute_maps(samples: np.ndarray, counts: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Return (3, H, W) uint8 maps. `samples` and their surface `counts` are (4, H, W)."""
    inverse_depth = (samples & ~255).astype(np.float32) / DEPTH_SCALE  # 0 in the background
    counts = counts.astype(np.float32)
    maps = [
        _compute_depth_levels(inverse_depth).mean(0),
        _compute_exposure(inverse_depth.max(0)) * view,
        255 * (counts / (counts + HALF_OPAQUE_COUNT)).mean(0),
    ]
    return np.stack(maps).round().astype(np.uint8)


def _compute_depth_levels(inverse_depth: np.ndarray) -> np.ndarray:
    is_surface, nearest = inverse_depth > 0, inverse_depth.max()
    extent = max(nearest - inverse_depth.min(initial=1, where=is_surface), MIN_DEPTH_RANGE)
    return is_surface * (255 - (255 - FARTHEST_LEVEL) / extent * (nearest - inverse_depth))


def _compute_exposure(inverse_depth: np.ndarray) -> np.ndarray:
    """Return 1 on planes and convex surfaces, and less in creases and behind edges.

    Inverse depth is linear across a plane. A pixel is therefore occluded by as much as the mean of
    two opposite neighbours is nearer than it.
    """
    size, occlusion = len(inverse_depth), np.zeros_like(inverse_depth)
    for fraction in OCCLUSION_RADII:
        radius = max(1, round(fraction * size))
        # A background neighbour makes the sum -inf, so silhouettes are not darkened.
        padded = np.pad(inverse_depth, radius)
        padded[padded == 0] = -np.inf
        for direction in OCCLUSION_DIRECTIONS:
            first, second = (
                padded[y : y + size, x : x + size]
                for y, x in radius * (1 + np.outer((1, -1), direction))
            )
            concavity = first + second - 2 * inverse_depth
            occlusion += (concavity * (size / radius / OCCLUSION_SLOPE)).clip(0, 1)
    exposure = 1 - occlusion / (2 * len(OCCLUSION_RADII) * len(OCCLUSION_DIRECTIONS))
    return exposure * exposure * exposure
