"""One view of one patient, from end-diastole (ED) to end-systole (ES), with its labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medexp.data.images import decoding, open_scan
from medexp.data.scan import Geometry, Scan
from medexp.errors import UserError, some
from medexp.masks.stacks import Stack, load_stack, read_mask
from medexp.masks.values import check_exif
from medexp.tasks.echo.ends import find_ends, read_info
from medexp.tasks.echo.listing import ViewFiles
from medexp.tasks.echo.mask_validation import validate_anatomy, validate_end_masks
from medexp.tasks.echo.sector import TURN_TO_TOP, Sector, detect_sector, get_vertex_side, turn_geometry
from medexp.tasks.echo.segment_names import convert_to_labels
from medexp.tasks.echo.structures import ATRIUM, PHASES


@dataclass(frozen=True)
class Clip:
    frames: np.ndarray
    """(frames, rows, columns): ED first and ES last, whichever way they were stored."""
    numbers: np.ndarray
    """Of the frames in their sequence, from 0."""
    ends: np.ndarray
    """(2, rows, columns): the labels of ED and ES."""
    labels: np.ndarray | None
    """Of every frame, where the data has more than the ends. A frame without a cavity is one without a label."""
    tracks: np.ndarray | None
    """(frames, points, 2): the true x and y of points in the tissue."""
    geometry: Geometry
    is_corrected: bool
    """The user's spacing contradicts that of the files."""
    patient: str | None
    stated_ef: float | None
    overrules_info: bool
    """The ED and ES images are other frames than the Info file says."""
    sector: Sector | None
    """Of the frames as they are stored."""

    def turn_apex_up(self) -> "Clip":
        """Return the clip with its frames, labels and tracks flipped or transposed so that the apex is at the top."""
        if (side := get_vertex_side(self.sector)) == "top":
            return self
        turn, tracks = TURN_TO_TOP[side], self.tracks
        geometry = turn_geometry(self.geometry, turn)
        if tracks is not None and side in ("left", "right"):
            tracks = tracks[..., ::-1]
        if tracks is not None and turn.flipped:
            tracks = tracks * (1, -1) + (0, geometry.height - 1)
        frames, ends = turn.apply(self.frames).copy(), turn.apply(self.ends).copy()
        labels = None if self.labels is None else turn.apply(self.labels).copy()
        return replace(self, frames=frames, ends=ends, labels=labels, tracks=tracks, geometry=geometry)


