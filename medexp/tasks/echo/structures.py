"""The labels of CAMUS, the structures that are scored, and the paper's post-processing."""

import cv2
import numpy as np

CAVITY, MYOCARDIUM, ATRIUM = 1, 2, 3
N_LABELS = 4
PHASES = ("ED", "ES")
STRUCTURES = ("endo", "epi", "atrium")
MIN_CAVITY_AREA_CM2, MAX_CAVITY_AREA_CM2 = 4, 150
"""At ED. The lower bound is about that of a newborn."""


def structures(labels: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of the left ventricle within its inner wall and within its outer one, and of the left atrium."""
    return {"endo": labels == CAVITY, "epi": (labels == CAVITY) | (labels == MYOCARDIUM), "atrium": labels == ATRIUM}


def is_plausible_cavity_area(area_cm2: float, is_spacing_given: bool) -> bool:
    """Whether a cavity can have this area at ED. A spacing that the user gave confirms a smaller heart."""
    return area_cm2 <= MAX_CAVITY_AREA_CM2 and (is_spacing_given or area_cm2 >= MIN_CAVITY_AREA_CM2)


def cleaned(labels: np.ndarray) -> np.ndarray:
    """One frame, where each structure has its holes filled and only its largest part kept."""
    endo = _largest(_filled(labels == CAVITY))
    epi = _largest(_filled(endo | (labels == MYOCARDIUM)))
    result = _largest(_filled(labels == ATRIUM)) * np.uint8(ATRIUM)
    result[epi], result[endo] = MYOCARDIUM, CAVITY
    return result


def _filled(mask: np.ndarray) -> np.ndarray:
    _, parts = cv2.connectedComponents(np.pad(~mask, 1, constant_values=True).view(np.uint8), connectivity=4)
    return np.asarray(parts[1:-1, 1:-1] != parts[0, 0])


def _largest(mask: np.ndarray) -> np.ndarray:
    count, parts = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return mask if count <= 2 else parts == np.bincount(parts[mask]).argmax()
