"""Parsing and normalisation of file and directory names."""

import unicodedata

from ..loading import MESH_SUFFIXES

SPLITS = ("train", "val", "test")
SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
SPLIT_NAMES = {split: split for split in SPLITS} | SPLIT_ALIASES


def split_suffix(name: str) -> tuple[str, str]:
    """Return the stem and the lower-case mesh suffix, which is empty for a name like `m6.5`."""
    stem, _, extension = name.rpartition(".")
    suffix = "." + extension.lower()
    return (stem, suffix) if stem and suffix in MESH_SUFFIXES else (name, "")


def get_base_name(name: str) -> str:
    return name.rpartition("/")[2]


def fold_name(name: str) -> str:
    """Return a comparison key for `name` that ignores letter case and Unicode normalisation."""
    return unicodedata.normalize("NFKC", name).casefold()
