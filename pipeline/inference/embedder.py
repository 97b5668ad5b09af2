"""From queries to descriptors, with the rendering options, backbone and head of an artifact."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...data.errors import MeshError, MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.outputs import load_outputs
from ...features import (
    Engine,
    create_engine_spec,
    describe_hardware,
    is_prepared,
    open_engine,
    resolve_device,
)
from ...features.spec import select_int8_engine
from ...models.metadata import requires_code_execution
from ...models.retrieval import compute_mean_descriptors
from ..artifacts.backbones import load_backbone
from ..config import QueryOptions
from ..execution.machine import count_cores
from ..extraction.tasks import compile_backbone, compute_features
from ..progress import ProgressBar, logger
from .queries import Query
from .renderer import QueryRenderer, QuerySettings
from .trust import require_trusted_code

if TYPE_CHECKING:
    from ...models.classifier import Classifier
    from .compiled_head import CompiledHead

MAX_QUEUED_QUERIES = 32


class Embedding(NamedTuple):
    """Each array has a row for each up axis that the query was rendered with."""

    dimensions: list[float]
    thumbnails: np.ndarray | None
    descriptors: np.ndarray
    probabilities: np.ndarray | None = None  # this and `unsure` need a model
    unsure: np.ndarray | None = None


class Embedder:
    """`artifact` is a model or features. Everything is loaded at the first call, and then kept."""

    def __init__(self, artifact: Artifact, options: QueryOptions) -> None:
        self.artifact, self._options = artifact, options
        self.metadata = artifact.metadata
        if options.up:
            self.metadata = self.metadata.replace(up=options.up, up_given=True)
        self._lock = threading.RLock()

    def embed_queries(
        self,
        queries: Sequence[Query],
        other_up_axes: Sequence[str] = (),
        thumbnail_view: int | None = None,
    ) -> list[Embedding | MeshError]:
        if queries and self.metadata.recipe.driver == "images":
            raise MvpipeError(
                f"{self.artifact.id} was made from pre-rendered views, and mvpipe cannot render a "
                "mesh as their renderer did. Add views of the shape to the dataset instead."
            )
        settings = QuerySettings(self.metadata, self._options.timeout, other_up_axes)
        with self._lock:
            try:
                return self._embed_queries(queries, settings, thumbnail_view) if queries else []
            except BaseException:
                self.terminate_processes()
                raise

    def encode_views(self, views: np.ndarray) -> np.ndarray:
        """Map uint8 `views` to (n, D) features, with the engine that mesh queries use."""
        with self._lock:
            return self._engine(views)

    def terminate_processes(self) -> None:
        """A later call starts new subprocesses."""
        if renderer := vars(self).pop("_renderer", None):
            renderer.close()

    @cached_property
    def classifier(self) -> "Classifier":
        self.artifact.get_file("head.json")  # it holds the checksums of the head's other files
        require_trusted_code(self.artifact, self._options)
        from ...models.classifier import Classifier

        return Classifier.load(self.artifact.path, trust_code=True)

    def _embed_queries(
        self, queries: Sequence[Query], settings: QuerySettings, thumbnail_view: int | None
    ) -> list[Embedding | MeshError]:
        """Process queries as they finish rendering, so that a slow one delays no other."""
        futures = ((self._renderer.submit(query, settings), i) for i, query in enumerate(queries))
        pending = dict(islice(futures, MAX_QUEUED_QUERIES + count_cores()))
        head, engine = self._compiled_head, self._engine  # these load while the subprocesses start
        results: dict[int, Embedding | MeshError] = {}
        with ProgressBar("embed", len(queries)) as progress:
            while pending:
                done = wait(pending, return_when=FIRST_COMPLETED).done
                batch = {pending.pop(future): future.result() for future in done}
                pending.update(islice(futures, len(done)))
                results |= {i: item for i, item in batch.items() if isinstance(item, MeshError)}
                rendered = {i: item for i, item in batch.items() if not isinstance(item, MeshError)}
                features = _compute_features(engine, [views for views, _ in rendered.values()])
                # One query at a time: a head's rounding must not depend on the other queries.
                for (i, (views, dimensions)), rows in zip(rendered.items(), features, strict=True):
                    views = self.metadata.recipe.select_shaded_views(views)
                    thumbnails = None if thumbnail_view is None else views[:, thumbnail_view].copy()
                    results[i] = Embedding(dimensions, thumbnails, *self._apply_head(head, rows))
                if pending:
                    progress.add_progress(len(done))
        return [results[index] for index in range(len(queries))]

    def _apply_head(self, head: "CompiledHead | None", features: np.ndarray) -> tuple[Any, ...]:
        if self.artifact.kind == "features":
            return compute_mean_descriptors(features, self._centre)[:1]
        if outputs := head and head.try_apply(features):
            return outputs
        predictions = self.classifier.apply(features)
        return predictions.descriptors, predictions.probabilities, predictions.unsure

    @cached_property
    def _centre(self) -> np.ndarray:
        return load_outputs(self.artifact)["centre"]

    @cached_property
    def _compiled_head(self) -> "CompiledHead | None":
        if self.artifact.kind == "features":
            return None
        if requires_code_execution(self.artifact.path) or self._engine.spec.engine == "torch":
            _ = self.classifier
            return None
        from .compiled_head import CompiledHead

        return CompiledHead(self.artifact, lambda: self.classifier)

    @cached_property
    def _renderer(self) -> QueryRenderer:
        return QueryRenderer(max(2, count_cores()))  # with one, a slow mesh would block the others

    @cached_property
    def _engine(self) -> Engine:
        """The engine that made the artifact, or fp32 if that engine cannot run here."""
        recipe, precision = self.metadata.recipe, self.metadata.precision or "fp32"
        original_device = self.metadata.engine_device
        device = "cpu" if original_device == "cpu" else resolve_device("auto")[0]
        if device != original_device or (precision == "int8" and not find_spec("openvino")):
            origin = f"{self.artifact.id} was made in {precision} on {original_device}"
            logger.info(f"{origin}. Here it runs in fp32.")
            precision = "fp32"
        backbone = load_backbone(self.artifact)
        spec = create_engine_spec(
            backbone,
            size=recipe.size,
            colour=recipe.colour,
            device=device,
            precision=precision,
            int8_engine=select_int8_engine(describe_hardware("cpu"), self.metadata.engine),
        )
        if not is_prepared(spec):
            logger.info(f"Compiling {backbone.name} in {precision}, once.")
            compile_backbone(spec)
        return open_engine(spec, count_cores())


def _compute_features(engine: Engine, views: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Use one call for all of `views`, so that the engine's batches are full."""
    if not views:
        return []
    features = compute_features(engine, np.concatenate(views))
    return np.split(features, np.cumsum([len(array) for array in views])[:-1])
