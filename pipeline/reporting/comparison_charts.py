"""The charts that can show several models."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .chart_style import (
    MUTED_COLOUR,
    PAGE_WIDTH,
    get_line_style,
    set_rotated_labels,
    svg_chart,
    truncate_name,
)
from .evaluation import ModelEvaluation

MAX_BAR_CLASSES = 60


@svg_chart
def plot_training(figure: Figure, models: Sequence[ModelEvaluation]) -> None:
    figure.set_size_inches(PAGE_WIDTH, 3)
    figure.subplots_adjust(left=0.06, right=0.99, wspace=0.2)
    loss, accuracy = figure.subplots(1, 2)
    histories = [model.artifact.manifest.history for model in models]
    for axes, metric in ((loss, "loss"), (accuracy, "accuracy")):
        for index, history in enumerate(histories):
            epochs, train, validation = (
                np.array([entry[key] for entry in history], float)
                for key in ("epoch", metric, f"validation_{metric}")
            )
            style = get_line_style(index) | {"markevery": 1 + len(history) // 30}
            axes.plot(epochs, validation, **style)
            axes.plot(epochs, train, "--", lw=1.1, mfc="white", **style)
        axes.set(xlabel="Epoch", ylabel=metric.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    accuracy.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    accuracy.set_ylim(top=min(accuracy.get_ylim()[1], 1.01))
    colour = get_line_style(0)["color"] if len(models) == 1 else MUTED_COLOUR
    handles = {"train": Line2D([], [], color=colour, ls="--", lw=1.1, marker="o", mfc="white")}
    if any(entry["validation_loss"] is not None for history in histories for entry in history):
        handles["validation"] = Line2D([], [], color=colour, marker="o")
    loss.legend(handles.values(), handles)
    _add_model_legend(figure, models)


@svg_chart
def plot_precision_recall(figure: Figure, models: Sequence[ModelEvaluation]) -> None:
    figure.set_size_inches(5.6, 3.9)
    axes, names = figure.subplots(), []
    for index, model in enumerate(models):
        metrics, recall, precision = model.retrieval
        axes.plot(recall, precision, clip_on=False, **get_line_style(index))
        names.append(f"{truncate_name(model.name, 48)}: mAP {metrics['map']:.2%}")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    axes.grid()
    overlaps_legend = any((model.retrieval.precision[:14] < 0.4).any() for model in models)
    if len(models) > 4 or overlaps_legend:
        axes.legend(axes.lines, names, loc="upper left", bbox_to_anchor=(1.02, 1))
    else:
        axes.legend(axes.lines, names, loc="lower left")


@svg_chart
def plot_class_accuracy(figure: Figure, models: Sequence[ModelEvaluation]) -> None:
    """Plot the MAX_BAR_CLASSES hardest classes, hardest first."""
    names = sorted({name for model in models for name in model.class_accuracy})
    names.sort(key=lambda name: sum(model.class_accuracy.get(name, 1) for model in models))
    names = names[:MAX_BAR_CLASSES]
    figure.set_size_inches(min(PAGE_WIDTH, 2 + 0.3 * (1 + len(models)) * len(names)), 2.9)
    figure.subplots_adjust(left=0.07, right=0.99)
    axes, width, bar_count = figure.subplots(), 0.76 / len(models), len(models) * len(names)
    for index, model in enumerate(models):
        heights = [model.class_accuracy.get(name, np.nan) for name in names]
        centres = np.arange(len(names)) + (index + 0.5) * width - 0.38
        if bar_count > 2 * MAX_BAR_CLASSES:  # bars would be too thin
            axes.plot(centres, heights, ls="", clip_on=False, **get_line_style(index))
            continue
        bars = axes.bar(centres, heights, width, color=get_line_style(index)["color"])
        if bar_count <= (40 if len(models) == 1 else 32):
            axes.bar_label(bars, fmt=lambda y: f"{100 * y:.0f}", padding=2, size=8, c=MUTED_COLOUR)
    axes.set(ylabel="Accuracy", ylim=(0, 1), xlim=(-0.6, len(names) - 0.4))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    set_rotated_labels(axes, names, 10 if len(names) <= 20 else 8)
    _add_model_legend(figure, models)


def _add_model_legend(figure: Figure, models: Sequence[ModelEvaluation]) -> None:
    if len(models) > 1:
        handles = [Line2D([], [], **get_line_style(index)) for index in range(len(models))]
        names = [truncate_name(model.name, 48) for model in models]
        figure.legend(handles, names, loc="lower center", bbox_to_anchor=(0.5, 0.92), ncols=3)
