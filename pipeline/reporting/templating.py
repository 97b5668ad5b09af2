"""Rendering the HTML templates in this directory. Every value is escaped."""

from pathlib import Path
from typing import Any

from ...data.messages import format_count
from ..progress import escape_control_characters
from ..results import format_metric_name
from .thumbnails import encode_thumbnail


def render_template(name: str, **values: Any) -> bytes:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_unprintable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": format_count,
        "metric_name": format_metric_name,
        "number": "{:,}".format,
        "percent": "{:.2%}".format,
        "thumbnail": encode_thumbnail,
    }
    return environment.get_template(name).render(values).encode(errors="backslashreplace")


def _escape_unprintable(value: Any) -> Any:
    """A file name may hold undecodable bytes. Markup, a subclass of str, is a macro's output."""
    is_unprintable = type(value) is str and not value.isprintable()
    return escape_control_characters(value) if is_unprintable else value
