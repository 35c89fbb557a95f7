"""Which image each annotation belongs to, and what is said of it outside the label file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medexp.data.images import stem
from medexp.data.manifests import Extras, find_manifest, is_manifest, read_side_table, reject_subject_column
from medexp.data.matching import ImageFinder
from medexp.data.probes import Frame
from medexp.errors import UserError, collect
from medexp.tasks.landmarks.formats.annotation import Annotation, Labels

_SideTable = dict[tuple[Path, str], Extras]
"""By folder and stem, so that a row for an image also serves its copy."""


@dataclass(frozen=True)
class Located:
    annotation: Annotation
    extras: Extras
    """The optional columns, each from the first source that has it."""
    frame: Frame
    annotated: Frame
    """The copy that was drawn on, where that is there too; else `frame`."""


def locate(
    annotations: Sequence[Annotation],
    labels: Labels,
    files: Sequence[Path],
    root: Path,
    finder: ImageFinder,
    subject_column: str | None,
) -> list[Located]:
    """Those that have an image. What is wrong with the others is added to `labels`."""
    has_subjects = any(item.extras.subject for item in annotations)
    side_table = _side_table(files, root, finder, labels.problems, subject_column, has_subjects)
    if side_table is None and not has_subjects:
        reject_subject_column(subject_column, root)
    # Tools put everything in a folder named train when they are given no split.
    if folders_split := len({item.folder_split for item in annotations}) > 1:
        labels.notes.append("The export's folders or subsets give a split; split.given=false ignores it.")
    found: dict[Frame, Located] = {}
    for item in annotations:
        with collect(labels.problems, item.where):
            if labels.exact_paths:
                path = copy = finder.by_path(item.image)
            else:
                path, copy = finder.by_stem(item.image), finder.by_stem(item.image, original=False)
            listed = Extras() if side_table is None else side_table.get((path.parent, stem(path.name)))
            if listed is None:
                raise UserError(f"{finder.name_of(path)} is not in subjects.csv")
            by_folder = Extras(split=item.folder_split if folders_split else None)
            extras = item.extras.filled_from(listed).filled_from(by_folder)
            frame = Frame(path, extras.frame)
            if frame in found:
                raise UserError(f"{finder.name_of(path)} is already labelled in {found[frame].annotation.where}")
            found[frame] = Located(item, extras, frame, frame if copy == path else Frame(copy, None))
    return list(found.values())


def _side_table(
    files: Sequence[Path],
    root: Path,
    finder: ImageFinder,
    problems: list[str],
    subject_column: str | None,
    has_subjects: bool,
) -> _SideTable | None:
    """`subjects.csv`, which gives an export the optional columns of a manifest. It may list a whole cohort."""
    directories = dict.fromkeys(file.parent for file in files if is_manifest(file, "subjects"))
    paths = [path for directory in directories if (path := find_manifest(directory, "subjects"))]
    table = _SideTable()
    for path in paths:
        for row in read_side_table(path, problems, subject_column, has_subjects).rows:
            with collect(problems, row.where):
                if finder.namesakes(written := f"{path.parent.relative_to(root)}/{row.text('image')}"):
                    image, extras = finder.by_stem(written), row.extras()
                    if table.setdefault((image.parent, stem(image.name)), extras) != extras:
                        raise UserError(f"{row.text('image')} is listed twice, with different values")
    return table if paths else None
