import os
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from mvpipe.data import MeshError, MvpipeError, source
from mvpipe.data.source import Source, open_zip


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return str(path)


@pytest.fixture(params=["directory", "zip"])
def write_source(request, tmp_path):
    def write_source(content):
        if request.param == "zip":
            return Source(write_zip(tmp_path / "set.zip", {"a.off": content}), "a.off", True)
        (tmp_path / "a.off").write_bytes(content)
        return Source(str(tmp_path), "a.off")

    return write_source


def test_edit_changes_content_and_stat_signature(write_source):
    file = write_source(b"one")
    before = file.get_stat_signature()
    assert (file.read_bytes(), file.get_stat_signature()) == (b"one", before)
    write_source(b"three")
    assert file.read_bytes() == b"three"
    assert file.get_stat_signature() != before


@pytest.mark.parametrize("method", [Source.read_bytes, Source.get_stat_signature])
def test_missing_file_raises_file_not_found(write_source, method):
    with pytest.raises(FileNotFoundError):
        method(write_source(b"one")._replace(name="b.off"))


def test_file_over_size_limit_is_rejected(write_source, monkeypatch):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(source, "MAX_MEMBER_BYTES", 10)
    with pytest.raises(MeshError, match=r"a\.off .* over the limit"):
        write_source(bytes(11)).read_bytes()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_fifo_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.off")
    with pytest.raises(MeshError, match="not a regular file"):
        Source(str(tmp_path), "a.off").read_bytes()


@pytest.mark.parametrize(
    ("marker", "offset", "cause"),
    [
        (b"a.off", 8, "cannot be extracted"),  # the compressed stream
        (b"PK\1\2", 8, "encrypted"),
        (b"PK\1\2", 10, "compression"),
        (b"PK\1\2", 16, "CRC"),
    ],
)
def test_corrupt_member_raises_mesh_error(tmp_path, marker, offset, cause):
    path = tmp_path / "set.zip"
    write_zip(path, {"a.off": bytes(range(256)) * 9, "b.off": b"fine"})
    data = bytearray(path.read_bytes())
    data[data.index(marker) + offset] ^= 0x41
    path.write_bytes(data)
    with pytest.raises(MeshError, match=cause):
        Source(str(path), "a.off", True).read_bytes()
    assert Source(str(path), "b.off", True).read_bytes() == b"fine"


@pytest.mark.parametrize("method", ["STORED", "DEFLATED", "BZIP2", "LZMA", "ZSTANDARD"])
def test_corruption_at_any_offset_fails_only_its_member(tmp_path, method):
    if not hasattr(zipfile, f"ZIP_{method}"):
        pytest.skip(f"this Python has no ZIP_{method}")
    content = b"".join(b"%d 0 1\n" % i for i in range(20))
    with zipfile.ZipFile(tmp_path / "set.zip", "w", getattr(zipfile, f"ZIP_{method}")) as archive:
        archive.writestr("a.off", content)
        archive.writestr("b.off", b"valid")
        member_size = archive.getinfo("b.off").header_offset
    original, error_count = (tmp_path / "set.zip").read_bytes(), 0
    for offset in range(member_size):
        data = bytearray(original)
        data[offset] ^= 0x15
        (path := tmp_path / f"{offset}.zip").write_bytes(data)
        try:
            assert Source(str(path), "a.off", True).read_bytes() == content
        except MeshError as error:
            assert str(error).startswith("a.off cannot be extracted")
            error_count += 1
        assert Source(str(path), "b.off", True).read_bytes() == b"valid"
    assert error_count > member_size // 2


@pytest.mark.parametrize(
    ("size", "cause"), [(1_500_000_000, "1,024 MiB"), (200_000_000, "100 times its compressed")]
)
def test_oversized_member_is_rejected_from_its_declared_size(tmp_path, size, cause):
    write_zip(path := tmp_path / "set.zip", {"a.off": b"short"})
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, size)
    path.write_bytes(data)
    with pytest.raises(MeshError, match=f"over the limit of {cause}"):
        Source(str(path), "a.off", True).read_bytes()


def test_corrupt_or_oversized_zip_raises_dataset_error(tmp_path, monkeypatch):
    (tmp_path / "truncated.zip").write_bytes(b"PK\3\4")
    monkeypatch.setattr(source, "MAX_ARCHIVE_BYTES", 10)
    write_zip(tmp_path / "big.zip", {"a.off": bytes(6), "b.off": bytes(6)})
    for name, cause in (("truncated.zip", "damaged"), ("big.zip", "over the limit")):
        with pytest.raises(MvpipeError, match=cause) as caught:
            open_zip(str(tmp_path / name))
        assert not isinstance(caught.value, MeshError)


def test_concurrent_reads_from_one_zip(tmp_path):
    members = {f"{i}.off": str(i).encode() * 20_000 for i in range(100)}
    root = write_zip(tmp_path / "set.zip", members)
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda name: Source(root, name, True).read_bytes(), members))
    assert contents == list(members.values())
