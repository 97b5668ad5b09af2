import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mvpipe.data.errors import MvpipeError
from mvpipe.data.store.views import open_views
from mvpipe.features import BACKBONES, resolve_backbone
from mvpipe.pipeline import extract, predict, render, search
from mvpipe.pipeline.inference import pictures
from mvpipe.pipeline.inference.name_index import NameIndex

CHAIR_ID = "chair/test/chair_10.off"
SCREWS = ["M3x100.stl", "M30x10.stl", "M10x3.stl", "M3x10.5.stl", "ISO4762_CapScrewM3x10.step"]
TINY_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 224, "layers": 10, "width": 256, "patch_size": 16},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
}


@pytest.mark.parametrize(
    "text", ["M3x10", "m3X10", "M3 x 10", "M3×10", "m3_10", "M3*10", "M3-10", "m 3x10,0 mm"]
)
def test_designation_outranks_similar_sizes(text):
    scores = NameIndex(SCREWS).match_text(text).scores
    assert scores[-1] > scores[:-1].max() + 0.1


@pytest.mark.parametrize("text", ["hex nut", "HEX NUTS", "hexagonnut", "nut, hexagon"])
def test_words_match_inside_compound_names(text):
    scores = NameIndex(["DIN934HexagonNut.stl", "hex_bolt.stl", "gear.stl"]).match_text(text).scores
    assert scores[0] > scores[1] and scores[2] == 0


def test_text_search_without_clip_matches_names(run_cli, workspace, tmp_path):
    output = run_cli("search", "--text", "Chair 10 <b>", "-k", 99, "--html", "a.html", "--json")
    ids = [result["id"] for result in output.records[0]["results"]]
    assert ids[0] == CHAIR_ID and len(ids) == 12 + 2  # the chairs, and each other class's 10
    assert "extract --backbone clip" in output.stderr
    assert "Chair 10 &lt;b&gt;" in (tmp_path / "a.html").read_text()
    assert len(search(text="chair", filter="*/test/*")[0].results) == 3


@pytest.fixture
def screenshot(baseline):
    """A stored view, enlarged and off centre in a wide RGBA picture."""
    view = open_views(baseline.views.path)[CHAIR_ID][1].repeat(6, 0).repeat(6, 1)
    pixels = np.zeros((300, 900, 4), np.uint8)
    pixels[50:242, 600:792] = np.dstack([view, view, view, 255 * (view > 20)])
    return Image.fromarray(pixels)


def remove_transparency(image, colour="white"):
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def test_picture_finds_its_shape(workspace, screenshot, tmp_path):
    remove_transparency(screenshot).save("a.png")
    (matches,) = search(image="a.png", k=3, html="a.html")
    assert matches.results[0]["id"] == CHAIR_ID and len(matches.results) == 3
    assert (tmp_path / "a.html").read_text().count("data:image/jpeg") == 4
    assert search(image="a.png", min_size=1e9)[0].results == []


def test_picture_encodings_give_the_same_view(screenshot, tmp_path):
    white, exif = remove_transparency(screenshot), Image.Exif()
    exif[0x0112] = 6  # the orientation: rotate clockwise for display
    white.rotate(90, expand=True).save("rotated.jpg", exif=exif, quality=95)
    white.convert("CMYK").save("cmyk.tif")
    white.quantize().save("palette.gif")
    Image.fromarray(np.asarray(white.convert("L")).astype(np.uint16) * 257).save("16-bit.png")
    remove_transparency(screenshot, "#2040c0").save("blue.png")
    gradient = np.linspace((40, 40, 140), (150, 150, 250), 300)[:, None].repeat(900, 1)
    graded = Image.fromarray(gradient.astype(np.uint8))
    graded.paste(screenshot, mask=screenshot)
    graded.save("gradient.png")
    window = Image.new("RGB", (1000, 400), "#404040")
    window.paste(white, (60, 70))
    window.save("window.png")
    white.paste("#404040", (0, 0, 900, 20))
    white.save("toolbar.png")
    screenshot.save("transparent.png")

    def load_view(path):
        return pictures.frame_object(pictures.load_object(path, False), 32, 0.95).astype(float)

    expected = load_view(tmp_path / "transparent.png")
    paths = [path for path in tmp_path.iterdir() if path.is_file()]
    errors = {path.name: np.abs(load_view(path) - expected).mean() for path in paths}
    assert len(errors) == 9 and expected.mean() > 20 and max(errors.values()) < 6, errors


