"""An infant's hip in Graf's plane, as a linear probe shows it: the ilium comes in from the left.

Lengths are millimetres from the bony rim, with y as depth. The `ilium` point is where the perichondrium
leaves the bone. Three subjects in ten are dysplastic, so that every Graf type occurs.
"""

from pathlib import Path

import cv2
import numpy as np
from pydantic import NonNegativeInt, PositiveInt, validate_call

from medexp.data.phantoms import smooth_noise
from medexp.tasks.landmarks.phantoms.drawing import Picture, View, curve, ellipse, towards, write_phantom

_SHAPE = (272, 320)


@validate_call
def write(folder: Path, images: PositiveInt, seed: NonNegativeInt = 0) -> None:
    write_phantom(folder, draw, "US", images, seed)


def draw(subject: np.random.Generator, visit: np.random.Generator) -> Picture:
    alpha = subject.uniform(38, 60) if subject.random() < 0.3 else subject.uniform(60, 74)
    beta = subject.normal(52 + 1.2 * (66 - alpha), 6)
    points = {
        "ilium": np.array([-subject.uniform(7, 10), 0.0]),
        "bony_rim": np.zeros(2),
        "lower_limb": subject.uniform(8, 10.5) * towards(alpha + visit.normal(0, 1)),
        "labrum": subject.uniform(4.8, 6.5) * towards(-beta + visit.normal(0, 2)),
    }
    spacing_mm = round(visit.uniform(0.13, 0.17), 3)
    rim_px = np.array(_SHAPE[::-1]) * (visit.uniform(0.33, 0.55), visit.uniform(0.38, 0.56))
    view = View.posed(_SHAPE, rim_px, visit.normal(0, 6), subject.uniform(0.88, 1.12) / spacing_mm)
    pixels = _scan(_echoes(view, points, subject, visit), spacing_mm, visit)
    return Picture(pixels, spacing_mm, {name: view.pixels(at) for name, at in points.items()})


def _echoes(
    view: View, at: dict[str, np.ndarray], subject: np.random.Generator, visit: np.random.Generator
) -> np.ndarray:
    """How strongly each place scatters, with the shadows of the bones."""
    ilium, rim, lower_limb, labrum = at.values()
    # The head lies in the corner between the two roofs, so it moves out as the socket flattens.
    radius = subject.uniform(6.8, 8.2)
    chord = lower_limb - labrum
    outward = np.array([chord[1], -chord[0]]) / np.linalg.norm(chord)
    head = (lower_limb + labrum) / 2 + outward * np.sqrt(max((radius + 1.2) ** 2 - chord @ chord / 4, 16))
    top = head + np.array([0, -radius - 1.3])

    wing = np.vstack([curve(np.array([(-45, -subject.uniform(1, 8)), (-22, 0), ilium])), rim])
    roof = curve([rim, lower_limb / 2 + (subject.uniform(-0.6, 0.3), 0), lower_limb])
    capsule = curve(
        [ilium, labrum + np.array([-2.2, -0.6]), top + np.array([-3, -0.8]), top + np.array([7, 0.5]), head + (14, -3)]
    )
    neck = curve(head + subject.normal([(radius + 0.5, 4.5), (radius + 2, -1.5), (radius + 7, -3), (40, -4)], 0.7))
    ischium = curve(lower_limb + subject.normal([(3, 3.2), (6, 4.6), (9.5, 4)], 0.5))

    fibres = cv2.warpAffine(
        smooth_noise(subject, _SHAPE, (60, 7)),
        cv2.getRotationMatrix2D((160, 136), subject.uniform(4, 16), 1),
        _SHAPE[::-1],
        borderMode=cv2.BORDER_REFLECT,
    )
    tissue = 0.11 * np.exp(0.55 * fibres)
    cartilage = view.fill(np.vstack([capsule, head + (9, 7), lower_limb + (2.5, 2.5), roof[::-1]]), blur_mm=0.3)
    ball = view.fill(ellipse(head, radius), blur_mm=0.2)
    vessels = np.clip(smooth_noise(subject, _SHAPE, (64, 56)) - 1.4, 0, None)
    echoes = tissue * (1 - cartilage) + 0.018 * cartilage + ball * (0.006 + 0.2 * vessels)
    fascia = [curve(capsule[::6] + (-6 * n, -3.2 * n) + subject.normal(0, 0.3, 2)) for n in (1, 2)]
    echoes += 0.3 * view.stroke(capsule, width_mm=0.7) + 0.2 * view.stroke(*fascia, width_mm=0.5)
    echoes += 0.03 * view.stroke(ellipse(head, radius), width_mm=0.3)
    echoes += visit.uniform(0.35, 0.7) * view.fill(ellipse(labrum, (1.1, 0.8)), blur_mm=0.25)

    bones = np.maximum(
        view.stroke(wing, ischium, neck, width_mm=0.9), visit.uniform(0.5, 0.9) * view.stroke(roof, width_mm=0.9)
    )
    bones = np.maximum(bones, view.fill(ellipse(lower_limb, 0.7), blur_mm=0.2))
    shadow = np.exp(-0.5 * np.cumsum(bones, axis=0))
    return np.asarray(echoes * (0.06 + 0.94 * view.blur(shadow, 0.3)) + bones)


def _scan(echoes: np.ndarray, spacing_mm: float, visit: np.random.Generator) -> np.ndarray:
    """Speckle is the interference of random scatterers within the beam; then gain and log compression."""
    scatterers = echoes[..., None].astype(np.float32) * visit.standard_normal((*_SHAPE, 2), np.float32)
    across, along = visit.uniform(0.2, 0.34) / spacing_mm, 0.11 / spacing_mm
    field = cv2.GaussianBlur(scatterers, (0, 0), sigmaX=across, sigmaY=along) * np.sqrt(2 * np.pi * across * along)
    envelope = np.linalg.norm(field + 0.003 * visit.standard_normal(field.shape, np.float32), axis=2)
    gain_db = visit.normal(0, 2.5) - np.linspace(0, visit.uniform(0, 9), _SHAPE[0])[:, None]
    contact_db = 1.8 * smooth_noise(visit, _SHAPE, (1, 7))
    level = 1 + (20 * np.log10(envelope + 1e-6) + gain_db + contact_db) / visit.uniform(40, 52)
    return np.asarray(255 * np.clip(level, 0, 1) ** 1.4, dtype=np.uint8)
