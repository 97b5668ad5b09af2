import numpy as np
import pytest
import torch

from mvpipe.data import Mesh
from mvpipe.models.augmentation import ViewSampler, augment_views
from mvpipe.models.determinism import seed_torch
from mvpipe.models.network import normalise_cameras
from mvpipe.models.settings import TrainingSettings
from mvpipe.render import RenderOptions, load_rig, render_views


def sample_views(rig, views, **settings):
    sampler = ViewSampler(normalise_cameras(load_rig(rig)), TrainingSettings(**settings))
    with seed_torch(0):
        return sampler(torch.as_tensor(views))


@pytest.mark.parametrize(
    ("rig", "signs"), [("ring6", [-1, 1, 1]), ("ring5", [1, -1, 1]), ("dodecahedron", [-1, 1, 1])]
)
def test_mirroring_gives_the_views_of_the_mirrored_mesh(rig, signs):
    vertices, faces = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12).reshape(4, 3)
    options = RenderOptions(cameras=load_rig(rig), size=32)
    original, mirrored = (render_views(Mesh(vertices * s, faces), options, "z") for s in (1, signs))
    batch = np.stack([original] * 16)
    augmented = sample_views(rig, batch, augment=True, augment_strength=0)[0].numpy()
    is_original, is_mirrored = (
        abs(augmented - x).mean((1, 2, 3)) < 3 for x in (original, mirrored)
    )
    assert (is_original ^ is_mirrored).all() and is_original.any() and is_mirrored.any()
    unchanged = sample_views(rig, batch, augment=True, augment_strength=0, augment_mirror=False)
    np.testing.assert_allclose(unchanged[0], batch, atol=0.01)


def test_omitted_views_take_the_nearest_selected_view():
    view_indices = torch.arange(12).expand(50, 12)
    selected, sources = sample_views("ring12", view_indices, views_per_step=3)
    assert all(len(set(row)) == 3 for row in selected.tolist())
    assert len(selected.unique()) == 12
    steps = (selected[:, None] - view_indices[..., None]).abs()  # (shapes, 12, 3)
    steps = torch.minimum(steps, 12 - steps)
    assert torch.equal(steps.gather(2, sources[..., None])[..., 0], steps.amin(2))
    assert sample_views("ring12", view_indices, views_per_step=99)[1] is None


@pytest.mark.parametrize("channel_shape", [(), (3,)])
def test_each_view_has_its_own_bounded_transform(channel_shape):
    views = torch.zeros(40, 2, 64, 64, *channel_shape, dtype=torch.uint8)
    views[:, :, 16:48, 16:48] = 100
    with seed_torch(0):
        augmented = augment_views(views, torch.zeros(40, 1, dtype=torch.bool), 1)
    assert augmented.shape == views.shape
    pixels = augmented.reshape(80, 64, 64, -1).mean(-1).numpy()
    brightness = pixels.max((1, 2))
    columns, rows = pixels.max(1) / brightness[:, None], pixels.max(2) / brightness[:, None]
    width, height = columns.sum(1), rows.sum(1)
    for values, low, high in [
        (np.log(brightness / 100), -0.2, 0.2),
        (np.log(np.sqrt(width * height) / 32), -0.15, 0.05),
        (np.log(height / width), -0.1, 0.1),
        ((columns @ np.arange(64) / width - 31.5) / 64, -0.04, 0.04),
    ]:
        np.testing.assert_allclose([values.min(), values.max()], [low, high], atol=(high - low) / 8)
    np.testing.assert_allclose((height / width)[::2], (height / width)[1::2], atol=0.02)
    assert len(set(brightness)) > 70
