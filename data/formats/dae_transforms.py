"""The transform elements of a COLLADA <node>, as matrices that act on column vectors."""

import numpy as np

from .dae_file import Element, read_numbers

TRANSFORM_TAGS = ("matrix", "translate", "rotate", "scale", "lookat", "skew")


def read_local_matrix(node: Element) -> np.ndarray:
    matrix = np.eye(4)
    for element in node.iterchildren(*TRANSFORM_TAGS):
        matrix = matrix @ _build_matrix(element.tag, read_numbers(element))
    return matrix


def compute_world_matrix(node: Element) -> np.ndarray:
    """Return the transform of `node` in the <visual_scene> or library that defines it."""
    matrix = read_local_matrix(node)
    for ancestor in node.iterancestors("node"):
        matrix = read_local_matrix(ancestor) @ matrix
    return matrix


def _build_matrix(tag: str, values: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    match tag:
        case "matrix":
            matrix[:] = values.reshape(4, 4)
        case "translate":
            matrix[:3, 3] = values.reshape(3)
        case "scale":
            matrix[:3, :3] = np.diag(values.reshape(3))
        case "rotate":  # Rodrigues' formula; a zero axis gives the identity
            cross, angle = np.cross(np.eye(3), _normalise(values[:3])), np.radians(values[3])
            matrix[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
        case "lookat":  # the node is at `eye`, and its -Z axis points at `target`
            eye, target, up = values.reshape(3, 3)
            z = _normalise(eye - target)
            x = _normalise(np.cross(up, z))
            if x.any():
                matrix[:3, :3] = np.column_stack([x, np.cross(z, x), z])
            matrix[:3, 3] = eye
        case "skew":  # points move along `direction`, so that `axis` rotates by the angle
            axis, direction = map(_normalise, values[1:].reshape(2, 3))
            normal = _normalise(axis - (axis @ direction) * direction)
            tilt = np.arctan2(axis @ direction, axis @ normal)
            shear = np.tan(tilt + np.radians(values[0])) - np.tan(tilt)
            matrix[:3, :3] += shear * np.outer(direction, normal)
    return matrix


def _normalise(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
