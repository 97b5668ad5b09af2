"""Render meshes into views. Numba, pyrender and Pillow are imported on first use."""

from .measures import Measures, measure
from .options import RenderOptions
from .rigs import load_rig
from .sheet import contact_sheet
from .views import get_renderer_identity, render_and_measure, render_views

__all__ = [
    "Measures",
    "RenderOptions",
    "contact_sheet",
    "get_renderer_identity",
    "load_rig",
    "measure",
    "render_and_measure",
    "render_views",
]
