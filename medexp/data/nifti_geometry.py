"""The voxel-to-patient transform of a NIfTI header, from its sform, its qform and its pixdim."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel import Nifti1Header
from nibabel.quaternions import quat2mat

from medexp.data.placement import Placement
from medexp.data.scan import valid_spacing
from medexp.errors import UserError

_RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_SPACE_UNIT_MASK = 7
_MM_PER_UNIT = {1: 1e3, 2: 1.0, 3: 1e-3}
_SCANNER_CODE, _ALIGNED_CODE = 1, 2
"""Higher transform codes are templates, such as MNI 152."""
_ROUNDING_TOLERANCE, _CONFLICT_TOLERANCE = 1e-3, 1e-2
"""Relative differences between the voxel sizes of the sform and of pixdim."""
_QUATERNION_FIELDS, _OFFSET_FIELDS = ("quatern_b", "quatern_c", "quatern_d"), ("qoffset_x", "qoffset_y", "qoffset_z")
_GEOMETRY_FIELDS = (
    "pixdim",
    "xyzt_units",
    "qform_code",
    "sform_code",
    "srow_x",
    "srow_y",
    "srow_z",
    *_QUATERNION_FIELDS,
    *_OFFSET_FIELDS,
)


def get_geometry(
    header: Nifti1Header, size: tuple[int, ...], path: Path
) -> tuple[Placement, tuple[float, float] | None]:
    """Return the placement of the file at `path`, and its pixel spacing in mm unless that is only a default."""
    axes = min(len(size), 3)
    placement, spacing, alternative = _choose_transform(header, axes, is_volume=axes == 3 and size[2] > 1)
    if alternative and header["sform_code"] != _SCANNER_CODE and _differ_by_rounding(placement, alternative):
        placement = _choose_like_itk(placement, path)
    is_known = _get_pixdim(header) > 0
    is_known |= spacing != _get_unit_mm(header)
    in_mm = bool(is_known[2]) or axes == 2 or size[2] == 1
    has_spacing = is_known[:2].all() and not _is_default_geometry(header, placement, spacing, size)
    placement = replace(placement, in_mm=in_mm, alternative=alternative, nifti_header=header)
    return placement, valid_spacing(*spacing[:2]) if has_spacing else None


def set_geometry(header: Nifti1Header, placement: Placement) -> None:
    """Copy both transforms from the file that `placement` was read from, or else store it as the sform."""
    source = placement.nifti_header
    if source is not None and _are_close(placement, _choose_transform(source, placement.axes, is_volume=False)[0]):
        for field in _GEOMETRY_FIELDS:
            header[field] = source[field]
    else:
        header["pixdim"] = [1, *placement.spacing[::-1], 1, 1, 1, 1]
        header.set_xyzt_units("mm")
        affine = np.eye(4)
        affine[:3] = (np.vstack([placement.steps[::-1], placement.origin]) * _RAS_TO_LPS).T
        header.set_sform(affine, _SCANNER_CODE)
    if not placement.in_mm and _get_unit_mm(header) == 1:
        header["xyzt_units"] = 0


def _choose_transform(
    header: Nifti1Header, axes: int, is_volume: bool
) -> tuple[Placement, np.ndarray, Placement | None]:
    """Return the placement, its spacing in mm along x, y and z, and the placement of the other transform, if any."""
    unit_mm = _get_unit_mm(header)
    pixdim = np.where(_get_pixdim(header) > 0, _get_pixdim(header), 1)
    qform, sform = _get_qform(header, pixdim), _get_sform(header, axes)

    def to_placement(affine: np.ndarray, voxel_size: np.ndarray) -> Placement:
        return _build_placement(affine, voxel_size * unit_mm, unit_mm, axes)

    from_qform = None if qform is None else to_placement(qform, pixdim)
    if sform is None:
        return from_qform or to_placement(np.eye(3, 4) * _RAS_TO_LPS[:, None], pixdim), pixdim * unit_mm, None
    lengths = np.linalg.norm(sform[:, :3], axis=0)
    voxel_size = np.where(np.isclose(lengths, pixdim, rtol=_ROUNDING_TOLERANCE, atol=0), pixdim, lengths)
    from_sform = to_placement(sform, voxel_size)
    used = slice(3 if is_volume else 2)
    sizes_conflict = not np.allclose(lengths[used], pixdim[used], rtol=_CONFLICT_TOLERANCE, atol=0)
    # nibabel's `set_zooms` changes only pixdim, and so leaves the identity matrix that the image was created with.
    is_placeholder = np.allclose(lengths, 1) and not np.allclose(pixdim[:axes], 1)
    # A registration to a template rescales the patient.
    is_template = header["sform_code"] > _ALIGNED_CODE and header["qform_code"] == _SCANNER_CODE
    if from_qform and (is_template or (is_placeholder and header["sform_code"] != _SCANNER_CODE)):
        return from_qform, pixdim * unit_mm, from_sform
    if is_placeholder:
        return to_placement(sform, pixdim), pixdim * unit_mm, from_qform
    if sizes_conflict and not from_sform.is_sheared and not (pixdim[used] == 1).all():
        sform_text, pixdim_text = ("×".join(f"{value:.4g}" for value in sizes[used]) for sizes in (lengths, pixdim))
        raise UserError(
            f"its header has two voxel sizes: {sform_text} in the sform and {pixdim_text} in pixdim; "
            "store the right affine in both, for example with nibabel's set_sform and set_qform"
        )
    return from_sform, voxel_size * unit_mm, from_qform


def _get_unit_mm(header: Nifti1Header) -> float:
    return _MM_PER_UNIT.get(int(header["xyzt_units"]) & _SPACE_UNIT_MASK, 1.0)


def _get_pixdim(header: Nifti1Header) -> np.ndarray:
    """Return the voxel size along x, y and z, with 0 where it is unknown."""
    return np.nan_to_num(np.abs(header["pixdim"][1:4].astype(float)), posinf=0)


def _get_qform(header: Nifti1Header, pixdim: np.ndarray) -> np.ndarray | None:
    """Return the qform as a (3, 4) matrix in the header's precision, or None if it is not set."""
    vector, offset = (
        np.array([header[name] for name in names], float) for names in (_QUATERNION_FIELDS, _OFFSET_FIELDS)
    )
    if header["qform_code"] <= 0 or not np.isfinite([vector, offset]).all():
        return None
    scalar_squared = 1 - vector @ vector
    # `header.get_qform` raises on a rounded rotation by 180°, and on the pixdim[0] of 0 that many writers leave.
    rotation = quat2mat([np.sqrt(scalar_squared) if scalar_squared >= 1e-7 else 0, *vector])
    handedness = np.array([1, 1, -1 if header["pixdim"][0] < 0 else 1])
    affine = np.column_stack([rotation * pixdim * handedness, offset])
    return affine.astype(header["srow_x"].dtype).astype(float)