def test_plate_with_holes_is_not_a_viewport(tmp_path):
    image = Image.new("L", (300, 200), 255)
    image.paste(120, (50, 40, 250, 160))
    for x, y in [(70, 60), (220, 130)]:
        image.paste(255, (x, y, x + 10, y + 10))
    image.save(tmp_path / "plate.png")
    assert pictures.load_object(tmp_path / "plate.png", False).size == (200, 120)


def test_invalid_queries_name_the_cause(workspace, screenshot, tmp_path, monkeypatch):
    Image.new("RGB", (50, 50), "white").save("blank.png")
    screenshot.save("large.png")
    (tmp_path / "text.png").write_text("text")
    (tmp_path / "truncated.png").write_bytes((tmp_path / "large.png").read_bytes()[:200])
    for options, message in [
        ({"image": "blank.png"}, "shows nothing"),
        ({"image": "text.png"}, "is not a picture"),
        ({"image": "truncated.png"}, "cannot be read"),
        ({"image": "missing.png"}, "is not a file"),
        ({"image": "blank.png", "text": "chair"}, "Give a mesh"),
        ({"text": " "}, "no letter or digit"),
    ]:
        with pytest.raises(MvpipeError, match=message):
            search(**options)
    monkeypatch.setattr(pictures, "MAX_MEGAPIXELS", 0.1)
    with pytest.raises(MvpipeError, match="megapixels"):
        search(image="large.png")


@pytest.fixture
def tiny_clip(tmp_path, monkeypatch):
    """An open_clip model with random weights, and its `--backbone` value."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    (tmp_path / "tiny-clip.json").write_text(json.dumps(TINY_CLIP))
    open_clip.add_model_config(tmp_path / "tiny-clip.json")
    torch.manual_seed(0)
    model = open_clip.CLIP(**TINY_CLIP).eval()
    save_file(model.state_dict(), tmp_path / "clip.safetensors")
    changes = {"projection_width": 16, "text_model": "tiny-clip"}
    config = replace(BACKBONES["clip"], pretrained="vit_xsmall_patch16_clip_224", **changes)
    monkeypatch.setitem(BACKBONES, "clip", config)
    return model, f"clip:{tmp_path / 'clip.safetensors'}"


def test_both_towers_agree_with_open_clip(tiny_clip):
    import open_clip
    import torch

    from mvpipe.features.network import build_network
    from mvpipe.features.text_encoder import TextEncoder

    model, backbone = tiny_clip[0], resolve_backbone(tiny_clip[1])
    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    image = open_clip.image_transform(224, is_train=False)(Image.fromarray(pixels))
    texts = ["a nut", "an office chair with wheels"]
    with torch.no_grad():
        actual = build_network(backbone, 224)(torch.from_numpy(pixels)[None])
        np.testing.assert_allclose(actual, model.encode_image(image[None]), atol=1e-3)
        expected = model.encode_text(open_clip.get_tokenizer("tiny-clip")(texts))
    np.testing.assert_allclose(TextEncoder(backbone).encode_texts(texts), expected, atol=1e-4)


def test_clip_features_serve_text_search_and_zero_shot(
    tiny_clip, chair_path, backbone, render_options, tmp_path, monkeypatch
):
    from mvpipe.pipeline.inference import zero_shot

    (tmp_path / "parts").mkdir()
    for path in chair_path.parent.iterdir():
        shutil.copy(path, "parts")
    render("parts", **render_options)
    with pytest.raises(MvpipeError, match="extract --backbone clip"):
        predict(unlabelled=True, classes="chair,table")
    extract(backbone=tiny_clip[1], device="cpu")
    render("parts", rig="ring4", size=32)
    assert len(search(text="no such name")[0].results) == 3
    assert search(text="chair 11")[0].results[0]["id"] == "chair_11.off"

    stored = predict(unlabelled=True, classes="chair, night_stand")[0]
    options = replace(zero_shot.RENDER_OPTIONS, cameras=zero_shot.load_rig("ring6"), size=32)
    monkeypatch.setattr(zero_shot, "RENDER_OPTIONS", options)
    direct = predict(
        chair_path, classes=["chair", "night_stand"], backbone=tiny_clip[1], workspace="none"
    )[0]
    assert (stored.input, stored.label) == ("chair_10.off", direct.label)
    assert stored.probability == pytest.approx(direct.probability, abs=0.01)
    with pytest.raises(MvpipeError, match="no text encoder"):
        predict(chair_path, classes="chair,table", backbone=backbone)
    with pytest.raises(MvpipeError, match="two or more"):
        predict(chair_path, classes="chair,")
