"""A preset is a TOML file of options of `mvpipe run`."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...data.errors import MvpipeError, make_choice_error
from ...models.registry import HEADS
from ..config import PathLike, RunConfig, Settings
from ..options import validate_config
from ..progress import logger

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


class StageSettings(NamedTuple):
    train: dict[str, Any]
    finetune: dict[str, Any]


def load_preset(name: PathLike) -> dict[str, Any]:
    """Return the preset's validated options, and log its departures from its paper."""
    path = PRESETS.get(os.fspath(name)) or Path(name).expanduser()
    if not path.is_file():
        raise make_choice_error("preset", os.fspath(name), [*PRESETS, "FILE.toml"])
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        options = {key.replace("-", "_"): value for key, value in table.items()}
        departures = options.pop("departures", [])
        validate_config(RunConfig, {"dataset": "", **options})
    except (ValueError, MvpipeError) as error:
        raise MvpipeError(f"The preset {path} is invalid. {error}") from None
    for departure in departures if isinstance(departures, list) else [departures]:
        logger.info(f"Departure from the paper: {departure}")
    return options


def apply_preset(config_class: type[RunConfig], values: dict[str, Any]) -> RunConfig:
    """Merge `values` over their preset. In the result, `set` has only plain and finetune keys."""
    preset = load_preset(values["preset"]) if values.get("preset") else {}
    config = validate_config(config_class, preset | values)
    overrides = values.get("set") or {}
    if config.freeze and not (config.finetune or config.end_to_end):
        raise MvpipeError("--freeze requires --finetune or --end-to-end.")
    if not config.finetune and merge_settings("", overrides).finetune:
        raise MvpipeError("--set finetune.KEY=VALUE requires --finetune.")
    train, finetune = merge_settings(os.fspath(config.head), preset.get("set", {}), overrides)
    return config.convert_to(config_class, set=train | {"finetune": finetune})


def merge_settings(head: str, *layers: Settings) -> StageSettings:
    """`finetune.KEY` applies to fine-tuning, and `HEAD.KEY` to that head. Later layers win."""
    settings = StageSettings({}, {})
    for layer in layers:
        for key, value in sorted(_flatten_table(layer), key=lambda item: "." in item[0]):
            scope, _, name = key.rpartition(".")
            if scope not in ("", "finetune", *HEADS):
                raise make_choice_error("prefix of a setting", scope, ["finetune", *HEADS])
            if scope == "finetune":
                settings.finetune[name] = value
            elif scope in ("", head):
                settings.train[name] = value
    return settings


def _flatten_table(table: Settings) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value
