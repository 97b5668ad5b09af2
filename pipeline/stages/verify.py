"""`mvpipe verify`."""

from ...data.files import temporary_path
from ...data.store.artifact import Artifact
from ...data.store.workspace import Workspace
from ..artifacts.verification import Verification, verify_checksums
from ..config import VerifyConfig
from ..context import open_context
from ..extraction.verification import recompute_features
from ..options import stage
from ..progress import logger
from ..rendering.verification import recompute_views
from ..results import IncompleteError
from ..training.verification import recompute_training


@stage(VerifyConfig)
def verify(config: VerifyConfig) -> Verification:
    workspace = Workspace.open(config.workspace)
    if config.recompute:
        result = _recompute_artifact(config, workspace.find_artifact(config.recompute))
    else:
        result = verify_checksums(workspace)
    if result.problems:
        raise IncompleteError(f"{workspace.root} failed verification.", result)
    return result


def _recompute_artifact(config: VerifyConfig, artifact: Artifact) -> Verification:
    artifact.verify_files()
    manifest, training = artifact.manifest, artifact.manifest.training
    functions = {"views": recompute_views, "features": recompute_features}
    device = training.device if training else artifact.metadata.engine_device
    with open_context(config, device) as context, temporary_path(context.workspace.root) as path:
        if artifact.kind != "views" and context.executor.hardware != manifest.device:
            logger.warning(
                f"{artifact.id} was made on {manifest.device}, so its rounding may differ."
            )
        path.mkdir()
        is_equal = functions.get(artifact.kind, recompute_training)(context, artifact, path)
    problems = [f"{name} differs from what is stored." for name in is_equal if not is_equal[name]]
    unit = "files" if training else "shapes"
    return Verification(f"Recomputed {len(is_equal)} {unit} of {artifact.id}", problems)
