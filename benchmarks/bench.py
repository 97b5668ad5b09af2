"""Run benchmark jobs, and print their rows as a Markdown table. Use an idle machine."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import click
from context import BenchmarkContext


class Job(NamedTuple):
    function: str  # imported when the job runs, so only that job needs its libraries
    duration: str
    summary: str


DEFAULT_JOBS = {
    "render": Job("rendering:time_dataset", "3 min", "render the whole dataset"),
    "fast": Job("runs:time_fast_preset", "5 min", "run --preset fast on the whole dataset"),
    "extract": Job("extraction:time_resnet50", "2 min", "ResNet-50 on 128 shapes"),
    "commands": Job("commands:time_commands", "2 min", "interactive commands, CLI and Python"),
    "demo": Job("runs:time_cold_demo", "1 min", "run demo with empty caches"),
    "small-parts": Job("rendering:time_small_parts", "40 s", "render 2,000 generated parts"),
    "cad": Job("rendering:time_cad_files", "2 min", "render STEP and STL files of --parts"),
    "scans": Job("rendering:time_scans", "40 s", "render scans of 1 and 5 million faces"),
    "end-to-end": Job("end_to_end:time_training", "1 min", "throughput of training a backbone"),
    "steps": Job("steps:time_steps", "30 s", "a training step of each paper's head"),
    "loading": Job("loading:time_formats", "90 s", "load_mesh on each format"),
    "retrieval": Job("retrieval:time_retrieval", "1 min", "nearest neighbours and mAP at scale"),
}
JOBS = DEFAULT_JOBS | {
    "renderers": Job("rendering:time_variants", "1 min", "both rigs and renderers, 300 shapes"),
    "backbones": Job("extraction:time_backbones", "3 min", "other backbones on 64 shapes"),
    "scale": Job("scale:time_scaling", "5 min", "each stage on 5,000 and 50,000 parts"),
    "heads": Job("accuracy:score_heads", "5 min", "each head with equal tuning, 3 seeds"),
    "ablations": Job("accuracy:score_ablations", "10 min", "both papers' ablations, 3 seeds"),
    "crossvalidation": Job("accuracy:score_folds", "7 min", "maxpool, 5 folds of the train split"),
    "preset": Job("accuracy:score_preset", "6 min", "accuracy of --preset, 3 seeds; best: 20 min"),
    "rotated": Job("accuracy:score_rotated_copies", "3 min", "search with rotated copies"),
    "labels": Job("labels:score_labelling", "3 min", "suggest, audit and unsure on --workspace"),
    "labels-scale": Job("labels:time_labelling", "30 s", "suggest and audit on 50,000 shapes"),
    "zero-shot": Job("text_and_pictures:score_zero_shot", "10 min", "predict --classes on test"),
    "text": Job("text_and_pictures:score_text_search", "2 min", "precision of search --text"),
    "pictures": Job("text_and_pictures:score_picture_search", "10 min", "top 5 of search --image"),
    "warm-search": Job("text_and_pictures:time_warm_searches", "2 min", "--text and --image"),
    "browser": Job("browser:time_browser", "6 min", "serve: gallery and search at 50,000 parts"),
    "gpu": Job("gpu:time_gpu", "3 min", "each stage on a GPU: time, utilisation and correctness"),
}
JOB_HELP = "\n".join(
    f"{name:<17}{job.duration:>6}  {'*' if name in DEFAULT_JOBS else ' '} {job.summary}"
    for name, job in JOBS.items()
)
EPILOG = f"""\b
Jobs, with approximate durations for ModelNet40 on two cores. * marks the default jobs.
{JOB_HELP}

Jobs of one run share baselines and workspaces. A backbone's first use adds its download and
compilation, which only `demo` times."""
DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__, epilog=EPILOG, context_settings={"max_content_width": 100})
@click.argument("jobs", nargs=-1, type=click.Choice(JOBS), metavar="[JOBS]...")
@click.option("--dataset", type=DIRECTORY, help="Meshes in CLASS/SPLIT/. Default: generated.")
@click.option("--parts", type=DIRECTORY, help="STEP and STL files. Without it, `cad` is skipped.")
@click.option(
    "--workspace",
    type=DIRECTORY,
    help="An existing workspace for `commands` and the accuracy jobs, which add models to it.",
)
@click.option("--weights", type=FILE, help="ResNet-50 weights for `gpu`. Default: random.")
@click.option("--preset", default="fast", show_default=True, help="For the job `preset`.")
@click.option(
    "--fraction",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiply the size of every sample and generated input by this.",
)
@click.option("--keep", type=DIRECTORY, help="Keep the inputs and workspaces in this directory.")
def main(jobs: tuple[str, ...], keep: Path | None, **options: Any) -> None:
    table, failed_jobs = sys.stdout, []
    print("| Job | mvpipe | Baseline | Speed-up | Target |\n|" + " --- |" * 5, flush=True)
    with (
        TemporaryDirectory(prefix="bench-", dir=keep, delete=not keep) as scratch_directory,
        redirect_stdout(sys.stderr),
    ):
        context = BenchmarkContext(Path(scratch_directory), **options)
        for name in jobs or DEFAULT_JOBS:
            start_time = perf_counter()
            try:
                for row in resolve_name(JOBS[name].function)(context):
                    print(f"| {' | '.join(row)} |", file=table, flush=True)
            except Exception:  # the remaining jobs still run
                traceback.print_exc()
                failed_jobs.append(name)
            print(f"The job {name} took {perf_counter() - start_time:.0f} s.")
    if failed_jobs:
        raise click.ClickException(f"These jobs failed: {', '.join(failed_jobs)}.")


if __name__ == "__main__":
    main()
