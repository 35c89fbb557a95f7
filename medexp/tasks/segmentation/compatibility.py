"""Whether a trained run's results are valid on new images. `predict` and `evaluate` share these checks."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from medexp.errors import UserError
from medexp.masks.stacks import is_dicom_source
from medexp.tasks.segmentation.config import MasksDataset
from medexp.tasks.segmentation.network import Learnt
from medexp.tasks.segmentation.reading import MaskCase

_NORMAL_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
_MIN_NORMAL_COSINE = 0.5
"""An oblique stack, such as a cardiac short axis, is nearest to another plane from one patient to the next."""


def check_cases(
    runs: Sequence[Learnt], dataset: MasksDataset, cases: Sequence[MaskCase], is_training_directory: bool = False
) -> None:
    """Reject labelled `cases` whose plane or spacing may differ from those of the training cases of `runs`.

    In the training directory, a row without a `spacing_mm` value needed no correction.
    """
    if not is_training_directory:
        check_spacing_is_given(runs, dataset, all(case.pair.entry.extras.spacing_mm for case in cases))
    for run, case in product(runs, cases):
        survey = case.pair.survey
        if survey.plane and not run.planes:
            raise UserError("The run was trained on slices as they were stored. Give dataset.plane=stored.")
        is_unturned = run.planes and dataset.plane == "stored" and survey.shape[0] > 1
        if is_unturned or not is_trained_plane(run, survey.plane, np.array(survey.steps[0])):
            raise UserError(
                f"The run was trained on upright {' and '.join(run.planes)} slices, but those of {case.pair.name} "
                f"are {survey.plane or 'as stored'}. Give dataset.plane={run.planes[0]}."
            )
        if case.n_slices > 1 and survey.in_mm and may_be_clip(run, dataset, case.pair.entry.image):
            raise UserError(
                f"The run was trained on 2D images, and the {case.n_slices} frames of {case.name} may be times, so "
                "distances between them may be no lengths. For a clip, give each frame a row with a frame column; "
                "for a volume, give dataset.slice_spacing_mm."
            )


def check_spacing_is_given(runs: Sequence[Learnt], dataset: MasksDataset, has_spacing_column: bool = False) -> None:
    """Reject new data without the spacing keys that corrected the training files of any of `runs`."""
    given = {"spacing_mm": dataset.spacing_mm or has_spacing_column, "slice_spacing_mm": dataset.slice_spacing_mm}
    missing = [key for key in given if not given[key] and any(key in run.corrected_keys for run in runs)]
    if any(run.spacing_is_given for run in runs) and (missing or not any(given.values())):
        keys = " and ".join(f"dataset.{key}" for key in missing) or "dataset.spacing_mm or dataset.slice_spacing_mm"
        raise UserError(
            "This run's images had another spacing than their files said, and sizes and distances depend on that. "
            f"Give the true spacing of the new images as {keys}."
        )


def is_trained_plane(run: Learnt, plane: str | None, slice_step: np.ndarray) -> bool:
    """Return whether slices in `plane`, `slice_step` apart, are within 60° of a plane that `run` was trained on."""
    cosines = np.abs(slice_step) / np.linalg.norm(slice_step)
    return plane in (None, *run.planes) or any(cosines[_NORMAL_AXES[name]] >= _MIN_NORMAL_COSINE for name in run.planes)


def may_be_clip(run: Learnt, dataset: MasksDataset, source: Path | Sequence[Path]) -> bool:
    """Return whether the frames of `source` may be times, so that their spacing is no length.

    A run that was trained on 2D images is usually given clips. Only DICOM tells a position from a time.
    """
    return not (run.on_volumes or dataset.slice_spacing_mm or is_dicom_source(source))
