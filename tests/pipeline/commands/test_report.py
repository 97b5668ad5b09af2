import base64
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy.stats import binomtest

from mvpipe.data import open_views
from mvpipe.data.store.artifact import Artifact
from mvpipe.pipeline import export, render, report
from mvpipe.pipeline.reporting.evaluation import ModelEvaluation
from mvpipe.pipeline.reporting.gallery import Gallery

SPECIAL_NAME = '<em>"$x^$ & 螺栓'  # has HTML, math text and non-ASCII characters
TRAIN_COUNT, TEST_COUNT = 9843, 2468  # of ModelNet40


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def get_attribute_values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]

    def get_chart_text(self, alt_prefix):
        """Return the text of the embedded SVG whose `alt` starts with `alt_prefix`."""
        (url,) = [
            attributes["src"]
            for _, attributes in self.elements
            if attributes.get("alt", "").startswith(alt_prefix)
        ]
        return " ".join(ElementTree.fromstring(base64.b64decode(url.split(",")[1])).itertext())


@pytest.fixture(scope="module")
def large_model(baseline, dataset, run_stage, edit_manifest, tmp_path_factory):
    """A synthetic model of ModelNet40's size, whose shapes share the views of nine real ones."""
    root, generator = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    for path in dataset.glob("*/test"):
        shutil.copytree(path, root / "shapes" / path.relative_to(dataset))
    workspace = root / "work"
    views = run_stage(render, root / "shapes", rig="dodecahedron", size=224, workspace=workspace)
    model_path = shutil.copytree(baseline.model.path, workspace / "models" / baseline.model.id)
    shutil.copytree(baseline.model.path.parents[1] / "weights", workspace / "weights")

    shape_count = TRAIN_COUNT + TEST_COUNT
    classes = [SPECIAL_NAME, *(f"class_{index:02}" for index in range(1, 40))]
    labels = generator.integers(len(classes), size=shape_count)
    table = json.loads((views.path / "shapes.json").read_bytes())
    table = {name: (column * shape_count)[:shape_count] for name, column in table.items()} | {
        "ids": [f"{classes[label]}/{row}.off" for row, label in enumerate(labels)],
        "labels": [classes[label] for label in labels],
        "splits": ["train"] * TRAIN_COUNT + ["test"] * TEST_COUNT,
        "validation": [False] * shape_count,
        "folds": [],
    }
    centroids = generator.normal(size=(len(classes), 32))
    descriptors = centroids[labels] + 1.1 * generator.normal(size=(shape_count, 32))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    scores = np.exp(3 * descriptors @ centroids.T)
    outputs = {
        "descriptors": descriptors.astype(np.float32),
        "probabilities": scores / scores.sum(1, keepdims=True),
        "attention": generator.dirichlet([5] * 20, shape_count),
        "unsure": np.zeros(shape_count, bool),
    }
    with edit_manifest(views.path) as views_manifest, edit_manifest(model_path) as manifest:
        for directory in (views.path, model_path):
            (directory / "shapes.json").write_text(json.dumps(table))
        save_file(outputs, model_path / "outputs.safetensors")
        manifest["about"] |= {"recipe": views_manifest["about"]["recipe"], "missing_test": 1}
        manifest["about"]["steps"][0]["id"] = views.id
        failure = {"id": f"{SPECIAL_NAME}.off", "error": f"{SPECIAL_NAME}.off is empty."}
        manifest |= {"classes": classes, "failed": [failure], "test_count": TEST_COUNT}
    return SimpleNamespace(path=model_path, views_path=views.path, workspace=workspace)


@pytest.fixture(scope="module")
def large_report_path(large_model, run_stage):
    return run_stage(report, model=large_model.path.name, workspace=large_model.workspace).path


def test_large_report_is_small_complete_and_self_contained(large_report_path):
    assert large_report_path.stat().st_size < 10_000_000
    page = ParsedPage(large_report_path)
    element_ids = set(page.get_attribute_values("id"))
    sections = (
        "metrics lineage training classification mistakes attention retrieval descriptors failed"
    )
    assert set(sections.split()) <= element_ids
    assert all(url.startswith("data:image/") for url in page.get_attribute_values("src"))
    assert {url[1:] for url in page.get_attribute_values("href")} <= element_ids
    assert "2,468 test shapes" in page.text and "1 test shape failed" in page.text


def test_names_are_escaped(large_report_path):
    page = ParsedPage(large_report_path)
    assert not {"em", "script"} & {tag for tag, _ in page.elements}
    assert f"{SPECIAL_NAME}.off is empty." in page.text
    for chart in ("Confusion matrix", "Per-class accuracy"):
        assert SPECIAL_NAME in page.get_chart_text(chart)


