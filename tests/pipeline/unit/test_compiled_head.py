from types import SimpleNamespace

import numpy as np
import pytest

from mvpipe.models.registry import HEADS
from mvpipe.models.settings import resolve_settings
from mvpipe.models.training import fit
from mvpipe.pipeline.inference.compiled_head import CompiledHead
from mvpipe.render import load_rig


@pytest.mark.parametrize("head", HEADS)
def test_compiled_head_matches_torch(head, tmp_path):
    generator, cameras, labels = np.random.default_rng(0), load_rig("ring12"), np.arange(24) % 3
    features = generator.normal(size=(3, 1, 32))[labels] + generator.normal(size=(24, 12, 32))
    features = features.astype(np.float16)
    overrides = {"epochs": 1, "min_steps": 5, "class_share": 0.5 * (head == "hrge")}
    settings = resolve_settings(head, overrides, cameras, "frozen")
    options = {"head": head, "settings": settings, "classes": list("abc"), "cameras": cameras}
    classifier = fit(features, labels, np.arange(18), np.arange(18, 24), **options, seed=0)
    classifier.save(tmp_path)
    model = SimpleNamespace(path=tmp_path, get_file=tmp_path.joinpath)
    compiled, expected = CompiledHead(model, lambda: classifier), classifier.apply(features)
    top_two = np.sort(expected.probabilities)[:, -2:]
    rows = np.flatnonzero(top_two[:, 1] - top_two[:, 0] > 0.002)
    descriptors, probabilities, unsure = compiled.try_apply(features[rows])
    assert len(rows) > 12 and (unsure == expected.unsure[rows]).all()
    np.testing.assert_allclose(descriptors, expected.descriptors[rows], atol=1e-5)
    np.testing.assert_allclose(probabilities, expected.probabilities[rows], atol=1e-5)
    assert compiled.try_apply(np.full_like(features[:1], np.nan)) is None
