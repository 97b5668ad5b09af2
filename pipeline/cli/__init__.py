"""The command line. Each command is built from its config class when it is requested."""

import inspect
import sys
from typing import Any

import click

from ...data.errors import MvpipeError, make_choice_error
from ..config import COMMANDS
from .parameters import create_parameters


class CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Unlike click's method, this builds no command."""
        rows = [(name, (cls.__doc__ or "").partition("\n")[0]) for name, cls in COMMANDS.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(str(make_choice_error("command", cmd_name, COMMANDS)), ctx)
        config_class = COMMANDS[cmd_name]
        examples = "\n".join(f"  mvpipe {cmd_name} {e}".rstrip() for e in config_class.examples)
        return click.Command(
            cmd_name,
            callback=lambda **values: _run_command(cmd_name, values),
            params=create_parameters(config_class),
            help=inspect.getdoc(config_class),
            epilog=f"\b\nExamples:\n{examples}",
        )


def _run_command(name: str, values: dict[str, Any]) -> None:
    try:
        from .output import run_command

        run_command(name, values)
    except KeyboardInterrupt:
        click.echo("\nStopped. Repeat the command to resume.", err=True)
        sys.exit(130)
    except BrokenPipeError:
        raise  # click exits without a message
    except (MvpipeError, OSError, MemoryError) as error:
        from ..progress import escape_control_characters

        raise click.ClickException(escape_control_characters(_format_error(error))) from None


def _format_error(error: Exception) -> str:
    from ...data.files import DISK_FULL_ERRNOS

    if isinstance(error, MemoryError):
        return "There is not enough memory. Try fewer --workers."
    if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
        disk = f"The disk of {error.filename}" if error.filename else "The disk"
        return f"{disk} is full. Free space, as with `mvpipe clean`, and repeat the command."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


@click.group(
    "mvpipe",
    cls=CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `mvpipe run demo`. `mvpipe COMMAND --help` gives options and examples.",
)
@click.version_option(package_name="mvpipe")
def main() -> None:
    """Classify and retrieve 3D shapes from rendered views."""
