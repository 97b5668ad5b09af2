import json
import pickle
from dataclasses import replace

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from mvpipe.data import MvpipeError
from mvpipe.features import BACKBONES, resolve_backbone


@pytest.fixture
def state(create_backbone):
    return create_backbone("test_resnet")[0].state_dict()


@pytest.mark.parametrize("name", BACKBONES)
def test_registry_agrees_with_timm(name):
    config = BACKBONES[name]
    source = timm.get_pretrained_cfg(config.pretrained)
    assert (source.mean, source.std) == (config.mean, config.std)
    if name != "clip-laion":  # timm names its own mirror of those weights
        assert source.hf_hub_id == (config.repository or f"timm/{config.pretrained}")


@pytest.mark.parametrize("name", [name for name in BACKBONES if BACKBONES[name].text_model])
def test_clip_repository_agrees_with_open_clip(name):
    import open_clip

    config = BACKBONES[name]
    sources = [
        open_clip.get_pretrained_cfg(config.text_model, tag)
        for tag in open_clip.list_pretrained_tags_by_model(config.text_model)
    ]
    (source,) = [item for item in sources if item["hf_hub"] == f"{config.repository}/"]
    has_quick_gelu = open_clip.get_model_config(config.text_model).get("quick_gelu", False)
    assert source.get("quick_gelu", False) == has_quick_gelu == ("quickgelu" in config.pretrained)


def test_identity_depends_on_tensors_not_on_file_format(create_backbone, state, tmp_path):
    expected = create_backbone("test_resnet")[1].identity
    path = tmp_path / "checkpoint.pt"
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, path)
    backbone = resolve_backbone(f"test_resnet:{path}")
    assert json.loads(json.dumps(backbone.identity)) == expected
    assert pickle.loads(pickle.dumps(backbone)) == backbone

    torch.save({**state, "bn1.bias": state["bn1.bias"] + 1}, path)
    assert resolve_backbone(f"test_resnet:{path}").identity != expected


def test_copy_preserves_identity_and_detects_corruption(create_backbone, tmp_path):
    backbone = replace(create_backbone("test_resnet")[1], stages=(3, 4), int8_safe=True)
    backbone.copy_to(tmp_path)
    assert resolve_backbone(str(tmp_path)) == replace(backbone, directory=tmp_path)

    with (tmp_path / "backbone.safetensors").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(MvpipeError, match="has changed"):
        resolve_backbone(str(tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("bn1.weight"), r"does not contain weights.*bn1\.weight"),
        (lambda state: state.update(extra=torch.ones(1)), "does not contain weights.*extra"),
        (lambda state: state.clear(), "does not contain weights"),
        (lambda state: state.update({"bn1.bias": state["bn1.bias"] / 0}), "not finite"),
        (lambda state: state.update(layer=torch.nn.ReLU()), "not a safetensors file or"),
    ],
)
def test_mismatched_weights_are_rejected(state, tmp_path, change, message):
    change(state)
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(MvpipeError, match=message):
        resolve_backbone(f"test_resnet:{tmp_path / 'weights.pth'}")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet5O", "Did you mean 'resnet50'"),
        ("", "Unknown backbone"),
        ("resnet50.no_such_tag", r"resnet50\.tv_in1k"),
        ("absent.pth", "does not exist"),
        ("resnet50:absent", "does not exist"),
        ("resnet5O:other.safetensors", "Unknown backbone"),
        ("other.safetensors", "ARCHITECTURE:"),
        ("truncated.safetensors", "not a safetensors file"),
        (".", "is not a backbone"),
    ],
)
def test_invalid_names_are_rejected(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file({"weight": torch.ones(3)}, "other.safetensors")
    (tmp_path / "truncated.safetensors").write_bytes(
        (tmp_path / "other.safetensors").read_bytes()[:-4]
    )
    with pytest.raises(MvpipeError, match=message):
        resolve_backbone(name)


@pytest.mark.parametrize("name", ["vgg19", "test_vit"])
def test_failed_download_is_an_error(name, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(MvpipeError, match=f"could not be downloaded.*timm/{name}.*:PATH"):
        resolve_backbone(name)


def test_download_is_cached_until_corrupted(create_backbone, monkeypatch, tmp_path):
    source, requests = create_backbone("test_resnet")[1].verify_weights(), []
    monkeypatch.setenv("MVPIPE_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *a: requests.append(a) or source)
    full, stage3 = resolve_backbone("resnet50"), resolve_backbone("resnet50-stage3")
    assert requests == [("timm/resnet50.tv_in1k", "model.safetensors")]
    assert full.identity | {"stages": [3]} == stage3.identity

    full.verify_weights().write_bytes(b"damaged")
    assert resolve_backbone("resnet50") == full
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("architecture", "source", "options", "message"),
    [
        ("dla46_c", "test_resnet", {}, "keys are missing"),  # timm loads DLA non-strictly
        ("dla46_c", "dla46_c", {}, "keys are unexpected: extra"),
        ("test_vit", "test_vit", {"patch_size": 32}, r"patch_embed\.proj\.weight has"),
    ],
)
def test_weights_of_another_architecture_are_rejected(
    architecture, source, options, message, tmp_path
):
    extra = {"extra": torch.ones(1)} if source == "dla46_c" else {}
    save_file(timm.create_model(source, **options).state_dict() | extra, tmp_path / "a.safetensors")
    with pytest.raises(MvpipeError, match=f"does not contain weights.*{message}"):
        resolve_backbone(f"{architecture}:{tmp_path / 'a.safetensors'}")
