"""Resolution of a dataset name or path to its shapes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from ..errors import MvpipeError
from ..loading import MESH_SUFFIXES, require_readers
from ..messages import format_count, format_names
from ..source import Source
from .dataset import Dataset, Shape
from .demo import ensure_demo_directory
from .directories import describe_label_level, label_by_directory, label_by_level
from .download import KNOWN_DATASETS, ProgressCallback, fetch_known_dataset, find_known_dataset
from .labels import LabelFile, apply_labels
from .listing import Listing, list_files
from .names import fold_name, get_base_name, split_suffix
from .psb import read_psb
from .shapenet import SHREC17_DIRECTORIES, VARIANTS, read_shapenet, read_shrec17
from .views import group_view_images

CAD_FORMATS = "3dm amf catpart f3d fcstd iges igs ipt prt skp sldasm sldprt x_t"
SCENE_FORMATS = "3ds blend fbx max usd usda usdc usdz vtk vtp wrl x3d"
UNSUPPORTED = frozenset(f"{CAD_FORMATS} {SCENE_FORMATS}".split())  # reported in a note


def open_dataset(
    name: str | os.PathLike[str],
    *,
    labels: LabelFile | None = None,
    progress: ProgressCallback | None = None,
) -> Dataset:
    """List `demo`, a known dataset, a directory, a zip or one mesh, without reading any mesh.

    An existing path takes precedence over a name. `PATH:perturbed` selects that SHREC'17 variant.
    """
    name, variant = os.fspath(name), ""
    prefix, _, suffix = name.rpartition(":")
    if suffix in VARIANTS and not Path(name).exists():
        name, variant = prefix, suffix
    dataset_name, path, notes = _resolve_dataset(name, progress)
    listing = list_files(path)
    meshes, suffixes = _select_meshes(listing)
    require_readers(suffixes)
    shapes, view_notes = (label_by_directory(meshes), []) if meshes else group_view_images(listing)
    if not shapes:
        raise _make_empty_error(path, listing, ", or numbered view images such as chair_001.png")

    notes += listing.notes + view_notes + _describe_unsupported_files(listing, meshes)
    dataset = Dataset(dataset_name, listing.root, shapes, notes=notes)
    if not (read_shapenet(dataset, listing) or read_shrec17(dataset, listing, variant)):
        read_psb(dataset, listing)
    if variant and variant != dataset.variant:
        raise MvpipeError(f"Only SHREC'17 has variants, and {path} is not it. Remove :{variant}.")
    labels = labels or LabelFile()
    dataset.shapes, label_notes = apply_labels(dataset.shapes, listing, labels)
    if not SHREC17_DIRECTORIES.isdisjoint(shape.label for shape in dataset.shapes):
        raise MvpipeError(f"{path} has SHREC'17's directories, but no all.csv. Add that file.")
    has_directory_labels = dataset.shapes is shapes  # no benchmark or label file replaced them
    if has_directory_labels and labels.level:
        dataset.shapes, label_notes = label_by_level(shapes, labels.level)
    elif has_directory_labels:
        label_notes = describe_label_level(shapes)
    elif labels.level:
        origin = (labels.path or "its labels.csv") if label_notes else "its benchmark"
        raise MvpipeError(
            f"--label-level {labels.level} takes labels from directories, but {path} takes them "
            f"from {origin}. Omit --label-level."
        )
    dataset.notes += label_notes + _describe_labels(dataset.shapes)
    return dataset


def list_meshes(paths: Iterable[str | os.PathLike[str]]) -> list[tuple[str, Source]]:
    """Return (display name, source) for each file in `paths`, expanding directories and zips.

    A file is listed even if it is missing or is not a mesh, so that loading reports the error.
    """
    sources = []
    for argument in (os.fspath(path) for path in paths):
        path = Path(argument).expanduser().absolute()
        if path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip"):
            listing = list_files(path)
            meshes, suffixes = _select_meshes(listing)
            if not meshes:
                raise _make_empty_error(path, listing)
            require_readers(suffixes)
            prefix = Path(argument).as_posix().rstrip("/")
            sources += [(f"{prefix}/{name}", source) for name, source in meshes.items()]
        else:
            sources.append((argument, Source(str(path.parent), path.name)))
    return sources


def _resolve_dataset(name: str, progress: ProgressCallback | None) -> tuple[str, Path, list[str]]:
    """Return the dataset's name, its directory or file, and notes."""
    path = Path(name).expanduser()
    if name and path.exists():
        return path.resolve().name if path.is_dir() else path.stem, path, []
    if name.lower() == "demo":
        return "demo", ensure_demo_directory(), []
    if known_name := find_known_dataset(name):
        return known_name, *fetch_known_dataset(known_name, progress)
    names = {known_name.lower(): known_name for known_name in ("demo", *KNOWN_DATASETS)}
    closest = get_close_matches(name.lower(), names, n=1, cutoff=0.7)
    hint = f" Did you mean {names[closest[0]]!r}?" if closest else ""
    raise MvpipeError(
        f"There is no directory or file {name!r}.{hint} "
        f"Pass a directory, a zip, a mesh, or one of: {', '.join(names.values())}."
    )


def _select_meshes(listing: Listing) -> tuple[dict[str, Source], set[str]]:
    """Return the mesh files of `listing`, and the set of their suffixes."""
    suffixes = {name: suffix for name in listing.files if (suffix := split_suffix(name)[1])}
    return {name: listing.files[name] for name in suffixes}, set(suffixes.values())


def _describe_unsupported_files(listing: Listing, meshes: Iterable[str]) -> list[str]:
    """Return a note on 3D files with no reader, except those with the same stem as a mesh."""
    names = [name for name in listing.files if name.rpartition(".")[2].lower() in UNSUPPORTED]
    mesh_stems = {split_suffix(name)[0] for name in meshes} if names else set()
    if not (names := [name for name in names if name.rpartition(".")[0] not in mesh_stems]):
        return []
    note = f"Skipped {format_count(len(names), 'file')} in unsupported formats"
    return [f"{note}: {format_names(names)}. Export as STEP, STL or GLB."]


def _make_empty_error(path: Path, listing: Listing, alternative: str = "") -> MvpipeError:
    counts = Counter(get_base_name(name).rpartition(".")[2].lower() for name in listing.files)
    contents = format_names([f"{count:,} {suffix}" for suffix, count in counts.most_common()])
    cause = f"Found no shapes in {path}, which contains {contents or 'no files'}."
    hint = f"Expected meshes ({', '.join(sorted(MESH_SUFFIXES))}){alternative}."
    return MvpipeError(" ".join([cause, *listing.notes, hint]))


def _describe_labels(shapes: list[Shape]) -> list[str]:
    class_sizes = Counter(shape.label for shape in shapes)
    notes = []
    if (unlabelled_count := class_sizes.pop("", 0)) and class_sizes:
        notes.append(f"Training excludes {format_count(unlabelled_count, 'unlabelled shape')}.")
    spellings = defaultdict(list)
    for label in class_sizes:
        spellings[fold_name(label).rstrip(".")].append(label)
    if similar := [" and ".join(labels) for labels in spellings.values() if len(labels) > 1]:
        notes.append(f"Separate classes have nearly identical labels: {format_names(similar)}.")
    return notes
