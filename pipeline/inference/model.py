"""A trained model that classifies new meshes, and the unlabelled shapes of its dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.errors import MeshError, MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.features import open_features
from ...data.store.outputs import load_outputs
from ..artifacts.selection import get_parent_workspace
from ..config import PathLike, QueryOptions
from ..lineage import format_lineage
from ..progress import logger
from .embedder import Embedder, Embedding
from .queries import MeshLike, expand_argument, list_arguments
from .trust import require_trusted_code

if TYPE_CHECKING:
    from ...models.classifier import Classifier

TOP_COUNT = 5


@dataclass(frozen=True)
class Prediction:
    input: str
    label: str | None  # None if the mesh could not be read
    probability: float | None
    top: list[dict[str, Any]] = field(default_factory=list)  # label and probability, best first
    unsure: bool = False  # the training shapes give `label` little support
    error: str | None = None

    def to_rows(self) -> list[dict[str, Any]]:
        probability = "" if self.probability is None else round(self.probability, 3)
        note = self.error or "unsure: may be another class, or a new one" * self.unsure
        label = self.label or ""
        return [{"input": self.input, "label": label, "probability": probability, "note": note}]


def create_prediction(
    classes: Sequence[str], name: str, probabilities: np.ndarray, unsure: bool = False
) -> Prediction:
    indices = np.argsort(-probabilities, kind="stable")[:TOP_COUNT]
    top = [{"label": classes[i], "probability": float(probabilities[i])} for i in indices]
    return Prediction(name, **top[0], top=top, unsure=bool(unsure))


class Model:
    """Renders meshes and computes their features exactly as for the training shapes."""

    def __init__(self, artifact: Artifact, options: QueryOptions) -> None:
        artifact.get_file("head.json")
        require_trusted_code(artifact, options)
        self.artifact, self.classes = artifact, artifact.manifest.classes
        self._embedder = Embedder(artifact, replace(options, trust_code=True))

    @property
    def classifier(self) -> "Classifier":
        return self._embedder.classifier

    def classify(self, mesh: MeshLike) -> Prediction:
        """Classify a file or a `trimesh.Trimesh`. Raise MeshError if it cannot be read."""
        return self._convert_embedding(*self._embed_mesh(mesh))

    def embed(self, mesh: MeshLike) -> np.ndarray:
        """Return the unit-length descriptor of a file or a `trimesh.Trimesh`."""
        return self._embed_mesh(mesh)[1].descriptors[0]

    def classify_all(self, meshes: MeshLike | Iterable[MeshLike]) -> list[Prediction]:
        """Also accept directories and zips. A mesh that cannot be read gets an `error`."""
        queries = [query for item in list_arguments(meshes) for query in expand_argument(item)]
        pairs = zip(queries, self._embedder.embed_queries(queries), strict=True)
        return [self._convert_embedding(query.name, result) for query, result in pairs]

    def classify_unlabelled(self, workspace: PathLike | None = None) -> list[Prediction]:
        """Classify the dataset's unlabelled shapes from their stored features."""
        features = _find_newer_features(self.artifact, workspace)
        table = (features or self.artifact).table
        if not len(rows := np.flatnonzero(np.array(table.labels) == "")):
            logger.info("Every shape of the dataset has a label.")
            return []
        if features:
            outputs = self.classifier.apply(open_features(features), rows)
            probabilities, unsure = outputs.probabilities, outputs.unsure
        else:
            stored = load_outputs(self.artifact)
            probabilities, unsure = stored["probabilities"][rows], stored["unsure"][rows]
        ids = [table.ids[row] for row in rows]
        return list(map(partial(create_prediction, self.classes), ids, probabilities, unsure))

    def close(self) -> None:
        """Kill the rendering subprocesses now, and not when the model is garbage-collected."""
        self._embedder.terminate_processes()

    def _embed_mesh(self, mesh: MeshLike) -> tuple[str, Embedding]:
        queries = [query for item in list_arguments(mesh) for query in expand_argument(item)]
        if len(queries) != 1:
            raise MvpipeError(f"This takes one mesh, not {len(queries)}. Use `classify_all`.")
        (result,) = self._embedder.embed_queries(queries)
        if isinstance(result, MeshError):
            raise MeshError(str(result))  # raising `result` would put this frame in a cycle
        return queries[0].name, result

    def _convert_embedding(self, name: str, result: Embedding | MeshError) -> Prediction:
        if isinstance(result, MeshError):
            logger.info(f"Failed: {result}")
            return Prediction(name, None, None, error=str(result))
        assert result.probabilities is not None and result.unsure is not None
        return create_prediction(self.classes, name, result.probabilities[0], result.unsure[0])


def _find_newer_features(model: Artifact, workspace: PathLike | None) -> Artifact | None:
    """Return the latest features if `model` can read them: they may hold newly added shapes."""
    try:
        features = get_parent_workspace(model, workspace).find_artifact(None, "features")
    except MvpipeError:
        return None
    if features.id == model.manifest.upstream:
        return None
    is_frozen = model.manifest.training and model.manifest.training.features
    if not is_frozen or _get_feature_identity(features) != _get_feature_identity(model):
        logger.info(
            f"The latest features, {features.id}, were not made as the model's were, so these are "
            "the shapes that its dataset had at training. To label others, name their files."
        )
        return None
    logger.info(f"Using features {features.id}: {format_lineage(features)}")
    return features


def _get_feature_identity(artifact: Artifact) -> object:
    """Ignore the renderer's version, as `classify` does."""
    metadata = artifact.metadata
    recipe = metadata.recipe.replace(version=0).to_json()
    return recipe, metadata.backbone and metadata.backbone.identity, metadata.precision
