"""A stage computes exactly what has changed, and logs the reason."""

import inspect
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from mvpipe.data import MvpipeError
from mvpipe.pipeline import extract, render, train
from mvpipe.render import load_rig


def edit_vertex(path):
    """Change one digit of the first vertex, and preserve the file's size and mtime."""
    stat, lines = path.stat(), path.read_bytes().split(b"\n")
    index = lines[2].index(b".") + 1
    digit = b"1" if lines[2][index] > ord("4") else b"9"
    lines[2] = lines[2][:index] + digit + lines[2][index + 1 :]
    path.write_bytes(b"\n".join(lines))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size


def test_dataset_change_computes_only_new_meshes(
    workspace, mutable_dataset, render_options, backbone, monkeypatch, capsys
):
    # Trust the stat signatures of files that were only just written.
    monkeypatch.setattr("mvpipe.data.store.metadata_cache.TIMESTAMP_RESOLUTION_NS", 0)
    chairs, mugs = mutable_dataset / "chair/train", mutable_dataset / "mug/train"
    # The change, and the expected numbers of computed shapes and of all shapes.
    cases = [
        (lambda: edit_vertex(shutil.copy(mugs / "mug_01.off", mugs / "new.off")), 1, 37),
        (lambda: edit_vertex(chairs / "chair_01.off"), 1, 37),
        (lambda: (chairs / "chair_02.off").rename(chairs / "renamed.off"), 0, 37),
        (lambda: (chairs / "chair_03.off").rename(mugs / "chair_03.off"), 0, 37),
        (lambda: shutil.copy(mugs / "mug_02.off", mugs / "duplicate.off"), 0, 38),
        ((chairs / "chair_04.off").unlink, 0, 37),
    ]

    def run_stages():
        return render(mutable_dataset, **render_options), extract(backbone=backbone)

    assert [(result.cached, result.computed) for result in run_stages()] == [(True, 0)] * 2
    assert "render:" not in capsys.readouterr().err
    artifact_ids = set()
    for apply_change, computed_count, shape_count in cases:
        apply_change()
        results, stderr = run_stages(), capsys.readouterr().err
        for result in results:
            assert not result.cached
            assert (result.computed, result.shapes) == (computed_count, shape_count)
        reason = "1 of 37 shapes" if computed_count else "shapes changed"
        assert re.search(f"render: .*{reason}", stderr)
        assert "extract: views changed from " in stderr
        artifact_ids |= {result.id for result in results}
    assert len(artifact_ids) == 2 * len(cases)

    for name in ("rows", "views", "features", "memos", "latest"):
        shutil.rmtree(workspace / name)
    recomputed = run_stages()
    assert re.search("render: .*no views yet", capsys.readouterr().err)
    for actual, expected in zip(recomputed, results, strict=True):
        assert (actual.computed, actual.id, actual.digest) == (36, expected.id, expected.digest)


def test_views_id_changes_exactly_when_pixels_can(dataset, tmp_path, capsys):
    mugs = shutil.copytree(dataset / "mug/test", tmp_path / "mugs")
    np.savetxt("ring.txt", load_rig("ring4"), fmt="%.17g")
    smooth, rotated = {"normals": "smooth"}, {"rotate": "so3"}
    # The options of both renders, those of the second only, and the expected reason to rerun.
    cases = [
        ({}, {"rig": "ring5"}, "cameras changed"),
        ({}, {"elevation": 10.0}, "cameras changed"),
        ({}, {"size": 24}, "size changed from 32 to 24"),
        ({}, {"framing": "sphere"}, "framing changed from tight to sphere"),
        ({}, smooth, "normals changed from flat to smooth"),
        (smooth, {"crease": 89}, "crease changed from 30.0 to 89.0"),
        ({}, {"up": "y"}, "up changed from z to y"),
        ({}, {"align": True}, "align changed from False to True"),
        ({}, {"maps": True}, "maps changed from False to True"),
        ({}, rotated, "rotate changed from none to so3"),
        (rotated, {"seed": 1}, "seed changed from 0 to 1"),
        ({}, {"seed": 1}, None),
        ({}, {"crease": 89}, None),
        ({}, {"rig": "ring.txt"}, None),
        ({"rig": "dodecahedron"}, {"elevation": 10.0}, None),
        ({}, {"timeout": 500}, None),
        ({}, {"strict": True}, None),
        ({}, {"dataset": shutil.copytree(mugs, tmp_path / "copy")}, None),
    ]
    tested_elsewhere = {"workspace", "workers", "scheduler", "renderer", "colour", "labels"}
    untested = inspect.signature(render).parameters.keys() - tested_elsewhere
    untested -= {name for _, change, _ in cases for name in change}
    assert [name for name in untested if not name.endswith(("_column", "_level"))] == []

    for common, change, reason in cases:
        options = {"dataset": mugs, "rig": "ring4", "size": 32} | common
        first = render(**options)
        capsys.readouterr()
        second = render(**options | change)
        assert (second.id != first.id) == (second.digest != first.digest) == bool(reason), change
        assert second.computed == (3 if reason else 0)
        messages = [line for line in capsys.readouterr().err.splitlines() if "render:" in line]
        assert messages == ([f"render: {reason}."] if reason else [])


