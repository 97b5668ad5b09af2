"""The stock tools that mvpipe is compared with. Each is timed warm, without its start-up.

The networks have random weights, which do not affect their speed.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from context import BenchmarkContext
from harness import time_call
from inputs import sample_by_size

from mvpipe.data import load_mesh
from mvpipe.features import BACKBONES
from mvpipe.features.telemetry import block_openvino_telemetry
from mvpipe.pipeline.execution.machine import count_cores
from mvpipe.pipeline.sampling import sample_evenly
from mvpipe.render import RenderOptions, load_rig, render_views

if TYPE_CHECKING:
    import torch

STOCK_RENDERER = "trimesh + pyrender"
RENDERED_MESH_COUNT = 60


def time_stock_render(context: BenchmarkContext, paths: Sequence[Path]) -> float:
    """Return the seconds per shape of trimesh and pyrender, with one process on each core."""
    sample = sample_by_size(paths, context.scale_count(RENDERED_MESH_COUNT))
    process_count = min(count_cores(), len(sample))
    threads = {"LP_NUM_THREADS": str(count_cores() // process_count), "OMP_NUM_THREADS": "1"}

    def run_process(index: int) -> float:
        script = Path(__file__).with_name("stock_render.py")
        command = [sys.executable, script, *sample[index::process_count]]
        return float(subprocess.check_output(command, env=os.environ | threads))

    with ThreadPoolExecutor(process_count) as pool:
        return sum(pool.map(run_process, range(process_count))) / process_count / len(sample)


@cache
def time_stock_dataset_render(context: BenchmarkContext) -> float:
    return time_stock_render(context, context.mesh_paths)


@cache
def time_eager_resnet50(context: BenchmarkContext) -> float:
    """Return the seconds per shape of torchvision's ResNet-50 in fp32, on views in memory."""
    import torch

    model, shapes = create_resnet50(), render_sample(context.mesh_paths, context.scale_count(8))

    @torch.inference_mode()
    def run_model(views: np.ndarray) -> None:
        model(normalise_views(views))

    run_model(shapes[0])
    return sum(time_call(run_model, views) for views in shapes) / len(shapes)


def time_stock_openvino(context: BenchmarkContext) -> float:
    """Return the seconds per shape of ResNet-50 in NNCF's default int8, tuned for throughput."""
    import torch

    shapes = render_sample(context.mesh_paths, context.scale_count(32))
    images = list(normalise_views(np.concatenate(shapes))[:, None].numpy())
    with block_openvino_telemetry():
        import nncf
        import openvino as ov

        program = torch.export.export(create_resnet50(), (torch.from_numpy(images[0]),))
        model = ov.convert_model(program, input=[images[0].shape])
        model = nncf.quantize(model, nncf.Dataset(images[:16]), subset_size=16)
    queue = ov.AsyncInferQueue(ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))

    def run_queue(inputs: list[np.ndarray]) -> None:
        for image in inputs:
            queue.start_async(image)
        queue.wait_all()

    run_queue(images[:8])
    return time_call(run_queue, images) / len(shapes)


def render_sample(paths: Sequence[Path], count: int) -> np.ndarray:
    """Return the default views of `count` of `paths`, as uint8 (shapes, 12, 224, 224)."""
    options = RenderOptions(tuple(map(tuple, load_rig("ring12"))), 224)
    meshes = map(load_mesh, sample_evenly(paths, count))
    return np.stack([render_views(mesh, options) for mesh in meshes])


def create_resnet50() -> "torch.nn.Module":
    import torch
    import torchvision

    model = torchvision.models.resnet50()
    model.add_module("fc", torch.nn.Identity())
    return model.eval()


def normalise_views(views: np.ndarray) -> "torch.Tensor":
    """Map grey uint8 `views`, (n, H, W), to ResNet-50's float32 input, (n, 3, H, W)."""
    import torch
    from torchvision.transforms.functional import normalize

    backbone = BACKBONES["resnet50"]
    pixels = torch.from_numpy(views)[:, None].expand(-1, 3, -1, -1) / 255
    return normalize(pixels, list(backbone.mean), list(backbone.std))
