"""A dental cone-beam CT: two arches of teeth, set in bone that is as bright as they are.

Lengths are millimetres in the jaw's own frame: x to the patient's left, y to the back, and z up from the plane
where the teeth meet. Masks are numbered as in ToothFairy2: the jaws 1 and 2, and each tooth by FDI's 11 to 48.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt, validate_call
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medexp.console import map_with_bar
from medexp.data.phantoms import smooth_noise, write_series
from medexp.data.placement import UNPLACED, Placement, Turn
from medexp.data.volumes import write_volume

_EXTENT_MM = np.array([56.0, 80.0, 80.0])
_AIR, _SOFT, _PULP, _METAL = -1000, 40, 150, 3071
# From the middle incisor to the wisdom tooth: the crown's width, thickness and height, and the root's length.
_TEETH = np.array(
    [
        (7.2, 6.6, 9.8, 12.8),
        (6.4, 6.2, 9.2, 13.2),
        (7.3, 7.8, 10.2, 16.0),
        (7.0, 8.4, 8.4, 14.0),
        (7.0, 8.6, 8.2, 14.0),
        (10.6, 10.8, 7.5, 13.2),
        (10.0, 10.4, 7.0, 12.5),
        (9.2, 9.8, 6.8, 11.0),
    ]
)


@validate_call
def write(
    folder: Path,
    patients: PositiveInt,
    size: Annotated[int, Field(ge=16)],
    slices: Annotated[int, Field(ge=4)],
    seed: NonNegativeInt,
) -> None:
    """Every third patient is a DICOM series. The others are NIfTI, and half of those are stored flipped."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    (folder / "masks").mkdir(exist_ok=True)
    rows = map_with_bar(
        "Making the phantom", partial(_write_patient, folder, (slices, size, size), seed), range(patients)
    )
    pd.DataFrame(rows).to_csv(folder / "masks.csv", index=False)


def _write_patient(folder: Path, shape: tuple[int, int, int], seed: int, number: int) -> dict[str, str]:
    spacing = _EXTENT_MM / shape
    grid = Placement(((spacing - _EXTENT_MM) / 2)[::-1], UNPLACED.steps * spacing[:, None])
    voxels, mask = _Patient(np.random.default_rng([seed, number]), grid, shape).scan()
    subject = f"patient{number + 1:03}"
    row = {"image": f"images/{subject}.nii.gz", "mask": f"masks/{subject}.nii.gz", "subject": subject}
    turn = Turn(flipped=(0, 1) if number % 3 == 2 else ())
    if number % 3 == 0:
        row["image"] = f"images/{subject}"
        write_series(folder / row["image"], voxels, grid, subject)
    else:
        write_volume(folder / row["image"], turn.apply(voxels), grid.turned(turn, shape))
    write_volume(folder / row["mask"], turn.apply(mask), grid.turned(turn, shape))
    return row


