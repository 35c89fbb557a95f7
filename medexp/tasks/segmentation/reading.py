"""From a folder of images and masks to checked cases. A case is an image or a volume, or with `by_slice` a slice."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from medexp.data.cases import Case, Dataset
from medexp.errors import UserError, collect, some
from medexp.files import digest
from medexp.masks.config import value_text
from medexp.masks.stacks import Stack
from medexp.tasks.segmentation.checks import check_shared_masks, check_tooth_numbering
from medexp.tasks.segmentation.classes import Classes, classes_of
from medexp.tasks.segmentation.config import LabelSelection, MasksDataset
from medexp.tasks.segmentation.listing import Entry, list_pairs
from medexp.tasks.segmentation.segment_names import SegmentNumbering, ValueMap
from medexp.tasks.segmentation.survey import Survey, load_pair, survey_all
from medexp.tasks.segmentation.value_maps import map_blended_values, renumber_survey


@dataclass(frozen=True, eq=False)
class Pair:
    """An image and its mask."""

    entry: Entry
    survey: Survey
    """With the data set's mask values."""
    classes: Classes
    config: MasksDataset
    value_map: ValueMap

    @property
    def name(self) -> str:
        return self.entry.name

    def load(self) -> tuple[Stack, np.ndarray]:
        """With each voxel's label."""
        stack, mask = load_pair(self.entry, self.config)
        return stack, self.classes.labels(mask.values, self.value_map)


@dataclass(frozen=True, kw_only=True, eq=False)
class MaskCase(Case):
    pair: Pair
    slices: slice
    """Those of the pair's upright stack that this case is."""

    @property
    def n_slices(self) -> int:
        return self.slices.stop - self.slices.start

    def labels(self) -> object:
        survey, classes = self.pair.survey, self.pair.classes
        # A value map that changes no voxel's class must not change the fingerprint.
        changes = classes.get_changed_labels(self.pair.value_map)
        mask_digest = digest([survey.mask_digest, changes]) if changes else survey.mask_digest
        return mask_digest, classes.names, classes.values, survey.steps, survey.in_mm


def by_pair(cases: Sequence[MaskCase]) -> list[list[MaskCase]]:
    """So that each volume is decoded once."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.pair].append(case)
    return list(groups.values())


def read_masks(root: Path, config: MasksDataset, cache_dir: Path, by_slice: bool) -> Dataset[MaskCase]:
    listing = list_pairs(root, config)
    problems, notes = listing.problems, listing.notes
    surveys = {}
    for entry, survey in survey_all(listing.entries, root, config, cache_dir).items():
        with collect(problems, entry.where):
            if isinstance(survey, UserError):
                raise survey
            surveys[entry] = survey
    cases: list[MaskCase] = []
    if surveys:
        with collect(problems):
            labelled = {entry: survey for entry, survey in surveys.items() if survey.counts.keys() - {0}}
            check_shared_masks({entry: entry.extras.subject or survey.patient for entry, survey in labelled.items()})
            for pair in _make_pairs(surveys, listing.names, config, notes):
                cases += _cases(pair, by_slice)
    return Dataset(cases, problems, notes + _remarks(surveys, by_slice))


def _make_pairs(
    surveys: dict[Entry, Survey], label_names: dict[int, str], config: MasksDataset, notes: list[str]
) -> list[Pair]:
    """Return the pairs with one numbering and one set of classes. `label_names` are those of `dataset.json`."""
    plain_values = {value for survey in surveys.values() if not survey.segment_names for value in survey.counts}
    selection = LabelSelection(config, plain_values)
    value_maps = map_blended_values(surveys, selection, label_names, config.binary_is_the_class, notes)
    _check_palettes({entry: survey for entry, survey in surveys.items() if entry not in value_maps})
    by_name = {entry.name: renumber_survey(survey, value_maps.get(entry, {})) for entry, survey in surveys.items()}
    numbering = SegmentNumbering(by_name, selection, label_names)
    value_maps |= {entry: numbering.get_value_map(entry.name) for entry in surveys if entry not in value_maps}
    notes += numbering.get_notes()

    surveys = {entry: renumber_survey(survey, value_maps[entry]) for entry, survey in surveys.items()}
    voxel_counts = {entry.name: survey.counts for entry, survey in surveys.items()}
    _check_background(surveys, config)
    classes = classes_of(voxel_counts, numbering.label_names, selection, config.binary_is_the_class, notes)
    check_tooth_numbering(voxel_counts, selection)
    return [Pair(entry, survey, classes, config, value_maps[entry]) for entry, survey in surveys.items()]


def _cases(pair: Pair, by_slice: bool) -> list[MaskCase]:
    entry, survey, count = pair.entry, pair.survey, pair.survey.shape[0]
    whole = MaskCase(
        name=pair.name,
        file=entry.file,
        digest=survey.digest,
        signatures=(survey.signature,),
        subject=entry.extras.subject,
        patient=survey.patient,
        given_split=entry.extras.split,
        ambiguities=entry.extras.ambiguities,
        pair=pair,
        slices=slice(0, count),
    )
    if not by_slice or count == 1:
        return [whole]
    # The digest is not the slice's own, as blank slices would then tie all patients together.
    return [
        replace(whole, name=f"{pair.name}#{n:04}", digest=digest([survey.digest, n]), slices=slice(n, n + 1))
        for n in range(count)
    ]


def _check_background(surveys: dict[Entry, Survey], config: MasksDataset) -> None:
    """A white or coloured background would be the easiest class, and raise every score."""
    value, count = Counter(survey.border for survey in surveys.values()).most_common(1)[0]
    guessed = config.classes is None or (config.binary_is_the_class and value not in chain(*config.classes.values()))
    if guessed and value not in [0, *(config.background or ())] and count > len(surveys) / 2:
        raise UserError(
            f"The masks are {value_text(value)} all around their edge, so that looks like the background, which must "
            "be 0. Give each class its values; a black organ on white is 'dataset.classes={organ:0}'."
        )


def _check_palettes(surveys: dict[Entry, Survey]) -> None:
    """An optimiser may number each file's colours anew."""
    first: dict[int, tuple[int, str]] = {}
    for entry, survey in surveys.items():
        for index, colour in survey.palette.items():
            if first.setdefault(colour, (index, entry.name))[0] != index:
                raise UserError(
                    f"The masks of {first[colour][1]} and {entry.name} number one colour differently. "
                    "Save them all as RGB, or with one palette."
                )


def _remarks(surveys: dict[Entry, Survey], by_slice: bool) -> list[str]:
    notes = []
    if without := sum(not survey.in_mm for survey in surveys.values()):
        notes.append(
            f"{without} of {len(surveys)} images lack a spacing, so all distances are in pixel widths. "
            "A spacing_mm column gives it, and dataset.slice_spacing_mm that between slices."
        )
    if len(planes := Counter(survey.plane for survey in surveys.values() if survey.plane)) > 1:
        cuts = some(f"{count} {plane}" for plane, count in sorted(planes.items()))
        notes.append(f"The volumes are cut in different planes: {cuts}. dataset.plane chooses one.")
    if by_slice and any(survey.shape[0] > 1 for survey in surveys.values()):
        notes.append("Each slice is a case, so scores are means over slices, not over volumes.")
    return notes
