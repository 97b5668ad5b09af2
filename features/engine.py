"""The interface of the engines, which compute features of views."""

from abc import ABC, abstractmethod

import numpy as np
import xxhash

from ..data.errors import MvpipeError
from .spec import EngineSpec


class Engine(ABC):
    """A backbone that is loaded on a device. Several threads may call one engine concurrently."""

    spec: EngineSpec
    width: int

    def __call__(self, views: np.ndarray) -> np.ndarray:
        """Map uint8 `views`, (n, H, W) or (n, H, W, 3), to float32 features (n, width)."""
        spec = self.spec
        if views.dtype != np.uint8 or views.shape[1:] != spec.view_shape:
            raise MvpipeError(
                f"This engine expects uint8 views of shape {spec.view_shape}, "
                f"not {views.dtype} of shape {views.shape[1:]}. Open an engine for these views."
            )
        if len(views) == 0:
            return np.empty((0, self.width), np.float32)
        views = np.require(views, requirements=["C", "W"])
        if spec.device == "cpu":  # a GPU reads pinned memory, which selecting views would copy
            distinct_views, indices = _deduplicate_views(views)
            features = self._compute_features(distinct_views)[indices]
        else:
            features = self._compute_features(views)
        if not np.isfinite(features).all():
            advice = "Check its weights" if spec.precision == "fp32" else "Use --precision fp32"
            raise MvpipeError(
                f"The {spec.precision} features of {spec.backbone.name} are not finite. {advice}."
            )
        return features

    def allocate_views(self, view_count: int) -> np.ndarray:
        """Return an uninitialised array for `view_count` views, in the fastest input memory."""
        return np.empty((view_count, *self.spec.view_shape), np.uint8)

    @abstractmethod
    def _compute_features(self, views: np.ndarray) -> np.ndarray:
        """Return the features of `views`, which is contiguous and not empty."""


def _deduplicate_views(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct views, and each view's index into them. Symmetric parts repeat views."""
    hashes = np.array([xxhash.xxh3_128_digest(view.data) for view in views])
    _, first_indices, indices = np.unique(hashes, return_index=True, return_inverse=True)
    return views[first_indices], indices


def split_batches(views: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Split `views` into batches of exactly `batch_size`, padding the last with black views."""
    *batches, last = np.split(views, range(batch_size, len(views), batch_size))
    padding = np.zeros((batch_size - len(last), *views.shape[1:]), views.dtype)
    return [*batches, np.concatenate([last, padding])]
