"""`medexp predict` for segmentation: a mask, an overlay and surfaces for each input, and `predictions.csv`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from medexp.console import log, map_with_bar
from medexp.data.dicom import read_header
from medexp.data.dicom_geometry import DicomFrame, get_slice_offsets
from medexp.data.figures import Tile, class_colours, painted, save_sheet
from medexp.data.images import open_scan, stem
from medexp.data.placement import Plane
from medexp.data.series import with_series_joined
from medexp.errors import UserError, collect, some
from medexp.masks.export import mask_path, write_mask
from medexp.masks.stacks import Stack, is_dicom_source, load_stack
from medexp.runs.delivery import Claims, inside, write_predictions
from medexp.runs.tables import write_table
from medexp.task import Members
from medexp.tasks.segmentation.compatibility import check_spacing_is_given, is_trained_plane, may_be_clip
from medexp.tasks.segmentation.config import MasksDataset, SegmentationConfig
from medexp.tasks.segmentation.figures import telling_slices
from medexp.tasks.segmentation.listing import case_and_channel
from medexp.tasks.segmentation.network import Learnt, Segmented, segment, segmenters_of
from medexp.tasks.segmentation.surfaces import write_stl

_MAX_RESLICING_ANISOTROPY = 3
"""Slices that are this many pixels apart are too thick to be cut in another plane."""


def predict(members: Members[SegmentationConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
    """Several runs give the class of highest mean probability."""
    networks = segmenters_of(members)
    learnt, dataset = networks[0].learnt, members[0][0].dataset.model_copy(update={"plane": networks[0].plane})
    check_spacing_is_given([network.learnt for network in networks], dataset)
    problems: list[str] = []
    sources = with_series_joined(inputs, problems)
    if dataset.channel is not None:
        sources = select_channel(sources, dataset.channel, problems)
    claims = Claims()

    def apply(name: str) -> dict[str, object] | None:
        with collect(problems, name):
            stack = load_input(sources[name], learnt, dataset)
            mask = claims.take(mask_path(out, name, stack), name)
            found = segment(networks, stack.voxels)
            write_mask(mask, found.labels, stack, learnt.written)
            if found.dissent is not None:
                counts = list(range(1, found.voters + 1))
                write_mask(out / "dissent" / mask.relative_to(out / "masks"), found.dissent, stack, counts)
            row = {"image": name, "mask": mask.relative_to(out).as_posix(), **found.disagreement()}
            slice_mm = float(stack.measured.spacing[0]) if stack.measured.in_mm else None
            doubts = [doubt for network in networks for doubt in network.doubts(len(found.labels), slice_mm)]
            return row | _report(
                name, stack, _is_oriented(sources[name], stack), found, doubts[:1], learnt, out, caption
            )
        return None

    if rows := list(filter(None, map_with_bar("Predicting", apply, sorted(sources)))):
        write_predictions(out, rows, 4)
        write_table(out / "classes.csv", pd.DataFrame({"value": learnt.written, "class": learnt.names}))
    return problems


def load_input(source: Path | list[Path], learnt: Learnt, dataset: MasksDataset) -> Stack:
    """Return `source` in slices like the training ones, and in millimetres only if all its axes are lengths."""
    load = partial(load_stack, open_scan(source), dataset.spacing_mm, dataset.slice_spacing_mm)
    stack = load(dataset.plane)
    if not is_trained_plane(learnt, stack.plane, stack.measured.steps[0]):
        slice_mm, pixel_mm = stack.measured.spacing[0], stack.measured.spacing[1:].max()
        if slice_mm >= _MAX_RESLICING_ANISOTROPY * pixel_mm:
            raise UserError(
                f"it has thick {stack.plane} slices, and the run was trained on {' and '.join(learnt.planes)} ones. "
                "Use a run that was trained on this plane, or resample the volume to cubic voxels"
            )
        stack = load(cast(Plane, learnt.planes[0]))
    if len(stack.voxels) > 1 and may_be_clip(learnt, dataset, source):
        stack = replace(stack, measured=replace(stack.measured, in_mm=False))
    return stack


def _is_oriented(source: Path | list[Path], stack: Stack) -> bool:
    """Return whether `source` says which way its slices run. A multi-frame DICOM with one position does not."""
    if stack.placement and stack.scan.n_frames > 1 and isinstance(source, Path) and is_dicom_source(source):
        header = read_header(source)
        offsets = get_slice_offsets([DicomFrame(header, index) for index in range(stack.scan.n_frames)])
        return offsets is not None and bool(np.ptp(offsets))
    return stack.placement is not None


def select_channel(
    sources: dict[str, Path | list[Path]], channel: int, problems: list[str]
) -> dict[str, Path | list[Path]]:
    """Return `sources` without nnU-Net's other channels. A case that lacks `channel` is added to `problems`."""
    channels = {name: case_and_channel(name) for name in sources if re.search(r"_000\d$", stem(name))}
    others = [name for name, (_, number) in channels.items() if number != channel]
    if len(others) == len(sources):
        raise UserError(f"The run was trained on channel {channel}, and no file ends in _{channel:04}.")
    complete_cases = {case for case, number in channels.values() if number == channel}
    problems += [
        f"{name}: the run was trained on channel {channel}, and this case has no file that ends in _{channel:04}"
        for name in others
        if channels[name][0] not in complete_cases
    ]
    if others:
        log.info(f"Left out, as the run was trained on channel {channel}: {some(others)}.")
    return {name: source for name, source in sources.items() if name not in others}


def _report(
    name: str,
    stack: Stack,
    is_oriented: bool,
    found: Segmented,
    doubts: list[str],
    learnt: Learnt,
    out: Path,
    caption: str,
) -> dict[str, object]:
    """Write the surfaces and the overlay, and return the measurements."""
    grey, labels = found.grey, found.labels
    grid, is_volume = stack.measured, len(labels) > 1
    row: dict[str, object] = {}
    for label, title in enumerate(learnt.names, 1):
        mask = labels == label
        row[f"{title}_voxels"] = count = np.count_nonzero(mask)
        if grid.in_mm and is_volume:
            row[f"{title}_volume_ml"] = count * abs(np.linalg.det(grid.steps)) / 1000
            if count and is_oriented:
                write_stl(inside(out / "surfaces", f"{name}.{title}.stl"), mask, grid)
        elif grid.in_mm:
            row[f"{title}_area_mm2"] = count * grid.spacing[1:].prod()

    doubts = doubts + ["nothing was found"] * (not labels.any())
    if is_volume and not grid.in_mm:
        doubts.append("no STL or volume, as a spacing is unknown: see dataset.spacing_mm and dataset.slice_spacing_mm")
    elif is_volume and not is_oriented:
        doubts.append("no STL, as the file has no slice positions and the surface could be mirrored")
    if (modality := stack.scan.modality) and learnt.modalities and modality not in learnt.modalities:
        doubts.append(f"this is {modality}, and the model was trained on {' and '.join(learnt.modalities)}")

    colours, legend = class_colours(learnt.names)
    tiles = [
        Tile(painted(grey[n], labels[n], stack.aspect, 400 if is_volume else 640, colours), [f"slice {n}"] * is_volume)
        for n in telling_slices(labels, 8)
    ]
    overlay = inside(out / "overlays", f"{name}.png")
    save_sheet(overlay, tiles, 4, [caption, legend, *doubts, "For research, not for diagnosis."])
    return row | {"warning": "; ".join(doubts), "overlay": overlay.relative_to(out).as_posix()}
