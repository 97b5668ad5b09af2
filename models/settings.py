"""The settings of a training run: their defaults and validation."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..data.errors import MvpipeError, make_choice_error
from .head import Fraction, NonNegativeFloat, NonNegativeInt, PositiveInt, Range
from .network import build_head, get_setting_parameters
from .registry import load_head

ProperFraction = Annotated[float, Range(0, 0.95)]
SETTING_TYPES = (bool, int, float, str)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The settings that all heads share. See docs/training.md."""

    epochs: PositiveInt = 8
    min_steps: NonNegativeInt = 200
    batch_size: Annotated[int, Range(2)] = 64
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: NonNegativeFloat = 2e-3
    momentum: Annotated[float, Range(0, 0.999)] = 0.9
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["one-cycle", "step", "constant"] = "one-cycle"
    step_epochs: PositiveInt = 10
    step_factor: Fraction = 0.5
    smoothing: ProperFraction = 0.1
    balance: Fraction = 1.0
    contrast: NonNegativeFloat = 0.0
    standardise: bool = True
    dropout: ProperFraction = 0.1
    view_dropout: ProperFraction = 0.0
    roll: bool = True
    centre: bool = True
    class_share: ProperFraction = 0.0
    weight_averaging: Fraction = 0.0

    # These apply only when the backbone is trained.
    backbone_rate_factor: NonNegativeFloat = 0.1
    layer_decay: Fraction = 1.0
    mixed_precision: bool = True
    augment: bool = False
    augment_mirror: bool = True
    augment_strength: Annotated[float, Range(0, 5)] = 1.0
    views_per_step: NonNegativeInt = 0
    head_epochs: NonNegativeInt = 4
    view_loss: NonNegativeFloat = 0.0

    @classmethod
    def from_mapping(cls, settings: Mapping[str, Any]) -> Self:
        return cls(
            **{name: settings[name] for name in get_setting_parameters(cls).keys() & settings}
        )


MODE_DEFAULTS: dict[str, dict[str, object]] = {
    "frozen": {},
    "finetune": {
        "epochs": 3,
        "min_steps": 60,
        "learning_rate": 2e-3,
        "standardise": False,
        "dropout": 0.0,
        "contrast": 0.0,
        "view_dropout": 0.0,
        "hidden": 0,  # makes `meanpool` a linear classifier
    },
    "end-to-end": {
        "epochs": 6,
        "min_steps": 60,
        "batch_size": 16,
        "learning_rate": 1e-3,
        "backbone_rate_factor": 0.05,
    },
}


def resolve_settings(
    head: str, overrides: Mapping[str, object], cameras: np.ndarray, mode: str = "frozen"
) -> dict[str, object]:
    """Return all settings, validated. Precedence: `overrides`, `mode`, `head`, common defaults."""
    if mode not in MODE_DEFAULTS:
        raise make_choice_error("training mode", mode, MODE_DEFAULTS)
    head_class = load_head(head)
    parameters = get_setting_parameters(head_class)
    common_parameters = get_setting_parameters(TrainingSettings)
    for name, parameter in parameters.items():
        if name in common_parameters:
            raise MvpipeError(f"{name!r} of {head} is also a training setting. Rename it.")
        if parameter.default is parameter.empty:
            raise MvpipeError(f"The setting {name!r} of {head} has no default. Add one.")
    parameters |= common_parameters
    mode_values = {name: value for name, value in MODE_DEFAULTS[mode].items() if name in parameters}
    values = {**head_class.defaults, **mode_values, **overrides}
    for name in values:
        if name not in parameters:
            raise make_choice_error("setting", name, parameters)
    settings = {
        name: _validate_setting(parameter, values.get(name, parameter.default))
        for name, parameter in parameters.items()
    }
    build_head(head_class, 8, 2, cameras, settings)  # raises for an unsupported rig
    return settings


def _validate_setting(parameter: inspect.Parameter, value: object) -> object:
    """Parse `value` as the type of the parameter's annotation, or else of its default."""
    annotation, metadata, parsed = parameter.annotation, [], str(value)
    if get_origin(annotation) is Annotated:
        annotation, *metadata = get_args(annotation)
    if get_origin(annotation) is Literal:  # pydantic does not parse "2" as Literal[2]
        parsed = {str(choice): choice for choice in get_args(annotation)}.get(parsed, parsed)
    elif annotation not in SETTING_TYPES:
        annotation = type(parameter.default)
        if annotation not in SETTING_TYPES:
            raise MvpipeError(f"The setting {parameter.name!r} must be a bool, int, float or str.")
    schema: Any = Annotated[annotation, *metadata] if metadata else annotation
    try:
        return TypeAdapter(schema, config=ConfigDict(allow_inf_nan=False)).validate_python(parsed)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise MvpipeError(f"Invalid setting {parameter.name}={value}. {reason}.") from None