def test_renderer_and_colour_change_views_id(dataset):
    options = {"dataset": dataset / "mug/test", "rig": "ring4", "size": 32}
    try:
        results = [render(**options, renderer="gl")]
    except MvpipeError as error:
        if "EGL" not in str(error):
            raise
        pytest.skip(f"EGL is unavailable: {error}")
    results += [render(**options, renderer="gl", colour=True), render(**options)]
    assert [result.computed for result in results] == [3, 3, 3]
    assert len({result.id for result in results}) == len({result.digest for result in results}) == 3


def test_labels_change_views_id_without_rendering(workspace, baseline, dataset, render_options):
    ids = [path.relative_to(dataset).as_posix() for path in dataset.rglob("*.off")]
    rows = "".join(f"{id},{'seat' if 'chair' in id else 'other'}\n" for id in ids)
    Path("labels.csv").write_text(f"path,label\n{rows}")
    result = render(dataset, **render_options, labels="labels.csv")
    assert (result.computed, result.cached) == (0, False)
    assert result.id != baseline.views.id
    assert result.digest != baseline.views.digest


@pytest.mark.parametrize("option", ["precision", "device", "workers", "backbone"])
def test_equivalent_options_reuse_features(workspace, baseline, backbone, option):
    architecture, _, weights_path = backbone.partition(":")
    copied_backbone = f"{architecture}:{shutil.copy(weights_path, 'copy.safetensors')}"
    values = {"precision": "fp32", "device": "auto", "workers": 3, "backbone": copied_backbone}
    result = extract(**{"backbone": backbone, option: values[option]})
    assert (result.id, result.cached) == (baseline.features.id, True)


def test_features_from_other_hardware_are_not_reused(
    workspace, baseline, backbone, monkeypatch, capsys
):
    target = "mvpipe.pipeline.execution.machine.describe_hardware"
    monkeypatch.setattr(target, lambda device: "Another CPU")
    result = extract(backbone=backbone, workers=1)
    assert result.id != baseline.features.id
    assert result.computed == 36
    assert len(list(workspace.glob("rows/features/*"))) == 2
    assert "extract: hardware changed" in capsys.readouterr().err


def test_model_id_changes_exactly_when_weights_can(workspace, baseline, train_options, capsys):
    settings = train_options["set"]
    cases = [
        ({"seed": 1}, "seed changed from 0 to 1"),
        ({"set": settings | {"dropout": 0.3}}, "dropout changed from 0.1 to 0.3"),
        ({"head": "meanpool"}, "head code changed"),
        ({"refit": True}, "refit changed from False to True"),
        ({"set": settings | {"dropout": "0.10"}}, None),
    ]
    for change, reason in cases:
        assert train(**train_options).id == baseline.model.id
        capsys.readouterr()
        result = train(**train_options | change)
        assert (result.id != baseline.model.id) == bool(reason), change
        assert (result.digest != baseline.model.digest) == bool(reason), change
        assert result.cached == (not reason)
        stderr = capsys.readouterr().err
        assert f"train: {reason}" in stderr if reason else "train:" not in stderr
