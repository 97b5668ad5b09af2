"""A mesh generator for each demo class. The classes share parts and overlap in proportions."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..mesh import Mesh
from .solids import Count, make_box, make_circle, make_lathe, make_tube

type Meshes = Iterator[Mesh]


def make_chair(rng: Generator) -> Meshes:
    width, depth, height = rng.uniform([0.38, 0.36, 0.36], [0.85, 0.55, 0.62])
    yield from _make_base(rng, width, depth, height, has_round_top=False)
    yield from _make_back(rng, width, depth, height, rng.uniform(0.16, 0.65), rng.random() < 0.35)


def make_stool(rng: Generator) -> Meshes:
    width, height = rng.uniform([0.3, 0.3], [0.55, 0.8])
    depth, has_round_top = width * rng.uniform(0.7, 1), rng.random() < 0.5
    yield from _make_base(rng, width, depth, height, has_round_top)
    if not has_round_top and rng.random() < 0.4:
        yield from _make_back(rng, width, depth, height, rng.uniform(0.08, 0.2), has_arms=False)


def make_bench(rng: Generator) -> Meshes:
    width, depth, height = rng.uniform([0.8, 0.3, 0.36], [1.8, 0.5, 0.5])
    yield from _make_base(rng, width, depth, height, has_round_top=False)
    if rng.random() < 0.6:
        yield from _make_back(rng, width, depth, height, rng.uniform(0.25, 0.5), rng.random() < 0.5)


def make_table(rng: Generator) -> Meshes:
    width, depth, height = rng.uniform([0.65, 0.55, 0.45], [1.8, 1.0, 0.8])
    yield from _make_base(rng, width, depth, height, has_round_top=rng.random() < 0.3)


def make_lamp(rng: Generator) -> Meshes:
    height, radius = rng.uniform([0.35, 0.08], [1.1, 0.2])
    shade_radius, shade_height = rng.uniform([0.12, 0.12], [0.28, 0.3])
    yield make_lathe(
        [radius, radius, 0.02], [0, 0.02, rng.uniform(0.03, 0.08)], rng.choice([4, 24])
    )
    t = np.linspace(0, 1, 12)
    top = np.array([0, 0, height])
    if rng.random() < 0.35:
        top[0] = rng.uniform(0.15, 0.4)
        yield make_tube(np.c_[top[0] * t**3, 0 * t, height * np.sin(t * 1.9)], 0.012)
    else:
        yield make_lathe(0.012 + rng.uniform(0, 0.1) * np.sin(np.pi * t**0.6) ** 2, height * t, 16)
    radii = shade_radius * (1 - rng.uniform(0.1, 0.8) * t ** rng.uniform(1, 3))
    yield _make_vessel(radii, height + shade_height * (t - 0.8), rng.choice([4, 6, 24, 24]), top[0])


def make_vase(rng: Generator) -> Meshes:
    height, radius, amplitude = rng.uniform([0.7, 0.22, 0.05], [1.5, 0.4, 0.5])
    t = np.linspace(0, 1, 16)
    radii = radius * (1 + amplitude * np.sin(t * rng.uniform(3.5, 8) + rng.uniform(-0.8, 0.6)))
    yield _make_vessel(radii, height * t, rng.choice([6, 8, 24, 24, 24]))
    yield from _make_handles(rng, radii, height * t, rng.choice([0, 0, 0, 1, 2]))


def make_mug(rng: Generator) -> Meshes:
    height, flare, amplitude = rng.uniform([0.55, -0.1, -0.05], [1.3, 0.45, 0.3])
    t = np.linspace(0, 1, 10)
    radii = 0.35 * (1 + flare * t + amplitude * np.sin(np.pi * t))
    yield _make_vessel(radii, height * t, rng.choice([8, 24, 24, 24]))
    yield from _make_handles(rng, radii, height * t, rng.choice([0, 1, 2], p=[0.1, 0.8, 0.1]))
    if rng.random() < 0.2:
        yield make_lathe([0.3, 0.7, 0.7, 0.3], [-0.04, 0.04, 0.06, 0])


def make_flange(rng: Generator) -> Meshes:
    plate_height, hub_radius = rng.uniform([0.08, 0.3], [0.25, 0.55])
    height, bolt_radius = rng.uniform([0.3, 0.06], [1.5, 0.11])
    bore_radius = hub_radius * rng.uniform(0.5, 0.85)
    yield make_lathe([1, 1], [0, plate_height], rng.choice([4, 6, 32, 32]))
    collar_radius = hub_radius * rng.uniform(1, 1.5)
    radii = np.repeat([hub_radius, collar_radius, bore_radius], [3, 2, 2])
    radii[0] *= rng.uniform(1, 1.25)
    yield make_lathe(radii, plate_height + height * np.array([0, 0.3, 0.8, 0.8, 1, 1, 0.02]))
    for origin in make_circle(rng.choice([4, 6, 8]), 0.72):
        yield make_lathe(bolt_radius, [plate_height, plate_height + 1.2 * bolt_radius], 6, origin)


def _make_base(
    rng: Generator, width: float, depth: float, height: float, has_round_top: bool
) -> Meshes:
    """Yield a seat or table top, and its pedestal, panels or legs."""
    top, radius, splay = rng.uniform([0.02, 0.012, 0.85], [0.08, 0.04, 1.15])
    if has_round_top:
        depth = width = (width + depth) / 2
        yield make_lathe(np.array([0.47, 0.5, 0.5, 0.46]) * width, height + top * np.arange(4) / 3)
    else:
        yield make_box([width, depth, top], [0, 0, height])
    style = rng.random()
    if style < 0.25 and width < 2 * depth:
        yield make_lathe([depth * 0.4, depth * 0.4, 1.5 * radius, radius], [0, 0.02, 0.08, height])
    elif style < 0.4 and not has_round_top:
        for x in (-0.45 * width, 0.45 * width):
            yield make_box([2 * radius, 0.9 * depth, height], [x, 0, 0])
    else:
        tops = make_circle(4, 0.4 if has_round_top else 0.6) * [width, depth, 0] + [0, 0, height]
        feet = tops * [max(splay, 1), max(splay, 1), 0]
        side_count, taper = rng.choice([4, 10]), rng.uniform(0.5, 1)
        for ends in zip(feet, tops, strict=True):
            yield make_tube(ends, [radius * taper, radius], side_count)
        if rng.random() < 0.45:
            joints = feet + (tops - feet) * rng.uniform(0.2, 0.5)
            for ends in zip(joints, np.roll(joints, 1, axis=0), strict=True):
                yield make_tube(ends, 0.6 * radius, side_count)


def _make_back(
    rng: Generator, width: float, depth: float, seat_z: float, height: float, has_arms: bool
) -> Meshes:
    y, shear, slat_count = 0.45 * depth, rng.uniform(0, 0.25) * height, rng.integers(2, 6)
    style = rng.integers(3)
    if style == 0:
        yield make_box([width, rng.uniform(0.02, 0.09), height], [0, y, seat_z], shear)
    else:
        upright_count = 2 if style == 1 else slat_count + int(width / 0.2)
        for x in np.linspace(-0.46, 0.46, upright_count) * width:
            yield make_box([0.03, 0.03, height], [x, y, seat_z], shear)
        for t in np.linspace(0.9, 0.3, slat_count if style == 1 else 1):
            yield make_box([width, 0.035, 0.12 * height], [0, y + shear * t, seat_z + height * t])
    for x in (-0.48 * width, 0.48 * width) if has_arms else ():
        yield make_box([0.05, 0.9 * depth, 0.03], [x, 0.03, seat_z + 0.2])
        yield make_box([0.03, 0.03, 0.2], [x, -0.35 * depth, seat_z])


def _make_vessel(radii: np.ndarray, heights: np.ndarray, side_count: Count, x: float = 0) -> Mesh:
    """Return a hollow solid of revolution that is open at the top."""
    reverse = slice(None, 0, -1)
    profile = np.r_[radii, 0.92 * radii[reverse]], np.r_[heights, heights[reverse]]
    return make_lathe(*profile, side_count, [x, 0, 0])


def _make_handles(rng: Generator, radii: np.ndarray, heights: np.ndarray, count: Count) -> Meshes:
    low, high, reach, radius = rng.uniform([0.15, 0.7, 0.15, 0.025], [0.4, 0.9, 0.35, 0.05])
    angles = np.linspace(0, np.pi, 12)
    z = heights[-1] * (low + (high - low) * (1 - np.cos(angles)) / 2)
    x = 0.95 * np.interp(z, heights, radii) + reach * np.sin(angles)
    for side in (1, -1)[:count]:
        yield make_tube(np.c_[side * x, 0 * z, z], radius)


GENERATORS = {  # a class's position is part of its seed
    "chair": make_chair,
    "mug": make_mug,
    "table": make_table,
    "lamp": make_lamp,
    "flange": make_flange,
    "bench": make_bench,
    "vase": make_vase,
    "stool": make_stool,
}
