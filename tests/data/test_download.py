import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mvpipe.data import MvpipeError
from mvpipe.data.datasets import KNOWN_DATASETS, MODELNET_LICENCE, download_dataset, open_dataset
from mvpipe.data.datasets.download import Archive


def make_zip(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"ModelNet10/{name}"), bytes(3 << 20))
        archive.writestr(zipfile.ZipInfo("__MACOSX/ModelNet10/._bed"), "")
    return buffer.getvalue()


PUBLISHED_ZIP = make_zip("bed/train/a.off")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(PUBLISHED_ZIP)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Start a loopback server and point every known dataset at it."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.request_count, server.status, server.body = 0, 200, PUBLISHED_ZIP
    server.url = f"http://127.0.0.1:{server.server_port}/ModelNet10.zip"
    archive = Archive(server.url, len(PUBLISHED_ZIP), hashlib.sha256(PUBLISHED_ZIP).hexdigest())
    for name in KNOWN_DATASETS:
        monkeypatch.setitem(KNOWN_DATASETS, name, archive)
    monkeypatch.setenv("MVPIPE_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def zip_path(tmp_path):
    (tmp_path / "datasets").mkdir()
    return tmp_path / "datasets" / "ModelNet10.zip"


def test_dataset_is_downloaded_and_verified_once(server, monkeypatch, capfd):
    steps = []
    dataset = open_dataset("modelnet10", progress=lambda *step: steps.append(step))
    assert (dataset.name, dataset.notes) == ("ModelNet10", [MODELNET_LICENCE])
    assert [shape.id for shape in dataset.shapes] == ["bed/train/a.off"]
    assert steps == sorted(steps)
    assert steps[0][0] < steps[-1][0] == steps[-1][1] == len(PUBLISHED_ZIP)
    monkeypatch.setattr(hashlib, "file_digest", None)
    assert open_dataset("MODELNET10") == dataset
    assert server.request_count == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (404, b"", "HTTP 404"),
        (200, PUBLISHED_ZIP[:1000], "connection failed"),
        (200, bytes(len(PUBLISHED_ZIP)), "checksum"),
        (None, b"", "connection failed"),
    ],
    ids=["not found", "truncated", "wrong bytes", "no response"],
)
def test_download_error_names_url_and_destination(
    server, zip_path, monkeypatch, status, body, cause
):
    server.status, server.body = status, body
    if status is None:
        monkeypatch.setattr(Handler, "do_GET", lambda _: None)
    with pytest.raises(MvpipeError, match=cause) as error:
        download_dataset("ModelNet10")
    assert server.url in str(error.value)
    assert str(zip_path) in str(error.value)
    assert not list(zip_path.parent.iterdir())


def test_manually_saved_zip_is_used_and_verified(server, zip_path):
    zip_path.write_bytes(PUBLISHED_ZIP)
    assert open_dataset("ModelNet10").notes == [MODELNET_LICENCE]
    zip_path.write_bytes(make_zip("sofa/train/b.off"))
    assert "differs from the published" in open_dataset("ModelNet10").notes[1]
    zip_path.write_bytes(PUBLISHED_ZIP[:1000])
    with pytest.raises(MvpipeError, match="not a valid zip"):
        open_dataset("ModelNet10")
    assert server.request_count == 0


def test_unknown_name_lists_known_datasets():
    with pytest.raises(MvpipeError, match="ModelNet10, ModelNet40"):
        download_dataset("ShapeNet")
