"""The distance from a picture to each shape of a features artifact."""

from pathlib import Path

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.features import open_shaded_features
from ...render.camera import FILL_RATIO
from ..artifacts.selection import open_source_views
from .embedder import Embedder
from .pictures import frame_object, load_object
from .view_index import ViewIndex

SPHERE_FILL_RATIOS = (0.85, 0.7, 0.55)  # in sphere framing, the ratio depends on the direction
ROLL_ANGLES = range(0, 360, 45)  # for shapes that were not rendered upright


class PictureSearch:
    def __init__(self, artifact: Artifact, embedder: Embedder) -> None:
        self._embedder, self._recipe = embedder, artifact.metadata.recipe
        self._index = ViewIndex(open_shaded_features(artifact), np.array(self._recipe.cameras))
        self._background = 0
        if self._recipe.driver == "images":
            views = open_source_views(artifact)[artifact.table.ids[0]]
            self._background = int(np.median(views[:, 0, 0]))

    def compute_distances(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances, and the picture as a view."""
        recipe, image = self._recipe, load_object(path, self._recipe.colour)
        is_tight = recipe.to_json().get("framing") == "tight" and recipe.driver != "images"
        ratios = (FILL_RATIO,) if is_tight else SPHERE_FILL_RATIOS
        angles = ROLL_ANGLES if recipe.align or recipe.rotate == "so3" else (0,)
        views = np.stack(
            [
                frame_object(image, recipe.size, ratio, angle, self._background)
                for ratio in ratios
                for angle in angles
            ]
        )
        return self._index.compute_distances(self._embedder.encode_views(views)), views[0]
