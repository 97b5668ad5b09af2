"""Scanning int8 descriptors: a scan is memory-bound, so it is four times as fast as in float32."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, fastmath=True)
def quantise_rows(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the codes, each row's scale, and the error bound of its product with a unit vector."""
    row_count, width = descriptors.shape
    codes = np.empty((row_count, width), np.int8)
    scales, errors = np.empty(row_count, np.float32), np.empty(row_count, np.float32)
    for row in range(row_count):
        scale = np.float32(max(np.abs(descriptors[row]).max(), 1e-12) / 127)
        squared_error = np.float32(0)
        for column in range(width):
            code = np.rint(descriptors[row, column] / scale)
            codes[row, column] = code
            squared_error += (descriptors[row, column] - code * scale) ** 2
        scales[row], errors[row] = scale, np.sqrt(squared_error)
    return codes, scales, errors


@njit(cache=True, nogil=True, fastmath=True)
def compute_dot_products(codes: np.ndarray, query: np.ndarray) -> np.ndarray:
    products = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        total = np.float32(0)
        for column in range(len(query)):
            total += np.float32(codes[row, column]) * query[column]
        products[row] = total
    return products
