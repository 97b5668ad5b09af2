"""Neighbourhoods among a rig's cameras. `cameras` is always (V, 3) unit directions."""

import torch
from torch import Tensor


def compute_camera_distances(cameras: Tensor) -> Tensor:
    """Return (V, V) cosine distances, quantised so that rounding errors do not break ties."""
    return ((1 - cameras.double() @ cameras.double().T) * 10_007).round().long()


def is_ring(cameras: Tensor) -> bool:
    """Return whether the cameras are evenly spaced on one circle, in order around it."""
    if len(cameras) < 3:
        return True
    radii = cameras - cameras.mean(0)
    angles = torch.arange(len(cameras)) * (2 * torch.pi / len(cameras))
    expected = radii.square().sum(1).mean() * (angles[:, None] - angles).cos()
    return torch.allclose(radii @ radii.T, expected, atol=1e-3)


def find_nearest_cameras(cameras: Tensor, count: int) -> Tensor:
    """Return (V, min(V, count)) indices: each camera itself, then the others by distance."""
    distances = compute_camera_distances(cameras).fill_diagonal_(-1)
    return distances.argsort(dim=1, stable=True)[:, :count]


def sample_farthest_cameras(cameras: Tensor) -> Tensor:
    """Return the indices of max(1, V // 2) cameras, by farthest point sampling from camera 0."""
    distances = compute_camera_distances(cameras).fill_diagonal_(-1)
    selected = [0]
    while len(selected) < len(cameras) // 2:
        selected.append(int(distances[selected].amin(0).argmax()))
    return torch.tensor(sorted(selected))


def find_mirror_permutation(cameras: Tensor) -> Tensor:
    """Return the index of each camera's mirror image in the plane x = 0, or else y = 0.

    For a rig with neither symmetry, return the identity.
    """
    for signs in ([-1, 1, 1], [1, -1, 1]):
        cosines, indices = (cameras * torch.tensor(signs) @ cameras.T).max(1)
        if cosines.min() > 0.999:
            return indices
    return torch.arange(len(cameras))
