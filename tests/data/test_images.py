import numpy as np
import pytest
from PIL import Image

from mvpipe.data import MeshError
from mvpipe.data.datasets import load_images, open_dataset

GREY = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


def write_views(root, pattern, numbers):
    """Write an image for each of `numbers`, with that number as its pixel value."""
    for number in numbers:
        path = root / pattern.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(path)


def round_trip_view(root, image, size=8, colour=False, **options):
    image.save(root / "x_1.png", **options)
    return load_images(open_dataset(root).shapes[0], size, colour)[0]


@pytest.mark.parametrize(
    "suffix",
    [
        ".obj.shaded_v{:03}.png",
        "_{:03}.png",
        ".obj_whiteshaded_v{}.png",
        "_view_{}.JPG",
        ".{}.png",
        "/{}.png",
        "/view_{}.png",
    ],
)
def test_views_are_grouped_and_sorted_by_number(tmp_path, suffix):
    names = ["bed/test/bed_0001", "bed/test/bed_0002", "cup/train/043365"]
    for name in names:
        write_views(tmp_path, name + suffix, range(12))
    shapes = open_dataset(tmp_path).shapes
    assert [(s.id, s.label, s.split) for s in shapes] == [(n, *n.split("/")[:2]) for n in names]
    assert load_images(shapes[1], 8, False)[:, 0, 0].tolist() == list(range(12))


def test_mismatched_view_numbers_are_errors(tmp_path):
    views = {"a": [1, 2, 3, 4], "b": [1, 2, 4], "c": [1, 2, 3, 4, 5], "d": [2, 3, 4, 9]}
    for name, numbers in (views | {"e": views["a"]}).items():
        write_views(tmp_path, name + "_{}.png", numbers)
    write_views(tmp_path, "e_{}.jpg", [2])
    a, b, c, d, e = open_dataset(tmp_path).shapes
    assert not a.error
    assert "5 views" in c.error
    assert "missing view 1" in d.error
    assert "more than one image of view 2" in e.error
    with pytest.raises(MeshError, match="missing view 3"):
        load_images(b, 8, False)


def test_missing_view_is_detected_in_single_shape(tmp_path):
    write_views(tmp_path, "a_{}.png", [0, 30, 60, 120, 150])
    assert "missing view 90" in open_dataset(tmp_path).shapes[0].error


def test_images_next_to_meshes_are_ignored(tmp_path):
    write_views(tmp_path, "wood_{}.png", [1, 2])
    (tmp_path / "a.obj").touch()
    assert [(s.id, s.images) for s in open_dataset(tmp_path).shapes] == [("a.obj", ())]


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "16-bit"])
def test_every_image_mode_gives_same_pixels(tmp_path, mode):
    image = Image.fromarray(GREY)
    image = (
        Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "16-bit" else image.convert(mode)
    )
    assert np.array_equal(round_trip_view(tmp_path, image), GREY)
    assert np.array_equal(round_trip_view(tmp_path, image, colour=True), np.dstack([GREY] * 3))


def test_transparency_is_composited_on_black(tmp_path):
    white = Image.fromarray(np.dstack([np.full_like(GREY, 255)] * 3 + [GREY]))
    assert np.array_equal(round_trip_view(tmp_path, white), GREY)
    keyed = round_trip_view(tmp_path, Image.fromarray(GREY).convert("P"), transparency=252)
    assert np.array_equal(keyed, np.where(GREY == 252, 0, GREY))


def test_wide_image_is_scaled_and_padded(tmp_path):
    expected = np.zeros((8, 8, 3), np.uint8)
    expected[2:6] = (200, 30, 10)
    view = round_trip_view(tmp_path, Image.new("RGB", (32, 16), (200, 30, 10)), colour=True)
    assert np.array_equal(view, expected)


@pytest.mark.parametrize("byte_count", [0, 20, 60])
def test_truncated_image_is_rejected(tmp_path, byte_count):
    path = tmp_path / "x_1.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(MeshError, match=r"x_1\.png"):
        load_images(open_dataset(tmp_path).shapes[0], 8, False)


def test_oversized_image_is_rejected(tmp_path):
    with pytest.raises(MeshError, match="8192"):
        round_trip_view(tmp_path, Image.new("L", (9000, 1)))


def test_published_view_images(samples):
    shapes = open_dataset(samples / "views").shapes
    assert [shape.id for shape in shapes] == ["airplane/airplane_0627", "cup/043365"]
    views = load_images(shapes[1], 224, True)
    assert views.shape == (20, 224, 224, 3)
    assert np.array_equal(views[9], Image.open(samples / "views/cup/043365_010.png"))
