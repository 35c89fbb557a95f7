"""Image signatures, by which a resized, re-encoded or re-windowed copy of an image is recognized.

A signature holds high-pass filtered thumbnails of two sizes. Both are clipped, which gives fine texture the same weight
as the strong edges that similar images share, such as the border of an ultrasound sector.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

_COARSE_PX, _FINE_PX = 32, 64
_COARSE_LEVELS = 7
"""Coarse values are the integers from -7 to 7, a hexadecimal digit each. Fine values are -1, 0 or 1, two a digit."""
_CENTRAL_SLAB = (0.35, 0.65)
_NOISE_FLOOR = 0.006
"""High-pass magnitudes below this fraction of the thumbnail's standard deviation count as flat."""
_MIN_TEXTURED_PIXELS = 200
_PADDING_TOLERANCE = 0.01
"""The mean deviation of a row of padding, as a fraction of the image's range. JPEG makes it non-zero."""
_MIN_PADDING_FRACTION = 0.01

_CANDIDATE_COUNT, _REFERENCE_RANK = 16, 8
_MIN_CORRELATION, _MIN_FINE_CORRELATION, _CERTAIN_CORRELATION = 0.7, 0.6, 0.995
_MAX_DISTANCE_RATIO = 0.4
_DESCRIPTOR_FREQUENCIES = 24
_CHUNK_ELEMENTS = 2**22


def compute_signature(pixels: np.ndarray) -> str:
    """Return the signature of an image (rows, columns), or of the central slab of a volume (slices, rows, columns).

    It is empty if the image has too little texture to tell a copy from a similar image. It has no fine thumbnail if a
    side of the image is under 128 pixels. An image that may be letterboxed has a second part, after a space.
    """
    image = np.asarray(pixels if pixels.ndim == 2 else _average_central_slab(pixels), np.float32)
    content = _crop_letterbox(image) if pixels.ndim == 2 or len(pixels) == 1 else None
    return " ".join(_encode_thumbnails(view) for view in (image, content) if view is not None).strip()


