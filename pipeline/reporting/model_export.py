"""Exporting a model. Its files and metadata are allow-listed, so that it holds no local path."""

import os
import re
import shlex
import shutil
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args

from ...data.datasets import KNOWN_DATASETS
from ...data.store.artifact import Artifact, write_manifest
from ...data.store.manifest import BackboneReference, Failure, Manifest, Metadata, Scores, Step
from ...data.store.outputs import OUTPUTS_FILE
from ...features import BACKBONES, Backbone
from ...models.metadata import read_model_metadata
from ...models.registry import HEADS
from ..artifacts.backbones import BACKBONE_DIRECTORY, copy_backbone, load_backbone
from ..config import COMMANDS
from ..inference.geometry_cache import export_geometry
from ..options import format_flag
from .output_files import create_directory

COPIED_FILES = ("head.json", "head.safetensors", "head.py", OUTPUTS_FILE)
COPIED_MANIFEST_FIELDS = (
    *("kind", "id", "options", "upstream", "shape_count", "device", "versions", "created"),
    *("digest", "classes", "history", *Scores.model_fields),
)
COPIED_METADATA_FIELDS = (
    *("dataset", "protocol", "variant", "up", "up_given", "recipe", "missing_test"),
    *("precision", "engine_device", "engine"),
)
BUILT_IN_NAMES = {"demo", "dodecahedron", *KNOWN_DATASETS, *BACKBONES, *HEADS}
RING_OR_ID = re.compile(r"ring\d+|[0-9a-f]{12}")


def export_model(model: Artifact, path: Path, force: bool) -> None:
    backbone = load_backbone(model)
    if backbone.name not in BACKBONES:
        backbone = replace(backbone, name=backbone.architecture)
    with create_directory(path, force) as directory:
        for name in model.manifest.files.keys() & COPIED_FILES:
            shutil.copyfile(model.get_file(name), directory / name)
        # A repair note may quote the path of a texture.
        replace(model.table, repairs=[[]] * len(model.table)).save(directory)
        copy_backbone(backbone, directory / BACKBONE_DIRECTORY)
        export_geometry(model, directory)
        write_manifest(directory, _build_manifest(model, backbone))


def _build_manifest(model: Artifact, backbone: Backbone) -> Manifest:
    manifest, metadata, options = model.manifest, model.metadata, model.manifest.training
    assert options and metadata.backbone
    head, recipe = read_model_metadata(model.path)["head"], metadata.recipe
    training = f"{head}, seed {options.seed}" + ", refit" * options.refit
    summaries = {
        "views": f"{metadata.dataset}, {len(recipe.cameras)} views, {recipe.size} px",
        "backbones": f"{backbone.name}, fine-tuned",
        "features": f"{backbone.name}, {metadata.precision}",
        "models": f"{backbone.name}, end to end with {training}" if options.views else training,
    }
    steps = [
        Step(kind=s.kind, id=s.id, command=_rebuild_command(s.command), summary=summaries[s.kind])
        for s in metadata.steps
    ]
    identity = metadata.backbone.identity
    metadata = Metadata(
        **{name: getattr(metadata, name) for name in COPIED_METADATA_FIELDS},
        source="",
        head=head,
        steps=steps,
        backbone=BackboneReference(name=backbone.name, directory=None, identity=identity),
    )
    return Manifest(
        **{name: getattr(manifest, name) for name in COPIED_MANIFEST_FIELDS},
        metadata=metadata,
        failures=[Failure(id=f.id, error=f"{f.id} could not be read.") for f in manifest.failures],
    )


def _rebuild_command(command: str) -> str:
    """Keep the declared options, and a value that may be a path only if it is a built-in name."""
    _, name, *arguments = shlex.split(command)
    options = {format_flag(field.name): field for field in fields(COMMANDS[name])}
    words, remaining = ["mvpipe", name], iter(arguments)
    for word in remaining:
        if not (field := options.get(word)):
            words.append(_replace_path(word, "DATASET"))
        elif field.type is bool:
            words.append(word)
        elif os.PathLike[str] in get_args(field.type):
            words += [word, _replace_path(next(remaining), "FILE")]
        else:
            words += [word, next(remaining)]
    return shlex.join(words)


def _replace_path(value: str, placeholder: str) -> str:
    return value if value in BUILT_IN_NAMES or RING_OR_ID.fullmatch(value) else placeholder
