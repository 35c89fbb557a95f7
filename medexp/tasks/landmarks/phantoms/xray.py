"""An infant's pelvic X-ray.

Lengths are millimetres, with x outward from the midline and y down from Hilgenreiner's line. As in the
paper's data, about a quarter of subjects are dysplastic: a steep roof, and a femur that has moved up and out.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, validate_call

from medexp.data.phantoms import smooth_noise
from medexp.tasks.landmarks.phantoms.drawing import Picture, View, curve, ellipse, towards, write_phantom

_SHAPE = (336, 368)


@dataclass(frozen=True)
class _Side:
    inner: np.ndarray
    outer: np.ndarray
    roof: np.ndarray
    ilium: np.ndarray
    femur: np.ndarray
    small_bones: list[np.ndarray]
    thigh: np.ndarray


@validate_call
def write(folder: Path, images: PositiveInt, seed: NonNegativeInt = 0) -> None:
    write_phantom(folder, draw, "CR", images, seed)


def draw(subject: np.random.Generator, visit: np.random.Generator) -> Picture:
    dysplastic = [(False, False), (False, True), (True, False), (True, True)][
        subject.choice(4, p=[0.76, 0.11, 0.06, 0.07])
    ]
    half_width, usual_index = subject.normal(32, 1.8), subject.normal(21, 2.5)
    right, left = (
        _side(subject, visit, sign, half_width, subject.uniform(30, 43) if steep else subject.normal(usual_index, 1.5))
        for sign, steep in zip((-1, 1), dysplastic, strict=True)
    )
    spacing_mm = round(visit.uniform(0.42, 0.5), 3)
    size = subject.uniform(0.88, 1.1) * subject.normal(1, 0.03, 2)
    centre = np.array(_SHAPE[::-1]) * (visit.uniform(0.44, 0.56), visit.uniform(0.36, 0.58))
    view = View.posed(_SHAPE, centre, visit.normal(0, 4), size / spacing_mm)

    bone = _bones(view, (right, left), subject) * (1 + 0.08 * smooth_noise(subject, _SHAPE, (70, 76)))
    thickness = _soft_tissue(view, (right, left), half_width, visit) + visit.uniform(0.45, 1.0) * bone
    points = {
        "right_outer": right.outer,
        "right_inner": right.inner,
        "left_inner": left.inner,
        "left_outer": left.outer,
    }
    return Picture(_expose(view, thickness, visit), spacing_mm, {n: view.pixels(at) for n, at in points.items()})


def _side(
    subject: np.random.Generator, visit: np.random.Generator, sign: int, half_width: float, index_deg: float
) -> _Side:
    def varied(points: list[tuple[float, float]], deviation: float) -> np.ndarray:
        return np.asarray(np.array(points) + subject.normal(0, deviation, (len(points), 2)))

    inner = np.array([half_width, 0.0])
    outer = inner + subject.normal(16.5, 1.2) * towards(-index_deg)
    roof = curve([inner, (inner + outer) / 2 + (-0.4, -subject.uniform(0.3, 1.6)), outer])
    wing = varied([(18.5, -21), (26, -27), (25, -39), (16, -48), (3, -49), (-7, -41), (-9, -27), (-8, -15)], 1.2)
    notch = varied([(-1, -13), (0.5, -8), (-3.5, -3.5)], 0.5)
    ilium = np.vstack([roof, curve([outer, outer + np.array([-0.5, -5]), *(inner + wing), *(inner + notch), inner])])

    ischium = varied([(-8, 3), (-1, 3), (1, 11), (-2, 22), (-10, 30), (-14, 26), (-8, 18), (-8, 11)], 0.6)
    pubis = varied([(-7, 5), (-5, 11), (-15, 16), (-26, 23), (-29, 18), (-24, 14), (-15, 11)], 0.6)
    displaced = max(0.0, index_deg - 27) * subject.uniform(0.2, 0.7)
    head = inner + np.array([11.5 + 0.7 * displaced, 4.5 - 0.5 * displaced])
    nucleus = ellipse(head, subject.uniform(0.2, 4) * (0.5 if displaced else 1) * np.array([1, 0.7]))

    shaft: list[tuple[float, float]] = [
        (-7, 8),
        (-5, 5),
        (4, 4.5),
        (11, 6),
        (16, 12),
        (13, 19),
        (9, 32),
        (8, 60),
        (9, 130),
    ]
    shaft += [(-2, 130), (-2, 60), (-1.5, 32), (-3.5, 22), (-1, 17), (-4, 12)]
    along = towards(visit.normal(3, 7))
    turn = np.array([along, (-along[1], along[0])])
    femur = head + curve(varied(shaft, 0.5), closed=True) @ turn
    thigh = head + ellipse((-6, 58), (subject.uniform(33, 40), 96)) @ turn

    small = [inner + curve(ischium, closed=True), inner + curve(pubis, closed=True), nucleus]
    flip = np.array([sign, 1])
    return _Side(
        inner * flip, outer * flip, roof * flip, ilium * flip, femur * flip, [b * flip for b in small], thigh * flip
    )


def _bones(view: View, sides: tuple[_Side, _Side], subject: np.random.Generator) -> np.ndarray:
    wings, femurs = view.fill(*(side.ilium for side in sides)), view.fill(*(side.femur for side in sides))
    small = view.fill(*(bone for side in sides for bone in side.small_bones))
    roofs = view.stroke(*(side.roof for side in sides), width_mm=2.5)
    step = subject.uniform(9.5, 11.5)
    bodies = [ellipse((0, -8 - step * n), (min(4.5 + 1.5 * n, 10.5), 0.36 * step)) for n in range(11)]
    arches = [ellipse((sign * min(9 + 2.6 * n, 16), -12 - step * n), (4, 3)) for n in range(10) for sign in (-1, 1)]
    cortex = femurs * (1 - view.blur(femurs, 1.6))
    thin_crest = 0.55 + 0.45 * view.blur(wings, 3)
    spine = view.fill(*bodies, blur_mm=0.8) + 0.7 * view.fill(*arches, blur_mm=0.9)
    return np.asarray(
        wings * (0.3 * thin_crest + 0.16 * roofs) + 0.34 * femurs + 0.3 * cortex + 0.27 * small + 0.2 * spine
    )


def _soft_tissue(view: View, sides: tuple[_Side, _Side], half_width: float, visit: np.random.Generator) -> np.ndarray:
    trunk = ellipse((0, -45), (half_width + visit.uniform(36, 46), 92))
    body = view.fill(trunk, *(side.thigh for side in sides), blur_mm=0.8)
    depth = 0.3 + 0.22 * view.fill(trunk, blur_mm=5) + 0.04 * smooth_noise(visit, _SHAPE, (8, 8))
    pockets = range(visit.integers(2, 10))
    gas = view.fill(*(ellipse(visit.normal((0, -42), (24, 17)), visit.uniform(2, 9, 2)) for _ in pockets), blur_mm=1.2)
    nappy = curve(visit.normal([(-100, -50), (0, -45), (100, -50)], 14) + (0, visit.uniform(0, 110)))
    return np.asarray(body * (depth - 0.13 * gas + visit.uniform(0, 0.1) * view.stroke(nappy, width_mm=1.5)))


def _expose(view: View, thickness: np.ndarray, visit: np.random.Generator) -> np.ndarray:
    """Uneven exposure, a detector's curve, blur and noise, in 12 bits."""
    exposure = view.blur(thickness, visit.uniform(0.2, 0.45)) + 0.06 + 0.03 * smooth_noise(visit, _SHAPE, (3, 3))
    signal = np.clip(exposure / 1.25, 0, 1) ** visit.uniform(0.7, 1.4)
    noise = visit.uniform(0.006, 0.022) * np.sqrt(0.2 + signal) * visit.standard_normal(_SHAPE, np.float32)
    return np.asarray(np.clip(signal + noise, 0, 1) * visit.uniform(2600, 4095), dtype=np.uint16)
