"""Properties of every head in the registry."""

import numpy as np
import pytest
import torch

from mvpipe.models.classifier import Classifier
from mvpipe.models.network import build_head
from mvpipe.models.registry import HEADS, load_head

pytestmark = pytest.mark.parametrize("head", HEADS)


def test_overfits_random_labels(synthetic, head):
    features, labels = synthetic.make_clusters(12, 12, noise=100)
    overrides = {"min_steps": 80, "roll": False, "dropout": 0, "view_dropout": 0}
    model = synthetic.fit_head(head, features, labels, overrides, train_rows=np.arange(12))
    assert (model.apply(features).probabilities.argmax(1) == labels).all()


def test_save_and_load_round_trip(synthetic, head, tmp_path):
    features, labels = synthetic.make_clusters(views=20)
    model = synthetic.fit_head(head, features, labels, cameras=synthetic.make_dodecahedron())
    files = synthetic.serialise_model(model, tmp_path / "first")
    loaded = Classifier.load(tmp_path / "first")
    assert set(files) == {"head.json", "head.safetensors"}
    assert synthetic.serialise_model(loaded, tmp_path / "second") == files
    outputs = loaded.apply(features)
    np.testing.assert_equal(tuple(outputs), tuple(model.apply(features)))
    np.testing.assert_allclose(np.linalg.norm(outputs.descriptors, axis=1), 1, atol=1e-5)
    if outputs.attention is not None:
        np.testing.assert_allclose(outputs.attention @ np.ones(20), 1, atol=1e-5)


def test_declared_invariance_is_exact(synthetic, head):
    cameras = synthetic.make_ring(12)
    module = build_head(load_head(head), 16, 3, cameras, synthetic.resolve_settings(head, cameras))
    views = torch.tensor(synthetic.make_clusters(8, 12)[0])

    def is_invariant(order):
        pairs = zip(module(views)[:2], module(views[:, order])[:2], strict=True)
        return all(torch.allclose(a, b, atol=1e-4) for a, b in pairs)

    assert module.period < 12
    assert is_invariant(np.roll(np.arange(12), module.period)) == (module.invariance != "none")
    shuffled = np.random.default_rng(0).permutation(12)
    assert is_invariant(shuffled) == (module.invariance == "permutation")


@pytest.mark.parametrize("views", [1, 2, 5])
def test_learns_with_any_view_count(synthetic, head, views):
    features, labels = synthetic.make_clusters(views=views, noise=0.2)
    model = synthetic.fit_head(head, features, labels, {"min_steps": 30})
    assert model.history[-1]["validation_accuracy"] == 1
