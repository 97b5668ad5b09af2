"""The throughput of training a backbone with its head, beside a plain PyTorch loop.

Both sides train the backbone of `--preset fast` on its views. Start-up and the first steps are
excluded, so the job calls `fit` and timestamps its progress callback.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torchvision
from baselines import normalise_views
from context import BenchmarkContext
from harness import Row, format_speedup, measure_median, run_command
from torch import nn

from mvpipe.data import open_views
from mvpipe.data.store.views import ViewArray
from mvpipe.features import resolve_backbone
from mvpipe.features.network import build_network
from mvpipe.models.settings import resolve_settings
from mvpipe.models.training import fit
from mvpipe.render import load_rig

RIG, SIZE, BACKBONE, HEAD = "ring6", 96, "resnet50-stage3", "maxpool"
BATCH_SIZE = 16
STEP_COUNT = 6
CLASSES = ["even", "odd"]  # labels do not affect the speed


def time_training(context: BenchmarkContext) -> Iterator[Row]:
    dataset, workspace = context.copy_sample(BATCH_SIZE), context.create_directory("end-to-end")
    timing = run_command("render", dataset, "--rig", RIG, "--size", SIZE, workspace=workspace)
    views = ViewArray(open_views(timing.results[0]["path"]))
    baseline_seconds = _time_plain_step(views[np.arange(len(views))])
    for options, freeze, overrides in [
        ("", 0, {}),
        (" --freeze 3", 3, {}),
        (" --set augment=true --set views_per_step=3", 0, {"augment": True, "views_per_step": 3}),
    ]:
        seconds = _time_step(context, views, freeze, overrides)
        yield Row(
            f"`train --end-to-end{options}`, {BACKBONE}, {RIG}, {SIZE} px",
            f"{len(views) / seconds:.1f} shapes/s",
            f"eager fp32, all layers and views: {len(views) / baseline_seconds:.1f} shapes/s",
            format_speedup(baseline_seconds, seconds),
        )


def _time_step(
    context: BenchmarkContext, views: ViewArray, freeze: int, overrides: dict[str, Any]
) -> float:
    """Return the median seconds of a step of `fit`, whose batch is all of `views`."""
    cameras, rows, timestamps = load_rig(RIG), np.arange(len(views)), []
    schedule = {"epochs": 1, "min_steps": STEP_COUNT, "batch_size": len(views), "head_epochs": 0}
    fit(
        views,
        rows % len(CLASSES),
        rows,
        rows[:0],
        head=HEAD,
        settings=resolve_settings(HEAD, schedule | overrides, cameras, "end-to-end"),
        classes=CLASSES,
        cameras=cameras,
        encoder=build_network(resolve_backbone(BACKBONE), SIZE, freeze),
        checkpoint=context.create_directory("checkpoint"),
        progress=lambda *_: timestamps.append(perf_counter()),
    )
    return float(np.median(np.diff(timestamps[-STEP_COUNT:])))


def _time_plain_step(views: np.ndarray) -> float:
    """Return the median seconds of a step on `views`, (batch, V, H, W), with max pooling."""
    *stages, _layer4, pooling, _classifier = torchvision.models.resnet50().children()
    backbone, classifier = nn.Sequential(*stages, pooling), nn.Linear(1024, len(CLASSES))
    optimiser = torch.optim.AdamW([*backbone.parameters(), *classifier.parameters()], 1e-5)
    labels = torch.arange(len(views)) % len(CLASSES)

    def run_step() -> None:
        features = backbone(normalise_views(np.concatenate(views))).view(*views.shape[:2], -1)
        nn.functional.cross_entropy(classifier(features.amax(1)), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    run_step()
    return measure_median(run_step, max_count=3, budget=10)
