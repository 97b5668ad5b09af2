"""Converting a new model's head while torch is loaded, so that its first query is fast too."""

from contextlib import suppress
from importlib.util import find_spec

from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...models.metadata import requires_code_execution
from ..context import Context
from ..execution.local_cluster import LocalCluster
from ..execution.worker import TaskContext
from ..results import StageResult


def convert_new_head(context: Context, result: StageResult) -> None:
    """Fill the cache of `CompiledHead` if queries on this machine will read it."""
    workspace, executor = context
    if result.cached or not isinstance(executor.cluster, LocalCluster) or executor.device != "cpu":
        return
    model = workspace.find_artifact(result.id, "models")
    if find_spec("openvino") and not requires_code_execution(model.path):
        with suppress(MvpipeError):  # the first query tries again, and reports the error
            executor.call(f"conversion of {model.id}", convert_head, model)


def convert_head(context: TaskContext, model: Artifact) -> None:
    """Reuse the subprocess that trained `model`."""
    assert model.manifest.training
    with context.acquire_process("train", model.manifest.training.threads) as process:
        process.call(_convert_head, model)


def _convert_head(model: Artifact) -> None:
    from ...models.classifier import Classifier
    from .compiled_head import CompiledHead

    CompiledHead(model, lambda: Classifier.load(model.path))
