import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from mvpipe.data import MvpipeError
from mvpipe.data.files import hash_bytes
from mvpipe.models.calibration import fit_temperature
from mvpipe.models.classifier import Classifier
from mvpipe.models.metadata import requires_code_execution
from mvpipe.models.retrieval import strip_class_probabilities

FORMAT1_MODEL = Path(__file__).parents[1] / "pipeline/reliability/format1/models/fb5f9090c33b"


def test_apply_preserves_row_order_and_is_batch_independent(synthetic):
    features, labels = synthetic.make_clusters(600, noise=3)
    model = synthetic.fit_head("transformer", features, labels)
    all_outputs, rows = model.apply(features), np.array([599, 3, 3, 300])
    for expected, actual in zip(all_outputs, model.apply(features, rows), strict=True):
        np.testing.assert_allclose(expected[rows], actual, atol=1e-5)
    assert model.apply(features, rows[:0]).descriptors.shape == (
        0,
        all_outputs.descriptors.shape[1],
    )


def test_near_tie_matches_unbatched_prediction(synthetic):
    features, labels = synthetic.make_clusters(classes=2, width=200)
    model = synthetic.fit_head("meanpool", features, labels)
    with torch.no_grad():
        for tensor in model.network.head.classify.parameters():
            tensor[1] = tensor[0] * (1 + 1e-7)
    unbatched = [model.apply(shape[None]).probabilities[0] for shape in features]
    np.testing.assert_array_equal(model.apply(features).probabilities, unbatched)


def test_unseen_class_is_flagged_unsure(synthetic):
    features, labels = synthetic.make_clusters(1600, classes=4, width=32)
    training_labels = np.where((labels < 3) & (np.arange(1600) < 800), labels, -1)
    model = synthetic.fit_head(
        "maxpool", features, training_labels, train_rows=np.flatnonzero(training_labels >= 0)
    )
    unsure = model.apply(features[800:]).unsure
    assert unsure[labels[800:] == 3].mean() > 0.95
    assert 0.01 < unsure[labels[800:] < 3].mean() < 0.06


@pytest.mark.parametrize("copy_count", [1, 2], ids=["distinct", "with copies"])
@pytest.mark.parametrize("unlabelled_count", [0, 400])
def test_three_labels_a_class_flag_errors_and_unseen_classes(
    synthetic, unlabelled_count, copy_count
):
    features, labels = synthetic.make_clusters(2000, classes=20, noise=2.0, width=48)
    labelled = np.flatnonzero(labels[:60] < 15).repeat(copy_count)
    inputs = features[np.r_[labelled, 60 : 60 + unlabelled_count]]
    inputs += np.random.default_rng(0).normal(0, 0.2, inputs.shape)
    training_labels = np.r_[labels[labelled], [-1] * unlabelled_count].astype(int)
    model = synthetic.fit_head(
        "meanpool", inputs, training_labels, {"min_steps": 60}, train_rows=np.arange(len(labelled))
    )
    outputs, labels = model.apply(features[500:]), labels[500:]
    is_correct = outputs.probabilities.argmax(1) == labels
    assert outputs.unsure[is_correct].mean() <= 0.15
    assert outputs.unsure[~is_correct & (labels < 15)].mean() > 0.5
    assert outputs.unsure[labels >= 15].mean() > 0.5


def test_format1_detector_is_loaded_applied_and_saved(tmp_path):
    model = Classifier.load(FORMAT1_MODEL)
    stored = load_file(FORMAT1_MODEL / "head.safetensors")
    centre, known = stored["novelty.centre"], stored["novelty.known"].astype(np.float32)
    noise = (
        np.random.default_rng(0).normal(size=(40, len(centre))) * np.geomspace(1e-3, 1, 40)[:, None]
    )
    offsets = known[0] + noise
    distances = 1 - (offsets @ known.T).max(1) / np.linalg.norm(offsets, axis=1)
    expected = distances > stored["novelty.threshold"]
    features = (centre + offsets)[:, None].repeat(3, 1).astype(np.float32)
    assert 0 < expected.sum() < 40
    model.save(tmp_path)
    np.testing.assert_array_equal(Classifier.load(tmp_path).apply(features).unsure, expected)


