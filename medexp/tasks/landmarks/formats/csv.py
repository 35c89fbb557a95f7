"""`landmarks.csv` or `.xlsx`: `image`, then `NAME_x` and `NAME_y` for each point. Empty cells mean not visible."""

from collections.abc import Sequence
from pathlib import Path

from medexp.data.manifests import Extras, Row, find_manifest, is_manifest, read_manifest
from medexp.errors import UserError, collect, some
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.formats.annotation import Annotation, Labels, Mark


def claims(path: Path) -> bool:
    return is_manifest(path, "landmarks")


def read(files: Sequence[Path], root: Path, config: LandmarksDataset) -> Labels:
    path = find_manifest(root, "landmarks")
    if path is None:
        below = some(file.parent.relative_to(root) for file in files if claims(file))
        raise UserError(f"{root} has no landmarks.csv of its own. Give dataset.root its folder{below and ': '}{below}.")
    has_side_table = any(is_manifest(file, "subjects") for file in files)
    manifest = read_manifest(path, ["image"], config.subject_column, has_side_table)
    labels = Labels(corner_origin=False, exact_paths=True, problems=manifest.problems)

    xs, ys = ({column[:-2] for column in manifest.columns if column.endswith(end)} for end in ("_x", "_y"))
    if xs != ys:
        raise UserError(f"{path.name} has only one of the _x and _y columns for {some(sorted(xs ^ ys))}.")
    if not xs:
        raise UserError(f"{path.name} has no points. Each needs two columns, NAME_x and NAME_y.")
    if misread := [name for name in xs if "spacing" in name]:
        raise UserError(f"{path.name}: {misread[0]}_x would be read as a point. Use spacing_mm, as in 0.2x0.3.")
    labels.notes += manifest.unused("image", *vars(Extras()), *(f"{name}_{axis}" for name in xs for axis in "xy"))
    for row in manifest.rows:
        with collect(labels.problems, row.where):
            marks = [_mark(row, name) for name in sorted(xs)]
            labels.annotations.append(Annotation(row.where, row.required("image"), marks, row.extras()))
    return labels


def _mark(row: Row, name: str) -> Mark:
    x, y = row.number(f"{name}_x"), row.number(f"{name}_y")
    if x is None and y is None:
        return Mark(name, None)
    if x is None or y is None:
        raise UserError(f"{name} has only one of its coordinates")
    if x == y == 0:
        raise UserError(f"{name} is at exactly (0, 0), which tools write for a missing point; leave its cells empty")
    return Mark(name, (x, y))
