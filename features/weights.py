"""Loading of weights into timm models. No layer keeps its random initialisation."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from textwrap import shorten
from typing import Any
from warnings import catch_warnings

import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models import PretrainedCfg, _builder, clean_state_dict, load_pretrained
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..data.errors import MvpipeError, make_choice_error
from ..data.files import atomic_write, hash_file
from .backbone import WEIGHTS_FILE, Backbone
from .download import make_download_error, register_weights
from .patching import patch_attribute
from .registry import BACKBONES, BackboneConfig
from .telemetry import block_hub_telemetry

type StateDict = dict[str, Tensor]

_patch_lock = threading.RLock()

# The architectures to try for a weights file, by a state-dict key that is specific to their family.
ARCHITECTURES_BY_KEY = {
    "layer1.0.conv1.weight": ["resnet50", "resnet18", "resnet34", "resnet101", "resnet152"],
    "features.0.weight": ["vgg19", "vgg16", "vgg11"],
    "cls_token": ["vit_small_patch14_dinov2", "vit_base_patch14_dinov2"],
}


def get_pretrained_config(name: str) -> PretrainedCfg:
    """Return timm's config for `name`, which is `architecture` or `architecture.tag`."""
    if not timm.is_model(name):
        similar_names = get_close_matches(name, timm.list_models(), n=3)
        error = make_choice_error("backbone", name, dict.fromkeys([*BACKBONES, *similar_names]))
        raise MvpipeError(f"{error} Any timm name or a weights file is also valid.")
    try:
        return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError as error:
        tagged_names = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise make_choice_error("backbone", name, tagged_names) from error


def load_model(
    architecture: str,
    state: StateDict,
    *,
    exact: bool = False,
    projection_width: int = 0,
    **options: Any,
) -> nn.Module:
    """Create the model without a classifier. Raise RuntimeError if `state` lacks any of its keys.

    With `exact`, also raise if `state` has extra keys, or layers that timm would resample.
    With `projection_width`, keep the last linear layer, which has that many outputs.
    """
    classifier = get_pretrained_config(architecture).classifier or ()
    names = [classifier] if isinstance(classifier, str) else classifier
    prefixes = tuple(f"{name}." for name in [*names, "classifier.6"])  # the last: torchvision's VGG
    if not projection_width:
        state = {key: value for key, value in state.items() if not key.startswith(prefixes)}
    if not state:
        raise RuntimeError("there are no weights outside the classifier")
    sizes = {key: value.numel() for key, value in state.items()}
    # Loading as pretrained weights makes timm translate the keys of other libraries.
    overlay = {"state_dict": state, "num_classes": projection_width, "label_offset": 0}
    with torch.random.fork_rng(devices=[]), SkipInitialization(), _check_loaded_keys(exact):
        model = timm.create_model(
            architecture,
            pretrained=True,
            pretrained_cfg_overlay=overlay,
            num_classes=projection_width,
            **options,
        )
    for key, parameter in model.named_parameters() if exact else ():
        # Position embeddings are resampled, since they depend on the input size.
        if "pos" not in key and sizes.get(key, parameter.numel()) != parameter.numel():
            raise RuntimeError(f"{key} has {sizes[key]} values, not {parameter.numel()}")
    return model


