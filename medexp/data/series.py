"""DICOM series: grouping files into series, and opening one as a scan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medexp.console import log
from medexp.data.dicom import PIXEL_KEYWORDS, NonImageError, decode_frame, open_dicom
from medexp.data.dicom_geometry import DicomFrame, get_geometry, get_placement, get_series_order
from medexp.data.dicom_selection import DicomImage, read_dicom_image, select_primary_images
from medexp.data.images import decoding, is_dicom
from medexp.data.scan import Scan
from medexp.errors import UserError, collect


def open_series(paths: Sequence[Path]) -> Scan:
    """Open the slices among `paths` as frames, in order of position along the slice normal."""
    images = []
    for path in paths:
        with _naming_file(path), suppress(NonImageError):
            images.append(read_dicom_image(path))
    if not images:
        raise UserError("no image among its DICOM files: they are reports, structure sets or other such objects")
    slices = select_primary_images(images)
    if (series_count := len({image.series_uid for image in slices})) > 1:
        raise UserError(f"the directory holds {series_count} DICOM series; give each its own directory")
    if len(slices) == 1:
        return open_dicom(slices[0].path)
    if any(image.frame_count > 1 for image in slices):
        raise UserError("the series' files are not single slices; name one multi-frame file, not the directory")
    slices = [slices[index] for index in get_series_order([DicomFrame(image.header) for image in slices])]
    frames = [DicomFrame(image.header) for image in slices]
    return replace(
        open_dicom(slices[0].path),
        geometry=get_geometry(frames),
        n_frames=len(frames),
        decode=lambda index: _decode_slice(slices[index]),
        place=partial(get_placement, frames),
    )


def with_series_joined(inputs: Mapping[str, Path], problems: list[str]) -> dict[str, Path | list[Path]]:
    """Return `inputs` with the slices of each DICOM series as one input, named after their directory."""
    sources: dict[str, Path | list[Path]] = {}
    directories: dict[Path, dict[str, Path]] = defaultdict(dict)
    for name, path in inputs.items():
        if is_dicom(path):
            directories[path.parent][name] = path
        else:
            sources[name] = path
    for directory, files in directories.items():
        problem_count = len(problems)
        series_names: dict[str, list[str]] = defaultdict(list)
        for name, image in _read_primary_images(files, problems).items():
            if image.is_slice:
                series_names[image.series_uid].append(name)
            else:
                sources[name] = image.path
        has_unreadable_file = len(problems) > problem_count
        for number, names in enumerate(series_names.values(), 1):
            joined = (names[0].rpartition("/")[0] or directory.name) + f"_series{number}" * (len(series_names) > 1)
            if len(names) == 1:
                sources[names[0]] = files[names[0]]
            elif has_unreadable_file:
                problems.append(f"{joined}: a file beside this series cannot be read, and may be one of its slices")
            else:
                sources[joined + "_series" * (joined in sources)] = [files[name] for name in names]
    return sources


def _read_primary_images(files: Mapping[str, Path], problems: list[str]) -> dict[str, DicomImage]:
    """Return the primary images among one directory's `files`, by name. Add read errors to `problems`."""
    images: dict[str, DicomImage] = {}
    non_image_problems: list[str] = []
    for name, path in files.items():
        with collect(problems, name), decoding(path):
            try:
                images[name] = read_dicom_image(path)
            except NonImageError as error:
                non_image_problems.append(f"{name}: {error}")
    if not images:
        problems += non_image_problems
    selected = set(select_primary_images(list(images.values())))
    if skipped_count := len(images) - len(selected):
        log.info(f"Skipped {skipped_count} DICOM localizers, segmentations or screen captures beside the images.")
    return {name: image for name, image in images.items() if image in selected}


@contextmanager
def _naming_file(path: Path) -> Iterator[None]:
    """Prefix an error of a series with the name of the file that has it."""
    try:
        with decoding():
            yield
    except UserError as error:
        raise UserError(f"{path.name}: {error}") from None


def _decode_slice(image: DicomImage) -> np.ndarray:
    """Decode `image`, and restore its deferred pixel element, so that the header does not keep the pixels."""
    keyword = next(keyword for keyword in PIXEL_KEYWORDS if keyword in image.header)
    deferred = image.header.get_item(keyword, keep_deferred=True)
    with _naming_file(image.path):
        pixels = decode_frame(DicomFrame(image.header), image.path)
    image.header[keyword] = deferred
    return pixels
