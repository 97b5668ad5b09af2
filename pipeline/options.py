"""Declaring, validating and formatting options. `config` holds the declarations."""

import functools
import inspect
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform, get_args

from ..data.errors import MvpipeError, make_choice_error

PLACEMENT_OPTIONS = ("workspace", "workers", "scheduler")


def option(default: Any, help: str, metavar: str | None = None, **constraints: float) -> Any:
    """Declare a keyword option. `constraints` are pydantic's `ge`, `gt` and `le`."""
    metadata = {"description": help, "metavar": metavar, **constraints}
    return field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Config:
    """Every subclass is a frozen dataclass whose fields are keyword-only by default."""

    command: ClassVar[str]
    function: ClassVar[str] = ""  # in `mvpipe.pipeline`, if its name differs from the command's
    examples: ClassVar[tuple[str, ...]] = ("",)
    formats: ClassVar[tuple[str, ...]] = ("json",)  # the command's output flags

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        # Generating a docstring and a `__repr__` for every class would slow down `--help`.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(frozen=True, kw_only=True, repr=False)(cls)

    def convert_to[T: Config](self, config_class: type[T], **overrides: Any) -> T:
        """Return a `config_class` with the values of the options that both classes have."""
        names = {declared.name for declared in fields(config_class)} & vars(self).keys()
        return config_class(**{name: getattr(self, name) for name in names} | overrides)

    def format_command(self) -> str:
        """Return the equivalent command line, without the options that cannot change a result."""
        words = ["mvpipe", self.command]
        for declared in fields(self):
            value, flag = getattr(self, declared.name), format_flag(declared.name)
            if not declared.kw_only:
                words.insert(2, os.fspath(value))
            elif value == declared.default or declared.name in PLACEMENT_OPTIONS:
                continue
            elif isinstance(value, Mapping):
                words += [word for key in value for word in (flag, f"{key}={value[key]}")]
            else:
                words += [flag] if value is True else [flag, str(value)]
        return shlex.join(words)


def format_flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def validate_config[T](config_class: type[T], values: Mapping[str, Any]) -> T:
    """Raise MvpipeError for the first unknown name or invalid value in `values`."""
    from pydantic import TypeAdapter, ValidationError

    annotations = {
        p.name: p.annotation for p in inspect.signature(config_class).parameters.values()
    }
    for name in values.keys() - annotations.keys():
        raise make_choice_error("option", name, annotations)
    try:
        return TypeAdapter(config_class).validate_python(values)
    except ValidationError as error:
        detail = error.errors()[0]
    name = str(detail["loc"][0])
    if name not in values:
        raise MvpipeError(f"The argument {name} is required.")
    if choices := get_choices(annotations[name]):
        raise make_choice_error(format_flag(name), str(values[name]), choices)
    raise MvpipeError(f"{format_flag(name)} cannot be {values[name]!r}. {detail['msg']}.")


def get_choices(annotation: Any) -> list[str]:
    """Return the values of a `Literal` annotation, which may be optional."""
    arguments = get_args(annotation)
    nested = [choice for argument in arguments for choice in get_choices(argument)]
    return [argument for argument in arguments if isinstance(argument, str)] or nested


def stage[**P, T, R](
    config_class: Callable[P, T], validate: Callable[[Any, dict[str, Any]], T] = validate_config
) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Give a function of one config the signature and the docstring of `config_class`."""

    def wrap_function(function: Callable[[T], R]) -> Callable[P, R]:
        signature = inspect.signature(config_class)
        parameters = signature.parameters.values()
        positional = signature.replace(
            parameters=[p for p in parameters if p.kind < p.KEYWORD_ONLY]
        )

        @functools.wraps(function)
        def call_stage(*args: P.args, **kwargs: P.kwargs) -> R:
            values = dict(positional.bind_partial(*args).arguments, **kwargs)
            return function(validate(config_class, values))

        returns = inspect.signature(function).return_annotation
        vars(call_stage)["__signature__"] = signature.replace(return_annotation=returns)
        call_stage.__doc__ = config_class.__doc__
        return call_stage

    return wrap_function
