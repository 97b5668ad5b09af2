"""`mvpipe grid`."""

import time

from ..artifacts.selection import select_artifact
from ..config import GridConfig
from ..context import open_context
from ..options import stage
from ..training.grid import GridRow, run_grid


@stage(GridConfig)
def grid(config: GridConfig) -> list[GridRow]:
    start_time = time.perf_counter()
    with open_context(config, config.device) as context:
        features = select_artifact(context.workspace, "features", config.features)
        return run_grid(context, config, features, start_time)