def load_clip(view: ViewFiles, spacing_mm: tuple[float, float] | None, middle_labels: bool = True) -> Clip:
    files, check_spacing = view.files, spacing_mm is None
    stacks = {}
    for part in (part for part in (*PHASES, "sequence") if part in files):
        with _reading(files[part]):
            stacks[part] = load_stack(open_scan(files[part]))
            if (len(stacks[part].voxels) > 1) != (part == "sequence"):
                raise UserError(f"it has {len(stacks[part].voxels)} frame(s)")
    if "sequence" not in stacks and (missing := [phase for phase in PHASES if phase not in stacks]):
        raise UserError(f"it has no {some(missing, between=' or ')} image")
    geometry = _shared_geometry([stack.scan.geometry.with_spacing(spacing_mm) for stack in stacks.values()])
    info, sequence = read_info(files["Info"]) if "Info" in files else {}, stacks.get("sequence")
    masks = {}
    for phase in (phase for phase in PHASES if f"{phase}_gt" in files):
        image, still = files.get(phase) or files["sequence"], stacks.get(phase) or _one_frame(stacks["sequence"].scan)
        masks[phase] = _load_labels(image, files[f"{phase}_gt"], still, check_spacing)[0]

    labels, tracks, numbers, overrules_info = None, None, np.arange(2), False
    if sequence:
        stills = {phase: stacks[phase].voxels[0] for phase in PHASES if phase in stacks}
        if "sequence_gt" in files and (middle_labels or len(stills) + len(masks) < 4):
            labels = _load_labels(files["sequence"], files["sequence_gt"], sequence, check_spacing)
        ed, es = find_ends(sequence.voxels, stills, info, labels, masks)
        overrules_info = any(info.get(key, n + 1) != n + 1 for key, n in (("ed", ed), ("es", es)))
        if overrules_info and "sequence_gt" not in files:
            raise UserError(f"its ED and ES images are frames {ed + 1} and {es + 1}, but its Info file names others")
        numbers = np.linspace(ed, es, abs(es - ed) + 1).round().astype(int)
        frames, labels = sequence.voxels[numbers], None if labels is None else labels[numbers]
        tracks = _load_tracks(files["tracks"], len(sequence.voxels))[numbers] if "tracks" in files else None
    else:
        frames = np.concatenate([stacks[phase].voxels for phase in PHASES])

    masks = ({} if labels is None else {"ED": labels[0], "ES": labels[-1]}) | masks
    if missing := [f"{phase}_gt" for phase in PHASES if phase not in masks]:
        raise UserError(f"it has no {missing[0]} mask")
    ends = np.stack([masks[phase] for phase in PHASES])
    sector = detect_sector(frames)
    validate_end_masks(ends, sector, geometry.aspect)
    if np.array_equal(frames[0], frames[-1]):
        raise UserError("its ED and ES images are the same; give the frame on which each mask was drawn")
    if labels is not None:
        labelled_frames = np.flatnonzero(labels.any(axis=(1, 2)))
        for index in labelled_frames[:: max(len(labelled_frames) // 2, 1)]:
            validate_anatomy(labels[index], f"mask of frame {numbers[index]}", sector, geometry.aspect)
    if labels is not None and np.count_nonzero(labels[[0, -1]] != ends) > np.count_nonzero(labels[[-1, 0]] != ends):
        raise UserError("by its sequence's masks, its ED and ES frames are the other way round")
    stated_ef = info.get("ef", info.get("lvef"))
    patient = next(filter(None, (stack.scan.patient for stack in stacks.values())), None)
    stated = (stack.scan.geometry.spacing_mm for stack in stacks.values())
    return Clip(
        frames=frames,
        numbers=numbers,
        ends=ends,
        labels=labels,
        tracks=tracks,
        geometry=geometry,
        is_corrected=any(own and spacing_mm and not np.allclose(own, spacing_mm, rtol=0.02) for own in stated),
        patient=patient,
        stated_ef=stated_ef / 100 if stated_ef and stated_ef > 1 else stated_ef,
        overrules_info=overrules_info,
        sector=sector,
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path.name}: {error}") from None


def _shared_geometry(geometries: list[Geometry]) -> Geometry:
    """An export may have lost the spacing of some of the images."""
    best = max(geometries, key=lambda geometry: geometry.spacing_mm is not None)
    if len(sizes := {"{}×{}".format(*geometry.size) for geometry in geometries}) > 1:
        raise UserError(f"its images have different sizes: {some(sorted(sizes))}")
    if not np.allclose([g.spacing_mm for g in geometries if g.spacing_mm] or 0, best.spacing_mm or 0, rtol=1e-3):
        raise UserError("its images have different spacings; give the right one as dataset.spacing_mm")
    best.check_extent()
    return best


def _one_frame(sequence: Scan) -> Stack:
    """The grid on which the mask of any one frame must lie."""
    return load_stack(replace(sequence, n_frames=1, decode=lambda _: sequence.decode(sequence.n_frames // 2)))


def _load_labels(image: Path, mask: Path, stack: Stack, check_spacing: bool) -> np.ndarray:
    with _reading(mask):
        check_exif(image, mask)
        values = convert_to_labels(read_mask(mask, stack, check_spacing))
        if values.max() > ATRIUM:
            raise UserError(f"it has the value {values.max()}; use 1 for the cavity, 2 the myocardium and 3 the atrium")
    return values.astype(np.uint8)


def _load_tracks(path: Path, frames: int) -> np.ndarray:
    with _reading(path), decoding():
        tracks = np.load(path, allow_pickle=False).astype(float)
        if tracks.ndim != 3 or tracks.shape[::2] != (frames, 2) or not (tracks.size and np.isfinite(tracks).all()):
            raise UserError(f"it must hold finite numbers of shape ({frames}, points, 2)")
    return np.asarray(tracks)
