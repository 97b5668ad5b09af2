"""`mvpipe compare`."""

from contextlib import closing, nullcontext

from ...data.errors import MvpipeError
from ..config import CompareConfig
from ..inference.comparison import Comparison, compare_parts
from ..inference.geometry_tasks import GeometryWorkers, MeshReference
from ..inference.queries import MeshLike, expand_argument
from ..options import stage
from ..progress import logger
from ..reporting.output_files import create_file


@stage(CompareConfig)
def compare_meshes(config: CompareConfig) -> Comparison:
    meshes = _resolve_mesh(config.mesh_a), _resolve_mesh(config.mesh_b)
    with (
        create_file(config.html, config.force) if config.html else nullcontext() as page,
        closing(GeometryWorkers(config.timeout)) as workers,
    ):
        comparison, drawings = workers.call(compare_parts, *meshes, tolerance=config.tolerance)
        if page:
            from ..reporting.comparison_page import build_comparison_page

            page.write_bytes(build_comparison_page(comparison, drawings))
    if config.html:
        logger.info(f"Wrote {config.html}")
    return comparison


def _resolve_mesh(argument: MeshLike) -> MeshReference:
    query, *others = expand_argument(argument)
    if others:
        raise MvpipeError(f"{argument} holds {len(others) + 1:,} meshes. Name one file.")
    return MeshReference.from_query(query)
