"""The diffuse colour or texture of a COLLADA primitive."""

import numpy as np

from .context import ReadContext
from .dae_file import Document, Element, find_input, read_numbers
from .paint import quantise_colours
from .polygons import Polygons
from .repair import validate_indices
from .validation import FormatError, wrap_parser_errors


def apply_material(
    document: Document,
    primitive: Element,
    binding: Element | None,
    polygons: Polygons,
    rows: np.ndarray,
    context: ReadContext,
) -> Polygons:
    """Add colours to `polygons`. Precedence: texture, vertex colour, diffuse colour.

    `binding` is the <instance_material>, and `rows` holds the input indices of each corner.
    """
    try:
        with wrap_parser_errors("COLLADA"):
            diffuse = None if binding is None else _find_diffuse(document, binding)
            if diffuse is not None and diffuse.tag == "texture":
                uv_set = _find_uv_set(binding, diffuse)
                if (
                    uv := _read_attribute(document, primitive, rows, "TEXCOORD", uv_set)
                ) is not None:
                    texture = context.load_texture(_get_image_link(document, diffuse))
                    return polygons._replace(uv=uv, texture=np.full(len(polygons.sizes), texture))
            colours = _read_attribute(document, primitive, rows, "COLOR")
            if colours is None and diffuse is not None and diffuse.tag != "texture":
                colours = np.broadcast_to(read_numbers(diffuse)[:3], (len(rows), 3))
            return polygons._replace(colours=None if colours is None else quantise_colours(colours))
    except FormatError:
        context.repairs.append("skipped a material that cannot be read")
        return polygons


def _find_diffuse(document: Document, binding: Element) -> Element | None:
    """Return the <texture>, or the element whose text is the colour."""
    material = document.get_element(binding.get("target"), "material")
    effect = document.get_element(material.find("instance_effect").get("url"), "effect")
    values = effect.findall("profile_COMMON/technique/*/diffuse/*")
    diffuse = min(values, key=lambda value: value.tag != "texture", default=None)
    if diffuse is not None and diffuse.tag == "param":
        return effect.xpath(".//newparam[@sid=$sid]/*[last()]", sid=diffuse.get("ref"))[0]
    return diffuse


def _find_uv_set(binding: Element, texture: Element) -> str | None:
    name = texture.get("texcoord", "")
    return next(
        iter(binding.xpath("bind_vertex_input[@semantic=$name]/@input_set", name=name)), None
    )


def _get_image_link(document: Document, texture: Element) -> str:
    """Follow `texture` through its sampler and surface. Some exporters name the image directly."""
    effect, name = next(texture.iterancestors("effect")), texture.get("texture")
    for path in ("sampler2D/source", "sampler2D/instance_image/@url", "surface/init_from"):
        name = effect.xpath(f"normalize-space(.//newparam[@sid=$sid]/{path})", sid=name) or name
    return "".join(document.get_element(name, "image").find("init_from").itertext()).strip()


def _read_attribute(
    document: Document,
    primitive: Element,
    rows: np.ndarray,
    semantic: str,
    uv_set: str | None = None,
) -> np.ndarray | None:
    """Return the values of input `semantic` per corner, from `primitive` or from its <vertices>."""
    inputs = primitive.findall(f"input[@semantic='{semantic}']")
    source = indexer = min(inputs, key=lambda item: item.get("set") != uv_set, default=None)
    if source is None:
        source = find_input(primitive.find("../vertices"), semantic)
        indexer = find_input(primitive, "VERTEX")
    if source is None or indexer is None:
        return None
    values = document.read_input(source, 2 if semantic == "TEXCOORD" else 3)
    indices = rows[:, int(indexer.get("offset", 0))].clip(0)  # exporters write -1 for no value
    return values[validate_indices(indices, len(values))]
