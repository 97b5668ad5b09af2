import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from numpy.testing import assert_allclose

from mvpipe.data import MvpipeError
from mvpipe.features import BACKBONES, resolve_backbone
from mvpipe.features.input_size import resolve_input_size
from mvpipe.features.network import Network, build_network, save_backbone
from mvpipe.features.weights import load_model


@torch.no_grad()
def run_network(network, views):
    return network(torch.from_numpy(views)).numpy()


@pytest.mark.parametrize("shape", [(2, 160, 160), (2, 160, 160, 3)])
@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_convnext"])
def test_network_matches_reference(
    architecture, shape, create_backbone, compute_reference, generate_views
):
    model, backbone = create_backbone(architecture)
    network, views = build_network(backbone, 160), generate_views(*shape)
    assert_allclose(run_network(network, views), compute_reference(model, views), atol=1e-4)
    assert network.width == model.head_hidden_size


def test_torchvision_state_dict_gives_torchvision_features(tmp_path, generate_views):
    torch.manual_seed(0)
    model, views = torchvision.models.resnet18().eval(), generate_views(2, 40, 40)
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    backbone = resolve_backbone(str(tmp_path / "weights.pth"))
    assert backbone.architecture == "resnet18"

    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    images = normalise(torch.from_numpy(views)[:, None].expand(-1, 3, -1, -1) / 255)
    body = torch.nn.Sequential(*list(model.children())[:-1], torch.nn.Flatten())
    assert_allclose(
        run_network(build_network(backbone, 40), views), body(images).detach(), atol=1e-4
    )

    last_two = run_network(build_network(replace(backbone, stages=(3, 4)), 40), views)
    assert_allclose(last_two[:, :256], body[:7](images).mean((2, 3)).detach(), atol=1e-4)
    assert_allclose(last_two[:, 256:], body(images).detach(), atol=1e-4)


def test_transformer_stage_is_class_token_and_mean_patch(create_backbone, generate_views):
    (model, backbone), views = create_backbone("test_vit"), generate_views(2, 160, 160)
    network = build_network(replace(backbone, stages=(len(model.blocks) - 1,)), 160)
    with torch.no_grad():
        tokens = model.forward_features(
            network.normalize(network.resize_views(torch.tensor(views)))
        )
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
    assert_allclose(run_network(network, views), expected, atol=1e-4)


def test_registry_feature_widths(create_backbone):
    widths = {}
    for name, config in BACKBONES.items():
        with torch.device("meta"):
            model = timm.create_model(config.architecture, num_classes=0).eval()
            size = model.pretrained_cfg["input_size"][-1]
            network = Network(
                model, replace(create_backbone("test_resnet")[1], stages=config.stages), size
            )
            widths[name] = network(torch.empty(1, size, size, dtype=torch.uint8)).shape[1]
    expected = {"resnet50": 2048, "dinov2-multi": 2304, "resnet50-stage3": 1024}
    assert widths.items() >= (expected | {"resnet18": 512, "vgg19": 4096, "dinov2": 384}).items()


def test_torchvision_vgg19_keys_are_accepted():
    with torch.device("meta"):
        assert load_model("vgg19", torchvision.models.vgg19().state_dict()).head_hidden_size == 4096


@pytest.mark.parametrize(("size", "input_size"), [(8, 16), (50, 48), (60, 64), (64, 64)])
def test_transformer_accepts_any_size(size, input_size, create_backbone, generate_views):
    network = build_network(create_backbone("test_vit")[1], size)
    assert network.input_size == input_size
    assert np.isfinite(run_network(network, generate_views(1, size, size))).all()


def test_too_small_size_is_an_error(create_backbone):
    with pytest.raises(MvpipeError, match=r"8 px.*--size"):
        build_network(create_backbone("test_convnext")[1], 8)


def test_frozen_stages_keep_their_weights_and_statistics(create_backbone, generate_views):
    network = build_network(create_backbone("test_resnet")[1], 64, freeze=2)
    before = {key: value.clone() for key, value in network.model.state_dict().items()}
    torch.nn.Sequential(network).train()(
        torch.from_numpy(generate_views(4, 64, 64))
    ).sum().backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    after = network.model.state_dict()
    changed = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"layer2", "layer3", "layer4"}
    with pytest.raises(MvpipeError, match="from 0 to 5"):
        build_network(create_backbone("test_resnet")[1], 64, freeze=6)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_trained_network_round_trips(architecture, create_backbone, generate_views, tmp_path):
    backbone, views = (
        replace(create_backbone(architecture)[1], int8_safe=True),
        generate_views(2, 50, 50),
    )
    network = build_network(backbone, 50).to(memory_format=torch.channels_last)
    for parameter in network.parameters():
        parameter.data *= 1.1
    save_backbone(network, backbone, tmp_path / "tuned")
    tuned = resolve_backbone(str(tmp_path / "tuned"))
    assert tuned.identity != backbone.identity
    assert not tuned.int8_safe
    assert_allclose(
        run_network(build_network(tuned, 50), views), run_network(network, views), atol=1e-4
    )


def test_build_network_preserves_rng_state(create_backbone):
    backbone = create_backbone("test_vit")[1]
    state = torch.get_rng_state()
    build_network(backbone, 32)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore::UserWarning:timm")
@pytest.mark.parametrize(
    ("architecture", "size", "input_size"),
    [
        ("eva02_tiny_patch14_224", 60, 56),
        ("vit_tiny_patch16_dinov3_qkvb", 48, 48),
        ("test_vit_relpos", 50, 48),
        ("test_maxvit", 70, 64),
    ],
)
def test_position_embeddings_follow_the_view_size(
    architecture, size, input_size, create_backbone, generate_views, compute_reference
):
    model, backbone = create_backbone(architecture)
    assert resolve_input_size(backbone, size)[0] == input_size
    overlay = {"state_dict": model.state_dict()}
    resized = timm.create_model(architecture, True, None, overlay, img_size=input_size).eval()
    views = generate_views(1, input_size, input_size)
    actual = run_network(build_network(backbone, input_size), views)
    assert_allclose(actual, compute_reference(resized, views), atol=1e-4)


def test_weights_that_cannot_be_resized_run_at_their_pretrained_size(create_backbone):
    assert resolve_input_size(create_backbone("resmlp_12_224")[1], 64) == (224, {})


def test_format_1_backbone_keeps_its_pretrained_size(create_backbone, tmp_path):
    backbone = create_backbone("test_vit_relpos")[1]
    backbone.copy_to(tmp_path)
    assert resolve_backbone(str(tmp_path)).identity == backbone.identity
    metadata = json.loads((tmp_path / "backbone.json").read_text())
    del metadata["resizable"]
    (tmp_path / "backbone.json").write_text(json.dumps(metadata))
    stored = resolve_backbone(str(tmp_path))
    assert resolve_input_size(stored, 48) == (160, {})
    assert stored.identity.keys() == {"architecture", "stages", "mean", "std", "weights_hash"}