def _crop_letterbox(image: np.ndarray) -> np.ndarray | None:
    """Return `image` without equal flat bands on two opposite sides, or `None` if it has none, or has four."""
    sample = image[:: max(1, len(image) // 32), :: max(1, image.shape[1] // 32)]
    tolerance = _PADDING_TOLERANCE * np.ptp(sample)
    if not tolerance or np.ptp(image[[0, 0, -1, -1], [0, -1, 0, -1]]) > tolerance:
        return None
    band_sizes = []
    for lines in (image, image.T):
        is_content = np.abs(lines[:, :: max(1, lines.shape[1] // 32)] - image[0, 0]).mean(axis=1) > tolerance
        band_sizes.append(int((is_content | is_content[::-1]).argmax()))
    rows, columns = band_sizes
    narrow, wide = sorted([rows / len(image), columns / image.shape[1]])
    if wide < max(_MIN_PADDING_FRACTION, 2 * narrow):
        return None
    return image[rows:-rows] if rows / len(image) == wide else image[:, columns:-columns]


def _encode_thumbnails(pixels: np.ndarray) -> str:
    import cv2

    # Reducing by whole factors first is several times as fast as Pillow's filter on the full image.
    y_factor, x_factor = (max(1, side // (2 * _FINE_PX)) for side in pixels.shape)
    reduced = cv2.resize(pixels, None, fx=1 / x_factor, fy=1 / y_factor, interpolation=cv2.INTER_AREA)
    fine_thumbnail = Image.fromarray(reduced).resize((_FINE_PX + 2,) * 2, Image.Resampling.BILINEAR)
    detail = _filter_high_pass(fine_thumbnail.resize((_COARSE_PX + 2,) * 2, Image.Resampling.BILINEAR))
    textured = np.abs(detail[np.abs(detail) > _NOISE_FLOOR])
    if len(textured) < _MIN_TEXTURED_PIXELS:
        return ""
    levels = np.rint(np.clip(detail / _compute_median(textured), -1, 1) * _COARSE_LEVELS) + _COARSE_LEVELS
    signature = (16 * levels[:, ::2] + levels[:, 1::2]).astype(np.uint8).tobytes()
    if min(pixels.shape) >= 2 * _FINE_PX:
        detail = _filter_high_pass(fine_thumbnail)
        signature += np.packbits([detail > _NOISE_FLOOR, detail < -_NOISE_FLOOR]).tobytes()
    return signature.hex()


def find_copy_pairs(signatures: Sequence[str]) -> list[tuple[int, int]]:
    """Return the index pairs of the non-empty `signatures` that show one image, also if it is flipped or inverted.

    Besides correlating, a pair must have a much smaller distance (1 - correlation) than both images have to their
    `_REFERENCE_RANK`th nearest neighbours. Images that are all alike, such as scans registered to an atlas, fail that.
    """
    owners = [index for index, signature in enumerate(signatures) for _ in signature.split()]
    pairs = _match_thumbnails([part for signature in signatures for part in signature.split()])
    return sorted({(owners[first], owners[second]) for first, second in pairs if owners[first] != owners[second]})


def _match_thumbnails(signatures: Sequence[str]) -> list[tuple[int, int]]:
    """Implement `find_copy_pairs` for `signatures` of one part each."""
    if len(signatures) < 2:
        return []
    images = np.stack([_decode_coarse(signature) for signature in signatures])
    chunks = [(indices, _correlate(images[rows], images[indices])) for rows, indices in _find_candidates(images)]
    candidates, correlations = (np.concatenate(arrays) for arrays in zip(*chunks, strict=True))
    distances = 1 - correlations
    if len(images) > 3:
        reference = np.sort(distances, axis=1)[:, min(_REFERENCE_RANK, len(images) // 2 + 1) - 1]
    else:
        reference = np.full(len(images), 0.6)
    is_outlier = distances <= _MAX_DISTANCE_RATIO * np.minimum(reference[:, None], reference[candidates])
    is_copy = (is_outlier & (correlations >= _MIN_CORRELATION)) | (correlations >= _CERTAIN_CORRELATION)
    pairs = zip(is_copy.nonzero()[0].tolist(), candidates[is_copy].tolist(), strict=True)
    return [
        (first, second)
        for first, second in sorted({(min(pair), max(pair)) for pair in pairs})
        if _has_same_texture(signatures[first], signatures[second])
    ]


def _filter_high_pass(image: Image.Image) -> np.ndarray:
    """Return `image` minus its 3×3 mean, without its border, in standard deviations of `image`."""
    thumbnail = np.asarray(image)
    thumbnail = thumbnail - thumbnail.mean()
    row_sums = thumbnail[:-2] + thumbnail[1:-1] + thumbnail[2:]
    detail = thumbnail[1:-1, 1:-1] - (row_sums[:, :-2] + row_sums[:, 1:-1] + row_sums[:, 2:]) / 9
    # Frames, rulers and the banding of a gradient are constant along a row or a column.
    detail -= _compute_median(detail)[:, None] + _compute_median(detail.T)
    return np.asarray(detail / (thumbnail.std() or 1))


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Return the median along the last axis. `np.median` has more overhead than work on arrays this small."""
    ordered, count = np.sort(values), values.shape[-1]
    return np.asarray(ordered[..., count // 2] + ordered[..., (count - 1) // 2]) / 2


def _average_central_slab(volume: np.ndarray) -> np.ndarray:
    """Weight each slice by its overlap with `_CENTRAL_SLAB`, so that the slice spacing does not change the mean."""
    weights = np.diff(np.clip(np.linspace(0, 1, len(volume) + 1), *_CENTRAL_SLAB)).astype(np.float32)
    return np.asarray(sum(weights[index] * volume[index] for index in np.flatnonzero(weights)))


def _decode_coarse(signature: str) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex(signature[: _COARSE_PX**2]), np.uint8)
    return _normalize(np.stack([packed >> 4, packed & 15], axis=1).astype(np.float32) - _COARSE_LEVELS, _COARSE_PX)


def _decode_fine(signature: str) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(signature[_COARSE_PX**2 :]), np.uint8))
    return _normalize(np.subtract(*bits.reshape(2, -1).astype(np.float32)), _FINE_PX)


def _normalize(values: np.ndarray, size_px: int) -> np.ndarray:
    return np.asarray(values / (np.linalg.norm(values) or 1)).reshape(size_px, size_px)


def _has_same_texture(first: str, second: str) -> bool:
    """Compare the fine thumbnails. Coarse ones also agree for CT slices with similar outlines and different lungs."""
    if min(len(first), len(second)) == _COARSE_PX**2:
        return True
    return bool(_correlate(_decode_fine(first)[None], _decode_fine(second)[None, None]) >= _MIN_FINE_CORRELATION)


def _find_candidates(images: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of image indices, with the indices (chunk, `_CANDIDATE_COUNT`) of their nearest neighbours.

    The search uses the magnitudes of DCT coefficients, which flipping and inverting do not change.
    """
    frequencies = np.outer(np.arange(_DESCRIPTOR_FREQUENCIES), np.arange(_COARSE_PX) + 0.5)
    basis = np.cos(np.pi / _COARSE_PX * frequencies).astype(np.float32)
    spectra = np.abs(basis @ images @ basis.T)
    descriptors = (spectra + spectra.transpose(0, 2, 1))[:, *np.triu_indices(_DESCRIPTOR_FREQUENCIES)]
    descriptors = (descriptors - descriptors.mean(axis=0)) / (descriptors.std(axis=0) + 1e-6)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-6
    count = min(_CANDIDATE_COUNT, len(images) - 1)
    chunk_size = max(32, _CHUNK_ELEMENTS // max(len(images), count * images[0].size))
    for rows in np.split(np.arange(len(images)), range(chunk_size, len(images), chunk_size)):
        similarities = descriptors[rows] @ descriptors.T
        similarities[np.arange(len(rows)), rows] = -np.inf
        yield rows, np.argpartition(similarities, -count, axis=1)[:, -count:].copy()


def _correlate(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return (n, k): the largest absolute correlation over the 8 flips and right-angle rotations.

    `queries` is (n, size, size) and `candidates` is (n, k, size, size). All images have unit norm.
    """
    views = [np.rot90(view, turns, (1, 2)) for view in (queries, queries[:, ::-1]) for turns in range(4)]
    flat_views = np.stack(views, axis=1).reshape(len(queries), len(views), -1)
    return np.asarray(np.abs(candidates.reshape(*candidates.shape[:2], -1) @ flat_views.transpose(0, 2, 1)).max(axis=2))
