import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from mvpipe.data.datasets.grouping import SIGNATURE_TOLERANCE, find_copies


def find_roots(signatures):
    return find_copies([""] * len(signatures), signatures.tolist())


def test_signatures_within_tolerance_are_always_grouped():
    rng = np.random.default_rng(0)
    originals = rng.uniform(-1, 1, (3000, 7))
    copies = originals + 0.999 * SIGNATURE_TOLERANCE * rng.choice([-1, 1], originals.shape)
    assert find_roots(np.r_[originals, copies]).tolist() == [*range(3000)] * 2


@pytest.mark.parametrize("step", [3e-3, 3e-4, 3e-5])
def test_series_of_similar_parts_is_not_chained(step):
    rng = np.random.default_rng(0)
    series = np.arange(2000)[:, None] * step * rng.uniform(0.3, 1, 7)
    roots = find_roots(np.r_[series, series + 1e-7 * rng.uniform(-1, 1, series.shape)])
    assert np.array_equal(roots[:2000], roots[2000:])
    assert np.bincount(roots[:2000]).max() <= 20


def test_many_copies_of_one_part_form_one_set():
    assert not find_roots(np.random.default_rng(0).normal(0.25, 1e-5, (20_000, 7))).any()


@pytest.mark.parametrize("seed", range(5))
def test_hashes_and_signatures_merge_like_connected_components(seed):
    rng = np.random.default_rng(seed)
    hashes, signature_ids = rng.integers(0, 200, (2, 300))
    signatures = rng.random((200, 7))[signature_ids]
    has_signature = rng.random(300) < 0.8
    is_near = (cdist(signatures, signatures) == 0) & np.outer(has_signature, has_signature)
    expected = connected_components(is_near | (hashes[:, None] == hashes))[1]
    lists = [
        row.tolist() if keep else [] for row, keep in zip(signatures, has_signature, strict=True)
    ]
    roots = find_copies(list(map(str, hashes)), lists)
    assert np.array_equal(roots[:, None] == roots, expected[:, None] == expected)