def _get_sform(header: Nifti1Header, axes: int) -> np.ndarray | None:
    """Return the sform as a (3, 4) matrix, or None if it is not set or is singular."""
    affine: np.ndarray = header.get_sform()[:3]
    if header["sform_code"] <= 0 or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:, :axes]) < axes:
        return None
    return affine


def _build_placement(affine: np.ndarray, spacing_mm: np.ndarray, unit_mm: float, axes: int) -> Placement:
    """Take the directions and origin from `affine` (RAS). A 2D image is projected onto the xy plane, as in ITK."""
    lps = (affine * _RAS_TO_LPS[:, None])[:axes]
    columns = lps[:, :axes] if np.linalg.matrix_rank(lps[:, :axes]) == axes else np.eye(axes)
    origin, steps = np.zeros(3), np.eye(3)
    origin[:axes] = lps[:, 3] * unit_mm
    steps[:axes, :axes] = columns / np.linalg.norm(columns, axis=0) * spacing_mm[:axes]
    return Placement(origin, steps.T[::-1], axes=axes)


def _are_close(first: Placement, second: Placement) -> bool:
    tolerance = 2 * _ROUNDING_TOLERANCE * first.spacing.min()
    return np.allclose(first.steps, second.steps, rtol=0, atol=tolerance) and np.allclose(
        first.origin, second.origin, rtol=1e-6, atol=tolerance
    )


def _differ_by_rounding(first: Placement, second: Placement) -> bool:
    return not np.array_equal(first.steps, second.steps) and _are_close(first, second) and not first.is_sheared


def _choose_like_itk(placement: Placement, path: Path) -> Placement:
    """Of two transforms that differ by float32 rounding, return ITK's choice, which fingerprints record."""
    from medexp.data.itk_io import read_itk_header

    with suppress(RuntimeError):
        if _are_close(placement, itk_placement := read_itk_header(path).placement):
            return itk_placement
    return placement


def _is_default_geometry(
    header: Nifti1Header, placement: Placement, spacing_mm: np.ndarray, size: tuple[int, ...]
) -> bool:
    """Return whether a pixel spacing of 1 mm is only what a library writes for an array without geometry."""
    if (spacing_mm[:2] != 1).any() or spacing_mm[2] > 1 or not placement.is_axis_aligned:
        return False
    has_unit = bool(int(header["xyzt_units"]) & _SPACE_UNIT_MASK)
    if has_unit:
        # ITK always writes a unit. It sets `regular`, and leaves `descrip` empty unless it copies another file's.
        is_written_by_itk = "regular" in header and header["regular"] == b"r" and not header["descrip"].item()
        return bool(is_written_by_itk and spacing_mm[2] == 1 and not placement.origin.any())
    # Flipping an array with the identity transform moves the origin to another corner.
    corners = placement.corners((*size, 1)[2::-1])
    return bool((np.abs(corners).max(axis=1) < 1e-3).any())
