"""The command line and the Python signature follow from one declaration."""

import inspect
from dataclasses import fields

import click
import pytest
from click.testing import CliRunner

from mvpipe import pipeline
from mvpipe.data import MvpipeError
from mvpipe.pipeline.cli.parameters import create_parameters
from mvpipe.pipeline.config import RenderConfig
from mvpipe.pipeline.options import option, stage
from mvpipe.render import RenderOptions


class ExtendedConfig(RenderConfig):
    margin: float = option(0.1, "The empty border.", "FRACTION", ge=0, le=0.5)


def test_one_line_declares_option_everywhere():
    function = stage(ExtendedConfig)(lambda config: config)
    assert inspect.signature(function).parameters["margin"].default == 0.1
    assert function("demo", margin=0.25).format_command() == "mvpipe render demo --margin 0.25"
    with pytest.raises(MvpipeError, match=r"--margin cannot be 2\. .*0\.5"):
        function("demo", margin=2)
    with pytest.raises(MvpipeError, match="Did you mean 'margin'"):
        function("demo", magrin=0)

    command = click.Command("render", params=create_parameters(ExtendedConfig))
    help_text = " ".join(CliRunner().invoke(command, ["--help"]).output.split())
    assert "--margin FRACTION The empty border. [default: 0.1]" in help_text
    assert command.make_context("render", ["demo", "--margin", "0.2"]).params["margin"] == 0.2


def test_render_defaults_equal_those_of_the_library():
    parameters = inspect.signature(pipeline.render).parameters
    expected = {field.name: field.default for field in fields(RenderOptions)[1:]}
    assert {name: parameters[name].default for name in expected} == expected
