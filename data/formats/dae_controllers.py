"""COLLADA morphs and skins."""

import numpy as np

from .dae_file import Document, Element, find_input, make_count_error, read_index_rows, read_numbers
from .dae_geometry import read_positions
from .dae_transforms import compute_world_matrix
from .skinning import Influences, skin_vertices


def apply_morph(document: Document, morph: Element, base: np.ndarray) -> np.ndarray:
    """Blend the positions `base` with the targets of `morph`."""
    targets = morph.find("targets")
    names = _read_names(document, find_input(targets, "MORPH_TARGET"))
    weights = document.read_input(find_input(targets, "MORPH_WEIGHT"), 1)[:, 0]
    positions = base if morph.get("method") == "RELATIVE" else base * (1 - weights.sum())
    for index in np.flatnonzero(weights):
        target = read_positions(document, document.get_element(names[index], "geometry"))
        positions = positions + weights[index] * target
    return positions


def apply_bind_shape(skin: Element, positions: np.ndarray) -> np.ndarray:
    """Transform `positions` to the bind pose of `skin`."""
    values = read_numbers(skin.find("bind_shape_matrix"))
    matrix = values.reshape(4, 4) if len(values) else np.eye(4)
    return (positions[:, None] * matrix[:3, :3]).sum(axis=2) + matrix[:3, 3]


def apply_skin(
    document: Document, skin: Element, instance: Element, positions: np.ndarray
) -> np.ndarray | None:
    """Move bind-pose `positions` with the joints of `instance`. Return None if one is missing."""
    joints, table = skin.find("joints"), skin.find("vertex_weights")
    names = _read_names(document, find_input(joints, "JOINT"))
    inverse_binds = document.read_input(find_input(joints, "INV_BIND_MATRIX"), 16)
    nodes = _index_joints(document, instance)
    if len(names) != len(inverse_binds) or not all(name in nodes for name in names):
        return None
    matrices = {
        name: compute_world_matrix(nodes[name]) @ inverse_bind.reshape(4, 4)
        for name, inverse_bind in zip(names, inverse_binds, strict=True)
    }
    joint_input, weight_input = (
        table.xpath(f"input[@semantic='{name}']")[0] for name in ("JOINT", "WEIGHT")
    )
    # The joint index -1 refers to the bind shape, and becomes 0 here.
    palette = np.array(
        [np.eye(4), *(matrices[name] for name in _read_names(document, joint_input))]
    )
    rows = read_index_rows(table, table.find("v")).astype(np.int64)
    counts = read_numbers(table.find("vcount"))
    if len(counts) > len(positions) or counts.sum() != len(rows) or (counts < 0).any():
        raise make_count_error(table)
    influences = Influences(
        np.repeat(np.arange(len(counts)), counts.astype(np.int64)),
        rows[:, int(joint_input.get("offset", 0))] + 1,
        document.read_input(weight_input, 1)[rows[:, int(weight_input.get("offset", 0))], 0],
    )
    return skin_vertices(positions, influences, palette)


def _read_names(document: Document, input_element: Element) -> list[str]:
    source = document.get_source(input_element)
    return source.xpath("string(Name_array | IDREF_array | SIDREF_array)").split()


def _index_joints(document: Document, instance: Element) -> dict[str, Element]:
    """Map names to nodes: by sid before id, and in the <skeleton> roots before the whole file."""
    roots = [document.find_element(url, "node") for url in instance.xpath("skeleton/text()")]
    nodes = {}
    for scope in ([root for root in roots if root is not None], [document.root]):
        for attribute in ("sid", "id"):
            for root in scope:
                for node in root.iter("node"):
                    nodes.setdefault(node.get(attribute), node)
    return nodes
