"""A class's voxels as a closed surface in the patient's millimetres."""

from pathlib import Path

import meshio
import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from medexp.data.placement import Placement


def write_stl(path: Path, mask: np.ndarray, placement: Placement) -> None:
    """Binary STL, with normals that point outwards. The surface runs halfway between voxel centres, unsmoothed."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    # Just above a half: where voxels touch only along an edge, an exact tie would leave the surface open.
    indices, faces, _, _ = marching_cubes(np.pad(mask[box], 1), 0.5001)
    points = placement.positions(indices + [axis.start - 1 for axis in box])
    # marching_cubes winds its faces for left-handed axes.
    faces = faces[:, ::-1] if np.linalg.det(placement.steps) > 0 else faces
    path.parent.mkdir(parents=True, exist_ok=True)
    meshio.write_points_cells(path, points, [("triangle", faces)], file_format="stl", binary=True)
