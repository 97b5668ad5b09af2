"""`mvpipe download`."""

from pathlib import Path

from ...data.datasets import KNOWN_DATASETS, MODELNET_LICENCE, download_dataset, find_known_dataset
from ...data.errors import make_choice_error
from ...features import resolve_backbone
from ..config import DownloadConfig
from ..options import stage
from ..progress import ProgressBar, logger
from ..results import PathResult


@stage(DownloadConfig)
def download(config: DownloadConfig) -> list[PathResult]:
    names = [config.names] if isinstance(config.names, str) else config.names
    return [PathResult(_download_resource(name)) for name in names]


def _download_resource(name: str) -> Path:
    if dataset := find_known_dataset(name):
        logger.info(MODELNET_LICENCE)
        with ProgressBar(dataset, unit="B", unit_scale=True) as progress:
            return download_dataset(dataset, progress.set_progress)
    if name.lower().startswith("model"):
        raise make_choice_error("dataset", name, KNOWN_DATASETS)
    return resolve_backbone(name).directory
