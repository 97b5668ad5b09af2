"""The JSON and the buffers of a glTF or GLB file."""

import base64
import json
import struct
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np

from .context import ReadContext
from .validation import FormatError, check_limits, make_truncation_error, wrap_parser_errors

type Json = dict[str, Any]
# Prefixes of the extensions that a file may require: implemented here, or without geometry.
SUPPORTED_EXTENSIONS = ("EXT_mesh_gpu_instancing", "KHR_mesh_quantization", "KHR_node_visibility")
SUPPORTED_EXTENSIONS += ("KHR_materials_", "KHR_texture_", "EXT_texture_", "MSFT_texture_")
SUPPORTED_EXTENSIONS += ("KHR_lights_", "EXT_lights_", "KHR_technique", "KHR_animation_", "KHR_xmp")
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}


def parse_container(data: bytes) -> tuple[Json, memoryview]:
    """Return the parsed JSON of `data`, and its binary chunk if it is GLB."""
    if not data.startswith(b"glTF"):
        return _parse_json(data), memoryview(b"")
    version, size, json_size = struct.unpack_from("<III", data, 4)
    if version != 2:
        raise FormatError(f"is glTF version {version}", "Export it as glTF 2.")
    if size > len(data):
        raise make_truncation_error(len(data), size, "bytes")
    return _parse_json(data[20 : 20 + json_size]), memoryview(data)[28 + json_size : size]


def _parse_json(data: bytes) -> Json:
    return json.loads(data.rstrip(b"\0").decode("utf-8-sig", "replace"))


def decode_data_uri(uri: str) -> bytes | None:
    if not uri.startswith("data:"):
        return None
    kind, _, content = uri.partition(",")
    return base64.b64decode(content) if kind.endswith(";base64") else unquote_to_bytes(content)


def _read_buffer(uri: str | None, chunk: memoryview, context: ReadContext) -> memoryview:
    if uri is None:
        return chunk
    if (content := decode_data_uri(uri)) is not None:
        return memoryview(content)
    if (source := context.resolve_link(uri)) is None:
        raise FormatError(
            f"links to the buffer {uri!r}, which is missing or outside the dataset",
            "Put that file beside it, or export it as GLB.",
        )
    return memoryview(source.read_bytes())


@dataclass
class Document:
    header: Json
    buffers: list[memoryview]
    textures: dict[int, int] = field(default_factory=dict)  # texture index -> context image index
    _arrays: dict[int, np.ndarray] = field(default_factory=dict)

    def get_entry(self, table: str, index: int) -> Json:
        """Return entry `index` of the top-level array `table`."""
        if not 0 <= index < len(entries := self.header.get(table, [])):
            raise FormatError(f"uses {table}[{index}], which it does not define")
        return entries[index]

    def get_view(self, index: int) -> memoryview:
        view = self.get_entry("bufferViews", index)
        start, buffer = view.get("byteOffset", 0), self.buffers[view["buffer"]]
        if start + view["byteLength"] > len(buffer):
            raise FormatError(f"has a truncated buffer: view {index} exceeds {len(buffer):,} bytes")
        return buffer[start : start + view["byteLength"]]

    def read_accessor(self, index: int) -> np.ndarray:
        """Return the (count, width) values of accessor `index`, densified and dequantised."""
        if index not in self._arrays:
            self._arrays[index] = self._decode_accessor(self.get_entry("accessors", index))
        return self._arrays[index]

    def _decode_accessor(self, accessor: Json) -> np.ndarray:
        shape = accessor["count"], WIDTHS[accessor["type"]]
        dtype = np.dtype(COMPONENTS[accessor["componentType"]])
        check_limits(vertices=shape[0])
        values = self._read_values(accessor, dtype, shape)
        if sparse := accessor.get("sparse"):
            row_type = np.dtype(COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._read_values(sparse["indices"], row_type, (sparse["count"], 1))[:, 0]
            values = values.copy()
            values[rows] = self._read_values(sparse["values"], dtype, (len(rows), shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _read_values(self, reference: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        if "bufferView" not in reference:
            if shape[0] > sum(map(len, self.buffers)):
                raise FormatError(f"declares {shape[0]:,} values, more than its buffers contain")
            return np.zeros(shape, dtype)
        stride = self.header["bufferViews"][reference["bufferView"]].get("byteStride")
        strides = stride or shape[1] * dtype.itemsize, dtype.itemsize
        view = np.frombuffer(self.get_view(reference["bufferView"]), np.uint8)
        return np.ndarray(shape, dtype, view, reference.get("byteOffset", 0), strides)


def open_document(data: bytes, context: ReadContext) -> Document:
    """Parse `data`, check its version and required extensions, and load its buffers."""
    header, chunk = parse_container(data)
    if not (version := str(header.get("asset", {}).get("version", 2))).startswith("2"):
        raise FormatError(f"is glTF version {version}", "Export it as glTF 2.")
    for extension in header.get("extensionsRequired", []):
        if not extension.startswith(SUPPORTED_EXTENSIONS):
            raise make_extension_error(extension)
    uris = [buffer.get("uri") for buffer in header.get("buffers", [])]
    buffers = {uri: _read_buffer(uri, chunk, context) for uri in dict.fromkeys(uris)}
    return Document(header, [buffers[uri] for uri in uris])


def make_extension_error(extension: str) -> FormatError:
    advice = "Export it without compression or extensions."
    return FormatError(f"uses {extension}, which is unsupported", advice)


def resolve_links(data: bytes, context: ReadContext) -> None:
    with wrap_parser_errors("glTF"):
        header, _ = parse_container(data)
        for kind in ("buffers", "images"):
            for item in header.get(kind, []):
                if not item.get("uri", "data:").startswith("data:"):
                    context.resolve_link(item["uri"], image=kind == "images")
