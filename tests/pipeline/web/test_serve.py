"""`mvpipe serve` in Chromium, and its guards. The tests share one server, in this order."""

import csv
import http.client
import json
import re
import shutil
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from mvpipe import pipeline
from mvpipe.data import load_mesh, open_views
from mvpipe.data.store.outputs import load_outputs
from mvpipe.data.store.workspace import Workspace

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP_NAME = "=1+1 <img src=x onerror=alert(1)>"
SOCKET_PATH = "/_nicegui_ws/socket.io/?EIO=4&transport="
UPGRADE_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}
DROP_SCRIPT = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def send_request(server, method, path, headers=None, body=None):
    """Return the status and the body. `headers` override the valid cookie."""
    headers = {"Cookie": f"mvpipe-{server.port}={server.token}"} | (headers or {})
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def find_latest(server, kind):
    return Workspace(server.workspace).find_artifact(None, kind)


def read_edits(server):
    (path,) = server.workspace.glob("labels/*.csv")
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    return {row["path"]: row["label"] for row in rows if row["label"] != row["original"]}


def list_tile_ids(page):
    return page.locator(".tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


@pytest.mark.parametrize(
    ("method", "path", "headers", "expected_status"),
    [
        ("GET", "/", {}, 200),
        ("GET", "/favicon.ico", {}, 200),
        ("GET", "/mesh?id=mug/test/mug_10.off", {}, 200),
        ("POST", "/uploads?name=a.stl", {}, 200),
        ("POST", "/_nicegui/client/1/upload/1", {}, 404),
        ("GET", f"{SOCKET_PATH}polling", {}, 200),
        ("GET", f"{SOCKET_PATH}websocket", UPGRADE_HEADERS, 101),
    ],
)
def test_route_requires_token_host_and_origin(server, method, path, headers, expected_status):
    for invalid_headers in [
        {"Cookie": ""},
        {"Cookie": f"mvpipe-{server.port}={server.token[:-1]}é"},
        {"Host": f"localhost.example.invalid:{server.port}"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ]:
        assert send_request(server, method, path, headers | invalid_headers)[0] == 403
    valid_headers = headers | {"Origin": server.origin}
    assert send_request(server, method, path, valid_headers)[0] == expected_status


def test_only_workspace_shapes_are_served(server):
    outside_path = shutil.copy(server.dataset / "mug/test/mug_10.off", server.dataset.parent)
    for id in ["../mug_10.off", outside_path, "../labels.csv"]:
        status, message = send_request(server, "GET", f"/mesh?id={quote(id)}")
        assert (status, b"has no shape" in message) == (404, True)
    checksum = find_latest(server, "views").table.checksums[0]
    assert send_request(server, "GET", f"/images/{checksum}?view=5")[0] == 200
    for path in [f"/images/{checksum}?view=6", "/images/0", "/mvpipe-workspace.json", "/docs"]:
        assert send_request(server, "GET", path)[0] == 404


def test_uploads_are_capped(server):
    path = "/uploads?name=../../a.stl"
    status, message = send_request(server, "POST", path, {"Content-Length": "256000001"})
    assert (status, b"the limit is 256 MB" in message) == (413, True)
    assert send_request(server, "POST", path, {"Transfer-Encoding": "chunked"})[0] == 411
    assert send_request(server, "POST", "/uploads?name=a.zip", body=b"PK")[0] == 400
    for _ in range(9):
        assert send_request(server, "POST", path, body=b"solid")[0] == 200
    names = [path.name for path in server.workspace.parent.rglob("*.stl")]
    assert names == ["query.stl"] * 8


def test_gallery_scrolls_and_filters(server, open_page):
    page, table = open_page("/"), find_latest(server, "views").table
    count = page.locator(".count")
    expect(count).to_have_text("38 shapes")
    expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 32)
    assert page.url == f"{server.origin}/"
    assert len(list_tile_ids(page)) < 38
    page.mouse.wheel(0, 5000)
    expect(page.get_by_title("mug/train/mug_09.off")).to_be_in_viewport()

    page.get_by_label("Path").fill("*_0[12].*")
    expect(count).to_have_text("7 of 38 shapes")
    page.get_by_label("Label", exact=True).click()
    page.get_by_role("option", name="mug").click()
    expect(page.locator(".tile .name")).to_have_text(["flange_02", "mug_01", "mug_02"])
    page.get_by_label("Split").click()
    page.get_by_role("option", name="test").click()
    page.get_by_role("link", name="Clear the filters").click()
    expect(count).to_have_text("38 shapes")

    second_largest = sorted(np.linalg.norm(table.dimensions, axis=1))[-2]
    page.get_by_label("Min size").fill(f"{second_largest:.0f}")
    expect(page.locator(".tile .name")).to_have_text([MARKUP_NAME])
    page.reload()
    expect(page.locator(".tile .name")).to_have_text([MARKUP_NAME])


def test_shape_page_shows_mesh_attention_prediction_and_neighbours(server, open_page):
    id, page = "mug/test/mug_10.off", open_page("/?path=mug_10")
    with page.expect_response("**/mesh?*") as response:
        page.get_by_title(id).click()
    expect(page.locator(".viewer")).to_have_attribute("data-state", "ready")
    data, mesh = response.value.body(), load_mesh(server.dataset / id)
    vertex_count = int.from_bytes(data[:4], "little")
    vertices = np.frombuffer(data, "<f4", 3 * vertex_count, 4).reshape(-1, 3)
    triangles = vertices[np.frombuffer(data, "<u4", offset=4 + 12 * vertex_count).reshape(-1, 3)]
    actual, expected = (t - t[0, 0] for t in (triangles, mesh.vertices[mesh.faces]))
    np.testing.assert_allclose(actual / actual.max(), expected / expected.max(), atol=1e-5)

    model = find_latest(server, "models")
    outputs = {name: rows[model.table.ids.index(id)] for name, rows in load_outputs(model).items()}
    expect(page.locator(".attention")).to_have_text([f"{w:.0%}" for w in outputs["attention"]])
    expect(page.locator(".predictions")).to_contain_text(f"mug{outputs['probabilities'][2]:.1%}")
    (matches,) = pipeline.search(id, workspace=server.workspace)
    expect(page.locator(".tile").first).to_be_visible()
    assert list_tile_ids(page)[:10] == [result["id"] for result in matches.results]
    page.go_back()
    expect(page.locator(".tile .name")).to_have_text(["mug_10"])


def test_search_box_takes_mesh(server, open_page):
    page, mesh_bytes = open_page("/"), (server.dataset / "chair/test/chair_11.off").read_bytes()
    first_tile = page.locator(".tile").first
    expect(first_tile).to_be_visible()
    page.evaluate(DROP_SCRIPT, ["<b>new.off", list(mesh_bytes)])
    expect(page.locator(".query")).to_contain_text("Similar to <b>new.off")
    expect(first_tile).to_have_attribute("title", "chair/test/chair_11.off")
    expect(first_tile).to_contain_text("identical")

    page.evaluate(DROP_SCRIPT, ["broken.off", list(mesh_bytes[:300])])
    expect(page.locator(".error .advice")).to_have_text(re.compile("^broken.off is truncated"))
    page.locator("input[type=file]").set_input_files(server.dataset.with_name("labels.csv"))
    expect(page.get_by_role("alert")).to_contain_text("neither a mesh nor a picture")


@pytest.mark.parametrize("suffix", [".png", ".avif"])
def test_search_box_takes_text_and_picture(server, open_page, tmp_path, suffix):
    view = open_views(find_latest(server, "views").path)["mug/train/mug_05.off"][1]
    Image.fromarray(view).save(path := tmp_path / f"screenshot{suffix}", quality=100)
    (matches,) = pipeline.search(image=path, workspace=server.workspace)
    page = open_page("/")
    first_tile = page.locator(".tile").first
    expect(first_tile).to_be_visible()
    page.keyboard.type("/flange_07\n")
    expect(first_tile).to_have_attribute("title", "flange/train/flange_07.off")
    expect(page.locator(".notice")).to_contain_text("--backbone clip")
    page.locator("input[type=file]").set_input_files(path)
    expect(first_tile).to_have_attribute("title", matches.results[0]["id"])


def test_duplicates_show_their_deviation(open_page):
    page = open_page("/duplicates")
    expect(page.locator(".group .name")).to_have_text([MARKUP_NAME, "flange_02", "flange_02"])
    expected = ["reference", *["scaled ×0.05 deviation 0 mm"] * 2]
    expect(page.locator(".group .note")).to_have_text(expected)


def test_keyboard_labelling_in_two_tabs_then_retraining(server, open_page):
    dataset_files = {path: path.stat().st_mtime_ns for path in server.dataset.parent.rglob("*.*")}
    second_tab = open_page("/label?queue=audit")
    expect(second_tab.locator(".choices-panel .title")).to_have_text("flange_02.ply")
    old_model, first_tab = find_latest(server, "models"), open_page("/label")
    expect(first_tab.locator(".count")).to_have_text("1 of 3")
    ids = first_tab.locator(".queue img").evaluate_all("images => images.map(image => image.alt)")
    assert sorted(ids) == [f"{name}/train/{name}_09.off" for name in ("chair", "flange", "mug")]
    second_choice = first_tab.locator(".choice-label").nth(1).inner_text()
    first_tab.keyboard.type("2t=SUM(A1)\nt<b>bold\n")
    expect(first_tab.locator(".queue div")).to_have_text([second_choice, "=SUM(A1)", "<b>bold"])
    expect(first_tab.get_by_text("That was the last one")).to_be_visible()

    second_tab.keyboard.press("Enter")
    expect(second_tab.locator(".training-status")).to_have_text("4 new labels")
    first_tab.keyboard.press("u")
    expect(first_tab.locator(".count")).to_have_text("3 of 3")
    edits = {"flange/train/flange_02.ply": "flange", ids[0]: second_choice, ids[1]: "'=SUM(A1)"}
    assert read_edits(server) == edits

    first_tab.get_by_role("button", name="Retrain").click()
    expect(first_tab.locator(".training .job-progress")).to_contain_text("Training")
    expect(first_tab.get_by_text(re.compile("is ready|failed"))).to_contain_text("is ready")
    model, old_table = find_latest(server, "models"), old_model.table
    expected = dict(zip(old_table.ids, old_table.labels, strict=True)) | edits
    assert model.table.labels == list((expected | {ids[1]: "=SUM(A1)"}).values())
    assert model.table.splits == old_table.splits
    assert model.manifest.training.replace(features="") == old_model.manifest.training.replace(
        features=""
    )
    assert model.metadata.recipe == old_model.metadata.recipe
    assert model.metadata.backbone.identity == old_model.metadata.backbone.identity
    expect(second_tab.locator(".training-status")).to_have_text("")
    assert {path: path.stat().st_mtime_ns for path in dataset_files} == dataset_files

    page = open_page("/shape?id=flange/train/flange_02.ply")
    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_label("Label", exact=True)).to_have_value("mug")
    assert read_edits(server).keys() == set(ids[:2])


def test_server_contacted_nothing_and_wrote_only_its_own_files(server, cache_directory):
    records = [json.loads(line) for line in server.log.read_text().splitlines()]
    addresses = {tuple(value) for kind, value in records if kind == "network"}
    assert addresses - {("::1", 0)} == {("127.0.0.1", 0)}  # an import probes for IPv6 with a bind
    directories = [server.workspace, server.workspace.with_name("tmp"), cache_directory]
    paths = {Path(value) for kind, value in records if kind == "write"}
    assert any(path.is_relative_to(server.workspace) for path in paths)
    paths = {path for path in paths if "__pycache__" not in path.parts}  # Numba's cache
    assert {path for path in paths if not any(map(path.is_relative_to, directories))} == set()