@dataclass(frozen=True)
class _Arch:
    """Half an ellipse, continued straight to the back."""

    up: int
    """1 for the upper jaw and -1 for the lower."""
    half_width: float
    length: float
    front: float
    crest: float
    """Where the bone begins, from the bite."""

    def outside(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """About the distance from the arch, negative towards the tongue."""
        u, v = x / self.half_width, np.minimum(y - self.front - self.length, 0) / self.length
        radius = np.hypot(u, v) + 1e-6
        return np.asarray((radius - 1) * radius / (np.hypot(u / self.half_width, v / self.length) + 1e-6))

    def at(self, along: float, side: int) -> tuple[np.ndarray, np.ndarray]:
        """The point this far from the midline, and the direction in which the arch goes on."""
        angle = np.linspace(0, np.pi / 2, 200)
        line = np.column_stack([side * self.half_width * np.sin(angle), self.front + self.length * (1 - np.cos(angle))])
        line = np.vstack([line, line[-1] + (0, 60)])
        steps = np.linalg.norm(np.diff(line, axis=0), axis=1)
        index = np.searchsorted(steps.cumsum(), along)
        direction = (line[index + 1] - line[index]) / steps[index]
        return line[index] + direction * (along - steps[:index].sum()), direction


class _Patient:
    def __init__(self, rng: np.random.Generator, grid: Placement, shape: tuple[int, int, int]) -> None:
        self.rng, self.grid = rng, grid
        self.values, self.mask = np.empty(shape, np.float32), np.zeros(shape, np.uint8)
        turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (9, 5, 12), degrees=True).as_matrix()
        self.to_jaw, self.centre = turn / rng.uniform(0.9, 1.06), rng.uniform(-4, 4, 3)
        half_width, length, front = rng.uniform(23, 28), rng.uniform(40, 50), rng.uniform(-28, -24)
        self.arches = [
            _Arch(1, half_width + 1.2, length, front - rng.uniform(0.5, 3), rng.uniform(9, 12)),
            _Arch(-1, half_width, length, front, rng.uniform(9, 12)),
        ]
        self.dentine, self.enamel = rng.uniform(1300, 1600), rng.uniform(2000, 2500)
        self.cortex, self.spongy = self.dentine * rng.uniform(0.95, 1.15), self.dentine * rng.uniform(0.45, 0.7)
        self.fillings: list[np.ndarray] = []

    def scan(self) -> tuple[np.ndarray, np.ndarray]:
        self._draw_jaws()
        gap = self.rng.uniform(0.1, 1.5)
        upper, lower = self.arches
        for quadrant, (arch, side) in enumerate([(upper, -1), (upper, 1), (lower, 1), (lower, -1)], 1):
            along = 0.0
            for number, sizes in enumerate(_TEETH * self.rng.normal(1, 0.05, _TEETH.shape), 1):
                if self.rng.random() > (0.5 if number == 8 else 0.07):
                    self._draw_tooth(10 * quadrant + number, sizes, arch, *arch.at(along + sizes[0] / 2, side), gap)
                along += sizes[0] + 0.15
        return self._image(), self.mask

    def _jaw_frame(self, box: tuple[slice, ...]) -> list[np.ndarray]:
        """x, y and z of a box of voxels."""
        start, steps = (self.grid.origin - self.centre) @ self.to_jaw, self.grid.steps @ self.to_jaw
        indices = np.ogrid[box]
        return [
            (start[n] + sum(i * step[n] for i, step in zip(indices, steps, strict=True))).astype(np.float32)
            for n in range(3)
        ]

    def _draw_jaws(self) -> None:
        rng, shape = self.rng, self.values.shape
        coarse = rng.standard_normal((36, 52, 52), np.float32)  # trabeculae, about 1.5 mm across
        thickness, sinus = rng.uniform(1.2, 2.2), rng.uniform(19, 26)
        # Islands of dense bone, which in one slice look like roots.
        islands = [
            (
                *self.arches[1].at(rng.uniform(2, 60), rng.choice([-1, 1]))[0],
                -rng.uniform(14, 26),
                rng.uniform(1.2, 2.5),
            )
            for _ in range(rng.integers(2, 7))
        ]
        for index in range(shape[0]):
            x, y, z = (axis[0] for axis in self._jaw_frame(np.s_[index : index + 1, : shape[1], : shape[2]]))
            place = index / shape[0] * (len(coarse) - 1)
            mixed = coarse[int(place)] * np.sqrt(1 - place % 1) + coarse[int(place) + 1] * np.sqrt(place % 1)
            texture = ndimage.zoom(mixed, shape[1] / len(mixed), order=1)
            mouth = self.arches[0].outside(x, y)
            values = np.where(mouth < 15 + 0.1 * np.abs(z), _SOFT + 30 * texture, _AIR)
            values[(mouth < -6) & (np.abs(z - 9) < 2.5 - y / 15)] = _AIR  # above the tongue
            for label, arch in zip((2, 1), self.arches, strict=True):
                height, outside = arch.up * z - arch.crest, arch.outside(x, y)
                depth = np.minimum(4.6 + 0.065 * (y - arch.front) + 0.1 * height - np.abs(outside), 1.5 * height)
                if arch.up > 0:
                    depth = np.maximum(depth, np.minimum(1.8 - np.abs(z - 21 + x**2 / 90), -outside))  # the palate
                    hollow = np.sqrt((np.abs(x) - 23) ** 2 + ((y - 8) / 1.6) ** 2 + (z - sinus - 10) ** 2) - 10
                    depth = np.minimum(depth, hollow)
                    values[hollow < 0] = _AIR
                else:
                    for cx, cy, cz, radius in islands:
                        depth = np.where(
                            (depth > 0) & ((x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 < radius**2), 0.1, depth
                        )
                bone = np.where(depth < thickness, self.cortex + 60 * texture, self.spongy + 330 * texture)
                values = np.where(depth > 0, bone, values)
                self.mask[index][depth > 0] = label
            self.values[index] = values

    def _draw_tooth(
        self, label: int, sizes: np.ndarray, arch: _Arch, place: np.ndarray, forward: np.ndarray, gap: float
    ) -> None:
        rng, number = self.rng, label % 10
        width, thickness, crown, root = sizes
        upright = np.array([[*forward, 0], [-forward[1], forward[0], 0], [0, 0, arch.up]]).T
        axes = upright @ Rotation.from_rotvec(rng.normal(0, (4, 4, 7)), degrees=True).as_matrix()
        neck = np.array([*(place + rng.normal(0, 0.35, 2)), arch.up * (crown + gap / 2)])

        def index_of(points: np.ndarray) -> np.ndarray:
            positions = (neck + points @ axes.T) @ np.linalg.inv(self.to_jaw) + self.centre
            return np.asarray((positions - self.grid.origin) @ np.linalg.inv(self.grid.steps))

        ends = index_of(np.array([(a, b, h) for a in (-7, 7) for b in (-7, 7) for h in (-crown, root + 1)]))
        low, high = (np.clip(end, 0, self.mask.shape).astype(int) for end in (ends.min(axis=0), ends.max(axis=0) + 2))
        box = tuple(map(slice, low, high))
        frame = [axis - centre for axis, centre in zip(self._jaw_frame(box), neck.astype(np.float32), strict=True)]
        a, b, h = (
            sum(part * weight for part, weight in zip(frame, axis, strict=True)) for axis in axes.T.astype(np.float32)
        )

        # `level` is 1 on the tooth's surface and 0 on its axis.
        up, down = np.clip(-h / crown, 0, 1), np.clip(h / root, 0, 1)
        bulge = (0.8 + 0.2 * np.sin(2.2 * up)) * np.sqrt(1 - up**8) + 1e-3
        blade = 1 - 0.65 * up if number <= 3 else 1
        level = (np.abs(2 * a / (width * bulge)) ** 2.6 + np.abs(2 * b / (thickness * bulge * blade)) ** 2.6) ** (
            1 / 2.6
        )
        fork = np.clip((down - 0.15) * 4, 0, 1) * (number >= 6)  # a molar's root divides
        taper = 0.8 * (1 - down**2) ** 0.6 * (1 - 0.25 * down) + 1e-3
        along = (np.abs(a - rng.normal(1, 0.8) * down**2) - 0.26 * width * fork) / (1 - 0.5 * fork)
        level = np.where(h < 0, level, np.hypot(2 * along / width, 2 * b / thickness) / taper)

        values, mask = self.values[box], self.mask[box]
        ligament = (h > 0) & (h < root) & ((level - 1) * taper * width / 2 < 0.22) & (mask > 0) & (mask < 10)
        values[ligament] = 0.45 * self.spongy
        tooth = (level < 1) & (mask < 10)
        tissue = np.where(
            (h < 0) & (level > 1 - 0.45 * np.sqrt(up)), self.enamel, self.dentine * rng.uniform(0.93, 1.07)
        )
        tissue = np.where((level < 0.3) & (up < 0.4), _PULP, tissue)
        if number > 3 and rng.random() < 0.12:
            tissue = np.where((up > 0.55) & (level < 0.8), 3 * _METAL, tissue)
            self.fillings.append(index_of(np.array([0, 0, -0.75 * crown])))
        values[tooth], mask[tooth] = tissue[tooth], label

    def _image(self) -> np.ndarray:
        """Blur, streaks from fillings, shading and noise. Cone-beam grey values are not calibrated."""
        rng, (_, rows, columns), spacing = self.rng, self.values.shape, self.grid.spacing
        blurred = ndimage.gaussian_filter(
            self.values, np.hypot(rng.uniform(0.15, 0.3) / spacing, 0.3), output=self.values
        )
        ys, xs = np.ogrid[:rows, :columns]
        shading = rng.uniform(0.85, 1.15) * (1 + 0.05 * smooth_noise(rng, (rows, columns), (3, 3)))
        beyond = np.hypot(ys - (rows - 1) / 2, xs - (columns - 1) / 2) > 0.55 * rows
        offset, noise = rng.uniform(-80, 80), rng.uniform(70, 140)
        voxels = np.empty(blurred.shape, np.int16)
        for index, values in enumerate(blurred):
            values = values * shading + offset + noise * rng.standard_normal(values.shape, np.float32)
            for z, y, x in self.fillings:
                if (strength := 1 - (abs(z - index) * spacing[0] / 3) ** 2) > 0:
                    angle, distance = np.arctan2(ys - y, xs - x), np.hypot(ys - y, xs - x) * spacing[1]
                    rays = np.interp(
                        angle, np.linspace(0, np.pi, 24, endpoint=False), rng.normal(0, 900, 24), period=np.pi
                    )
                    values += strength * rays / (1 + distance / 7)
            voxels[index] = np.where(beyond, _AIR, np.clip(values, _AIR, _METAL))
        return voxels
