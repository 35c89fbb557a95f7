"""Checks of image and mask pairs for mistakes that would still give plausible scores."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from medexp.errors import UserError
from medexp.masks.stacks import Stack, is_dicom_source
from medexp.tasks.segmentation.config import LabelSelection
from medexp.tasks.segmentation.listing import Entry

_MAX_REVERSED_CONTRAST_RATIO = 1.5
_NON_TOOTH_VALUES, _FIRST_QUADRANT = range(1, 11), range(11, 19)
_MAX_SEQUENTIAL_TOOTH = 32
_MAX_TOOTH_SIZE_RATIO = 4


def check_slice_order(entry: Entry, stack: Stack, mask: np.ndarray) -> None:
    """Reject a multi-frame `mask` that is matched to `stack` by index, where its slices may be in reverse order."""
    voxels, mask = stack.turn.undo(stack.voxels), stack.turn.undo(mask)
    if len(mask) > 1 and np.array_equal(mask, mask[::-1]):
        return
    remedy = "Save the mask as NIfTI or NRRD with the image's geometry"
    if is_dicom_source(entry.image) and stack.scan.place():
        raise UserError(
            "its mask has no slice positions, and tools order DICOM slices by position, instance number or file "
            f"name, so the slice order is unknown. {remedy}"
        )
    contrast, reversed_contrast = (_measure_edge_contrast(voxels, labels) for labels in (mask, mask[::-1]))
    if reversed_contrast > _MAX_REVERSED_CONTRAST_RATIO * contrast:
        raise UserError(f"its mask fits the image only with its slice order reversed. {remedy}, or reverse it")


def _measure_edge_contrast(voxels: np.ndarray, mask: np.ndarray) -> float:
    """Return the summed intensity difference of `voxels` across the in-plane edges of `mask`."""
    return sum(
        float(np.abs(np.diff(pixels, axis=axis)[np.diff(labels, axis=axis) != 0]).sum())
        for pixels, labels in zip(voxels, mask, strict=True)
        for axis in (0, 1)
    )


def check_shared_masks(subjects: Mapping[Entry, str | None]) -> None:
    """Reject one mask file for the images of several `subjects`. One subject's registered images may share one."""
    entries_by_mask = defaultdict(list)
    for entry in subjects:
        entries_by_mask[entry.mask, entry.extras.frame].append(entry)
    for first, *others in entries_by_mask.values():
        for other in others:
            if subjects[first] is None or subjects[other] != subjects[first]:
                raise UserError(
                    f"{first.where} and {other.where} have the same mask file, but not the same subject. Give each "
                    "image its own mask, or, if they are registered images of one person, the same subject."
                )


def check_tooth_numbering(voxel_counts: Mapping[str, Mapping[int, int]], selection: LabelSelection) -> None:
    """Reject teeth that are numbered from 1, where `selection` expects FDI numbers and ToothFairy2's 1 to 10.

    `voxel_counts` has each case's voxels by mask value. Sequential numbers end at 32, and 1 to 10 then have the
    size of teeth. In ToothFairy2 they include a jaw, and at most a few tooth-sized structures.
    """
    name = selection.get_class(_FIRST_QUADRANT[0])
    expects_fdi = name is not None and all(selection.get_class(value) == name for value in _FIRST_QUADRANT)
    if not expects_fdi or not all(selection.is_background(value) for value in _NON_TOOTH_VALUES):
        return
    totals = Counter[int]()
    for counts in voxel_counts.values():
        totals.update(counts)
    for case, counts in [*voxel_counts.items(), ("", totals)]:
        teeth = [size for value, size in counts.items() if value > _NON_TOOTH_VALUES[-1]]
        if not teeth or max(counts) > _MAX_SEQUENTIAL_TOOTH:
            continue
        ratios = np.array([counts[value] for value in _NON_TOOTH_VALUES if value in counts]) / np.median(teeth)
        tooth_sized_count = np.count_nonzero((ratios < _MAX_TOOTH_SIZE_RATIO) & (ratios > 1 / _MAX_TOOTH_SIZE_RATIO))
        # A single slice of ToothFairy2 can miss both jaws, so only the totals are tested for one.
        lacks_jaw = not case and len(ratios) >= 3 and ratios.max() < _MAX_TOOTH_SIZE_RATIO
        if tooth_sized_count >= 7 or lacks_jaw:
            raise UserError(
                f"The masks seem to number teeth from 1{f' (as in {case})' if case else ''}: the values 1-10 have the "
                "size of teeth, but dataset.background takes them for ToothFairy2's jaws, canals and implants. Give "
                f"'dataset.classes.{name}=1-32', or dataset.background=null if they are no teeth."
            )
