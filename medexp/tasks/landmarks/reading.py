"""From a folder of labels and images to checked cases, with points in each image's own pixel centres."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medexp.data.cases import Case, Dataset
from medexp.data.images import is_picture, list_files
from medexp.data.manifests import how_to_start
from medexp.data.matching import ImageFinder
from medexp.data.probes import Frame, Probe, Probes, probe_all
from medexp.data.scan import Geometry
from medexp.errors import UserError, collect, some
from medexp.tasks.landmarks.anatomy import anatomy_of
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.coordinates import PointConverter
from medexp.tasks.landmarks.exif import AnnotatedPicture, Candidates, FrameResolver, read_orientation
from medexp.tasks.landmarks.formats import coco, csv, cvat, labelme, yolo
from medexp.tasks.landmarks.formats.annotation import Labels
from medexp.tasks.landmarks.geometry import to_unit
from medexp.tasks.landmarks.locating import Located, locate
from medexp.tasks.landmarks.point_names import build_point_array, select_points
from medexp.tasks.landmarks.roboflow import RoboflowExport, RoboflowExportFinder

_FORMATS = {"csv": csv, "cvat": cvat, "coco": coco, "labelme": labelme, "yolo": yolo}


@dataclass(frozen=True, kw_only=True, eq=False)
class LandmarkCase(Case):
    path: Path
    frame: int | None
    modality: str | None
    geometry: Geometry
    aspect_is_given: bool
    """The pixels' shape is known from the labels or the config, and the file says otherwise."""
    spacing_is_given: bool
    """The labels or the config give the spacing."""
    spacing_is_corrected: bool
    """The file states a spacing, and the given one differs from it."""
    export: RoboflowExport | None
    distortion: str | None
    """The augmentation by `export` that makes this image's angles or millimetres invalid."""
    point_names: tuple[str, ...]
    points: np.ndarray
    """(k, 2) as x, y; NaN where not visible."""

    @property
    def unit_points(self) -> np.ndarray:
        return to_unit(self.points, self.geometry.size)

    def labels(self) -> object:
        return self.point_names, self.points.round(6).tolist(), self.geometry.spacing_mm, self.geometry.aspect


class _LabelledImage(NamedTuple):
    where: str
    file: str
    located: Located
    probe: Probe
    export: RoboflowExport | None
    geometry: Geometry
    picture: AnnotatedPicture
    candidates: Candidates


def read_landmarks(root: Path, config: LandmarksDataset, cache_dir: Path) -> Dataset[LandmarkCase]:
    anatomy, files = anatomy_of(config), list_files(root)
    labels: Labels = _FORMATS[_format(files, root, config)].read(files, root, config)
    problems, notes = labels.problems, labels.notes
    labelled = [item for item in labels.annotations if any(mark.place for mark in item.marks)]
    if not labelled:
        if not problems:
            problems.append(
                f"there are no labelled cases: the labels list {len(labels.annotations)} images, but no visible "
                "point. Export the keypoints with the images, not only boxes or polygons"
            )
        return Dataset([], problems, notes)
    names, slots = select_points(labelled, config, notes)
    labelled = [item for item in labelled if any(m.place and (m.group, m.name) in slots for m in item.marks)]

    finder = ImageFinder(config.images or root)
    located = locate(labelled, labels, files, root, finder, config.subject_column)
    if config.images and not labels.exact_paths:
        located = _attach_exported_copies(located, root)
    frames = [frame for item in located for frame in (item.frame, item.annotated)]
    probes = probe_all(
        frames, finder.folder, cache_dir, with_sketch=any(item.annotated != item.frame for item in located)
    )
    converter, exports, images = PointConverter(names, labels, anatomy, config), RoboflowExportFinder(files), []
    for item in located:
        where, file = item.annotation.where, finder.name_of(item.frame.path)
        with collect(problems, where := where if file in where else f"{where} ({file})"):
            probe, picture = _get_probe_and_picture(item, probes, finder, config)
            export = exports.find_export(item.frame.path, probe.geometry.size)
            geometry = _get_geometry(probe, item, export, config)
            candidates = converter.convert_points(
                build_point_array(item.annotation, slots, len(names)), picture, geometry
            )
            images.append(_LabelledImage(where, file, item, probe, export, geometry, picture, candidates))

    resolver, cases = FrameResolver([(image.picture, image.candidates) for image in images]), []
    has_angles = bool(anatomy.points)
    for image in images:
        with collect(problems, image.where):
            points = resolver.resolve_points(image.picture, image.candidates)
            cases.append(_build_case(image, names, points, has_angles, config))
    problems += _find_stretch_problems(cases, has_angles, config)
    # An export may have no entry at all for an image that nobody labelled.
    paths = (item.frame.path for item in located)
    if left_out := len(labels.annotations) - len(labelled) if labels.exact_paths else finder.others(paths):
        notes.append(f"{left_out} images have no labelled point and are left out.")
    return Dataset(cases, problems, notes + _gaps(cases, names))


def _attach_exported_copies(located: Sequence[Located], root: Path) -> list[Located]:
    """With `dataset.images` elsewhere, compare each image with the export's own picture below `root`, if present."""
    finder, attached = ImageFinder(root, is_picture), list(located)
    for index, item in enumerate(located):
        with suppress(UserError):
            copy = finder.by_stem(item.annotation.image, original=False)
            directory = (root / item.annotation.image).parent
            is_exported = copy.parent == directory or copy.is_relative_to(directory / "images")
            if is_exported and item.annotated == item.frame and copy != item.frame.path:
                attached[index] = replace(item, annotated=Frame(copy, None))
    return attached


