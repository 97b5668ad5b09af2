import itertools

import numpy as np
import pytest
import torch

from mvpipe.models.registry import load_head
from mvpipe.models.settings import resolve_settings
from mvpipe.models.training import fit

SMALL_SIZES = {
    "width": 16,
    "relation_width": 8,
    "patterns": 8,
    "hidden": 16,
    "blocks": 2,
    "heads": 2,
}


class SyntheticFixtures:
    """Rigs, clustered features, and small heads that train quickly."""

    @staticmethod
    def make_ring(count):
        angles = np.arange(count) * 2 * np.pi / count
        return np.stack(
            [0.75**0.5 * np.cos(angles), 0.75**0.5 * np.sin(angles), 0.5 + 0 * angles], 1
        )

    @staticmethod
    def make_dodecahedron():
        p = (1 + 5**0.5) / 2
        corners = list(itertools.product([1, -1], repeat=3))
        sides = [(0, a / p, b * p) for a in (1, -1) for b in (1, -1)]
        return np.array(corners + [np.roll(side, k) for k in range(3) for side in sides]) / 3**0.5

    @staticmethod
    def make_clusters(shapes=48, views=6, classes=3, noise=1.0, width=16):
        rng = np.random.default_rng(0)
        labels = np.arange(shapes) % classes
        centres = rng.normal(size=(classes, 1, width))
        features = centres[labels] + noise * rng.normal(size=(shapes, views, width))
        return features.astype(np.float32), labels

    @staticmethod
    def resolve_settings(head, cameras, mode="frozen", **overrides):
        head_defaults = load_head(head).__init__.__kwdefaults__ or {}
        sizes = {key: value for key, value in SMALL_SIZES.items() if key in head_defaults}
        schedule = {"epochs": 2, "min_steps": 16, "batch_size": 16, "learning_rate": 0.01}
        return resolve_settings(head, sizes | schedule | overrides, cameras, mode)

    @classmethod
    def fit_head(
        cls, head, inputs, labels, overrides=None, cameras=None, train_rows=None, **options
    ):
        """Validate on the labelled rows outside `train_rows`: by default, the last quarter."""
        cameras = cls.make_ring(inputs.shape[1]) if cameras is None else cameras
        train_rows = np.arange(len(labels) * 3 // 4) if train_rows is None else train_rows
        validation = np.setdiff1d(np.flatnonzero(labels >= 0), train_rows)
        mode = options.pop("mode", "frozen")
        return fit(
            inputs,
            labels,
            train_rows,
            validation,
            head=head,
            settings=cls.resolve_settings(head, cameras, mode, **(overrides or {})),
            classes=[f"class {index}" for index in range(labels.max() + 1)],
            cameras=cameras,
            **options,
        )

    @staticmethod
    def serialise_model(classifier, directory):
        classifier.save(directory)
        return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def synthetic():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield SyntheticFixtures
    torch.set_num_threads(thread_count)
