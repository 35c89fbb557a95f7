"""Points and fields from `.npy` arrays and mesh files. meshio reads the formats that `formats` does not have."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from medexp.data.images import decoding
from medexp.errors import UserError, some, suggestion
from medexp.tasks.stress.formats.abaqus import BodyRole, read_abaqus
from medexp.tasks.stress.formats.abaqus_keywords import list_included_files
from medexp.tasks.stress.formats.mesh import Mesh
from medexp.tasks.stress.formats.vtk_legacy import is_polydata, read_polydata
from medexp.tasks.stress.formats.vtp import read_vtp

MAX_FILE_BYTES = 2_000_000_000
_SAME_PLACE = 1e-4
"""Of the mesh's extent."""
_FORMAT_TAG = re.compile(r":|^vtk[A-Z]")
"""Matches the arrays that a format or a filter adds, such as `gmsh:physical` and `vtkOriginalPointIds`."""
_NASTRAN_SUFFIXES = (".bdf", ".fem", ".nas")
_NASTRAN_UNSUPPORTED_CARD = re.compile(rb"(?im)^(INCLUDE|GRDSET( {10} {0,7}|\s*,\s*,\s*)[1-9])")


class Cartilage(NamedTuple):
    points: np.ndarray
    cells: dict[str, np.ndarray]
    """By meshio's names. Empty for bare points."""
    order_problem: str | None = None
    """Why an array of stresses cannot be matched to `points` by index, with the remedy."""


def _read_mesh(path: Path, role: BodyRole) -> Mesh:
    """`role` selects the body in a file that has several. The array of an `.npy` file is returned as the points."""
    if not path.is_file():
        raise UserError("no such file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"it is over the limit of {MAX_FILE_BYTES // 10**9} GB")
    suffix = path.suffix.lower()
    with decoding():
        if suffix == ".npy":
            return Mesh(np.load(path, allow_pickle=False).astype(float))
        if suffix == ".inp":
            return read_abaqus(path, role)
        if suffix == ".vtp":
            return read_vtp(path)
        if suffix == ".vtk" and is_polydata(path):
            return read_polydata(path)
        return _read_with_meshio(path)


def _read_with_meshio(path: Path) -> Mesh:
    import meshio

    try:
        with warnings.catch_warnings(action="ignore"):
            mesh = meshio.read(path)
    except SystemExit:  # meshio's way to say that no reader fitted
        raise UserError(f"it cannot be read as {path.suffix}, so it may be damaged or cut short") from None
    if path.suffix.lower() in _NASTRAN_SUFFIXES and (
        np.any(mesh.point_data.get("nastran:ref", 0)) or _NASTRAN_UNSUPPORTED_CARD.search(path.read_bytes())
    ):
        raise UserError(
            "it has GRID points in a local coordinate system (CP or GRDSET) or an INCLUDE, which are not supported; "
            "export one file in the basic coordinate system"
        )
    return Mesh(
        mesh.points,
        [(block.type, block.data) for block in mesh.cells if block.dim < 3],
        next((block.type for block in mesh.cells if block.dim == 3), None),
        mesh.point_data,
        list(mesh.cell_data),
    )


def list_source_files(path: Path) -> list[Path]:
    """Return `path` and the other files that its mesh is read from, so that a cache notices when one changes."""
    if path.suffix.lower() == ".ele":
        return [path, path.with_suffix(".node")]
    if path.suffix.lower() == ".inp" and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
        with suppress(UserError, OSError):  # reading the mesh reports it
            return [path, *list_included_files(path)]
    return [path]


def read_anatomical_frame(path: Path) -> str | None:
    """Return "LPS" or "RAS" if the header of `path` states one, as 3D Slicer's files do."""
    with path.open("rb") as file:
        match = re.search(rb"SPACE=(LPS|RAS)", file.read(512))
    return match[1].decode() if match else None


def _points(mesh: Mesh) -> np.ndarray:
    points = np.asarray(mesh.points, float)
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < 4:
        raise UserError(f"it must hold points of shape (n, 3), and holds {points.shape}")
    return _finite(points)


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UserError(f"{np.count_nonzero(~np.isfinite(values))} of its values are NaN or infinite")
    return values


def read_points(path: Path) -> np.ndarray:
    """Return the (n, 3) points of the femur in `path`."""
    return _points(_read_mesh(path, "femur"))


def read_cartilage(path: Path) -> Cartilage:
    mesh = _read_mesh(path, "cartilage")
    if mesh.volume_cell_type:
        raise UserError(
            f"it is a volume of {mesh.volume_cell_type} cells, whose inner points would dilute the errors; "
            "give its surface"
        )
    points = _points(mesh)
    with decoding():
        cells = mesh.merge_cell_blocks()
    if path.suffix.lower() == ".stl":
        return Cartilage(points, cells, "an STL file has none; save the cartilage as VTU or PLY")
    if mesh.is_reordered:
        return Cartilage(points, cells, "the cartilage lists its nodes in another order than their numbers; sort them")
    return Cartilage(points, cells)


def read_stress(path: Path, field: str | None, cartilage: Cartilage) -> np.ndarray:
    """A value for each of the cartilage's points. A mesh may number them in another order."""
    mesh, count = _read_mesh(path, "cartilage"), len(cartilage.points)
    is_array = path.suffix.lower() == ".npy"
    values = np.squeeze(mesh.points if is_array else _field(mesh, field)).astype(float)
    if values.shape != (count,):
        raise UserError(f"it has values of shape {values.shape}, and the cartilage has {count} points")
    if is_array and cartilage.order_problem:
        raise UserError(f"an array needs points in one definite order, and {cartilage.order_problem}")
    return _finite(values if is_array else values[_order(_points(mesh), cartilage.points)])


def _field(mesh: Mesh, name: str | None) -> np.ndarray:
    scalars = [key for key, values in mesh.point_data.items() if np.size(values) == len(mesh.points)]
    fields = [key for key in (*mesh.point_data, *mesh.cell_field_names) if not _FORMAT_TAG.search(key)]
    if name is None and len(fields) == 1 and fields[0] in scalars:
        return np.asarray(mesh.point_data[fields[0]])
    known = f"Its fields of one number a point are: {some(scalars, 12) or 'none'}"
    if name is None:
        raise UserError(f"name its stress with dataset.field. {known}")
    if name in scalars:
        return np.asarray(mesh.point_data[name])
    if name in mesh.point_data:
        raise UserError(f"its field {name} is a vector or tensor; export one number, such as the contact pressure")
    if name in mesh.cell_field_names:
        raise UserError(f"its field {name} is on the cells; export it on the points")
    raise UserError(f"it has no field {name}.{suggestion(name, scalars)} {known}")


def _order(points: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    tolerance = _SAME_PLACE * np.ptp(wanted, axis=0).max()
    if np.abs(points - wanted).max() <= tolerance:
        return np.arange(len(points))
    distances, order = KDTree(points).query(wanted)
    if distances.max() > tolerance or len(set(order)) < len(order):
        raise UserError(f"its points lie up to {distances.max():.3g} from the cartilage's; export it undeformed")
    return np.asarray(order)
