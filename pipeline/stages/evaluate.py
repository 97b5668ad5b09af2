"""`mvpipe evaluate`."""

import time
from pathlib import Path
from typing import Any

from ...data.errors import MvpipeError
from ...data.files import atomic_write, hash_json, remove_path, write_json
from ...data.store.workspace import Workspace
from ..artifacts.selection import select_descriptor_source, select_model
from ..config import EvaluateConfig
from ..evaluation.outputs import ShapeOutputs
from ..evaluation.protocols import Evaluation, ProtocolResult, evaluate_full_ranking, evaluate_shrec
from ..options import stage
from ..progress import logger
from ..results import StageResult, compute_accuracy_interval


@stage(EvaluateConfig)
def evaluate(config: EvaluateConfig) -> Evaluation:
    start_time = time.perf_counter()
    artifact = select_descriptor_source(config.workspace, config.model, config.features)
    protocol, table = config.protocol or artifact.metadata.protocol, artifact.table
    if protocol != "shrec17" and (config.rerank_model or config.threshold is not None):
        raise MvpipeError("--rerank-model and --threshold go with --protocol shrec17.")
    if not len(table.get_rows("test")) and not (table.folds and protocol == "modelnet"):
        raise MvpipeError(
            f"{artifact.metadata.dataset} has no labelled test shapes to score by {protocol}. Put "
            "its meshes in CLASS/train and CLASS/test, or render it with --labels FILE.csv."
        )
    reranker = select_model(config.workspace, config.rerank_model) if config.rerank_model else None
    if reranker and reranker.id == artifact.id and config.model is None:
        raise MvpipeError(
            f"The latest model is the re-ranker, {reranker.id}. "
            "Name the one to score with --model or --features."
        )
    outputs = ShapeOutputs.load(artifact)
    if protocol == "shrec17":
        result = evaluate_shrec(outputs, reranker and ShapeOutputs.load(reranker), config.threshold)
    else:
        result = evaluate_full_ranking(outputs, protocol)
    if table.folds and not result.scores.metrics:
        raise MvpipeError(
            f"The backbone of {artifact.id} was trained on the labelled shapes, so none is left to "
            "score. Give the dataset a test split, or use a backbone that was not fine-tuned."
        )

    evaluation_id = hash_json([artifact.id, protocol, reranker and reranker.id, config.threshold])
    summary = dict(result.scores) | {"ranges": result.ranges, "threshold": result.threshold}
    path = _write_files(config, evaluation_id[:12], result, summary)
    fields: dict[str, Any] = vars(StageResult.from_artifact(artifact, start_time, cached=False))
    fields |= {"stage": "evaluate", "id": evaluation_id[:12], "digest": hash_json(summary)}
    fields |= {"path": path, "accuracy_interval": compute_accuracy_interval(result.scores)}
    return Evaluation(**fields | summary, protocol=protocol)


def _write_files(
    config: EvaluateConfig, evaluation_id: str, result: ProtocolResult, summary: dict[str, Any]
) -> Path | None:
    """Return None if the workspace cannot be written to."""
    try:
        path = Workspace.open(config.workspace, create=True).get_evaluation_directory(evaluation_id)
        with atomic_write(path) as directory:
            write_json(directory / "scores.json", summary, indent=1)
            for name, write in result.writers.items():
                write(directory / name)
            remove_path(path)
    except OSError as error:
        logger.warning(f"The result files were not written to the workspace: {error.strerror}.")
        return None
    return path
