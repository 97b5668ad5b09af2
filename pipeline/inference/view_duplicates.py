"""Groups of shapes with nearly identical views, for a dataset whose meshes are unavailable."""

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.features import open_features
from ...data.store.views import Views
from ...models.retrieval import compute_mean_descriptors, iter_squared_distances
from ..progress import ProgressBar

MIN_COSINE = 0.995  # between the means of two shapes' features
PIXEL_TOLERANCE = 32  # grey levels
MAX_CHANGED_FRACTION = 0.01  # of the pixels that show either shape


def group_by_views(artifact: Artifact, views: Views, is_selected: np.ndarray) -> list[list[int]]:
    """Compare each member with its group's first shape, so that a series never chains."""
    ids, features = artifact.table.ids, open_features(artifact)
    means = compute_mean_descriptors(features, np.zeros(features.shape[2], np.float32))[0]
    all_rows, is_ungrouped, groups = np.arange(len(ids)), is_selected.copy(), []
    with ProgressBar("compare", len(ids)) as progress:
        for row, squared_distances in enumerate(iter_squared_distances(means, all_rows, all_rows)):
            progress.add_progress()
            if not is_ungrouped[row]:
                continue
            is_ungrouped[row] = False
            candidates = np.flatnonzero(is_ungrouped & (squared_distances < 2 - 2 * MIN_COSINE))
            pixels = views[ids[row]] if len(candidates) else np.empty(0)
            members = [r for r in candidates.tolist() if _are_views_similar(pixels, views[ids[r]])]
            if members:
                is_ungrouped[members] = False
                groups.append([row, *members])
    return groups


def _are_views_similar(first: np.ndarray, second: np.ndarray) -> bool:
    background = np.median(first[:, [0, 0, -1, -1], [0, -1, 0, -1]]).astype(np.uint8)
    differences = np.maximum(first, second) - np.minimum(first, second)
    foreground = np.count_nonzero((first != background) | (second != background))
    return bool(
        np.count_nonzero(differences > PIXEL_TOLERANCE) <= MAX_CHANGED_FRACTION * foreground
    )
