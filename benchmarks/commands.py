"""The interactive commands, in a new process and from a running Python program."""

import statistics
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from context import BenchmarkContext
from extraction import extract_sample
from harness import Row, measure_median, run_command, time_call
from inputs import sample_by_size

from mvpipe import pipeline

RUN_COUNT = 3
BUDGET_SECONDS = 8  # a slow command is repeated fewer than RUN_COUNT times


def time_commands(context: BenchmarkContext) -> Iterator[Row]:
    """With --workspace, the stages are not timed, since a stale one would be recomputed."""
    seconds = measure_median(partial(run_command, "--help"), RUN_COUNT, BUDGET_SECONDS)
    yield Row("`--help`", f"{seconds:.2f} s", target="0.3 s")

    (mesh_path,) = sample_by_size(context.mesh_paths, 1)
    if (workspace := context.workspace) is None:
        dataset, workspace, _ = extract_sample(context)
        run_command("train", workspace=workspace)
        seconds = run_command("predict", mesh_path, workspace=workspace).seconds
        yield Row("`predict MESH`, at a model's first use", f"{seconds:.2f} s", target="1.5 s")
        for name, arguments in [("render", [dataset]), ("extract", []), ("train", [])]:
            measurement = _time_command(workspace, name, arguments, {})
            yield Row(f"`{name}`, cached", measurement, target="1 s")

    output_directory = context.create_directory("outputs")
    for title, arguments, options, target in [
        ("status", [], {}, "0.5 s"),
        ("predict MESH", [mesh_path], {}, "1.5 s"),
        ("search MESH", [mesh_path], {}, "1.5 s"),
        ("search --duplicates", [], {"duplicates": True}, ""),
        ("evaluate", [], {}, ""),
        ("report", [], {"to": output_directory / "report.html", "force": True}, ""),
        ("export model", ["model"], {"to": output_directory / "model", "force": True}, ""),
        ("verify", [], {}, ""),
    ]:
        measurement = _time_command(workspace, title.split()[0], arguments, options)
        yield Row(f"`{title}`", measurement, target=target)

    with closing(pipeline.load_model(workspace=workspace)) as model:
        model.classify(mesh_path)
        paths = sample_by_size(context.mesh_paths, context.scale_count(15))
        seconds = statistics.median(time_call(model.classify, path) for path in paths)
    yield Row("`Model.classify`, warm", f"{seconds:.2f} s", target="0.2 s")


def _time_command(workspace: Path, name: str, arguments: list[Any], options: dict[str, Any]) -> str:
    """Format the median time of the CLI, and the time of a second call from Python."""
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    command = partial(run_command, name, *arguments, *flags, workspace=workspace)
    cli_seconds = measure_median(command, RUN_COUNT, BUDGET_SECONDS)
    function = partial(getattr(pipeline, name), *arguments, **options, workspace=workspace)
    function()
    return f"{cli_seconds:.2f} s; Python {time_call(function):.2f} s"
