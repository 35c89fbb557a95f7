"""numba kernels for Winograd convolution, which split feature maps into transformed tiles and reassemble them.

Feature maps are (batch, height, width, channels), and tiles are numbered in row-major order. A tile is transformed in a
scratch buffer of constant layout, so that the compiler can vectorize along the channels. Indices are unsigned, which
removes numba's check for negative indices.
"""

import numpy as np
from numba import njit, prange

STRIDE, SIDE = 4, 6
"""The stride between tiles and the side of an input tile, in pixels."""
_LANES = 32
"""Channels that are processed together."""
_TEMP_OFFSET, _MATRIX_OFFSET = SIDE**2 * _LANES, 2 * SIDE**2 * _LANES
"""A scratch buffer holds a tile, the intermediate result and the transform matrix, in this order."""
_WORK_CHUNKS = 64
"""The number of parts that the threads divide among them."""
_index = np.uintp


@njit(cache=True, parallel=True, nogil=True, fastmath=True, error_model="numpy")
def gather_tiles(features: np.ndarray, matrix: np.ndarray, padding: int, first_tile: int, out: np.ndarray) -> None:
    """Transform the tiles of `features` from `first_tile` on by `matrix`, into `out` (tiles, SIDE², channels)."""
    (_, height, width, channels), side, count = features.shape, matrix.shape[1], len(out)
    source, target = features.reshape(-1), out.reshape(-1)
    for chunk in prange(_WORK_CHUNKS):
        scratch = _allocate_scratch(matrix)
        for tile in range(np.intp(chunk) * count // _WORK_CHUNKS, np.intp(chunk + 1) * count // _WORK_CHUNKS):
            image, top, left = _locate_tile(first_tile + tile, height, width)
            for channel in range(0, channels, _LANES):
                lanes = min(_LANES, channels - channel)
                for cell in range(SIDE**2):
                    y, x = top + cell // SIDE - padding, left + cell % SIDE - padding
                    if max(cell // SIDE, cell % SIDE) < side and 0 <= y < height and 0 <= x < width:
                        offset = ((image * height + y) * width + x) * channels + channel
                        _copy_lanes(source, offset, scratch, cell * _LANES, lanes)
                    else:
                        for lane in range(_LANES):
                            scratch[_index(cell * _LANES + lane)] = 0
                _transform_tile(scratch, SIDE)
                for cell in range(SIDE**2):
                    _copy_lanes(scratch, cell * _LANES, target, (tile * SIDE**2 + cell) * channels + channel, lanes)


@njit(cache=True, parallel=True, nogil=True, fastmath=True, error_model="numpy")
def scatter_tiles(products: np.ndarray, matrix: np.ndarray, first_tile: int, features: np.ndarray) -> None:
    """Transform `products` (SIDE², tiles, channels) by `matrix`, and write the tiles into `features`, cropped."""
    (_, height, width, channels), count = features.shape, products.shape[1]
    source, target = products.reshape(-1), features.reshape(-1)
    for chunk in prange(_WORK_CHUNKS):
        scratch = _allocate_scratch(matrix)
        for tile in range(np.intp(chunk) * count // _WORK_CHUNKS, np.intp(chunk + 1) * count // _WORK_CHUNKS):
            image, top, left = _locate_tile(first_tile + tile, height, width)
            for channel in range(0, channels, _LANES):
                lanes = min(_LANES, channels - channel)
                for cell in range(SIDE**2):
                    _copy_lanes(source, (cell * count + tile) * channels + channel, scratch, cell * _LANES, lanes)
                _transform_tile(scratch, STRIDE)
                for row in range(min(STRIDE, height - top)):
                    for column in range(min(STRIDE, width - left)):
                        offset = ((image * height + top + row) * width + left + column) * channels + channel
                        _copy_lanes(scratch, (row * SIDE + column) * _LANES, target, offset, lanes)


@njit
def _allocate_scratch(matrix: np.ndarray) -> np.ndarray:
    scratch = np.zeros(_MATRIX_OFFSET + SIDE**2, matrix.dtype)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            scratch[_MATRIX_OFFSET + row * SIDE + column] = matrix[row, column]
    return scratch


@njit(error_model="numpy")
def _locate_tile(tile: int, height: int, width: int) -> tuple[int, int, int]:
    row_count, column_count = -(-height // STRIDE), -(-width // STRIDE)
    return tile // (row_count * column_count), tile // column_count % row_count * STRIDE, tile % column_count * STRIDE


@njit(forceinline=True)
def _copy_lanes(source: np.ndarray, start: int, target: np.ndarray, offset: int, lanes: int) -> None:
    for lane in range(lanes):
        target[_index(offset + lane)] = source[_index(start + lane)]


@njit(fastmath=True, forceinline=True)
def _transform_tile(scratch: np.ndarray, rows: int) -> None:
    """Replace the tile with `matrix[:rows] @ tile @ matrix[:rows].T`, in two passes that each transpose."""
    _transform_rows(scratch, 0, _TEMP_OFFSET, rows, SIDE)
    _transform_rows(scratch, _TEMP_OFFSET, 0, rows, rows)


@njit(fastmath=True, forceinline=True)
def _transform_rows(scratch: np.ndarray, start: int, offset: int, rows: int, columns: int) -> None:
    for column in range(columns):
        for row in range(rows):
            weights = _MATRIX_OFFSET + row * SIDE
            a, b, c = scratch[weights], scratch[weights + 1], scratch[weights + 2]
            d, e, f = scratch[weights + 3], scratch[weights + 4], scratch[weights + 5]
            for lane in range(_LANES):
                n, step = start + column * _LANES + lane, SIDE * _LANES
                total = a * scratch[_index(n)] + b * scratch[_index(n + step)] + c * scratch[_index(n + 2 * step)]
                total += d * scratch[_index(n + 3 * step)] + e * scratch[_index(n + 4 * step)]
                total += f * scratch[_index(n + 5 * step)]
                scratch[_index(offset + (column * SIDE + row) * _LANES + lane)] = total
