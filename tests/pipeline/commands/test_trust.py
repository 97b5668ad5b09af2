import json
import shutil
from pathlib import Path

import pytest

from mvpipe.data import MvpipeError
from mvpipe.data.files import hash_file
from mvpipe.pipeline import export, load_model, predict, search


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """The file that the custom head creates when its code is executed."""
    monkeypatch.setenv("HEAD_MARKER", str(tmp_path / "executed"))
    return tmp_path / "executed"


@pytest.fixture
def origin(cross_validated_model):
    """The workspace that trained the custom head, which is exported to ./exported."""
    workspace = cross_validated_model.path.parents[1]
    export("model", to="exported", workspace=workspace)
    return workspace


def test_foreign_code_runs_only_with_trust_code(run_cli, workspace, origin, marker, chair_path):
    for command in ("predict", "search"):
        result = run_cli(command, chair_path, "--model=exported", exit_code=1)
        assert "--trust-code" in result.stderr
    with pytest.raises(MvpipeError, match="trust_code=True"):
        load_model("exported")
    run_cli("search", "chair_01", "--model=exported")
    run_cli("evaluate", "--model=exported")
    run_cli("report", "--model=exported")
    run_cli("export", "model", "--model=exported", "--to=reexported")
    assert not marker.exists()
    assert search(chair_path, model="exported", trust_code=True)[0].results
    assert marker.exists()
    with pytest.raises(MvpipeError, match="trust_code=True"):  # the cached index is not reused
        search(chair_path, model="exported")


def test_workspace_around_model_does_not_confer_trust(cross_validated_model, marker, chair_path):
    with pytest.raises(MvpipeError, match="--trust-code"):
        predict(chair_path, model=cross_validated_model.path)
    assert not marker.exists()


def test_workspace_trusts_exactly_the_code_it_trained(origin, marker, chair_path, edit_manifest):
    edited = shutil.copytree("exported", Path("edited"))
    with edit_manifest(edited):
        (edited / "head.py").write_text((edited / "head.py").read_text() + "# edited\n")
        metadata = json.loads((edited / "head.json").read_bytes())
        metadata["checksums"]["head.py"] = hash_file(edited / "head.py")
        (edited / "head.json").write_text(json.dumps(metadata))
    with pytest.raises(MvpipeError, match="--trust-code"):
        predict(chair_path, model=edited, workspace=origin)
    assert not marker.exists()
    expected = predict(chair_path, workspace=origin)
    assert predict(chair_path, model="exported", workspace=origin) == expected and marker.exists()
