"""Deciding whether a model's head.py may be executed."""

from contextlib import suppress
from pathlib import Path

from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.workspace import Workspace
from ...models.metadata import read_model_metadata, requires_code_execution
from ..config import InferenceOptions

CODE_FILE = "head.py"


def require_trusted_code(model: Artifact, options: InferenceOptions) -> None:
    """Accept a built-in head, `trust_code`, or code that the user's workspace has trained.

    The workspace that contains `model` does not count, since it may have come with the model.
    """
    if options.trust_code or not requires_code_execution(model.path):
        return
    code = _read_code(model.path)
    with suppress(MvpipeError):
        workspace = Workspace.open(options.workspace)
        for model_id in workspace.list_ids("models"):
            with suppress(MvpipeError, OSError):
                if _read_code(workspace.find_artifact(model_id, "models").path) == code:
                    return
    raise MvpipeError(
        f"This model would execute {model.path / CODE_FILE}, which this workspace did not train. "
        "Read that file, and add --trust-code (in Python, trust_code=True) if you trust it."
    )


def _read_code(directory: Path) -> tuple[bytes, str]:
    """Return the bytes, as checksums are not cryptographic, and the anchor of relative imports."""
    return (directory / CODE_FILE).read_bytes(), read_model_metadata(directory)["package"]
