"""Small files and commands that tests are made of."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.transform import Rotation

from medexp.data.phantoms import write_dicom

ROOT = Path(__file__).resolve().parents[1]
BRIEF = ("budget=smoke", "tracking.enabled=false")
XRAY = ("+experiment=ddh_xray", *BRIEF)
SMOKE = (*XRAY, "model.backbone=test_resnet")  # half of a run's time goes into ResNet18's weights and checkpoints
ECHO = ("+experiment=echo_clas", *BRIEF)
LUNG = ("+experiment=lung_texture", *BRIEF)
HIP = ("+experiment=hip_stress", *BRIEF)
TEETH = ("+experiment=teeth_cbct", *BRIEF)


def noise(seed=0, shape=(40, 60), top=256, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, top, shape).astype(dtype)


def png(path, seed=0, shape=(40, 60)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(seed, shape)).save(path)
    return path


def dicom(path, pixels=None, photometric="MONOCHROME2", bits=None, **tags):
    """A tag of None is left out."""
    pixels = noise() if pixels is None else pixels
    write_dicom(path, noise(), "CR", "someone", 0.5)
    header = pydicom.dcmread(path)
    header.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    for name, value in tags.items():
        delattr(header, name) if value is None else setattr(header, name, value)
    header.save_as(path)
    return path


def marker(shape, point, sigma):
    """A float blob centred on (x, y)."""
    ys, xs = np.mgrid[: shape[0], : shape[1]]
    return np.exp(-((xs - point[0]) ** 2 + (ys - point[1]) ** 2) / (2 * sigma**2)).astype(np.float32)


def centroid(image):
    ys, xs = np.mgrid[: image.shape[0], : image.shape[1]]
    return np.array([np.average(xs, weights=image), np.average(ys, weights=image)])


def start(*arguments, **options):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "medexp", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def itk_image(voxels, spacing=(0.5, 0.6, 0.7), origin=(10, -20, 30), turn_deg=(0, 0, 0)):
    """Of (z, y, x) voxels. The other arguments are in ITK's order."""
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(Rotation.from_euler("xyz", turn_deg, degrees=True).as_matrix().ravel())
    return image


def itk_file(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path
