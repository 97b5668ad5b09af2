"""Classifying shapes among given class names with CLIP, without training."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ...data.errors import MeshError, MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.features import open_shaded_features
from ...data.store.manifest import BackboneReference, Manifest, Metadata, ViewRecipe
from ...data.store.workspace import Workspace
from ...features import Backbone, create_engine_spec, resolve_backbone
from ...features.registry import DEFAULT_CLIP
from ...render import RenderOptions, load_rig
from ..artifacts.backbones import load_backbone
from ..artifacts.selection import find_text_features
from ..config import PredictConfig
from ..progress import logger
from .embedder import Embedder
from .model import Prediction, create_prediction
from .prompts import PromptEncoder
from .queries import MeshLike, expand_argument
from .view_index import normalise_vectors

# Four views, 30° off the axes, are as accurate as eight and more accurate than `ring6`.
RENDER_OPTIONS = RenderOptions(tuple(map(tuple, load_rig("ring12")[1::3])))
LOGIT_SCALE = 100  # CLIP's learned inverse temperature


def parse_classes(classes: Sequence[str] | str) -> list[str]:
    """Split at commas, and drop blank and repeated names."""
    joined = classes if isinstance(classes, str) else ",".join(classes)
    names = list(dict.fromkeys(filter(None, map(str.strip, joined.split(",")))))
    if len(names) < 2:
        raise MvpipeError(f"--classes is {joined!r}. Give two or more names, as in chair,table.")
    return names


def classify_meshes(
    meshes: Sequence[MeshLike], classes: Sequence[str], config: PredictConfig
) -> list[Prediction]:
    name = config.backbone or DEFAULT_CLIP
    backbone = resolve_backbone(name)
    if not backbone.text_model:
        raise MvpipeError(f"--backbone {name} has no text encoder. Use {DEFAULT_CLIP}.")
    queries = [query for mesh in meshes for query in expand_argument(mesh)]
    embedder = _FeatureEmbedder(_describe_features(backbone, name), config)
    try:
        embeddings = embedder.embed_queries(queries)
    finally:
        embedder.terminate_processes()
    prompts, predictions = PromptEncoder(backbone).encode_names(classes), []
    for query, result in zip(queries, embeddings, strict=True):
        if isinstance(result, MeshError):
            logger.info(f"Failed: {result}")
            predictions.append(Prediction(query.name, None, None, error=str(result)))
        else:
            predictions.append(_classify_shape(query.name, result.descriptors[0], prompts, classes))
    return predictions


def classify_unlabelled(classes: Sequence[str], config: PredictConfig) -> list[Prediction]:
    """Classify the dataset's unlabelled shapes from their stored CLIP features."""
    artifact = find_text_features(Workspace.open(config.workspace), config.backbone)
    if artifact is None:
        raise MvpipeError(
            "--classes with --unlabelled needs CLIP features of the dataset. "
            f"Run `mvpipe extract --backbone {config.backbone or DEFAULT_CLIP}`."
        )
    table = artifact.table
    if not (rows := [row for row, label in enumerate(table.labels) if not label]):
        logger.info("Every shape of the dataset has a label.")
        return []
    features = open_shaded_features(artifact)
    prompts = PromptEncoder(load_backbone(artifact)).encode_names(classes)
    return [_classify_shape(table.ids[row], features[row], prompts, classes) for row in rows]


def compute_probabilities(features: np.ndarray, prompts: np.ndarray) -> np.ndarray:
    """Map one shape's (V, D) `features` and (C, D) `prompts` to (C,) probabilities."""
    from scipy.special import entr, softmax

    logits = LOGIT_SCALE * normalise_vectors(features) @ prompts.T  # (V, C)
    weights = softmax(-entr(softmax(logits, 1)).sum(1))  # a view with low entropy counts more
    return softmax(weights @ logits)


def _classify_shape(
    name: str, features: np.ndarray, prompts: np.ndarray, classes: Sequence[str]
) -> Prediction:
    return create_prediction(classes, name, compute_probabilities(features, prompts))


class _FeatureEmbedder(Embedder):
    """Its `descriptors` are the features of each view."""

    def _apply_head(self, head: object, features: np.ndarray) -> tuple[Any, ...]:
        return (features,)


def _describe_features(backbone: Backbone, name: str) -> Artifact:
    """Return an artifact without files, with the metadata that `extract` would record."""
    options = RENDER_OPTIONS
    spec = create_engine_spec(backbone, size=options.size, colour=options.colour)
    metadata = Metadata(
        dataset="",
        source="",
        protocol="modelnet",
        variant="",
        up="z",
        up_given=False,
        recipe=ViewRecipe(version=0, driver=options.renderer, **asdict(options)),
        backbone=BackboneReference(name=name, directory=None, identity=backbone.identity),
        precision=spec.precision,
        engine_device=spec.device,
    )
    manifest = Manifest.model_construct(kind="features", id=name, metadata=metadata)
    return Artifact(backbone.directory, manifest)
