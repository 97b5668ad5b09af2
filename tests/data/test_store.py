import errno
import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from mvpipe.data.datasets import Shape
from mvpipe.data.errors import MvpipeError
from mvpipe.data.files import atomic_write, read_json
from mvpipe.data.source import Source
from mvpipe.data.store import metadata_cache, rows
from mvpipe.data.store.artifact import Artifact, DamagedError
from mvpipe.data.store.fingerprints import compute_fingerprints
from mvpipe.data.store.locks import exclusive_access, shared_access
from mvpipe.data.store.manifest import compute_artifact_id
from mvpipe.data.store.rows import RowIndex, read_entries
from mvpipe.data.store.shards import Row, write_shard
from mvpipe.data.store.workspace import Workspace

FORMAT_1 = Path(__file__).parents[1] / "pipeline/reliability/format1"


def make_array(seed, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, 256, (3, 8, 8)).astype(dtype)


@pytest.fixture
def rows_directory(tmp_path):
    return tmp_path / "rows/views/0123456789ab"


@pytest.fixture
def reliable_signatures(monkeypatch):
    """Treat every file as old enough for its stat signature to reveal an edit."""
    monkeypatch.setattr(metadata_cache, "TIMESTAMP_RESOLUTION_NS", -1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_shard_is_plain_hdf5_named_by_its_content(rows_directory, tmp_path, dtype):
    array_rows = [Row.from_array(f"k{seed}", make_array(seed, dtype)) for seed in range(2)]
    shard_rows = [Row("bad", {"error": "cause"}), *array_rows]
    shard = write_shard(rows_directory, shard_rows)
    assert write_shard(tmp_path / "copy", shard_rows).name == shard.name
    entries = RowIndex(rows_directory).entries
    assert entries["bad"].metadata == {"error": "cause"}
    assert entries["k1"].read_array().dtype == dtype
    assert np.array_equal(entries["k1"].read_array(), make_array(1))
    with h5py.File(shard) as file:
        assert np.array_equal(file["rows"], [make_array(0), make_array(1)])


def test_damage_with_unchanged_signature_is_detected_on_read(
    rows_directory, reliable_signatures, monkeypatch
):
    monkeypatch.setattr(rows, "get_stat_signature", lambda path: [1, 2, 3])
    row = Row.from_array("key", make_array(0, np.float32))
    shard = write_shard(rows_directory, [row])
    RowIndex(rows_directory)
    shard.write_bytes(shard.read_bytes().replace(row.chunk, row.chunk[::-1]))
    entry = RowIndex(rows_directory).entries["key"]
    with pytest.raises(DamagedError, match=f"{shard} is damaged"):
        entry.read_array()
    index = RowIndex(rows_directory)
    assert (index.entries, index.damaged_shards) == ({}, [shard])


@pytest.mark.parametrize("row_count", [1, 2])
def test_damaged_shard_is_removed_when_its_rows_are_recomputed(rows_directory, row_count):
    shard_rows = [Row.from_array(f"k{seed}", make_array(seed)) for seed in range(row_count)]
    write_shard(rows_directory, shard_rows[:1]).write_bytes(b"")
    index = RowIndex(rows_directory)
    index.add_entries(read_entries(shard := write_shard(rows_directory, shard_rows)))
    assert list(rows_directory.glob("*.h5")) == [shard]


@pytest.fixture
def fingerprint_obj(tmp_path):
    """Return a function that fingerprints an OBJ with a material library and a missing texture."""
    (tmp_path / "a.obj").write_text("mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    (tmp_path / "a.mtl").write_text("newmtl red\nKd 1 0 0\nmap_Kd a.png\n")
    shape = Shape("a.obj", Source(str(tmp_path), "a.obj"))
    return lambda: compute_fingerprints([shape], tmp_path / "cache", lambda count: None)[0]


def test_hash_covers_every_referenced_file(fingerprint_obj, tmp_path, reliable_signatures):
    hashes = [fingerprint_obj().hash]
    for name, data in [("a.png", b"1"), ("a.png", b"22"), ("a.mtl", b"newmtl red\n")]:
        (tmp_path / name).write_bytes(data)
        hashes.append(fingerprint_obj().hash)
    assert len(set(hashes)) == 4


def test_unchanged_files_are_not_read_again(fingerprint_obj, reliable_signatures, monkeypatch):
    expected = fingerprint_obj()
    monkeypatch.setattr(Source, "read_bytes", None)
    assert fingerprint_obj() == expected


def test_recently_modified_file_is_hashed_again(fingerprint_obj, tmp_path, monkeypatch):
    monkeypatch.setattr(metadata_cache, "TIMESTAMP_RESOLUTION_NS", 10**15)
    signature = Source(str(tmp_path), "a.obj").get_stat_signature()
    monkeypatch.setattr(Source, "get_stat_signature", lambda self: signature)  # a coarse clock
    original_hash = fingerprint_obj().hash
    (tmp_path / "a.mtl").write_text("newmtl red\nKd 0 1 0\nmap_Kd a.png\n")
    assert fingerprint_obj().hash != original_hash


def test_transient_error_in_referenced_file_is_not_cached(
    fingerprint_obj, tmp_path, reliable_signatures, monkeypatch
):
    (tmp_path / "a.png").write_bytes(b"1")
    read_bytes = Source.read_bytes

    def fail_on_texture(source):
        if source.name == "a.png":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read_bytes(source)

    with monkeypatch.context() as patch:
        patch.setattr(Source, "read_bytes", fail_on_texture)
        assert isinstance(fingerprint_obj(), OSError)
    after_error = fingerprint_obj()
    (tmp_path / "cache").unlink()
    assert after_error == fingerprint_obj()


def test_failed_write_keeps_the_previous_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match=str(path)), atomic_write(path) as temporary:
        temporary.write_text("partial")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("kind", ["views", "features", "models"])
def test_typed_manifest_round_trips_and_reproduces_its_id(kind):
    (path,) = FORMAT_1.glob(f"{kind}/*")
    manifest, stored = Artifact.open(path, kind).manifest, read_json(path / "manifest.json")
    del stored["checksum"]
    assert manifest.to_json() == stored
    assert compute_artifact_id(kind, manifest.options) == path.name


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(tmp_path / "work", create=True)


def publish_views(workspace, number, text="text"):
    template = Artifact.open(next(FORMAT_1.glob("views/*")), "views").manifest
    options = template.options.replace(shapes=str(number))
    manifest = template.replace(id=compute_artifact_id("views", options), options=options)
    with workspace.publish_artifact(manifest) as directory:
        (directory / "file").write_text(text)
    return workspace.find_artifact(manifest.id)


def test_artifact_is_replaced_only_if_damaged(workspace):
    artifact = publish_views(workspace, 0, "first")
    assert publish_views(workspace, 0, "second").get_file("file").read_text() == "first"
    (artifact.path / "file").write_text("damaged")
    assert workspace.get_cached(artifact.manifest) is None
    assert publish_views(workspace, 0, "third").get_file("file").read_text() == "third"


def test_id_prefix_must_be_unique(workspace):
    with pytest.raises(MvpipeError, match=r"no views yet\. Run `mvpipe render`"):
        workspace.find_artifact(None, "views")
    ids = [publish_views(workspace, number).id for number in range(17)]
    first_digits = [id[0] for id in ids]
    assert workspace.find_artifact(ids[3][:6]).id == ids[3]
    with pytest.raises(MvpipeError, match="could be any of"):
        workspace.find_artifact(max(first_digits, key=first_digits.count))
    with pytest.raises(MvpipeError, match=r"No models .* starts with"):
        workspace.find_artifact(ids[3], "models")
    with pytest.raises(MvpipeError, match="Give an id"):
        workspace.find_artifact(None, "views")
    workspace.set_latest("views", ids[5])
    assert workspace.find_artifact(None, "views").id == ids[5]


def test_workspace_path_precedence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MVPIPE_WORKSPACE", raising=False)
    with pytest.raises(MvpipeError, match="There is no workspace"):
        Workspace.open(None)
    assert Workspace.open(None, create=True).root == Path.cwd() / "mvpipe-work"
    monkeypatch.setenv("MVPIPE_WORKSPACE", "variable")
    assert Workspace.open(None, create=True).root == Path.cwd() / "variable"
    assert Workspace.open("argument", create=True).root == Path.cwd() / "argument"


def test_shared_access_blocks_only_exclusive_access(workspace):
    with (
        shared_access(workspace),
        shared_access(workspace),
        pytest.raises(MvpipeError, match="is running"),
    ):
        exclusive_access(workspace).__enter__()
    with exclusive_access(workspace):
        assert not list(workspace.locks_directory.glob("running-*"))
