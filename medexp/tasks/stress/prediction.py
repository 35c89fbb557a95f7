"""`medexp predict` for stress: a VTU file for each femur and force, and `predictions.csv`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import meshio
import numpy as np

from medexp.console import map_with_bar
from medexp.data.manifests import read_manifest
from medexp.data.matching import ImageFinder
from medexp.errors import UserError, collect
from medexp.runs.delivery import inside, write_predictions
from medexp.task import Members
from medexp.tasks.stress.config import StressConfig
from medexp.tasks.stress.meshes import read_points
from medexp.tasks.stress.network import surrogates_of, together
from medexp.tasks.stress.reading import FORCES, force_of


class _Input(NamedTuple):
    where: str
    femur: str
    path: Path
    force_kn: tuple[float, ...]
    """NaN where no run needs it."""
    file: str
    """Of its field, less the suffix."""


def predict(members: Members[StressConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
    """Several runs give their mean."""
    surrogates, problems = surrogates_of(members), list[str]()
    first = surrogates[0].coders
    cells = list(first.cartilage.cells.items()) or [("vertex", np.arange(len(first.mean_field))[:, None])]

    def apply(given: _Input) -> dict[str, object] | None:
        with collect(problems, given.where):
            femur, force = read_points(given.path).astype(np.float32).reshape(1, -1), np.array([given.force_kn])
            if (size := len(first.shape.mean)) != femur.size:
                raise UserError(f"the femur has {femur.size // 3} points, and the run needs {size // 3}")
            forces = {f"{name}_kn": value for name, value in zip(FORCES, given.force_kn, strict=True)}
            traits = [(surrogate.coders, surrogate.coders.traits(femur, force)[0]) for surrogate in surrogates]
            doubts = dict.fromkeys(doubt for coders, values in traits for doubt in coders.doubts(values))
            if errors := dict.fromkeys(
                e for coders, values in traits for e in coders.find_input_problems(femur, values)
            ):
                problems.append(f"{given.where}: {'; '.join(errors)}")
                return {
                    "femur": given.femur,
                    **forces,
                    "peak_mpa": np.nan,
                    "mean_mpa": np.nan,
                    "warning": "; ".join(errors),
                }
            fields = {name: field[0] for name, field in together(surrogates, femur, force).items()}
            stress = fields["stress_mpa"]
            path = inside(out / "fields", f"{given.file}.vtu")
            path.parent.mkdir(parents=True, exist_ok=True)
            # Compressing the same mesh for every case would take longer than all else.
            meshio.write_points_cells(path, first.cartilage.points, cells, dict(fields), compression=None)
            measures = {"peak_mpa": stress[np.abs(stress).argmax()], "mean_mpa": stress.mean()}
            measures |= {name: field.mean() for name, field in fields.items() if field is not stress}
            where = {"warning": "; ".join(doubts), "field": path.relative_to(out).as_posix()}
            return {"femur": given.femur, **forces, **measures, **where}
        return None

    needs_force, unit = any(bool(config.task.force) for config, _ in members), members[0][0].dataset.force_unit
    listed = list(_listed(inputs, needs_force, unit, problems))
    write_predictions(out, list(filter(None, map_with_bar("Predicting", apply, listed))), 5)
    return problems


def _listed(inputs: Mapping[str, Path], needs_force: bool, unit: str, problems: list[str]) -> Iterator[_Input]:
    """A manifest gives a case for each row. Any other file is a femur."""
    unknown = (np.nan,) * 3
    for name, path in inputs.items():
        with collect(problems, name):
            if path.suffix.lower() not in (".csv", ".xlsx"):
                if needs_force:
                    raise UserError(f"this run needs a force too; give a CSV file with femur, {', '.join(FORCES)}")
                yield _Input(name, name, path, unknown, name)
                continue
            manifest, files = (
                read_manifest(path, ["femur", *FORCES * needs_force]),
                ImageFinder(path.parent, Path.is_file),
            )
            problems += manifest.problems or [f"{name}: it has no rows"] * (not manifest.rows)
            for number, row in enumerate(manifest.rows, 1):
                with collect(problems, where := f"{name} {row.where.removeprefix(path.name).strip()}"):
                    femur, force = files.by_path(row.required("femur")), force_of(row, unit) if needs_force else unknown
                    yield _Input(where, files.name_of(femur), femur, force, f"{name}/{number:04}_{femur.stem}")
