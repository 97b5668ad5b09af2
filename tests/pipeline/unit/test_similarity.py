"""Duplicate detection, nearest-neighbour search and the 2D projection of descriptors."""

import numpy as np
import pytest

from mvpipe.pipeline.inference import nearest
from mvpipe.pipeline.inference.view_duplicates import _are_views_similar
from mvpipe.pipeline.reporting.tsne import compute_tsne


@pytest.mark.parametrize("background", [0, 255])
def test_view_comparison_ignores_background_pixels(background):
    views = np.full((2, 100, 100), background, np.uint8)
    views[:, 40:50, 40:50] = 128
    notched_views = views.copy()
    notched_views[:, 40:45, 40:45] = background
    assert _are_views_similar(views, views) and not _are_views_similar(views, notched_views)


def test_large_index_matches_brute_force_search(monkeypatch):
    monkeypatch.setattr(nearest, "MIN_QUANTISED_SIZE", 0)
    generator = np.random.default_rng(0)
    points = generator.normal(size=(10, 64)).repeat(200, 0)
    points += 0.02 * generator.normal(size=points.shape)
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    index = nearest.NearestNeighbours(points)
    for query in points[::97]:
        expected_distances = np.linalg.norm(points - query, axis=1)
        rows, distances = index.find_nearest(query, 10)
        np.testing.assert_array_equal(rows, np.argsort(expected_distances, kind="stable")[:10])
        np.testing.assert_allclose(distances, expected_distances[rows])


@pytest.mark.parametrize("point_count", [1, 2, 3, 90])
def test_projection_preserves_clusters(point_count):
    labels = np.arange(point_count) % 3
    noise = np.random.default_rng(0).normal(size=(point_count, 8))
    points = compute_tsne(np.eye(8)[labels] + 0.05 * noise)
    assert points.shape == (point_count, 2) and np.isfinite(points).all()
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    neighbours = distances.argsort(1)[:, : 1 + point_count // 9]
    assert (labels[neighbours] == labels[:, None]).all()
