"""`mvpipe audit`."""

from ...data.store.workspace import Workspace
from ..artifacts.selection import select_artifact
from ..config import AuditConfig
from ..labelling.audit import DoubtfulLabel, find_doubtful_labels
from ..labelling.pool import load_pool
from ..options import stage
from ..progress import logger


@stage(AuditConfig)
def audit_labels(config: AuditConfig) -> list[DoubtfulLabel]:
    features = select_artifact(Workspace.open(config.workspace), "features", config.features)
    pool = load_pool(features, config.labels)
    results = find_doubtful_labels(pool, config.k)
    if len(pool.classes) < 2:
        logger.info("An audit needs two different labels. `mvpipe suggest` lists shapes to label.")
    elif not results:
        logger.info("No label is doubtful. -k N lists the N least certain ones.")
    return results
