"""Converting the fields of a config class to click's arguments and options."""

from dataclasses import MISSING, Field, fields
from typing import Any, get_args

import click

from ..config import GridConfig, RunConfig, Settings
from ..options import Config, format_flag, get_choices

FORMAT_HELP = {
    "json": "Print one JSON object for each result.",
    "csv": "Print CSV.",
    "markdown": "Print a Markdown table.",
    "latex": "Print a LaTeX table.",
}


def create_parameters(config_class: type[Config]) -> list[click.Parameter]:
    """No parameter has a click default, so an omitted one takes that of a preset or the config."""
    parameters: list[click.Parameter] = [
        _create_option(field, config_class)
        if field.kw_only
        else click.Argument([field.name], nargs=1 if field.default is MISSING else -1)
        for field in fields(config_class)
    ]
    for name in config_class.formats:
        parameters.append(click.Option([f"--{name}"], is_flag=True, help=FORMAT_HELP[name]))
    return parameters


def _create_option(field: Field[Any], config_class: type[Config]) -> click.Option:
    flag, text, default = format_flag(field.name), field.metadata["description"], field.default
    if field.type is bool:
        negation = f"/--no-{flag[2:]}" if config_class is RunConfig else ""  # overrides a preset
        return click.Option([flag + negation, field.name], is_flag=True, default=None, help=text)
    types = get_args(field.type) or (field.type,)
    if default not in (None, MISSING, ()):
        text += f"  [default: {','.join(default) if isinstance(default, tuple) else default}]"
    return click.Option(
        [flag, field.name],
        type=types[0] if types[0] in (int, float) else str,
        metavar=field.metadata["metavar"] or "|".join(get_choices(field.type)),
        multiple=isinstance(default, tuple) or Settings in types,
        required=default is MISSING,
        callback=_parse_settings if Settings in types else None,
        help=text,
    )


def _parse_settings(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> Any:
    """In `grid`, a repeated key adds values. Elsewhere its last value applies."""
    settings: dict[str, str] = {}
    for pair in pairs:
        key, separator, value = (part.strip() for part in pair.partition("="))
        if not (key and separator):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE, such as epochs=20.")
        append = context.command.name == GridConfig.command and key in settings
        settings[key] = f"{settings[key]},{value}" if append else value
    return settings or None