def test_gallery_highlights_match_model_outputs(large_model):
    evaluation = ModelEvaluation.load(Artifact.open(large_model.path, "models"), "model")
    gallery = Gallery(open_views(large_model.views_path))
    rows = {id: row for row, id in enumerate(evaluation.ids)}
    confidences = [
        evaluation.confidence[rows[card.name]] for card in gallery.list_mistakes(evaluation)
    ]
    error_confidences = evaluation.confidence[evaluation.labels != evaluation.predicted]
    assert confidences == sorted(error_confidences, reverse=True)[:12]
    for grid in gallery.list_attention(evaluation):
        extremes = {view.extreme: index for index, view in enumerate(grid.views)}
        weights = evaluation.attention[rows[grid.name]]
        assert (extremes["highest"], extremes["lowest"]) == (weights.argmax(), weights.argmin())
    uniform = replace(evaluation, attention=0.05 + 1e-8 * evaluation.attention)
    assert not any(view.extreme for grid in gallery.list_attention(uniform) for view in grid.views)
    typical_rows, hard_rows = gallery.list_retrievals(evaluation)
    assert hard_rows and all(any(tile.highlighted for tile in row) for row in hard_rows)
    for query, *results in typical_rows + hard_rows:
        assert len(results) == 10 and query.name not in [tile.name for tile in results]
        assert all(tile.highlighted == (tile.captions[0] != query.captions[0]) for tile in results)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the PATH")
def test_chromium_renders_every_image_without_overflow(large_report_path, tmp_path):
    probe = """<script>onload = () => { document.title = JSON.stringify([
        [...document.images].filter(image => image.naturalWidth && image.width > 40).length,
        document.documentElement.scrollWidth <= innerWidth]) }</script>"""
    # The page's Content-Security-Policy blocks scripts, so the probe must precede it.
    html = large_report_path.read_text("utf-8").replace("<head>", f"<head>{probe}", 1)
    (tmp_path / "probe.html").write_text(html, "utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--window-size=1100,2000",
        "--dump-dom",
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={tmp_path / 'screenshot.png'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300)
    image_count = len(ParsedPage(large_report_path).get_attribute_values("src"))
    assert f"<title>[{image_count},true]</title>" in dom.stdout
    pixels = np.asarray(Image.open("screenshot.png").convert("RGB"))
    assert (pixels == (0, 0x72, 0xB2)).all(2).mean() > 0.01  # the blue of the charts


def test_listed_commands_reproduce_model(run_cli, workspace, baseline):
    page = ParsedPage(run_cli("report", "--json").records[0]["path"])
    assert f"{baseline.model.metrics['accuracy']:.2%}" in page.text
    commands = re.findall(r"^mvpipe (.*)$", page.text, re.MULTILINE)
    ids = [run_cli(*shlex.split(command), "--json").records[0]["id"] for command in commands]
    assert ids == [result.id for result in baseline]


def test_report_leads_with_counts_and_confidence_interval(baseline, baseline_workspace):
    page = ParsedPage(report(to="report.html", workspace=baseline_workspace).path)
    correct_count = round(9 * baseline.model.metrics["accuracy"])
    low, high = binomtest(correct_count, 9).proportion_ci(method="wilson")
    text = " ".join(page.text.split())
    assert f"or {correct_count} of 9 test shapes" in text
    assert f"interval is {low:.2%} to {high:.2%}" in text


def test_cross_validated_report_scores_no_training_shape(cross_validated_model):
    model = cross_validated_model
    page = ParsedPage(report(to="report.html", workspace=model.path.parents[1]).path)
    text = " ".join(page.text.split())
    assert f"Accuracy {model.metrics['accuracy']:.2%}" in text
    assert f"of 18 shapes in {model.fold_count}-fold cross-validation" in text
    assert not {"classification", "mistakes"} & set(page.get_attribute_values("id"))
    assert "Precision and recall" not in text and "Evenly spaced queries" in text


def test_models_are_compared(baseline, end_to_end_model):
    models, workspace = [baseline.model, end_to_end_model], end_to_end_model.path.parents[1]
    report(model=[model.id for model in models], to="comparison.html", workspace=workspace)
    page = ParsedPage("comparison.html")
    assert "2 models on shapes" in page.text and "cannot be compared" not in page.text
    for model in models:
        assert f"mAP {model.metrics['map']:.2%}" in page.get_chart_text("Precision and recall")


def test_models_of_different_datasets_are_not_ranked(baseline_workspace, psb_results):
    export("model", to="exported", workspace=baseline_workspace)
    model = psb_results[-1]
    report(model=[model.id, "exported"], to="comparison.html", workspace=model.path.parents[1])
    page = ParsedPage("comparison.html")
    assert "cannot be compared" in page.text and "first tier" in page.text
    assert "mistakes" not in page.get_attribute_values("id")  # PSB has no classification
    assert "numeric best" not in page.get_attribute_values("class")


def test_exported_model_needs_no_workspace(baseline_workspace):
    export("model", to="exported", workspace=baseline_workspace)
    page = ParsedPage(report(model="exported", to="report.html").path)
    assert "no images" in page.text and "chair" in page.get_chart_text("Confusion matrix")
    assert not Path("mvpipe-work").exists()


def test_views_are_reported_if_no_model_exists(
    run_cli, workspace, baseline, mutable_dataset, render_options
):
    page = ParsedPage(report(views=baseline.views.id).path)
    assert len(page.get_attribute_values("src")) == 20 * 6
    shutil.rmtree(workspace / "models")
    (workspace / "latest/models.json").unlink()
    (mutable_dataset / "a&amp;b.off").write_text("OFF\n3 1 0\n")
    views = open_views(render(mutable_dataset, **render_options).path)
    page = ParsedPage(report(to="views.html").path)
    assert "a&amp;b.off" in page.text and "36 shapes" in page.text
    assert set(page.get_attribute_values("alt")) <= set(views)
    assert "--force" in run_cli("report", "--to", "views.html", exit_code=1).stderr
