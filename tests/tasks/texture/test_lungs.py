"""Separation of the lungs from other air, on a synthetic torso."""

from functools import cache

import cv2
import numpy as np
import pytest

from medexp.data.images import open_scan, read_frame
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import find_regions
from medexp.tasks.texture.lungs import LungSelector, select_slice_lungs

GAS_ORGANS = ("stomach", "colon", "faeces", "airways", "oesophagus", "arm_gap", "table")


@cache
def create_torso(lung_hu=-860, has_right_lung=True, pixel_mm=1.4, slice_mm=8, noise_hu=20):
    """Return Hounsfield units (slices, rows, columns), inferior slice first, and a mask for each air-filled organ."""
    rng = np.random.default_rng(0)
    z, y, x = np.ogrid[-100:130:slice_mm, -125:155:pixel_mm, -215:185:pixel_mm]
    shape = (z.size, y.size, x.size)

    def create_ellipsoid(centre, radii):
        return sum(((axis - c) / r) ** 2 for axis, c, r in zip((x, y, z), centre, radii, strict=True)) < 1

    def create_cylinder(centre, radii):
        return create_ellipsoid((*centre, 0), (*radii, np.inf))

    domes = create_ellipsoid((80, -5, -65), (52, 62, 55)) | create_ellipsoid((-80, -5, -65), (52, 62, 55))
    left, right = (create_ellipsoid((side * 80, 0, -40), (60, 82, 155)) & ~domes & (z > -65) for side in (1, -1))
    lungs = left | (right & has_right_lung)
    bronchi = (np.hypot(np.abs(x) - (50 - z), y) < 8) & (z > 5) & (z <= 50)
    organs = {
        "lungs": lungs,
        "apical_bulla": left & (z > 95),
        "basal_bulla": left & create_ellipsoid((80, 62, -60), (45, 25, 30)),
        "stomach": create_ellipsoid((80, -10, -58), (40, 42, 41)) & (y < 5),
        "colon": create_ellipsoid((0, -70, -90), (60, 16, 16)),
        "faeces": create_ellipsoid((-95, 10, -92), (20, 20, 16)),
        "airways": ((create_cylinder((0, 0), (10, 9)) & (z > 50)) | bronchi) & ~lungs,
        "oesophagus": create_cylinder((3, 26), (8, 6)) & (z > -20),
        "arm_gap": create_cylinder((-168, 0), (10, 35)),
        "table": np.broadcast_to((np.abs(x) < 130) & (np.abs(y - 126) < 14), shape),
    }
    hu = np.full(shape, -1000, np.float32)
    table_shell = (np.abs(x) < 139) & (np.abs(y - 126) < 23)
    hu[create_cylinder((0, 0), (165, 105)) | create_cylinder((-175, 0), (32, 60)) | table_shell] = 40
    hu[lungs] = lung_hu
    hu[lungs & (rng.random(shape) < 0.002 * pixel_mm**2)] = 1500  # vessels, after the blur below
    for name, mask in organs.items():
        if name != "lungs":
            hu[mask] = {"table": -920, "faeces": rng.choice([-1000, -300], np.count_nonzero(mask))}.get(name, -1000)
    hu = np.stack([cv2.GaussianBlur(plane, (0, 0), 0.8) for plane in hu])
    return np.maximum(hu + rng.normal(0, noise_hu, shape), -1024).astype(np.float32), organs


def segment_lungs(hu, pixel_mm=1.4, slice_mm=8):
    selector = LungSelector(slice_mm)
    region_maps = [find_regions(plane, Features(), (pixel_mm, pixel_mm)) for plane in hu]
    for region_map in region_maps:
        selector.add_slice(region_map)
    return np.stack([s.create_masks(m)[0] for s, m in zip(selector.select_lungs(), region_maps, strict=True)])


@pytest.mark.parametrize(("lung_hu", "has_right_lung"), [(-860, True), (-975, True), (-860, False)])
def test_volume_keeps_lungs_and_bullae_and_excludes_other_air(lung_hu, has_right_lung):
    hu, organs = create_torso(lung_hu, has_right_lung)
    lungs = segment_lungs(hu)
    for name in ("lungs", "apical_bulla", "basal_bulla"):
        assert lungs[organs[name]].mean() > 0.9, name
    for name in GAS_ORGANS:
        assert lungs[organs[name]].mean() < (0.2 if name == "airways" else 0.01), name  # bronchi open into the lungs
    np.testing.assert_array_equal(segment_lungs(hu[::-1])[::-1], lungs)


@pytest.mark.parametrize("lung_hu", [-860, -975])
def test_single_slice_keeps_lung_base_and_excludes_gas(lung_hu):
    hu, organs = create_torso(lung_hu)
    for index in (1, 7, 20):
        region_map = find_regions(hu[index], Features(), (1.4, 1.4))
        lungs, excluded = select_slice_lungs(region_map).create_masks(region_map)
        gas = np.any([organs[name][index] for name in GAS_ORGANS if name != "faeces"], axis=0)
        assert not lungs[gas].any()
        assert excluded[gas].mean() > 0.9
        assert lungs[organs["lungs"][index]].sum() >= 0.9 * organs["lungs"][index].sum()


def test_gas_directly_below_lung_in_thick_slices_is_excluded():
    hu, organs = create_torso()
    indices = [5, 13, 15]
    assert organs["lungs"][13][organs["stomach"][5]].all()
    lungs = segment_lungs(hu[indices])
    assert not lungs[organs["stomach"][indices]].any()
    assert lungs[1:][organs["lungs"][indices[1:]]].mean() > 0.95


def test_emphysematous_lung_truncated_by_field_of_view_is_kept():
    hu, organs = create_torso(-975)
    box = np.s_[14:17, :95, 205:]
    lungs = segment_lungs(hu[box])
    assert lungs[organs["lungs"][box]].mean() > 0.95
    assert lungs[~organs["lungs"][box]].sum() < 0.05 * lungs.sum()


def test_bulla_that_fills_a_hemithorax_is_kept_in_a_single_slice():
    hu, organs = create_torso()
    left_lung = organs["lungs"][14] & (np.arange(hu.shape[2]) > 154)
    assert segment_lungs(np.where(left_lung, -1000, hu[14])[None])[0][left_lung].mean() > 0.95


def test_slice_without_patient_has_no_lung():
    hu = np.random.default_rng(0).normal(-1000, 10, (1, 200, 200)).astype(np.float32)
    hu[0, 180:183] = 200  # the shell of the table
    assert not segment_lungs(hu).any()


def test_real_bronchus_is_excluded_and_consolidated_lung_is_kept(real_data):
    scan = open_scan(real_data / "chest_ct")
    lungs = segment_lungs([read_frame(scan, frame) for frame in range(scan.n_frames)], 0.977, 3)
    assert not lungs[19, 91, 147]
    assert lungs[10].sum() > 5000  # the aerated lobe alone has 4338 pixels


def test_stomach_gas_raised_by_scatter_is_excluded_from_volume():
    hu, organs = create_torso(has_right_lung=False)
    assert not segment_lungs(hu + np.float32(70) * organs["stomach"])[organs["stomach"]].any()
