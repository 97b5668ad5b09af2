"""The image size at which a backbone runs, for a given view size."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.models import VisionTransformer

from ..data.errors import MvpipeError
from .backbone import Backbone
from .weights import get_pretrained_config, load_model, summarize_error


def resolve_input_size(backbone: Backbone, size: int) -> tuple[int, dict[str, Any]]:
    """Return the input size for views of `size` pixels, and the timm options that select it.

    A model with position embeddings runs at the nearest multiple of its patch size, or of 32 if it
    is hierarchical. If timm cannot adapt its weights to that size, it runs at its pretrained size.
    """
    config = get_pretrained_config(backbone.architecture)
    if not config.fixed_input_size:
        return size, {}
    if backbone.projection_width:  # CLIP's features were aligned with text only at this size
        return config.input_size[-1], {}
    with torch.device("meta"):
        model: Any = timm.create_model(backbone.architecture)
    if isinstance(model, VisionTransformer):
        input_size = _round_to_multiple(size, model.patch_embed.patch_size[0])
        return input_size, {"img_size": input_size}
    if backbone.resizable:
        strides = {stage["reduction"] for stage in getattr(model, "feature_info", [])}
        input_size = _round_to_multiple(size, strides.pop() if len(strides) == 1 else 32)
        if _supports_size(backbone, input_size):
            return input_size, {"img_size": input_size}
    return config.input_size[-1], {}


def _round_to_multiple(size: int, step: int) -> int:
    return max(1, round(size / step)) * step


def _supports_size(backbone: Backbone, size: int) -> bool:
    """Load and run `backbone` at `size` on the meta device, which computes only shapes."""
    state = {key: value.to("meta") for key, value in load_file(backbone.verify_weights()).items()}
    try:
        with torch.device("meta"), torch.no_grad():
            model = load_model(backbone.architecture, state, img_size=size)
            model.eval()(torch.empty(1, 3, size, size))
    except Exception:  # each family rejects a size in its own way
        return False
    return True


@contextmanager
def translate_size_errors(backbone: Backbone, size: int) -> Iterator[None]:
    """Raise MvpipeError if the block fails to build or run `backbone` on views of `size` pixels."""
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        raise MvpipeError(
            f"{backbone.name} cannot be built for views of {size} px ({summarize_error(error)}). "
            "Render at another --size, or choose another backbone."
        ) from error
