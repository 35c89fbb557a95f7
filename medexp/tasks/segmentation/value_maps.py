"""Replacing a mask file's values with the data set's, such as a blended edge's with its class colour."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

from medexp.data.images import is_picture
from medexp.errors import UserError
from medexp.masks.blending import BlendAnalysis
from medexp.tasks.segmentation.config import LabelSelection
from medexp.tasks.segmentation.listing import Entry
from medexp.tasks.segmentation.segment_names import ValueMap
from medexp.tasks.segmentation.survey import Survey

_MAX_PICTURE_VALUES, _MAX_BYTE_VOLUME_VALUES = 40, 128


def renumber_survey(survey: Survey, value_map: ValueMap) -> Survey:
    """Return `survey` with its voxel counts and border value after `value_map`."""
    counts = Counter[int]()
    for value, voxel_count in survey.counts.items():
        counts[value_map.get(value, value)] += voxel_count
    return survey._replace(counts=dict(counts), border=value_map.get(survey.border, survey.border))


def map_blended_values(
    surveys: Mapping[Entry, Survey],
    selection: LabelSelection,
    label_names: Mapping[int, str],
    binary_is_the_class: bool,
    notes: list[str],
) -> dict[Entry, ValueMap]:
    """Return a map to the class colours for each mask that may be blended, if the data set has blended edges.

    Where `selection` or `label_names` lists a blended value, the user has chosen the thresholds, and nothing is mapped.
    """
    suspects = {entry: survey for entry, survey in surveys.items() if survey.neighbourhoods}
    analysis = BlendAnalysis(
        {survey.palette.get(value, value): counts for value, counts in survey.neighbourhoods.items()}
        for survey in suspects.values()
    )
    listed = set(chain(*selection.classes.values()) if selection.classes else label_names) - {0}
    listed |= set(selection.background or ())
    # FDI numbers are among the greys of a blended binary mask by accident.
    is_binary = binary_is_the_class and 255 not in listed and 255 in analysis.solid_colours
    value_maps = {}
    if analysis.is_blended and not is_binary:
        analysis.check_listed_colours(listed)
    if (is_binary or not analysis.includes_thin_colour(listed)) and analysis.is_blended:
        class_colours = analysis.map_to_class_colours(() if is_binary else sorted(listed))
        for entry, survey in suspects.items():
            value_maps[entry] = {value: class_colours[survey.palette.get(value, value)] for value in survey.counts}
        notes.append("The masks have blended edges. Each pixel counts as the class that makes up most of its colour.")
    if selection.classes is None:
        for entry in (entry for entry in surveys if entry not in value_maps):
            _check_discrete_values(entry, surveys[entry])
    return value_maps


def _check_discrete_values(entry: Entry, survey: Survey) -> None:
    """Reject a mask whose values are too many, or too lossy, to be one class each."""
    values = survey.counts.keys()
    if entry.mask.suffix.lower() in (".jpg", ".jpeg"):
        is_discrete = values <= {0, 255}
    elif is_picture(entry.mask):
        is_discrete = len(values) <= _MAX_PICTURE_VALUES
    else:
        is_discrete = len(values) <= _MAX_BYTE_VOLUME_VALUES or max(values) != 255
    if not is_discrete:
        raise UserError(
            f"{entry.where}: its mask has {len(values)} values, from JPEG, smoothed edges or probabilities; "
            "say which count, as in 'dataset.classes={organ:128-255}'"
        )
