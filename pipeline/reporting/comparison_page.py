"""The page of `mvpipe compare --html`. Its views are translucent, so inner differences show."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import style
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from ..inference.comparison import Comparison, Drawing
from ..tables import format_dimensions
from .chart_style import MUTED_COLOUR, STYLE
from .templating import render_template
from .thumbnails import encode_data_url

PROJECTIONS = {  # the rightward and the upward direction of each view
    "Isometric": np.array([[1, 1, 0], [-1, 1, 2]]) / np.sqrt([[2], [6]]),
    "XY": np.eye(3)[[0, 1]],
    "XZ": np.eye(3)[[0, 2]],
    "YZ": np.eye(3)[[1, 2]],
}
DEVIATION_COLOURS = LinearSegmentedColormap.from_list("deviation", ["#f2b134", "#b3140a"])


def build_comparison_page(comparison: Comparison, drawings: Sequence[Drawing]) -> bytes:
    return render_template(
        "comparison.html",
        title=f"Comparison: {comparison.relation}",
        lineage=f"A is {comparison.mesh_a}, and B is {comparison.mesh_b}.",
        comparison=comparison,
        dimensions=[format_dimensions(sides) for sides in comparison.oriented_dimensions],
        has_marks=any(len(drawing.points) for drawing in drawings),
        image=_plot_drawings(drawings),
    )


def _plot_drawings(drawings: Sequence[Drawing]) -> str:
    """Return the data URL of a figure with a row for each mesh and a column for each view."""
    largest_distance = max(drawing.distances.max(initial=0) for drawing in drawings)
    colours = ScalarMappable(Normalize(0, largest_distance), DEVIATION_COLOURS)
    with style.context(["default", STYLE]):
        figure, file = Figure(figsize=(10.5, 5.2), layout="constrained"), io.BytesIO()
        grid = figure.subplots(2, len(PROJECTIONS), sharex="col", sharey="col")
        for row, name, (triangles, creases, points, distances) in zip(
            grid, "AB", drawings, strict=True
        ):
            order = np.argsort(distances)  # the largest are drawn last
            for axes, (view, basis) in zip(row, PROJECTIONS.items(), strict=True):
                fill = {"facecolor": MUTED_COLOUR, "alpha": 0.09}
                axes.add_collection(PolyCollection(list(triangles @ basis.T), lw=0, **fill))
                lines = list(creases @ basis.T)
                axes.add_collection(LineCollection(lines, color=MUTED_COLOUR, linewidth=0.5))
                x, y = basis @ points[order].T
                axes.scatter(x, y, s=7, color=colours.to_rgba(distances[order]), lw=0, zorder=3)
                axes.set(title=f"{name}: {view}", aspect="equal")
                axes.set_axis_off()
        if largest_distance:
            figure.colorbar(colours, ax=grid, shrink=0.6, label="Distance from the other mesh")
        figure.savefig(file, format="png", dpi=160, metadata={"Software": None})
    return encode_data_url("image/png", file.getvalue())
