"""`mvpipe suggest`."""

from ...data.store.workspace import Workspace
from ..artifacts.selection import select_artifact
from ..config import SuggestConfig
from ..labelling.pool import load_pool
from ..labelling.suggestion import Suggestion, suggest_parts
from ..options import stage
from ..progress import logger


@stage(SuggestConfig)
def suggest_shapes(config: SuggestConfig) -> list[Suggestion]:
    features = select_artifact(Workspace.open(config.workspace), "features", config.features)
    if not (suggestions := suggest_parts(load_pool(features, config.labels), config.k)):
        logger.info("Every shape has a label, or a copy with one. `mvpipe audit` checks them.")
    return suggestions
