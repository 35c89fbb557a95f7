"""Writing predicted labels as a mask on the image's own grid."""

from pathlib import Path

import numpy as np
from PIL import Image

from medexp.data.images import volume_suffix
from medexp.data.placement import Placement
from medexp.masks.stacks import Stack
from medexp.runs.delivery import inside

_PACKED: dict[str | None, str] = {".nii": ".nii.gz", ".mhd": ".mha", ".nhdr": ".nrrd"}


def mask_path(folder: Path, name: str, stack: Stack) -> Path:
    """In the image's own format where that keeps a position."""
    own = volume_suffix(Path(name)) if stack.placement else None
    return labels_path(inside(folder / "masks", name), len(stack.voxels), stack.placement, _PACKED.get(own, own))


def labels_path(path: Path, slices: int, placement: Placement | None, suffix: str | None = None) -> Path:
    """Return the label file for the input `path`. A sheared grid gets NRRD, which ITK reads, unless it is NIfTI."""
    if placement is None:
        suffix = ".png" if slices == 1 else ".tif"
    else:
        path = path.with_name(path.name[: -len(volume_suffix(path) or "") or None])
        suffix = suffix or (".nrrd" if placement.is_sheared and placement.nifti_header is None else ".nii.gz")
    return path if path.name.endswith(suffix) else path.with_name(path.name + suffix)


def write_mask(path: Path, labels: np.ndarray, stack: Stack, written: list[int]) -> None:
    """`written` is each class's value."""
    lookup = np.array([0, *written], np.min_scalar_type(max(written)))
    values = np.stack([lookup[pixels] for pixels in stack.turn.undo(labels)])
    path.parent.mkdir(parents=True, exist_ok=True)
    if stack.placement:
        from medexp.data.volumes import write_volume

        write_volume(path, values, stack.placement)
    elif len(values) == 1:
        Image.fromarray(values[0]).save(path)
    else:
        first, *rest = map(Image.fromarray, values)
        first.save(path, save_all=True, append_images=rest, compression="tiff_adobe_deflate")
