import subprocess
import sys
from functools import cache

import numpy as np
import pytest


@pytest.fixture(scope="package", autouse=True)
def cache_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MVPIPE_CACHE", str(directory))
        yield directory


@pytest.fixture(scope="package")
def create_random_model():
    """Return a factory of timm models with non-trivial batch norm and residual branches."""
    import timm
    import torch

    def create(architecture, **options):
        torch.manual_seed(0)
        model = timm.create_model(architecture, **options).eval()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                for tensor in (module.weight.data, module.running_var):
                    tensor.uniform_(0.6, 1.2)
                for tensor in (module.bias.data, module.running_mean):
                    tensor.normal_(0, 0.1)
        return model

    return create


@pytest.fixture(scope="package")
def create_backbone(cache_directory, create_random_model, tmp_path_factory):
    """Return a factory of (random model, backbone resolved from its weights file)."""
    from safetensors.torch import save_file

    from mvpipe.features import resolve_backbone

    @cache
    def create(architecture):
        model = create_random_model(architecture)
        path = tmp_path_factory.mktemp("weights") / "weights.safetensors"
        save_file(model.state_dict(), path)
        return model, resolve_backbone(f"{architecture}:{path}")

    return create


@pytest.fixture(scope="package")
def compute_reference():
    """Return the oracle: replicate to RGB, scale, normalise, and take the pre-logits."""
    import torch

    def compute_features(model, views):
        rgb = views if views.ndim == 4 else np.stack([views] * 3, axis=-1)
        images = (rgb / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        with torch.no_grad():
            feature_map = model.forward_features(torch.tensor(images).float().permute(0, 3, 1, 2))
            return model.forward_head(feature_map, pre_logits=True).numpy()

    return compute_features


@pytest.fixture(scope="package")
def generate_views():
    return lambda *shape, seed=0: np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="package")
def run_python():
    """Return a function that runs `code` in a new process and returns its stdout."""

    def run(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run
