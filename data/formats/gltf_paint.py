"""The base colour of a glTF primitive."""

import numpy as np

from ..mesh import Paint
from .context import ReadContext
from .gltf_file import Document, Json, decode_data_uri
from .paint import create_paint, quantise_colours

SPECULAR = "KHR_materials_pbrSpecularGlossiness"


def read_paint(
    document: Document, primitive: Json, faces: np.ndarray, context: ReadContext
) -> Paint | None:
    attributes, material = primitive["attributes"], {}
    if (index := primitive.get("material")) is not None:
        if index < len(materials := document.header.get("materials", [])):
            material = materials[index]
        else:
            context.repairs.append(f"skipped material {index}, which is not defined")
    base = material.get("pbrMetallicRoughness", {})
    specular = material.get("extensions", {}).get(SPECULAR, {})
    factor = base.get("baseColorFactor", specular.get("diffuseFactor"))
    info = base.get("baseColorTexture", specular.get("diffuseTexture"))

    uv, texture = None, -1
    if info is not None and (uv := _read_uv(document, attributes, info, faces)) is not None:
        if info["index"] not in document.textures:
            document.textures[info["index"]] = _load_texture(document, info["index"], context)
        texture = document.textures[info["index"]]
    if factor is None and texture < 0 and "COLOR_0" not in attributes:
        return None
    linear = np.array(factor or (1, 1, 1), float)[:3]
    if "COLOR_0" in attributes:
        values = document.read_accessor(attributes["COLOR_0"])[faces, :3]
        linear = linear * values / (1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max)
    srgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return create_paint(len(faces), quantise_colours(srgb, 1), uv, texture)


def _read_uv(
    document: Document, attributes: Json, info: Json, faces: np.ndarray
) -> np.ndarray | None:
    """Return (F, 3, 2) texture coordinates, flipped so that v = 0 is the bottom of the image."""
    transform = info.get("extensions", {}).get("KHR_texture_transform", {})
    name = f"TEXCOORD_{transform.get('texCoord', info.get('texCoord', 0))}"
    if name not in attributes:
        return None
    uv = document.read_accessor(attributes[name])[faces] * np.array(transform.get("scale", 1.0))
    u, v = uv[..., 0], uv[..., 1]
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    left, top = transform.get("offset", (0, 0))
    return np.stack([left + cos * u + sin * v, 1 - (top - sin * u + cos * v)], axis=2)


def _load_texture(document: Document, index: int, context: ReadContext) -> int:
    try:
        texture = document.header["textures"][index]
        variants = texture, *texture.get("extensions", {}).values()
        index = next(variant["source"] for variant in variants if "source" in variant)
        uri = (image := document.header["images"][index]).get("uri")
        data = decode_data_uri(uri) if uri else bytes(document.get_view(image["bufferView"]))
    except (LookupError, StopIteration, ValueError):
        context.repairs.append(f"skipped texture {index}, which is not defined")
        return -1
    return context.load_texture(uri if data is None else f"image {index}", data=data)
