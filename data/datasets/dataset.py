"""The types that every dataset reader returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..messages import format_count
from ..source import Source


class Shape(NamedTuple):
    id: str
    source: Source  # the mesh file, or the first of `images`
    label: str = ""  # empty if unlabelled
    split: str = ""  # "train", "val" or "test" if the dataset specifies one
    subclass: str = ""
    group: str = ""  # `assign_splits` puts shapes with the same group in the same split
    images: tuple[Source, ...] = ()  # pre-rendered views, in view order
    error: str = ""  # set if the file listing alone shows that the shape is invalid
    order: int = 0  # row index in the benchmark's label file; SHREC'17's NDCG depends on it


@dataclass
class Dataset:
    name: str
    root: str
    shapes: list[Shape]  # sorted by id
    up: str = "z"
    protocol: str = "modelnet"  # the benchmark's retrieval protocol
    notes: list[str] = field(default_factory=list)  # messages to print before rendering
    variant: str = ""  # "normal" or "perturbed" for SHREC'17

    def select_shapes(self, shapes: Iterable[Shape]) -> None:
        """Replace the shapes with a benchmark's `shapes`, and note how many files are unused."""
        sources = {shape.source for shape in self.shapes}
        self.shapes = sorted(shapes, key=lambda shape: shape.id)
        if unused := sources.difference(shape.source for shape in self.shapes):
            self.notes.append(f"Skipped {format_count(len(unused), 'shape')} not in the benchmark.")
