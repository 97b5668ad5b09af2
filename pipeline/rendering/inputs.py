"""Resolving the options of `render` to a dataset and a recipe, before any work starts."""

import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from ...data.datasets import Dataset, LabelFile, open_dataset
from ...data.errors import MvpipeError
from ...data.store.manifest import Metadata, ViewRecipe
from ...render import RenderOptions, load_rig
from ...render.options import NO_MAPS_ADVICE
from ..config import PathLike, RenderConfig
from ..progress import ProgressBar, logger

VERSION = 2  # increment with any change to the readers or renderers that changes a row


class RenderInput(NamedTuple):
    config: RenderConfig
    dataset: Dataset
    metadata: Metadata  # for OpenGL, `recipe.driver` is "gl" until a worker names the driver
    summary: str


def resolve_render_input(config: RenderConfig) -> RenderInput:
    rig = os.fspath(config.rig)
    cameras = load_rig(rig, config.elevation)
    columns = config.path_column, config.label_column, config.split_column, config.group_column
    label_path = os.fspath(config.labels) if config.labels else None
    label_file = LabelFile(label_path, *columns, config.label_level)
    with ProgressBar("download", unit="B", unit_scale=True) as progress:
        dataset = open_dataset(config.dataset, labels=label_file, progress=progress.set_progress)
    for note in dataset.notes:
        logger.info(note)

    values: dict[str, Any] = {
        f.name: getattr(config, f.name, cameras) for f in fields(RenderOptions)
    }
    driver = config.renderer
    if image_count := max(len(shape.images) for shape in dataset.shapes):
        if config.maps:
            raise MvpipeError(
                f"--maps needs meshes, but {dataset.name} holds images. {NO_MAPS_ADVICE}"
            )
        rig, driver = _select_image_rig(rig, len(cameras), image_count), "images"
        values = {"cameras": load_rig(rig, config.elevation), "size": config.size}
    recipe = asdict(RenderOptions(**values)) | {"colour": config.colour, "driver": driver}
    if not config.maps:  # the recipe's hash names the cache, in which existing rows must be found
        del recipe["maps"]
    metadata = Metadata(
        dataset=dataset.name,
        source=_make_absolute(config.dataset, dataset.variant),
        labels=_serialise_label_file(label_file),
        protocol=dataset.protocol,
        variant=dataset.variant,
        up=config.up or dataset.up,
        up_given=config.up is not None,
        recipe=ViewRecipe(version=VERSION, **recipe),
    )
    summary = f"{dataset.name}, {Path(rig).name}, {config.size} px" + ", maps" * config.maps
    return RenderInput(config, dataset, metadata, summary)


def _serialise_label_file(label_file: LabelFile) -> dict[str, Any]:
    """Omit an unset level, since the result is hashed into the name of a series of renders."""
    options = asdict(label_file) | {"path": label_file.path and _make_absolute(label_file.path)}
    return {key: value for key, value in options.items() if value or key != "level"}


def _make_absolute(name: PathLike, variant: str = "") -> str:
    """Leave a name such as "demo", which is not a path, unchanged."""
    name = os.fspath(name)
    path = Path(name).expanduser()
    is_path = path.exists() or (variant and name.endswith(f":{variant}"))
    return os.path.abspath(path) if is_path else name  # noqa: PTH100  (it also resolves "..")


def _select_image_rig(rig: str, camera_count: int, image_count: int) -> str:
    if camera_count == image_count:
        return rig
    if rig != RenderConfig.rig:
        raise MvpipeError(
            f"Each shape has {image_count} images, but {rig} has {camera_count} cameras."
        )
    rig = "dodecahedron" if image_count == 20 else f"ring{image_count}"
    logger.info(
        f"Assuming that each shape's {image_count} images are from {rig}. --rig changes it."
    )
    return rig
