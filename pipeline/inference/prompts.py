"""CLIP embeddings of class names and search texts."""

from collections.abc import Sequence

import numpy as np

from ...features import Backbone
from .view_index import normalise_vectors

TEMPLATES = ("a 3D model of a {}.", "a grey render of a {}.", "a photo of a {}.")


class PromptEncoder:
    def __init__(self, backbone: Backbone) -> None:
        from ...features.text_encoder import TextEncoder

        self._encoder = TextEncoder(backbone)

    def encode_names(self, names: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each of `names`: the mean over TEMPLATES."""
        return normalise_vectors(np.array([self._encode_name(name) for name in names]))

    def _encode_name(self, name: str) -> np.ndarray:
        prompts = [template.format(name.replace("_", " ").strip()) for template in TEMPLATES]
        return normalise_vectors(self._encoder.encode_texts(prompts)).mean(0)