def test_temperature_corrects_overconfidence_within_bounds():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(3000, 5, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_temperature(2.5 * logits, labels) == pytest.approx(2.5, rel=0.08)
    assert fit_temperature(logits, logits.argmax(1)) >= 0.25
    assert 0.8 < fit_temperature(torch.tensor([[3.0, 0]]), torch.tensor([0])) <= 1


def test_mismatched_or_nan_features_are_rejected(synthetic):
    features, labels = synthetic.make_clusters()
    model = synthetic.fit_head("maxpool", features, labels)
    with pytest.raises(MvpipeError, match="6 views of 16 features"):
        model.apply(features[:, :5])
    with pytest.raises(MvpipeError, match="NaN"):
        model.apply(features * np.nan)


def test_damaged_or_newer_model_is_rejected(synthetic, tmp_path):
    files = synthetic.serialise_model(
        synthetic.fit_head("maxpool", *synthetic.make_clusters()), tmp_path
    )
    newer = json.dumps(json.loads(files["head.json"]) | {"format": 99}).encode()
    for name, data, message in [
        ("head.safetensors", files["head.safetensors"][:-1] + b"\7", "damaged"),
        ("head.json", files["head.json"][:99], "damaged"),
        ("head.json", newer, "newer"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(MvpipeError, match=message):
            Classifier.load(tmp_path)
        (tmp_path / name).write_bytes(files[name])
    with pytest.raises(MvpipeError, match="missing"):
        Classifier.load(tmp_path / "absent")


def test_descriptor_excludes_class_probabilities_by_default_and_is_recoverable(synthetic):
    features, labels = synthetic.make_clusters()
    plain = synthetic.fit_head("maxpool", features, labels).apply(features).descriptors
    mixed = synthetic.fit_head("maxpool", features, labels, {"class_share": 0.5}).apply(features)
    assert (plain.shape[1], mixed.descriptors.shape[1]) == (16, 16 + 3)
    recovered = strip_class_probabilities(mixed.descriptors, 3, 0.5)
    np.testing.assert_allclose(recovered, plain, atol=1e-6)
    np.testing.assert_array_equal(strip_class_probabilities(plain, 3, 0), plain)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"package": ""}, "--trust-code"),
        ({"package": False}, "--trust-code"),
        ({"head": "head.py"}, "unknown head"),
        ({"head": "head:Custom"}, "unknown head"),
        ({"head": ["head.py"]}, "damaged"),
        ({"settings": {}}, "damaged"),
    ],
    ids=str,
)
def test_no_metadata_field_executes_untrusted_code(
    synthetic, tmp_path, monkeypatch, fields, message
):
    model = synthetic.fit_head("maxpool", *synthetic.make_clusters(), {"min_steps": 0})
    metadata = json.loads(synthetic.serialise_model(model, tmp_path)["head.json"])
    code = b"open('executed', 'w').close()"
    (tmp_path / "head.py").write_bytes(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert not requires_code_execution(tmp_path)
    Classifier.load(tmp_path)

    metadata["checksums"]["head.py"] = hash_bytes(code)
    (tmp_path / "head.json").write_text(json.dumps(metadata | fields))
    assert requires_code_execution(tmp_path) == ("package" in fields)
    with pytest.raises(MvpipeError, match=message):
        Classifier.load(tmp_path)
    assert not (tmp_path / "executed").exists()


def test_heavy_libraries_are_not_imported(synthetic, tmp_path):
    synthetic.fit_head("3dviewgraph", *synthetic.make_clusters()).save(tmp_path)
    script = """
import sys, numpy
from mvpipe.models import devices, metadata, metrics, registry, retrieval, shrec
registry.hash_head_code("hrge")
print(sorted({"torch", "scipy", "numba"} & set(sys.modules)))
from mvpipe.models.classifier import Classifier
Classifier.load(sys.argv[1]).apply(numpy.ones((1, 6, 16), "float16"))
print(sorted({"torchvision", "timm", "torch._dynamo", "sympy"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.split() == ["[]", "[]"]
