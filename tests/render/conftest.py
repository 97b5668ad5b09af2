import numpy as np
import pytest
import trimesh

from mvpipe.data import Mesh, MvpipeError
from mvpipe.render import RenderOptions, get_renderer_identity


def concatenate_parts(*parts):
    combined = trimesh.util.concatenate(parts)
    return Mesh(np.array(combined.vertices), np.array(combined.faces, np.int32))


@pytest.fixture(scope="session")
def build_mesh():
    """A function that concatenates trimesh parts into one `Mesh`."""
    return concatenate_parts


@pytest.fixture(scope="session")
def bracket():
    """An asymmetric shape with large, small and thin faces."""
    return concatenate_parts(
        trimesh.creation.box([2, 1.1, 0.2]),
        trimesh.creation.box([0.2, 0.7, 0.9]).apply_translation([0.8, 0.1, 0.5]),
        trimesh.creation.cylinder(0.15, 1.2, 40).apply_translation([-0.5, -0.3, 0.3]),
        trimesh.creation.icosphere(3, 0.25).apply_translation([0, 0.4, 0.2]),
    )


@pytest.fixture(scope="session")
def egl():
    try:
        get_renderer_identity(RenderOptions([[1, 0, 0]], renderer="gl"))
    except MvpipeError as error:
        pytest.skip(str(error))
