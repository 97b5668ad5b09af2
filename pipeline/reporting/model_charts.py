"""The charts of a single model: its confusion matrix, and a t-SNE plot of its descriptors."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ...models.metrics import compute_confusion_matrix
from .chart_style import (
    GRID_COLOUR,
    PAGE_WIDTH,
    TEXT_COLOUR,
    set_rotated_labels,
    svg_chart,
    truncate_name,
)
from .evaluation import ModelEvaluation

MAX_MATRIX_CLASSES = 55  # the number in ShapeNetCore
MAX_ANNOTATED_CELLS = 700  # more are slow to plot, and illegible
MAX_CLUSTER_LABELS = 60


@svg_chart
def plot_confusion_matrix(figure: Figure, model: ModelEvaluation) -> None:
    classes = _select_matrix_classes(model)
    count = len(classes)
    indices = np.full(len(model.classes), count)  # an extra row and column for the other classes
    indices[classes] = range(count)
    matrix = compute_confusion_matrix(indices[model.labels], indices[model.predicted], count + 1)
    matrix = matrix[:-1, :-1]
    fractions = matrix / np.maximum(model.class_sizes[classes], 1)[:, None]

    width, font_size = min(8.6, 1.2 + 0.36 * count), 10 if count <= 20 else 8
    figure.set_size_inches(width, width)
    axes = figure.add_axes((0, 0, 1, 1))
    image = axes.imshow(fractions, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
    image.set_data(np.ma.masked_equal(fractions, 0))
    cell_points = 72 * width / count
    digit_size = min(font_size, 1.5 * cell_points / max(2, len(str(matrix.max()))))
    style = {"size": digit_size, "ha": "center", "va": "center_baseline", "in_layout": False}
    if np.count_nonzero(matrix) <= MAX_ANNOTATED_CELLS:
        for row, column in np.argwhere(matrix):
            colour = "white" if fractions[row, column] > 0.4 else TEXT_COLOUR
            axes.text(column, row, str(matrix[row, column]), color=colour, **style)
    edges = np.arange(count + 1) - 0.5
    axes.hlines(edges, edges[0], edges[-1], GRID_COLOUR, lw=0.5)
    axes.vlines(edges, edges[0], edges[-1], GRID_COLOUR, lw=0.5)
    names = [model.classes[index] for index in classes]
    axes.set_yticks(range(count), list(map(truncate_name, names)), size=font_size)
    set_rotated_labels(axes, names, font_size)
    axes.set(xlabel="Predicted class", ylabel="True class", frame_on=False)
    axes.tick_params(length=0)
    colour_bar = figure.add_axes((1 + 0.2 / width, 0, 0.13 / width, min(1, 3 / width)))
    figure.colorbar(image, colour_bar, ticks=[0, 0.05, 0.25, 0.5, 1], format=PercentFormatter(1, 0))
    colour_bar.set(ylabel="Fraction of the true class", frame_on=False)


@svg_chart
def plot_descriptors(
    figure: Figure, model: ModelEvaluation, rows: list[int], points: np.ndarray
) -> None:
    """`points` is the t-SNE projection of the descriptors in `rows`."""
    labels = model.labels[rows]
    if np.ptp(points[:, 1]) > np.ptp(points[:, 0]):
        points = points[:, ::-1]
    palette = np.concatenate([colormaps["tab10"](range(10)), colormaps["Dark2"](range(7))])
    colours, errors = palette[labels % len(palette)], model.is_misclassified[rows]

    figure.set_size_inches(*((PAGE_WIDTH - 0.4, 6.2) if len(rows) > 200 else (7, 4.4)))
    axes, area = figure.add_axes((0, 0, 1, 1)), 16 if len(rows) > 200 else 30
    axes.scatter(*points[~errors].T, s=area, c=colours[~errors], alpha=0.8, lw=0.3, ec="white")
    axes.scatter(*points[errors].T, s=1.4 * area, c=colours[errors], marker="x", lw=1.3)
    axes.set(xticks=[], yticks=[])
    axes.margins(0.07)
    axes.spines[:].set(visible=True, color=GRID_COLOUR)
    _label_clusters(axes, points, labels, colours, model.classes)


def _select_matrix_classes(model: ModelEvaluation) -> np.ndarray:
    """Return the classes that occur; if too many do, those of the most frequent confusions."""
    pairs = np.stack([model.labels, model.predicted], 1)[model.is_misclassified]
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    confused = pairs[np.argsort(-counts, kind="stable")].ravel()
    ranked = dict.fromkeys([*confused, *np.union1d(model.labels, model.predicted)])
    return np.sort(list(ranked)[:MAX_MATRIX_CLASSES])


def _label_clusters(
    axes: Axes, points: np.ndarray, labels: np.ndarray, colours: np.ndarray, classes: list[str]
) -> None:
    """Label each class near its most central point, largest first, unless labels would overlap."""
    axes.autoscale_view()
    distinct_labels, sizes = np.unique(labels, return_counts=True)
    pixels, scale, occupied = axes.transData.transform(points), axes.figure.dpi / 72, []
    background = {"fc": "white", "ec": "none", "alpha": 0.7, "pad": 0.8}
    for label in distinct_labels[np.argsort(-sizes, kind="stable")][:MAX_CLUSTER_LABELS]:
        rows = np.flatnonzero(labels == label)
        centre = rows[np.square(points[rows] - np.median(points[rows], 0)).sum(1).argmin()]
        name, colour = truncate_name(classes[label]), (*(0.7 * colours[centre, :3]), 1)
        text = axes.annotate(name, tuple(points[centre]), (0, 0), textcoords="offset points")
        text.set(ha="center", va="center", size=9, weight="bold", color=colour, bbox=background)
        extent = text.get_window_extent().padded(2)
        boxes = {dy: extent.translated(0, dy * scale) for dy in (12, -12, 20, -20, 30, -30)}
        if offsets := [dy for dy, box in boxes.items() if not box.count_overlaps(occupied)]:
            offset = min(offsets, key=lambda dy: boxes[dy].count_contains(pixels) + abs(dy) / 8)
            text.set_position((0, offset))
            occupied.append(boxes[offset])
        else:
            text.remove()
