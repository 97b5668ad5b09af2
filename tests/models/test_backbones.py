"""Training with timm backbones: the frozen prefix, layer-wise rates and CUDA determinism."""

from contextlib import nullcontext
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch

from mvpipe.features.network import Network, freeze_stages
from mvpipe.models import training
from mvpipe.models.determinism import seed_torch
from mvpipe.models.network import HeadNetwork, build_head
from mvpipe.models.objective import Objective
from mvpipe.models.optimisation import create_optimiser
from mvpipe.models.registry import HEADS, load_head
from mvpipe.models.settings import TrainingSettings

VIEWS = np.random.default_rng(0).integers(0, 256, (8, 2, 32, 32), np.uint8)
ARCHITECTURES = {
    "resnet18": {"channels": (8, 8, 16, 16), "layers": (1, 1, 1, 1), "zero_init_last": False},
    "convnext_tiny": {"dims": (8, 8, 16, 16), "depths": (1, 1, 1, 1), "ls_init_value": 1.0},
    "vit_small_patch16_224": {"img_size": 32, "embed_dim": 64, "depth": 4, "num_heads": 2},
}


def create_network(architecture, stages=(), freeze=0, **options):
    backbone = SimpleNamespace(
        architecture=architecture, stages=stages, mean=[0.4] * 3, std=[0.2] * 3
    )
    with seed_torch(0):
        model = timm.create_model(
            architecture, num_classes=0, **ARCHITECTURES[architecture] | options
        )
    network = Network(model, backbone, options.get("img_size", 32)).eval()
    network.width = network(torch.tensor(VIEWS[0])).shape[1]
    freeze_stages(network, freeze)
    return network


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("stages", "freeze"), [((), 2), ((), 4), ((1, 3), 3), ((3,), 2)], ids=str)
def test_split_network_has_the_same_features_and_gradients(architecture, stages, freeze):
    network, views = create_network(architecture, stages, freeze), torch.tensor(VIEWS[0])
    prefix, suffix = network.split_frozen_prefix()
    activations = prefix(views)
    assert not activations.requires_grad and activations.shape == (2, prefix.width)
    parameters = [value for value in network.parameters() if value.requires_grad]
    actual, expected = (
        [features, torch.autograd.grad(features.exp().sum(), parameters, materialize_grads=True)]
        for features in (suffix(activations), network(views))
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("augment", [False, True])
def test_frozen_blocks_run_once_per_view_unless_augmented(synthetic, monkeypatch, augment):
    def train_model():
        network, view_counts = create_network("resnet18", freeze=3), []
        network.model.layer1.register_forward_hook(lambda *args: view_counts.append(len(args[2])))
        overrides = {
            "augment": augment,
            "min_steps": 6,
            "optimiser": "sgd",
            "mixed_precision": False,
        }
        model = synthetic.fit_head("maxpool", VIEWS, np.arange(8) % 2, overrides, encoder=network)
        return model.apply(model.features).descriptors, sum(view_counts)

    descriptors, view_count = train_model()
    monkeypatch.setattr(training, "MAX_ACTIVATION_BYTES", 0)
    expected, uncached_view_count = train_model()
    np.testing.assert_allclose(descriptors, expected, atol=0.02)
    assert view_count == (uncached_view_count if augment else 8 * 2 + 1)  # and one to get shapes


@pytest.mark.parametrize(("head", "architecture"), list(zip(HEADS, cycle(ARCHITECTURES))))
def test_step_never_reads_tensor_values_on_the_host(synthetic, monkeypatch, head, architecture):
    """A CUDA graph cannot capture such a read, and on the meta device it raises."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    cameras, encoder = synthetic.make_ring(6), create_network(architecture)
    overrides = {"augment": True, "views_per_step": 2, "view_loss": 1, "contrast": 1}
    settings = synthetic.resolve_settings(head, cameras, view_dropout=0.1, **overrides)
    module = build_head(load_head(head), encoder.width, 2, cameras, settings)
    network = HeadNetwork(module, encoder.width, cameras, settings)
    config = TrainingSettings.from_mapping(settings)
    objective = Objective(network, encoder, 2, config, torch.device("meta")).train()
    for layer in objective.modules():
        layer.is_warming_up = False
    views = torch.empty(4, 6, 32, 32, dtype=torch.uint8, device="meta")
    objective.compute_loss(views, torch.empty(4, dtype=torch.int64, device="meta"))[0].backward()
    assert next(encoder.parameters()).grad is not None


def test_layer_decay_starts_at_the_last_evaluated_layer():
    network = create_network("resnet18", stages=(3,))
    settings = TrainingSettings(learning_rate=2, backbone_rate_factor=0.5, layer_decay=0.5)
    groups = create_optimiser(network, network, settings).param_groups
    rates = {parameter: group["peak_lr"] for group in groups for parameter in group["params"]}
    names = ["conv1", "layer1.0.conv1", "layer2.0.conv1", "layer3.0.conv2"]
    actual = [rates[network.model.get_submodule(name).weight] for name in names]
    assert actual == [0.125, 0.25, 0.5, 1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cuda_rerun_gives_identical_weights(synthetic, architecture):
    def train_model():
        # 197 tokens, so that attention spans several tiles.
        options = {"img_size": 224} if architecture.startswith("vit") else {}
        network = create_network(architecture, **options)
        overrides = {"augment": True, "layer_decay": 0.8, "min_steps": 20}
        labels = np.arange(8) % 2
        synthetic.fit_head("hrge", VIEWS, labels, overrides, encoder=network, device="cuda")
        return network.state_dict()

    torch.testing.assert_close(train_model(), train_model(), atol=0, rtol=0)
