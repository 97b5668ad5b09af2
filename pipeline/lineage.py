"""Provenance: building a manifest from its upstream one, and explaining why a stage reruns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ..data.errors import MvpipeError
from ..data.store.artifact import Artifact
from ..data.store.manifest import (
    STAGE_BY_KIND,
    Kind,
    Manifest,
    Metadata,
    Options,
    Step,
    compute_artifact_id,
)
from ..data.store.workspace import Workspace
from .progress import logger

LIBRARIES = ("mvpipe", "numpy", "numba", "trimesh", "h5py", "torch", "timm", "openvino", "nncf")
OMITTED_DEFAULTS = {"maps": False}  # options that are stored only if they have another value


@cache
def get_versions(libraries: tuple[str, ...] = LIBRARIES) -> dict[str, str]:
    from importlib.metadata import PackageNotFoundError, version

    versions = {}
    for library in libraries:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def build_manifest(
    kind: Kind, options: Options, metadata: Metadata, command: str, summary: str, **fields: Any
) -> Manifest:
    """Append the step that creates this artifact to those in `metadata`."""
    artifact_id = compute_artifact_id(kind, options)
    step = Step(kind=kind, id=artifact_id, command=command, summary=summary)
    steps = {step.id: step for step in [*metadata.steps, step]}
    metadata = metadata.replace(steps=list(steps.values()))
    return Manifest(
        kind=kind,
        id=artifact_id,
        options=options,
        metadata=metadata,
        versions=get_versions(),
        **fields,
    )


def get_inherited_fields(upstream: Artifact) -> dict[str, Any]:
    manifest = upstream.manifest
    return {
        "upstream": upstream.id,
        "shape_count": manifest.shape_count,
        "failures": manifest.failures,
    }


def format_lineage(artifact: Artifact) -> str:
    return " > ".join(step.summary for step in artifact.metadata.steps)


def explain_rerun(
    workspace: Workspace, kind: Kind, options: Mapping[str, Any], fallbacks: Sequence[str] = ()
) -> None:
    """Log how `options` differ from those of the latest artifact of `kind`, or else `fallbacks`."""
    reasons = [f"there are no {kind} yet"]
    if latest_id := workspace.get_latest(kind).id:
        reasons = [f"{kind} {latest_id} cannot be read"]
        with suppress(MvpipeError):
            previous = workspace.find_artifact(latest_id, kind).manifest.options.to_json()
            reasons = list(_list_differences(previous, options)) or fallbacks
    explanation = "; ".join(reasons[:4]) or "its stored result is missing or damaged"
    logger.info(f"{STAGE_BY_KIND[kind]}: {explanation}.")


def _list_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    defaults = {key: value for key, value in OMITTED_DEFAULTS.items() if key in old}
    for key, value in {**defaults, **new}.items():
        previous = old.get(key, OMITTED_DEFAULTS.get(key, value))
        if isinstance(value, Mapping) and isinstance(previous, Mapping):
            yield from _list_differences(previous, value)
        elif previous != value:
            is_short = isinstance(value, str | int | float) and len(str(value)) < 24
            detail = f" from {previous} to {value}" if is_short else ""
            yield f"{key.replace('_', ' ')} changed{detail}"
