"""The rendering baseline: trimesh and unmodified pyrender, used as their manuals show.

    python benchmarks/stock_render.py MESH...

It prints the seconds that the meshes took, excluding imports and the creation of the GL context.
"""

import os
import sys
from time import perf_counter

os.environ.setdefault("PYOPENGL_PLATFORM", "egl")

import numpy as np
import pyrender
import trimesh

SIZE = 224
VIEW_COUNT = 12
DISTANCE = 3.5
ELEVATION = np.radians(30)


def compute_camera_pose(azimuth: float) -> np.ndarray:
    pose = trimesh.transformations.euler_matrix(np.pi / 2 - ELEVATION, 0, np.pi / 2 + azimuth)
    pose[:3, 3] = DISTANCE * pose[:3, 2]
    return pose


def render_mesh(renderer: pyrender.OffscreenRenderer, path: str) -> np.ndarray:
    """Return (V, H, W, 3) uint8 views from a ring of cameras, lit from the camera."""
    mesh = trimesh.load_mesh(path)
    mesh.apply_translation(-mesh.bounds.mean(0))
    mesh.apply_scale(1 / np.linalg.norm(mesh.vertices, axis=1).max())

    # Real meshes have inconsistent winding, so both sides are drawn, with flat normals.
    material = pyrender.MetallicRoughnessMaterial(
        baseColorFactor=[0.6, 0.6, 0.6, 1.0], metallicFactor=0.0, doubleSided=True
    )
    scene = pyrender.Scene(bg_color=[0.0, 0.0, 0.0], ambient_light=[0.1, 0.1, 0.1])
    scene.add(pyrender.Mesh.from_trimesh(mesh, material=material, smooth=False))
    camera = scene.add(pyrender.PerspectiveCamera(yfov=2 * np.arcsin(1 / DISTANCE)))
    scene.add(pyrender.DirectionalLight(intensity=3.0), parent_node=camera)

    views = []
    for index in range(VIEW_COUNT):
        scene.set_pose(camera, compute_camera_pose(2 * np.pi * index / VIEW_COUNT))
        colour, _ = renderer.render(scene)  # pyright: ignore[reportGeneralTypeIssues]
        views.append(colour)
    return np.stack(views)


def main() -> None:
    renderer = pyrender.OffscreenRenderer(SIZE, SIZE)
    start_time = perf_counter()
    for path in sys.argv[1:]:
        try:
            render_mesh(renderer, path)
        except Exception as error:  # counting the mesh as done favours the baseline
            print(f"The baseline cannot render {path}: {error!r}", file=sys.stderr)
    print(perf_counter() - start_time)


if __name__ == "__main__":
    main()
