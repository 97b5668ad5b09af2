import pytest

from mvpipe.models.settings import resolve_settings
from mvpipe.pipeline.config import RunConfig
from mvpipe.pipeline.presets import PRESETS, load_preset, merge_settings
from mvpipe.render import load_rig


@pytest.mark.parametrize("name", PRESETS)
def test_preset_settings_are_valid_for_any_head(name, capsys):
    config = RunConfig("demo", **load_preset(name))
    cameras = load_rig(config.rig)
    for head in (config.head, "maxpool"):
        settings = merge_settings(head, config.set or {})
        assert resolve_settings(head, settings.train, cameras).items() >= settings.train.items()
    assert resolve_settings("meanpool", settings.finetune, cameras, "finetune")
    reproduces_paper = name in ("3dviewgraph", "hrge")
    assert ("Departure from the paper" in capsys.readouterr().err) == reproduces_paper
    if reproduces_paper:
        assert (config.framing, config.precision) == ("sphere", "fp32")


def test_later_and_more_specific_settings_take_precedence():
    preset = {"hrge": {"width": 8, "levels": 1}, "levels": 2, "finetune": {"epochs": 3}}
    settings = merge_settings("hrge", preset, {"width": "4"})
    assert (settings.train, settings.finetune) == ({"width": "4", "levels": 1}, {"epochs": 3})
    settings = merge_settings("viewgcn", preset, {"finetune.epochs": 1})
    assert (settings.train, settings.finetune) == ({"levels": 2}, {"epochs": 1})
