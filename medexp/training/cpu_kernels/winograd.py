"""Winograd convolution (Lavin and Gray 2016): the transforms for any tile size, and F(4×4, 3×3) on a CPU.

An output tile is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for an input tile d and a kernel g. The transforms evaluate and interpolate
polynomials. They lose about two decimal digits, which is acceptable in fp32 but not in bf16.
"""

from functools import cache
from types import ModuleType

import numpy as np
import torch

_INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2, 2)
_TILE_SIZE, _PRODUCTS_PER_TILE = 4, 36
_TILES_PER_CHUNK = 512
"""So that the transformed tiles stay in the cache."""


def compute_transforms(tile_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Bᵀ (tile_size + 2, tile_size + 2), G (tile_size + 2, 3) and Aᵀ (tile_size, tile_size + 2)."""

    def create_vandermonde(term_count: int) -> np.ndarray:
        """Map the coefficients of a polynomial to its values at the interpolation points and at infinity."""
        finite_rows = np.vander(_INTERPOLATION_POINTS[: tile_size + 1], term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    return np.linalg.inv(create_vandermonde(tile_size + 2)).T, create_vandermonde(3), create_vandermonde(tile_size).T


def transform_weight(weight: torch.Tensor, transposed: bool = False) -> torch.Tensor:
    """Return G g Gᵀ (36, in_channels, out_channels), or that of the `transposed` convolution, for the backward pass."""
    transform = _get_transforms(weight.dtype)[1]
    if transposed:
        transform = transform[:, ::-1].copy()
    kernels = weight.new_empty(len(weight), _PRODUCTS_PER_TILE, weight.shape[1])
    _load_tile_kernels().gather_tiles(_to_channels_last_array(weight), transform, 0, 0, kernels.numpy())
    return kernels.permute(1, 0, 2) if transposed else kernels.permute(1, 2, 0)


def convolve(
    features: torch.Tensor, kernels: torch.Tensor, forward_input: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Convolve `features` with the `kernels` of `transform_weight`, with padding 1. Return the output and None.

    In the backward pass, `features` is the output gradient and `kernels` are transposed, so the output is the input
    gradient. Given the `forward_input`, the second result is the weight gradient, which reuses the transformed tiles.
    """
    input_transform, weight_transform, output_transform = _get_transforms(features.dtype)
    tile_kernels = _load_tile_kernels()
    batch_size, _, height, width = features.shape
    _, in_channels, out_channels = kernels.shape
    output = _allocate_channels_last(features.dtype, batch_size, out_channels, height, width)
    source, target = _to_channels_last_array(features), _to_channels_last_array(output)
    forward_source = None if forward_input is None else _to_channels_last_array(forward_input)
    kernel_gradient = features.new_empty(kernels.shape if forward_input is not None else 0)

    tile_count = batch_size * -(-height // _TILE_SIZE) * -(-width // _TILE_SIZE)
    chunk_count = -(-tile_count // _TILES_PER_CHUNK)
    step = -(-tile_count // chunk_count)
    # Allocating these for each chunk would fragment the heap between the large feature maps.
    buffers = [features.new_empty(step, _PRODUCTS_PER_TILE, count) for count in (in_channels, out_channels)]
    for first_tile in range(0, tile_count, step):
        tiles, scratch = (buffer[: tile_count - first_tile] for buffer in buffers)
        tile_kernels.gather_tiles(source, input_transform, 1, first_tile, tiles.numpy())
        products = torch.bmm(tiles.transpose(0, 1), kernels, out=scratch.view(_PRODUCTS_PER_TILE, len(tiles), -1))
        tile_kernels.scatter_tiles(products.numpy(), output_transform, first_tile, target)
        if forward_source is not None:
            tile_kernels.gather_tiles(forward_source, output_transform.T.copy(), 0, first_tile, scratch.numpy())
            kernel_gradient.baddbmm_(tiles.permute(1, 2, 0), scratch.transpose(0, 1), beta=int(first_tile > 0))
    if forward_input is None:
        return output, None

    weight_gradient = _allocate_channels_last(features.dtype, in_channels, out_channels, 3, 3)
    target = _to_channels_last_array(weight_gradient)
    tile_kernels.scatter_tiles(kernel_gradient.numpy(), weight_transform.T[::-1].copy(), 0, target)
    return output, weight_gradient


def _allocate_channels_last(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, memory_format=torch.channels_last)


def _to_channels_last_array(tensor: torch.Tensor) -> np.ndarray:
    """Return (batch, height, width, channels). It shares the memory of a channels-last `tensor`."""
    return tensor.detach().permute(0, 2, 3, 1).contiguous().numpy()


@cache
def _get_transforms(dtype: torch.dtype) -> list[np.ndarray]:
    return [torch.tensor(matrix, dtype=dtype).contiguous().numpy() for matrix in compute_transforms(_TILE_SIZE)]


def _load_tile_kernels() -> ModuleType:
    """Import the numba kernels and give them torch's thread count, which starting numba's OpenMP pool would reset."""
    import numba

    from medexp.training.cpu_kernels import tiles

    thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)
    return tiles
