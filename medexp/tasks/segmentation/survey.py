"""What is known of an image and its mask once both have been decoded, remembered until their files change."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medexp.data.images import is_picture, open_scan
from medexp.data.probes import array_digest
from medexp.data.signatures import compute_signature
from medexp.data.stamps import one_by_one, remembered, stamps
from medexp.errors import UserError
from medexp.masks.blending import Neighbourhood, may_be_blended, measure_neighbourhoods
from medexp.masks.segments import Mask
from medexp.masks.stacks import Stack, load_stack, read_mask
from medexp.masks.values import check_exif, palette_of
from medexp.tasks.segmentation.checks import check_slice_order
from medexp.tasks.segmentation.config import MasksDataset
from medexp.tasks.segmentation.listing import Entry
from medexp.tasks.segmentation.preprocessing import window_of

_MOST_VALUES = 5000


class Survey(NamedTuple):
    digest: str
    signature: str
    mask_digest: str
    shape: tuple[int, ...]
    steps: list[list[float]]
    """Of the upright grid: to the next slice, row and column."""
    in_mm: bool
    corrected_keys: list[str]
    plane: str | None
    patient: str | None
    modality: str | None
    counts: dict[int, int]
    """The voxels of each mask value."""
    border: int
    """The value that nearly all of the mask's outermost pixels have, or else 0."""
    palette: dict[int, int]
    segment_names: dict[int, str]
    overlaps: dict[int, tuple[int, ...]]
    """As in `Mask`, for the values in `counts`."""
    neighbourhoods: dict[int, Neighbourhood]
    """Of each value, where the mask may have blended edges."""

    @property
    def is_corrected(self) -> bool:
        return bool(self.corrected_keys)


def load_pair(entry: Entry, config: MasksDataset) -> tuple[Stack, Mask]:
    spacing_mm = entry.extras.spacing_mm or config.spacing_mm
    stack = load_stack(open_scan(entry.image), spacing_mm, config.slice_spacing_mm, config.plane, entry.extras.frame)
    try:
        return stack, read_mask(entry.mask, stack, check_spacing=not (entry.extras.spacing_mm or config.spacing_mm))
    except UserError as error:
        raise UserError(f"{error}" if re.search(r"(its|the) mask\b", str(error)) else f"its mask: {error}") from None


def survey_all(
    entries: Sequence[Entry], root: Path, config: MasksDataset, cache_dir: Path
) -> dict[Entry, Survey | UserError]:
    how = [config.plane, config.window, config.spacing_mm, config.slice_spacing_mm]
    keys = {e: [stamps(e.image), stamps(e.mask), e.extras.frame, e.extras.spacing_mm] for e in entries}
    learn = one_by_one("Reading images", partial(_survey, config=config))
    return remembered(cache_dir, [str(root), how], Survey, keys, learn)


def _survey(entry: Entry, config: MasksDataset) -> Survey:
    stack, labelled = load_pair(entry, config)
    mask = labelled.values
    window_of(stack.voxels, config.window)
    stack.scan.geometry.with_spacing(entry.extras.spacing_mm or config.spacing_mm).check_extent()
    check_exif(entry.image, entry.mask)
    counts = Counter[int]()
    for pixels in mask:
        values, numbers = np.unique(pixels[pixels > 0], return_counts=True)
        counts.update(dict(zip(values.tolist(), numbers.tolist(), strict=True)) | {0: pixels.size - int(numbers.sum())})
    if len(counts) > _MOST_VALUES:
        raise UserError(f"its mask has {len(counts)} values: are image and mask swapped? Save a colour mask as PNG")
    if not labelled.has_slice_positions:
        check_slice_order(entry, stack, mask)
    counts, palette = +counts, palette_of(entry.mask)
    overlaps = {value: members for value, members in labelled.overlaps.items() if value in counts}
    segment_values = set(counts).union(*overlaps.values())
    colours = [palette.get(value, value) for value in counts]
    is_suspect = not labelled.names and may_be_blended(colours, is_picture(entry.mask))
    return Survey(
        array_digest(stack.canonical()),
        compute_signature(stack.canonical()),
        array_digest(mask),
        mask.shape,
        (stack.measured.steps.round(5) + 0).tolist(),
        stack.measured.in_mm,
        stack.corrected_keys,
        stack.plane,
        stack.scan.patient,
        stack.scan.modality,
        dict(counts),
        _border(mask),
        palette,
        {value: name for value, name in labelled.names.items() if value in segment_values},
        overlaps,
        measure_neighbourhoods(mask, counts) if is_suspect else {},
    )


def _border(mask: np.ndarray) -> int:
    values, counts = np.unique(
        np.concatenate([mask[:, [0, -1]].ravel(), mask[..., [0, -1]].ravel()]), return_counts=True
    )
    return int(values[counts.argmax()]) if counts.max() > 0.8 * counts.sum() else 0
