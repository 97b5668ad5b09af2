"""Grouping of pre-rendered view images into shapes, in view order."""

import math
import re
from collections import Counter, defaultdict

from ..messages import format_count, format_names
from ..source import Source
from .dataset import Shape
from .directories import label_by_directory
from .listing import Listing

_VIEW_NUMBER = re.compile(r"[/._ -](?:v|view[_ -]?)?(\d{1,6})\.\w+$", re.IGNORECASE)
_RENDERER_SUFFIX = re.compile(r"(\.obj|\.off)?([._](white)?shaded)?([/._ -]view)?$", re.IGNORECASE)


def group_view_images(listing: Listing) -> tuple[list[Shape], list[str]]:
    """Return the shapes and notes. `x_003.png` and `x/003.png` are both view 3 of shape `x`."""
    views_by_stem: dict[str, list[tuple[int, Source]]] = defaultdict(list)
    unnumbered = []
    for name, source in listing.files.items():
        if name.lower().endswith((".png", ".jpg", ".jpeg")):
            if match := _VIEW_NUMBER.search(name, max(name.rfind("/"), 0)):
                views_by_stem[name[: match.start()]].append((int(match[1]), source))
            else:
                unnumbered.append(name)
    views_by_shape: dict[str, list[tuple[int, Source]]] = defaultdict(list)
    for stem, views in views_by_stem.items():
        views_by_shape[_RENDERER_SUFFIX.sub("", stem, count=1) or stem] += views
    if not views_by_shape:
        return [], []

    expected = _infer_view_numbers([set(dict(views)) for views in views_by_shape.values()])
    first_images = {name: min(views)[1] for name, views in sorted(views_by_shape.items())}
    shapes = []
    for shape in label_by_directory(first_images):
        numbers, images = zip(*sorted(views_by_shape[shape.id]), strict=True)
        error = _describe_view_mismatch(shape.id, list(numbers), expected)
        shapes.append(shape._replace(images=images, error=error))
    notes = [f"Pre-rendered views: {format_count(len(expected), 'image')} per shape."]
    if unnumbered:
        notes.append(f"Skipped images with no view number: {format_names(unnumbered)}.")
    return shapes, notes


def _infer_view_numbers(number_sets: list[set[int]]) -> list[int]:
    """Return the numbers that at least half of the shapes have, with any gaps in them filled."""
    counts = Counter(number for numbers in number_sets for number in numbers)
    common = sorted([n for n in counts if 2 * counts[n] >= len(number_sets)] or counts)
    progression = range(common[0], common[-1] + 1, math.gcd(*(n - common[0] for n in common)) or 1)
    return list(progression) if len(progression) < 1.5 * len(common) else common


def _describe_view_mismatch(name: str, numbers: list[int], expected: list[int]) -> str:
    if numbers == expected:
        return ""
    if len(set(numbers)) < len(numbers):
        duplicate = Counter(numbers).most_common(1)[0][0]
        return f"{name} has more than one image of view {duplicate}. Keep one."
    if len(numbers) < len(expected) / 2:
        return f"{name} has only {len(numbers)} of {len(expected)} views. Render it again."
    if missing := sorted(set(expected) - set(numbers)):
        return f"{name} is missing view {format_names([str(n) for n in missing])}. Render it again."
    return f"{name} has {len(numbers)} views, but {len(expected)} are expected. Render it again."
