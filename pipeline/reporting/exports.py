"""Exporting views, descriptors and training curves in formats that other tools read."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...data.datasets.names import fold_name, get_base_name, split_suffix
from ...data.store.artifact import Artifact
from ...data.store.outputs import load_outputs
from ...data.store.table import ShapeTable
from ...data.store.views import Views
from ..execution.machine import count_cores
from ..progress import ProgressBar
from ..tables import write_csv
from .output_files import create_directory, create_file

UNSAFE_CHARACTER = re.compile(
    r'[\x00-\x1f%/\\:*?"<>|]|^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).', re.IGNORECASE
)
MAX_STEM_BYTES = 200  # file systems allow 255, including the suffix


def export_views(views: Views, path: Path, force: bool) -> None:
    """MVCNN and view-GCN sort `class/split/*.png` by name, and read V files for each shape."""
    from PIL import Image

    def write_shape(id: str, stem: Path) -> None:
        (directory / stem).parent.mkdir(parents=True, exist_ok=True)
        for number, view in enumerate(views[id], 1):
            file = directory / f"{stem}.obj.shaded_v{number:03}.png"
            Image.fromarray(view).save(file, compress_level=1)

    with (
        create_directory(path, force) as directory,
        ThreadPoolExecutor(count_cores()) as pool,
        ProgressBar("export", len(views)) as progress,
    ):
        for _ in pool.map(write_shape, views.table.ids, _list_view_stems(views.table)):
            progress.add_progress()


def export_descriptors(artifact: Artifact, path: Path, force: bool) -> None:
    """`path` is a .npy file or a directory."""
    table = artifact.table
    with ExitStack() as stack:
        if path.suffix.lower() == ".npy":
            array_path = stack.enter_context(create_file(path, force))
            ids_path = stack.enter_context(create_file(path.with_suffix(".csv"), force))
        else:
            directory = stack.enter_context(create_directory(path, force))
            array_path, ids_path = directory / "descriptors.npy", directory / "ids.csv"
        with array_path.open("wb") as file:
            np.save(file, load_outputs(artifact)["descriptors"])
        rows = zip(table.ids, table.labels, table.splits, strict=True)
        write_csv(
            ids_path, [{"id": id, "label": label, "split": split} for id, label, split in rows]
        )


def export_history(artifact: Artifact, path: Path, force: bool) -> None:
    from tensorboardX import SummaryWriter

    history = artifact.manifest.history
    with create_directory(path, force) as directory:
        with SummaryWriter(str(directory)) as writer:
            for entry in history:
                for key, value in entry.items():
                    if key != "epoch" and value is not None:
                        metric = key.removeprefix("validation_")
                        tag = f"{metric}/{'train' if metric == key else 'validation'}"
                        writer.add_scalar(tag, value, entry["epoch"])
        (events,) = directory.iterdir()
        events.rename(directory / f"events.out.tfevents.{artifact.id}")  # it had the host's name
        write_csv(directory / "history.csv", history)


def _list_view_stems(table: ShapeTable) -> list[Path]:
    """Return paths that are distinct on any file system. A directory would imply a label."""
    stems, used = [], set()
    for row, id in enumerate(table.ids):
        label = table.labels[row]
        directory = Path(_escape_name(label), table.splits[row]) if label else Path()
        stem = _escape_name(split_suffix(get_base_name(id))[0])
        while fold_name(str(directory / stem)) in used:
            stem += f".{row}"
        used.add(fold_name(str(directory / stem)))
        stems.append(directory / stem)
    return stems


def _escape_name(name: str) -> str:
    """Percent-encode what some file system does not allow in a name."""
    escaped = UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", name)
    return escaped.encode(errors="backslashreplace")[:MAX_STEM_BYTES].decode(errors="ignore")
