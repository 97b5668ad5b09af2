"""The style of every chart, and its encoding as an SVG image."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..progress import escape_control_characters
from .thumbnails import encode_data_url

PAGE_WIDTH = 10.4  # inches, or 1,000 CSS pixels
TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR = "#1c2128", "#656d76", "#e3e7eb"
# Okabe and Ito's palette, which stays distinct with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vP"
STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "svg.fonttype": "none",  # the browser renders the text, in any script
    "svg.hashsalt": "mvpipe",
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "text.color": TEXT_COLOUR,
    "axes.edgecolor": MUTED_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID_COLOUR,
    "xtick.color": MUTED_COLOUR,
    "ytick.color": MUTED_COLOUR,
    "xtick.labelcolor": TEXT_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "legend.frameon": False,
    "lines.markersize": 4,
}


def svg_chart[**P](plot: Callable[Concatenate[Figure, P], None]) -> Callable[P, str]:
    """Decorate a function that plots on a figure, so that it returns the data URL of an image."""

    @wraps(plot)
    def render_chart(*args: P.args, **kwargs: P.kwargs) -> str:
        with style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser has them
            figure, file = Figure(), io.BytesIO()
            plot(figure, *args, **kwargs)
            figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})
        return encode_data_url("image/svg+xml", file.getvalue())

    return render_chart


def truncate_name(name: str, limit: int = 24) -> str:
    """Remove the middle, since long names tend to differ at their ends."""
    name = escape_control_characters(name).replace("\n", " ")
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"


def get_line_style(model_index: int) -> dict[str, Any]:
    colour, marker = COLOURS[model_index % len(COLOURS)], MARKERS[model_index % len(MARKERS)]
    return {"color": colour, "marker": marker}


def set_rotated_labels(axes: Axes, names: Sequence[str], font_size: float) -> None:
    rotation = {"rotation": 45, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    axes.set_xticks(range(len(names)), list(map(truncate_name, names)), size=font_size, **rotation)
    axes.tick_params("x", pad=6)
