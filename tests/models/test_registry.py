"""Settings, custom heads, and their documentation."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from mvpipe.data import MvpipeError
from mvpipe.models.classifier import Classifier
from mvpipe.models.registry import HEADS, hash_head_code, load_head
from mvpipe.models.settings import MODE_DEFAULTS, resolve_settings

DOCS = Path(__file__).resolve().parents[2] / "docs"
TRAINING_PAGE = (DOCS / "training.md").read_text(encoding="utf-8")
EXAMPLE_HEAD = re.findall(r"```python\n(.*?class Gated.*?)```", TRAINING_PAGE, re.DOTALL)[0]
DOCUMENTED_VARIANTS = [
    (head, row)
    for head in HEADS
    for page in DOCS.glob(f"methods/{head}.md")
    for row in re.findall(r"\| `(--set [^`]+)`", page.read_text(encoding="utf-8"))
]


def test_documented_custom_head_trains_and_is_saved_with_model(synthetic, tmp_path):
    path, (features, labels) = tmp_path / "gated.py", synthetic.make_clusters()
    path.write_text(EXAMPLE_HEAD)
    model = synthetic.fit_head(f"{path}:Gated", features, labels, {"width": "12"})
    assert model.history[-1]["validation_accuracy"] == 1
    path.write_text("edited before the model was saved")
    files = synthetic.serialise_model(model, tmp_path / "model")
    assert tmp_path.name.encode() not in files["head.json"]
    loaded = Classifier.load(tmp_path / "model", trust_code=True)
    np.testing.assert_equal(tuple(loaded.apply(features)), tuple(model.apply(features)))
    assert synthetic.serialise_model(loaded, tmp_path / "again") == files


def test_code_hash_depends_on_contents_not_path(tmp_path):
    original, copy = tmp_path / "original.py", tmp_path / "copy.py"
    original.write_text(EXAMPLE_HEAD)
    copy.write_text(EXAMPLE_HEAD)
    assert hash_head_code(str(original)) == hash_head_code(str(copy))
    assert load_head(str(original)).invariance == "permutation"
    original.write_text(EXAMPLE_HEAD.replace('"permutation"', '"none"       '))
    assert hash_head_code(str(original)) != hash_head_code(str(copy))
    assert load_head(str(original)).invariance == "none"
    assert len({hash_head_code(head) for head in HEADS}) == len(HEADS)


def test_head_loads_from_package_or_entry_point(synthetic, tmp_path, monkeypatch):
    for name, text in {
        "labheads/__init__.py": "from .gated import Gated",
        "labheads/gated.py": "from .sizes import SIZE\n" + EXAMPLE_HEAD + "\nGated.size = SIZE\n",
        "labheads/sizes.py": "SIZE = 1",
        "labheads-1.dist-info/METADATA": "Name: labheads\nVersion: 1\n",
        "labheads-1.dist-info/entry_points.txt": "[mvpipe.heads]\ngated = labheads:Gated\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    before = hash_head_code("gated")
    assert load_head("gated") is load_head("labheads.gated:Gated")
    (tmp_path / "labheads/sizes.py").write_text("SIZE = 22")
    assert hash_head_code("gated") != before and load_head("gated").size == 22
    synthetic.fit_head("gated", *synthetic.make_clusters()).save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model", trust_code=True).network.head.size == 22


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "hgre", "Did you mean 'hrge'"),
        ("", "absent.py:Gated", "does not exist"),
        ("", "absent_package.heads:Gated", "not installed"),
        ("", "head.py", "defines no head"),
        ("def (", "head.py", "SyntaxError"),
        (EXAMPLE_HEAD, "head.py:gated", "Did you mean 'Gated'"),
        (EXAMPLE_HEAD + "class Other(Gated): pass", "head.py", "Name one"),
        (EXAMPLE_HEAD.replace("width", "epochs"), "head.py", "also a training setting"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_head_error_names_cause(synthetic, tmp_path, monkeypatch, source, name, message):
    monkeypatch.chdir(tmp_path)
    Path("head.py").write_text(source)
    with pytest.raises(MvpipeError, match=message):
        resolve_settings(name, {}, synthetic.make_ring(6))


def test_range_and_literal_annotations_of_a_custom_head(synthetic, tmp_path):
    imports = "from typing import Annotated, Literal\nfrom mvpipe.models.head import Range\n"
    parameters = "width: Annotated[int, Range(1, 8)] = 4, depth: Literal[1, 2] = 1, name='a'"
    (path := tmp_path / "head.py").write_text(
        imports + EXAMPLE_HEAD.replace("width=128", parameters)
    )
    overrides = {"width": "8", "depth": "2", "name": 5}
    settings = resolve_settings(str(path), overrides, synthetic.make_ring(6))
    assert [settings[name] for name in overrides] == [8, 2, "5"]
    for overrides, message in [({"width": 9}, "width=9.*equal to 8"), ({"depth": 3}, "1 or 2")]:
        with pytest.raises(MvpipeError, match=message):
            resolve_settings(str(path), overrides, synthetic.make_ring(6))


def test_strings_and_typed_values_resolve_identically(synthetic):
    text = {"sigma": "5", "latent": "False", "patterns": "32", "optimiser": "sgd"}
    values = {"sigma": 5, "latent": False, "patterns": 32, "optimiser": "sgd"}
    first, second = (
        resolve_settings("3dviewgraph", source, synthetic.make_ring(6)) for source in (text, values)
    )
    assert json.dumps(first) == json.dumps(second)
    assert values.items() <= first.items()
    for mode in MODE_DEFAULTS:
        assert resolve_settings("3dviewgraph", first, synthetic.make_ring(6), mode) == first


@pytest.mark.parametrize(
    ("head", "overrides", "message"),
    [
        ("3dviewgraph", {"sigm": "1"}, "Did you mean 'sigma'.*epochs"),
        ("maxpool", {"epochs": "0"}, "epochs=0.*greater than or equal to 1"),
        ("maxpool", {"epochs": 2.5}, "valid integer"),
        ("maxpool", {"learning_rate": "nan"}, "finite number"),
        ("maxpool", {"learning_rate": "inf"}, "finite number"),
        ("maxpool", {"balance": "2"}, "less than or equal to 1"),
        ("maxpool", {"roll": "maybe"}, "valid boolean"),
        ("maxpool", {"optimiser": "lion"}, "'adamw', 'adam' or 'sgd'"),
        ("hrge", {"graph": "ring"}, "--rig ring12"),
        ("hrge", {"levels": "5"}, "cannot halve 20 views"),
        ("transformer", {"heads": "7"}, "multiple of heads"),
    ],
)
def test_invalid_settings_are_rejected(synthetic, head, overrides, message):
    with pytest.raises(MvpipeError, match=message):
        resolve_settings(head, overrides, synthetic.make_dodecahedron())


@pytest.mark.parametrize(("head", "row"), DOCUMENTED_VARIANTS)
def test_documented_variant_trains(synthetic, head, row):
    overrides = dict(re.findall(r"--set (\w+)=(\S+)", row.replace("2048", "32")))
    overrides |= {"epochs": 1, "min_steps": 0}
    model = synthetic.fit_head(head, *synthetic.make_clusters(8, 12), overrides)
    assert np.isfinite(model.history[-1]["validation_loss"])


@pytest.mark.parametrize("head", HEADS)
def test_docs_list_every_setting_with_its_default(synthetic, head):
    page = "pooling" if head.endswith("pool") else head
    text = TRAINING_PAGE + (DOCS / "methods" / f"{page}.md").read_text(encoding="utf-8")
    for key, value in resolve_settings(head, {}, synthetic.make_ring(12)).items():
        formatted = f"{value:g}" if isinstance(value, float) else str(value).lower()
        assert f"| `{key}` | {formatted} |" in text
