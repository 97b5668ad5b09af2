"""Readers for ShapeNetCore: the SHREC'17 benchmark, and the distributions of versions 1 and 2.

Labels and sub-classes are WordNet synset ids, which SHREC'17's NDCG gain compares for equality.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from ..errors import MvpipeError
from ..source import Source
from .dataset import Dataset, Shape
from .listing import Listing
from .names import SPLITS, get_base_name, split_suffix
from .table import parse_table, read_text

VARIANTS = ("normal", "perturbed")
SHREC17_DIRECTORIES = {f"{split}_{variant}" for split in SPLITS for variant in VARIANTS}
COLUMNS = ("id", "synsetId", "subSynsetId", "modelId", "split")

# <synset>/<model>/ and the mesh's path in version 2 or 1. The 55 synset ids start with 02 to 04.
MODEL_PATH = re.compile(r"/(0[2-4]\d{6})/([^/]+)/(?:models/model_normalized|model)\.obj$")


class LabelRow(NamedTuple):
    label: str
    subclass: str
    model: str
    split: str


def read_shapenet(dataset: Dataset, listing: Listing) -> bool:
    """If most of `dataset` has ShapeNetCore's layout, label it by synset and return True."""
    root = listing.root.replace("\\", "/")
    models = [
        (shape, *match.groups())
        for shape in dataset.shapes
        if (match := MODEL_PATH.search(f"{root}/{shape.source.name}"))
    ]
    if 2 * len(models) < len(dataset.shapes):
        return False
    rows_by_model = {row.model: row for row in _read_label_rows(listing).values()}
    shapes = []
    for shape, synset, model in models:
        label, subclass, _, split = rows_by_model.get(model, ("", "", "", ""))
        subclass = subclass if label == synset else synset  # a model can be in several synsets
        shapes.append(Shape(shape.id, shape.source, synset, split, subclass, group=model))
    dataset.up = "y"
    dataset.notes.append(f"ShapeNetCore{', with the published split' if rows_by_model else ''}.")
    dataset.select_shapes(shapes)
    return True


def read_shrec17(dataset: Dataset, listing: Listing, variant: str) -> bool:
    """If `listing` has SHREC'17's label files, label `dataset` from them and return True."""
    if not (label_rows := _read_label_rows(listing)):
        return False
    shapes_by_variant: dict[str, dict[str, Shape]] = defaultdict(dict)
    for shape in dataset.shapes:
        shape_variant = "perturbed" if "_perturbed/" in shape.id.lower() else "normal"
        shapes_by_variant[shape_variant][split_suffix(get_base_name(shape.id))[0]] = shape
    selected = variant or min(shapes_by_variant)
    shapes_by_id = shapes_by_variant[selected]
    if shapes_by_id.keys().isdisjoint(label_rows):
        raise MvpipeError(
            f"{listing.root} has the labels of SHREC'17, but none of its {selected} shapes. "
            f"Extract train_{selected}, val_{selected} and test_{selected} into it."
        )
    shapes = []
    for order, (name, (label, subclass, _, split)) in enumerate(label_rows.items()):
        path = f"{split}_{selected}/{name}.obj"
        shape = shapes_by_id.get(name) or listing.make_missing_shape(path, "SHREC'17")
        shape = shape._replace(id=name, label=label, split=split, subclass=subclass, order=order)
        shapes.append(shape)
    dataset.up, dataset.protocol, dataset.variant = "y", "shrec17", selected
    dataset.notes.append(f"ShapeNetCore55 (SHREC'17), {selected}.")
    if not variant and len(shapes_by_variant) > 1:
        dataset.notes.append("For the perturbed shapes, add :perturbed to the dataset's path.")
    dataset.shapes = list(shapes_by_id.values())  # the other variant does not count as skipped
    dataset.select_shapes(shapes)
    return True


def _read_label_rows(listing: Listing) -> dict[str, LabelRow]:
    """Return the rows by id, from `all.csv`, or else `train.csv`, `val.csv` and `test.csv`."""
    hint = "Use the published SHREC'17 label file."
    columns = {name: [name] for name in COLUMNS}
    label_rows: dict[str, LabelRow] = {}
    for source in _find_label_files(listing, "all") or _find_label_files(listing, *SPLITS):
        rows = parse_table(source.name, read_text(source), columns, COLUMNS[:3], hint).rows
        for line, (name, label, subclass, model, split) in rows:
            shape_id, split = name.zfill(6), (split or get_base_name(source.name)[:-4]).lower()
            if not (name + label + subclass).isdigit() or not (name and label and subclass):
                raise MvpipeError(f"{source.name}, line {line} has a non-numeric id. {hint}")
            if split not in SPLITS or shape_id in label_rows:
                raise MvpipeError(f"{source.name}, line {line}: bad split or duplicate id. {hint}")
            label_rows[shape_id] = LabelRow(label.zfill(8), subclass.zfill(8), model, split)
    return label_rows


def _find_label_files(listing: Listing, *stems: str) -> list[Source]:
    paths = [path for stem in stems for path in listing.find_metadata_files(f"{stem}.csv")[:1]]
    return [listing.files[path] for path in paths if _has_subclass_column(listing.files[path])]


def _has_subclass_column(source: Source) -> bool:
    """Distinguish SHREC'17's label file from another dataset's, which may be unreadable."""
    try:
        return b"subsynsetid" in source.read_bytes()[:1000].lower()
    except OSError:
        return False
