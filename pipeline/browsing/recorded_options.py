"""Recovering the options of the stages that made a collection, from their recorded commands."""

import shlex
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from ...data.errors import MvpipeError
from ...data.files import atomic_write
from ...data.store.artifact import Artifact
from ...data.store.workspace import Workspace
from ...render import load_rig
from ..config import COMMANDS, RenderConfig
from ..inference.geometry_cache import get_dataset_location
from ..options import format_flag

# The inputs of a stage, and the options that describe another label file.
REPLACED_OPTIONS = {"views", "features", "labels", "label_level"} | {
    f"{name}_column" for name in ("path", "label", "split", "group")
}


def recover_options(artifact: Artifact) -> dict[str, Any]:
    """Return the arguments of the stage that made `artifact`, except `REPLACED_OPTIONS`.

    The result does not depend on the working directory, as the recorded command does.
    """
    metadata = artifact.metadata
    options = parse_command(metadata.steps[-1].command)
    if artifact.kind == "views":
        options["dataset"] = get_dataset_location(artifact)[0]
        if "rig" in options:
            options["rig"] = _recover_rig(artifact, options)
    if artifact.kind == "models":
        options["head"] = metadata.head
    if metadata.backbone and (artifact.kind == "features" or options.get("end_to_end")):
        directory = metadata.backbone.directory or ""
        is_copied = directory.startswith("weights/")
        root = Workspace.from_artifact(artifact).root
        options["backbone"] = root / directory if is_copied else metadata.backbone.name
    return {name: value for name, value in options.items() if name not in REPLACED_OPTIONS}


def parse_command(command: str) -> dict[str, Any]:
    """Invert `Config.format_command`. Values stay strings, which a stage converts."""
    _, name, *arguments = shlex.split(command)
    declarations = fields(COMMANDS[name])
    words, options = iter(arguments), {}
    options |= {field.name: next(words) for field in declarations if not field.kw_only}
    fields_by_flag = {format_flag(field.name): field for field in declarations}
    for flag in words:
        field = fields_by_flag[flag]
        if field.name == "set":
            key, _, value = next(words).partition("=")
            options.setdefault("set", {})[key] = value
        else:
            options[field.name] = True if field.type is bool else next(words)
    return options


def _recover_rig(views: Artifact, options: dict[str, Any]) -> str:
    """If a rig's file is gone or has changed, write the stored cameras to a new one."""
    cameras = views.metadata.recipe.cameras
    with suppress(MvpipeError):
        elevation = float(options.get("elevation", RenderConfig.elevation))
        if np.array_equal(load_rig(options["rig"], elevation), cameras):
            return options["rig"]
    path = Workspace.from_artifact(views).get_cache_path(cameras).with_suffix(".txt")
    with atomic_write(path) as temporary:
        temporary.write_text("".join(f"{x!r} {y!r} {z!r}\n" for x, y, z in cameras), "utf-8")
    return str(path)
