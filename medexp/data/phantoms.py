"""What phantoms share: their subjects, smooth random textures, and DICOM files to put them in."""

from pathlib import Path

import cv2
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from medexp.data.placement import Placement

_SOP_CLASSES = {"CR": uid.ComputedRadiographyImageStorage, "US": uid.UltrasoundImageStorage, "CT": uid.CTImageStorage}


def subject_numbers(images: int) -> list[int]:
    """The subject of each image. Every fifth returns for a second one, so that splitting by image leaks."""
    return [subject for subject in range(images) for _ in range(2 if subject % 5 == 4 else 1)][:images]


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], cells: tuple[int, int]) -> np.ndarray:
    """A field of about unit variance with this many independent values along its rows and columns."""
    return cv2.resize(rng.standard_normal(cells, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)


def write_dicom(path: Path, pixels: np.ndarray, modality: str, subject: str, spacing_mm: float, **tags: object) -> None:
    """One grey frame, with its spacing where that modality's devices put it."""
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.SOPClassUID = _SOP_CLASSES[modality]
    for level in ("SOPInstance", "SeriesInstance", "StudyInstance"):
        setattr(header, f"{level}UID", uid.generate_uid(entropy_srcs=[level, subject, path.name]))
    header.Modality, header.PatientID, header.PatientName = modality, subject, "Phantom"
    header.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize, generate_instance_uid=False)
    if modality == "US":
        region = Dataset()
        region.RegionSpatialFormat = region.RegionDataType = 1
        region.RegionFlags = region.RegionLocationMinX0 = region.RegionLocationMinY0 = 0
        region.RegionLocationMaxY1, region.RegionLocationMaxX1 = pixels.shape[0] - 1, pixels.shape[1] - 1
        region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
        region.PhysicalDeltaX = region.PhysicalDeltaY = spacing_mm / 10
        header.SequenceOfUltrasoundRegions = [region]
    else:
        header.PixelSpacing = [spacing_mm, spacing_mm]
    for name, value in tags.items():
        setattr(header, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)


def write_series(folder: Path, voxels: np.ndarray, placement: Placement, subject: str) -> None:
    """A CT series, a file a slice."""
    step, down_column, along_row = placement.steps
    dy, dx = np.linalg.norm([down_column, along_row], axis=1)
    shared = {
        **{f"{level}InstanceUID": uid.generate_uid(entropy_srcs=[level, subject]) for level in ("Series", "Study")},
        "ImageOrientationPatient": np.concatenate([along_row / dx, down_column / dy]).round(8).tolist(),
        "PixelSpacing": [round(dy, 8), round(dx, 8)],
    }
    for index, pixels in enumerate(voxels):
        place = {
            "InstanceNumber": index + 1,
            "ImagePositionPatient": (placement.origin + index * step).round(6).tolist(),
        }
        write_dicom(folder / f"{index:04}.dcm", pixels, "CT", subject, dx, **shared, **place)
