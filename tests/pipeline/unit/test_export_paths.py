from types import SimpleNamespace

import pytest

from mvpipe.pipeline.reporting.exports import _list_view_stems
from mvpipe.pipeline.reporting.model_export import _rebuild_command


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("render /home/me/parts/ --align --size 96", "render DATASET --align --size 96"),
        ("render 'my data/parts' --labels ../a.csv", "render DATASET --labels FILE"),
        (r"render 'C:\me\parts.zip' --rig rigs/mine.txt", "render DATASET --rig FILE"),
        ("render ModelNet40 --rig ring6", "render ModelNet40 --rig ring6"),
        ("extract --backbone resnet18:~/w.pt", "extract --backbone FILE"),
        ("extract --backbone 0123456789ab", "extract --backbone 0123456789ab"),
        ("train --head heads/a.py:A --set epochs=2", "train --head FILE --set epochs=2"),
    ],
)
def test_commands_keep_options_but_no_path(command, expected):
    assert _rebuild_command(f"mvpipe {command}") == f"mvpipe {expected}"


def test_view_file_names_are_unique_and_portable():
    ids = ["a.2.off", "x/a.off", "y/A.stl", "con.off", "what?.off", "é" * 126, "é" * 127]
    table = SimpleNamespace(ids=ids, labels=["../up"] * len(ids), splits=["train"] * len(ids))
    paths = _list_view_stems(table)
    assert len({str(path).lower() for path in paths}) == len(ids)
    assert {path.parent.as_posix() for path in paths} == {"%2E.%2Fup/train"}
    assert [path.name for path in paths[3:5]] == ["%63on", "what%3F"]
    assert max(len(path.name.encode()) for path in paths) < 230