def _build_case(
    image: _LabelledImage, names: tuple[str, ...], points: np.ndarray, has_angles: bool, config: LandmarksDataset
) -> LandmarkCase:
    extras, path, probe, geometry = image.located.extras, image.located.frame.path, image.probe, image.geometry
    spacings_mm = zip(geometry.spacing_mm or (), probe.geometry.spacing_mm or (), strict=False)
    return LandmarkCase(
        name=image.file if extras.frame is None else f"{image.file}#{extras.frame}",
        file=image.file,
        digest=probe.digest,
        signatures=(probe.signature,),
        subject=extras.subject,
        patient=probe.patient,
        given_split=extras.split,
        ambiguities=extras.ambiguities,
        path=path,
        frame=extras.frame,
        modality=probe.modality,
        geometry=geometry,
        aspect_is_given=abs(geometry.aspect / probe.geometry.aspect - 1) > 1e-3,
        spacing_is_given=bool(extras.spacing_mm or config.spacing_mm),
        spacing_is_corrected=any(abs(used / stated - 1) > 1e-2 for used, stated in spacings_mm),
        export=image.export,
        distortion=image.export.find_distortion(path, geometry, has_angles) if image.export else None,
        point_names=names,
        points=points,
    )


def _get_geometry(probe: Probe, item: Located, export: RoboflowExport | None, config: LandmarksDataset) -> Geometry:
    """Return the image's geometry with the spacing or pixel aspect that the labels or `config` give."""
    geometry = probe.geometry.with_spacing(item.extras.spacing_mm or config.spacing_mm)
    geometry.check_extent()
    if export and export.is_stretched and config.original_size:
        scale_x, scale_y = np.divide(config.original_size, geometry.size)
        if geometry.spacing_mm and abs(geometry.aspect * scale_x / scale_y - 1) > 1e-2:
            raise UserError("its spacing contradicts dataset.original_size; give the spacing of the stretched pixels")
        return replace(geometry, stated_aspect=float(scale_y / scale_x))
    return geometry


def _find_stretch_problems(cases: Sequence[LandmarkCase], has_angles: bool, config: LandmarksDataset) -> list[str]:
    """Report each stretched Roboflow export on which angles or millimetres would assume square pixels."""
    if config.has_spacing_per_axis or config.original_size:
        return []
    has_aspect_column = any(case.aspect_is_given for case in cases)
    problems = (
        f"{case.export.describe_stretch()}. If the spacing is unknown, give 'dataset.original_size=[WIDTH,HEIGHT]'"
        for case in cases
        if case.export and case.export.is_stretched and (not has_aspect_column if case.spacing_is_given else has_angles)
    )
    return list(dict.fromkeys(problems))


def _get_probe_and_picture(
    item: Located, probes: Probes, finder: ImageFinder, config: LandmarksDataset
) -> tuple[Probe, AnnotatedPicture]:
    """Return the probe of the image that `item` names, and the picture that was annotated."""
    probe, copy = probes[item.frame], probes[item.annotated]
    if isinstance(probe, UserError):
        raise probe
    if isinstance(copy, UserError):
        raise UserError(f"its copy {finder.name_of(item.annotated.path)}: {copy}")
    if item.annotated != item.frame and not probe.resembles(copy):
        raise UserError(
            f"{finder.name_of(item.annotated.path)} was annotated, but is another image, or flipped or cropped. "
            "To train on the annotated pictures themselves, give their folder as dataset.images"
        )
    recorded_size, size = item.annotation.recorded_size, copy.geometry.size
    if not recorded_size and not item.annotated.path.is_relative_to(finder.folder):
        size = probe.geometry.size  # fractions hold for any copy that resembles the image
    orientation = read_orientation(item.annotated.path) if recorded_size or config.exif_frame else 1
    return probe, AnnotatedPicture(orientation, size, recorded_size)


def _gaps(cases: Sequence[LandmarkCase], names: Sequence[str]) -> list[str]:
    notes = []
    hidden = Counter(name for case in cases for name, (x, _) in zip(names, case.points, strict=True) if np.isnan(x))
    if hidden:
        counts = some(f"{name} in {count}" for name, count in hidden.items())
        notes.append(f"Of {len(cases)} images, some lack a point, which then does not count: {counts}.")
    if without := sum(case.geometry.spacing_mm is None for case in cases):
        notes.append(
            f"{without} of {len(cases)} images have no pixel spacing, or a converter's filler of exactly 1 mm. "
            "Millimetre figures need one for every scored image; a spacing_mm column or dataset.spacing_mm gives it."
        )
    if any(case.export and case.export.size and case.spacing_is_given for case in cases):
        notes.append("Roboflow resized these images. The given spacing is applied to the resized pixels.")
    return notes


def _format(files: Sequence[Path], root: Path, config: LandmarksDataset) -> str:
    if config.format != "auto":
        return config.format
    if any(csv.claims(file) and file.parent == root for file in files):
        return "csv"
    found = [name for name, module in _FORMATS.items() if any(map(module.claims, files))]
    if len(found) > 1:
        raise UserError(f"{root} has labels as {' and as '.join(found)}. Choose, as in dataset.format={found[-1]}.")
    if not found:
        raise UserError(
            f"{root} has no labels: no landmarks.csv, and no CVAT XML, COCO, LabelMe or YOLO-pose export."
            + how_to_start(root)
        )
    return found[0]