class SkipInitialization(TorchFunctionMode):
    """Skip the random fills of this thread, whose results the loaded weights would overwrite."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return (args[0] if args else kwargs["tensor"]).detach().zero_()
        return func(*args, **kwargs)


@contextmanager
def _check_loaded_keys(exact: bool) -> Iterator[None]:
    """Raise on mismatched keys even in the families for which timm passes `strict=False`."""

    def check_keys(_: nn.Module, keys: Any) -> None:
        # torchvision's Inception has an auxiliary classifier, which timm drops.
        extra_keys = [key for key in keys.unexpected_keys if not key.startswith("AuxLogits.")]
        if keys.missing_keys:
            raise RuntimeError(f"keys are missing: {', '.join(keys.missing_keys)}")
        if exact and extra_keys:
            raise RuntimeError(f"keys are unexpected: {', '.join(extra_keys)}")

    def load_and_check(model: nn.Module, **options: Any) -> None:
        # timm's resampling of position embeddings emits torch warnings that a user cannot act on.
        with model.register_load_state_dict_post_hook(check_keys), catch_warnings(action="ignore"):
            load_pretrained(model, **options)

    with _patch_lock, patch_attribute(_builder, "load_pretrained", load_and_check):
        yield


def write_weights(state: StateDict, directory: Path) -> str:
    """Write `state` as the weights file of `directory`, and return the hash of the file."""
    tensors = {
        key: value.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in state.items()
    }
    with atomic_write(directory / WEIGHTS_FILE) as temporary:
        save_file(tensors, temporary)
    return hash_file(directory / WEIGHTS_FILE)


def import_pretrained(name: str, directory: Path) -> Backbone:
    """Download the weights of the timm model `name`, and store them in `directory`."""
    config = get_pretrained_config(name)
    if not config.has_weights:
        raise MvpipeError(f"timm has no weights for {name}. Pass a file: --backbone {name}:PATH.")
    try:
        with block_hub_telemetry(), torch.random.fork_rng(devices=[]):
            state = timm.create_model(name, pretrained=True, num_classes=0).state_dict()
    except Exception as error:  # the hub client propagates the exceptions of its HTTP library
        raise make_download_error(name, config.hf_hub_id, error) from error
    return _store_backbone(name, state, directory)


def import_file(path: Path, architecture: str | None, directory: Path) -> Backbone:
    """Store the weights file `path` in `directory`. Detect `architecture` if it is None."""
    state = _read_state_dict(path)
    detected = [
        name for key, names in ARCHITECTURES_BY_KEY.items() if key in state for name in names
    ]
    for candidate in [architecture] if architecture else detected:
        try:
            load_model(candidate, state, exact=True)
        except Exception as error:  # timm's key translators assume their own architecture
            if architecture:
                raise MvpipeError(
                    f"{path} does not contain weights for {architecture}: "
                    f"{summarize_error(error)}. Check the architecture name."
                ) from error
        else:
            return _store_backbone(candidate, state, directory)
    raise MvpipeError(
        f"The architecture of {path} is not recognised. "
        f"Pass its timm name: --backbone ARCHITECTURE:{path}."
    )


def import_clip_file(path: Path, config: BackboneConfig, directory: Path) -> Backbone:
    """Store `path`, an open_clip checkpoint of both towers of `config`, in `directory`."""
    import open_clip

    state, model_config = _read_state_dict(path), open_clip.get_model_config(config.text_model)
    with torch.device("meta"):
        expected = open_clip.CLIP(**model_config or {}).state_dict()
    for key, value in expected.items():
        if key not in state or state[key].shape != value.shape:
            raise MvpipeError(
                f"{path} does not contain open_clip's weights for {config.text_model}: {key} is "
                f"missing or has another shape. Use the safetensors file of {config.repository}."
            )
    write_weights({key: state[key] for key in expected}, directory)
    return register_weights(config, directory)


def summarize_error(error: Exception) -> str:
    return shorten(str(error), 200)


def _read_state_dict(path: Path) -> StateDict:
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            state = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
        is_finite = all(value.isfinite().all() for value in state.values())
    except Exception as error:  # a corrupt pickle can raise any exception
        raise MvpipeError(
            f"{path} is not a safetensors file or a torch state dict of plain tensors. "
            "Save it again with torch.save(model.state_dict(), PATH)."
        ) from error
    if not is_finite:
        raise MvpipeError(f"{path} has weights that are not finite. Use an earlier checkpoint.")
    return clean_state_dict(state)


def _store_backbone(name: str, state: StateDict, directory: Path) -> Backbone:
    config, architecture = get_pretrained_config(name), name.partition(".")[0]
    weights_hash = write_weights(state, directory)
    mean, std = tuple(config.mean), tuple(config.std)
    backbone = Backbone(name, architecture, (), mean, std, weights_hash, directory)
    backbone = replace(backbone, resizable=config.fixed_input_size)
    backbone.write_metadata(directory)
    return backbone
