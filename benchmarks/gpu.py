"""The three stages on a GPU: their speed, their repeatability and the fidelity of the features.

It downloads nothing. Without --dataset the shapes are generated, and without --weights ResNet-50
has random weights.
"""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pynvml
import torch
from baselines import create_resnet50, normalise_views, render_sample
from context import BenchmarkContext
from extraction import SMALL_SHAPE_COUNT, format_cosines, separate_startup
from harness import Row, Timing, format_speedup, poll_values, run_command, time_call
from safetensors.torch import save_file

from mvpipe.features import list_gpus

MODELNET40_SHAPE_COUNT = 12_311
VIEW_COUNT = 12
EAGER_BATCH_SIZE = 256
EAGER_BATCH_COUNT = 30


def time_gpu(context: BenchmarkContext) -> Iterator[Row]:
    if not (gpus := list_gpus()):
        print("Skipped the job gpu: there is no usable NVIDIA GPU.")
        return
    shapes = "shapes" if context.dataset else "generated shapes"
    context = replace(
        context, dataset=context.dataset or context.generate_parts(MODELNET40_SHAPE_COUNT)
    )
    backbone = f"--backbone=resnet50:{context.weights or _write_random_weights(context)}"
    weights = context.weights.name if context.weights else "random weights"
    yield Row(
        "Setup", f"{len(gpus)} × {gpus[0].name}; {len(context.mesh_paths):,} {shapes}; {weights}"
    )

    # The fp32 reference also compiles the kernels and imports the weights.
    small_workspace = context.create_directory("gpu-small")
    run_command("render", context.copy_sample(SMALL_SHAPE_COUNT), workspace=small_workspace)
    reference = run_command(
        "extract", backbone, "--device=cpu", "--precision=fp32", workspace=small_workspace
    )

    dataset, device = context.dataset_directory, "--device=cuda"
    run, utilisation = _run_on_gpu(
        "run", dataset, backbone, device, workspace=context.create_directory("gpu")
    )
    yield Row("`run`", f"{run}; {utilisation}; {run.format_stages()}")
    workspace, stages = context.create_directory("gpu"), {}
    for name, arguments in [
        ("render", [dataset]),
        ("extract", [backbone, device]),
        ("train", [device]),
    ]:
        stages[name], utilisation = _run_on_gpu(name, *arguments, workspace=workspace)
        yield Row(f"`{name}`", f"{stages[name]}; {utilisation}")
    total_seconds = sum(timing.seconds for timing in stages.values())
    yield Row("The three commands", f"{total_seconds:.1f} s", target="60 s")
    yield Row("Test accuracy", f"{stages['train'].results[0]['metrics']['accuracy']:.1%}")
    differences = [
        r["stage"] for r in run.results if r["digest"] != stages[r["stage"]].results[0]["digest"]
    ]
    outcome = f"NO: {', '.join(differences)}" if differences else "yes"
    yield Row("Both runs have the same digests", outcome, target="yes")

    small = run_command("extract", backbone, device, workspace=small_workspace)
    yield Row("Cosine to the CPU's fp32", format_cosines(small, reference), target="0.999")
    startup_seconds, shape_seconds = separate_startup(small, stages["extract"])
    yield Row("`extract`, start-up", f"{startup_seconds:.1f} s")
    views = np.concatenate(render_sample(context.mesh_paths, EAGER_BATCH_SIZE // VIEW_COUNT + 1))
    for layout in ("contiguous_format", "channels_last"):
        eager_seconds = _time_eager_fp16(views[:EAGER_BATCH_SIZE], getattr(torch, layout))
        yield Row(
            "`extract` without its start-up",
            f"{VIEW_COUNT / shape_seconds:,.0f} views/s",
            f"eager fp16, {layout}: {1 / eager_seconds:,.0f} views/s",
            format_speedup(VIEW_COUNT * eager_seconds, shape_seconds),
            "1.5×",
        )


def _run_on_gpu(*arguments: object, workspace: Path) -> tuple[Timing, str]:
    """Also describe the share of the command's time in which its GPUs ran a kernel."""
    pynvml.nvmlInit()
    handles = [pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid) for gpu in list_gpus()]

    def read_utilisation() -> list[int]:
        try:
            return [int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu) for handle in handles]
        except pynvml.NVMLError:  # MIG instances report none
            return []

    with poll_values(read_utilisation, interval=0.1) as samples:
        timing = run_command(*arguments, workspace=workspace)
    if not (percentages := [statistics.fmean(sample) for sample in samples if sample]):
        return timing, "GPU utilisation unavailable"
    mean, peak = statistics.fmean(percentages), max(percentages)
    return timing, f"GPU utilisation {mean:.0f}%, peak {peak:.0f}%"


@torch.inference_mode()
def _time_eager_fp16(views: np.ndarray, layout: torch.memory_format) -> float:
    """Return the seconds per view on a normalised batch that is already on the device."""
    torch.backends.cudnn.benchmark = True
    model = create_resnet50().to("cuda", torch.float16, memory_format=layout)  # pyright: ignore[reportCallIssue]
    batch = normalise_views(views).to("cuda", torch.float16, memory_format=layout)

    def run_batches(count: int) -> None:
        for _ in range(count):
            model(batch)
        torch.cuda.synchronize()

    run_batches(3)
    return time_call(run_batches, EAGER_BATCH_COUNT) / EAGER_BATCH_COUNT / len(batch)


def _write_random_weights(context: BenchmarkContext) -> Path:
    torch.manual_seed(0)
    path = context.create_directory("weights") / "random.safetensors"
    save_file(create_resnet50().state_dict(), path)
    return path
