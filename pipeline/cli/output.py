"""Calling a command's function, and printing its results."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from ... import pipeline
from ..config import COMMANDS
from ..progress import escape_control_characters, logger
from ..results import IncompleteError, format_size
from ..tables import TABLE_FORMATTERS


def run_command(name: str, values: dict[str, Any]) -> None:
    output_format, *others = [key for key in COMMANDS[name].formats if values.pop(key)] or ["text"]
    if others:
        raise click.UsageError(f"Give --{output_format} or --{others[0]}, not both.")
    wrappers = {"run": _stream_run, "clean": _confirm_clean, "serve": _serve_until_interrupted}
    function = wrappers.get(name) or getattr(pipeline, COMMANDS[name].function or name)
    try:
        results = function(
            **{key: value for key, value in values.items() if value not in (None, ())}
        )
        for result in results if isinstance(results, Iterator) else [results]:
            _print_result(result, output_format)
    except IncompleteError as error:
        _print_result(error.result, output_format)
        raise


def _stream_run(**values: Any) -> Iterator[Any]:
    from ..stages.run import stream_run

    return stream_run(**values)


def _serve_until_interrupted(**values: Any) -> Iterator[Any]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` also removes the uploads
    with pipeline.serve_workspace(**values) as server, suppress(KeyboardInterrupt):
        yield server.address
        server.wait()


def _confirm_clean(yes: bool = False, **values: Any) -> list[Any]:
    removals = pipeline.clean(**values, yes=yes)
    total_size = format_size(sum(removal.bytes for removal in removals))
    if yes or not removals:
        logger.info(f"Freed {total_size}." if removals else "There is nothing to remove.")
        return removals
    logger.info("\n".join(map(str, removals)))
    try:
        click.confirm(f"Free {total_size}?", abort=True, err=True)
    except click.Abort:  # also if stdin is at its end
        logger.info("Nothing was removed. --yes removes without asking.")
        return []
    # Ask again if the workspace changed during the prompt.
    return _confirm_clean(yes=pipeline.clean(**values) == removals, **values)


def _print_result(result: Any, output_format: str) -> None:
    items = result if isinstance(result, list) else [result]
    if output_format == "json":
        text = "".join(f"{json.dumps(vars(item), default=str)}\n" for item in items)
    elif items and hasattr(items[0], "to_rows"):
        rows = [row for item in items for row in item.to_rows()]
        text = TABLE_FORMATTERS[output_format](rows) if rows else ""
    else:
        text = "".join(f"{escape_control_characters(str(item))}\n" for item in items)
    sys.stdout.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    click.echo(text, nl=False)
