"""`medexp predict` for landmarks: `predictions.csv`, and an overlay of every frame."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pandas as pd

from medexp.console import map_with_bar
from medexp.data.figures import Tile, save_sheet, thumbnail
from medexp.data.images import open_scan, read_frame, refuse_blank
from medexp.data.scan import Geometry
from medexp.errors import UserError, collect
from medexp.runs.delivery import write_predictions
from medexp.task import Members
from medexp.tasks.landmarks.anatomy import Anatomy, anatomy_of, on_square_grid
from medexp.tasks.landmarks.config import LandmarksConfig, Preprocessing
from medexp.tasks.landmarks.figures import Overlay
from medexp.tasks.landmarks.findings import Findings
from medexp.tasks.landmarks.geometry import to_unit
from medexp.tasks.landmarks.metrics import describe
from medexp.tasks.landmarks.network import BATCH_SIZE, Learnt, locators_of
from medexp.tasks.landmarks.preprocessing import preprocess
from medexp.tasks.landmarks.roboflow import RoboflowExportFinder

_OVERLAY_PX = 640


@dataclass(frozen=True)
class _Frame:
    image: str
    number: int | None
    """None for an image that has only one."""
    modality: str | None
    geometry: Geometry
    prepared: dict[Preprocessing, np.ndarray]
    canvas: np.ndarray


def predict(members: Members[LandmarksConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
    """Several runs give the mean of their points. Every frame of a clip is measured: none is assumed."""
    locators = locators_of(members)
    learnt, anatomy = locators[0].learnt, anatomy_of(members[0][0].dataset)

    spacing_mm = members[0][0].dataset.spacing_mm
    if anatomy.points and spacing_mm is None and any(locator.learnt.aspect_is_given for locator in locators):
        raise UserError(
            "This run's images had pixels of another shape than their files said, and angles depend on that. "
            "Give the spacing of these inputs, not of the training images, as in 'dataset.spacing_mm=[0.2,0.3]' for "
            "x and y, or dataset.spacing_mm=1 for square pixels."
        )

    def report(frame: _Frame, *votes: np.ndarray) -> dict[str, object]:
        return _report(frame, learnt, Findings.of(votes, frame.geometry), anatomy, out, caption)

    problems: list[str] = []
    rows: list[dict[str, object]] = []
    needs_aspect = bool(anatomy.points) and not members[0][0].dataset.has_spacing_per_axis
    frames = _frames(inputs, {locator.steps for locator in locators}, spacing_mm, needs_aspect, problems)
    with ThreadPoolExecutor(4) as pool:
        while batch := list(islice(frames, BATCH_SIZE)):
            votes = [locator([frame.prepared[locator.steps] for frame in batch]) for locator in locators]
            rows += pool.map(report, batch, *votes)
    if rows:
        write_predictions(out, pd.DataFrame(rows).astype({"frame": "Int64"}), 3)
    return problems


def _frames(
    inputs: Mapping[str, Path],
    variants: set[Preprocessing],
    spacing_mm: tuple[float, float] | None,
    needs_aspect: bool,
    problems: list[str],
) -> Iterator[_Frame]:
    """Files are read on threads. A clip's later frames follow one by one, so that memory stays bounded."""
    exports = RoboflowExportFinder()

    def each_frame(name: str) -> Iterator[_Frame]:
        with collect(problems, name):
            scan = open_scan(inputs[name])
            geometry = scan.geometry.with_spacing(spacing_mm)
            if needs_aspect and (export := exports.find_export(inputs[name], geometry.size)) and export.is_stretched:
                raise UserError(export.describe_stretch())
            for number in range(scan.n_frames) if scan.n_frames > 1 else [None]:
                with collect(problems, name if number is None else f"{name}, frame {number}"):
                    pixels = read_frame(scan, number)
                    refuse_blank(pixels)
                    prepared = {steps: preprocess(pixels, steps) for steps in variants}
                    canvas = thumbnail(pixels, geometry.aspect, _OVERLAY_PX)
                    del pixels
                    yield _Frame(name, number, scan.modality, geometry, prepared, canvas)

    def start(name: str) -> tuple[list[_Frame], Iterator[_Frame]]:
        frames = each_frame(name)
        return list(islice(frames, 2)), frames

    for first, rest in map_with_bar("Predicting", start, list(inputs)):
        yield from first
        yield from rest


def _report(
    frame: _Frame, learnt: Learnt, found: Findings, anatomy: Anatomy, out: Path, caption: str
) -> dict[str, object]:
    names, points = learnt.names, found.points
    measured = describe(names, points, frame.geometry, anatomy)
    doubts = anatomy.faults(on_square_grid(names, points, frame.geometry.aspect))
    outside = (np.abs(to_unit(points, frame.geometry.size)) > 1).any(axis=1)
    doubts += [f"{name} is outside the image" for name in compress(names, outside)]
    if frame.modality and learnt.modalities and frame.modality not in learnt.modalities:
        doubts.append(f"this is {frame.modality}, and the model was trained on {' and '.join(learnt.modalities)}")
    if doubts:  # each of these means that the points are not the landmarks, so no angle or grade follows from them
        measured |= {key: np.nan if key.endswith("_deg") else None for key in list(measured)[2 * len(names) :]}
    doubts += [f"{name} {doubt}" for doubt, which in found.doubts.items() for name in compress(names, which)]

    # The input's whole name stays in the overlay's, so that a.dcm and a.png do not meet.
    path = Path("overlays", f"{frame.image}.png" if frame.number is None else f"{frame.image}/{frame.number:04}.png")
    findings = [
        f"{key.removesuffix('_deg')} {value:.1f}°" if isinstance(value, float) else f"{key} {value}"
        for key, value in list(measured.items())[2 * len(names) :]
        if pd.notna(value)
    ]
    picture = Overlay(frame.canvas, frame.geometry, names, anatomy).prediction(points).picture()
    tile = Tile(picture, ["   ".join(findings), *doubts, "For research, not for diagnosis."])
    save_sheet(out / path, [tile], 1, [caption])
    return {
        "image": frame.image,
        "frame": frame.number,
        **measured,
        **found.columns(names),
        "warning": "; ".join(doubts),
        "overlay": path.as_posix(),
    }
