"""Telling the slices of a DICOM series from the other images that are exported with them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from medexp.data.dicom import get_frame_count, get_sop_class, read_header
from medexp.data.dicom_geometry import DicomFrame, compute_normal

_TOMOGRAPHIC_MODALITIES = ("CT", "MR", "PT")
_ANNOTATION_MODALITIES = ("SEG", "RTDOSE")
_MIN_PARALLEL_COSINE = np.cos(np.radians(45))
"""The tolerance is wide, so that a slice with a wrong orientation stays in its series and is reported."""
_MIN_STACK_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class DicomImage:
    """A DICOM file with pixel data, and the header values that decide which series it is a slice of."""

    path: Path
    header: Dataset
    series_uid: str
    patient_id: str
    frame_count: int
    normal: tuple[float, ...] | None
    is_slice: bool
    """One slice of a volume, as opposed to a radiograph or a clip."""
    is_annotation: bool
    is_localizer: bool
    is_secondary_capture: bool
    is_secondary: bool


def read_dicom_image(path: Path) -> DicomImage:
    """pydicom parses an element on first access, so a corrupt one raises here, where the file can be named."""
    header = read_header(path)
    modality, image_type = header.get("Modality"), str(header.get("ImageType"))
    frame_count, orientation = get_frame_count(header), DicomFrame(header).get_orientation()
    return DicomImage(
        path=path,
        header=header,
        series_uid=str(header.get("SeriesInstanceUID")),
        patient_id=str(header.get("PatientID")),
        frame_count=frame_count,
        normal=None if orientation is None else tuple(compute_normal(orientation).tolist()),
        is_slice=frame_count == 1 and bool(header.get("ImagePositionPatient") or modality in _TOMOGRAPHIC_MODALITIES),
        is_annotation=modality in _ANNOTATION_MODALITIES,
        is_localizer="LOCALIZER" in image_type or "SCOUT" in image_type,
        is_secondary_capture=get_sop_class(header).startswith(uid.SecondaryCaptureImageStorage),
        is_secondary="SECONDARY" in image_type,
    )


def select_primary_images(images: Sequence[DicomImage]) -> list[DicomImage]:
    """Return a directory's `images` without the segmentations, dose grids, localizers and screen captures.

    Those are kept where they accompany no other image or volume.
    """
    candidates = [image for image in images if not image.is_annotation] or list(images)
    series: dict[str, list[DicomImage]] = defaultdict(list)
    for image in candidates:
        if not image.is_localizer:
            series[image.series_uid].append(image)
    stacks = [_select_stack(members) for members in series.values()]
    volumes = [stack for stack in stacks if sum(image.frame_count for image in stack) > 1]
    if not volumes:
        return candidates
    reference = max(volumes, key=lambda stack: (stack[0].normal is not None, len(stack)))[0]
    selected: list[DicomImage] = []
    for members, stack in zip(series.values(), stacks, strict=True):
        if stack in volumes and stack[0].normal:
            selected += _drop_reference_images(members, stack)
        elif not _is_auxiliary_series(members, stack, reference):
            selected += members
    return selected


def _select_stack(members: list[DicomImage]) -> list[DicomImage]:
    """Return the parallel majority of a series' `members`, if there is one. Without orientations, return them all."""
    normals = Counter(image.normal for image in members if image.normal)
    if not normals:
        return members
    most_common, _ = normals.most_common(1)[0]
    parallel = [image for image in members if _is_parallel(image.normal, most_common)]
    return parallel if len(parallel) > _MIN_STACK_FRACTION * normals.total() else []


def _drop_reference_images(members: list[DicomImage], stack: list[DicomImage]) -> list[DicomImage]:
    """A reformatted series may include screen captures, or one image that shows where the slices of `stack` lie."""
    outliers = set(members).difference(stack)
    dropped = {image for image in outliers if image.is_secondary_capture or (image.normal and len(outliers) == 1)}
    return [image for image in members if image not in dropped]


def _is_auxiliary_series(members: list[DicomImage], stack: list[DicomImage], reference: DicomImage) -> bool:
    """Return whether `members` are an unlabelled localizer or a dose report for the volume that has `reference`."""
    if reference.normal is None or members[0].patient_id != reference.patient_id:
        return False
    if members[0].normal:  # a localizer is one image in another plane, or a few in each of several planes
        return not (stack and _is_parallel(members[0].normal, reference.normal))
    return all(image.normal is None and (image.is_secondary_capture or image.is_secondary) for image in members)


def _is_parallel(first: tuple[float, ...] | None, second: tuple[float, ...]) -> bool:
    return first is not None and abs(np.dot(first, second)) > _MIN_PARALLEL_COSINE
