"""The distance from a text to each shape, by its name and, with CLIP features, its appearance."""

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.features import open_shaded_features
from ...features.registry import DEFAULT_CLIP
from ..artifacts.backbones import load_backbone
from ..artifacts.selection import has_text_features
from ..progress import logger
from .name_index import NameIndex
from .prompts import PromptEncoder
from .view_index import normalise_vectors

CLIP_WEIGHT = 0.4  # under 0.5, so that a full match of the name outranks any shape without one
DESIGNATION_CLIP_WEIGHT = 0.01  # views have no scale, so CLIP only breaks the ties of "M3x10"


class TextSearch:
    def __init__(self, artifact: Artifact) -> None:
        self._names, self._encoder = NameIndex(artifact.table.ids), None
        if has_text_features(artifact):
            self._encoder = PromptEncoder(load_backbone(artifact))
            means = [normalise_vectors(views).mean(0) for views in open_shaded_features(artifact)]
            self._descriptors = normalise_vectors(np.array(means))

    def compute_distances(self, text: str) -> np.ndarray:
        """Return distances from 0 to 1. That of a shape that does not match at all is infinite."""
        scores, is_designation = self._names.match_text(text)
        if self._encoder is None:
            logger.info(
                "Matching file names only. To search by appearance too, "
                f"run `mvpipe extract --backbone {DEFAULT_CLIP}`."
            )
            return np.where(scores > 0, 1 - scores, np.inf)
        cosines = self._descriptors @ self._encoder.encode_names([text])[0]
        similarities = (cosines - cosines.min()) / (np.ptp(cosines) or 1)
        weight = DESIGNATION_CLIP_WEIGHT if is_designation else CLIP_WEIGHT
        return 1 - (1 - weight) * scores - weight * similarities
