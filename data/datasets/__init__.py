"""Dataset readers: directories, zips, label files, benchmarks, view images and the demo set."""

from .dataset import Dataset, Shape
from .demo import demo_meshes, write_off
from .download import KNOWN_DATASETS, MODELNET_LICENCE, download_dataset, find_known_dataset
from .images import load_images
from .labels import LabelFile
from .opening import list_meshes, open_dataset
from .splits import assign_splits

__all__ = [
    "KNOWN_DATASETS",
    "MODELNET_LICENCE",
    "Dataset",
    "LabelFile",
    "Shape",
    "assign_splits",
    "demo_meshes",
    "download_dataset",
    "find_known_dataset",
    "list_meshes",
    "load_images",
    "open_dataset",
    "write_off",
]
