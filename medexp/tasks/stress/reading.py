"""`cases.csv` as cases: a posed femur, a force, and the stress that they cause in one fixed cartilage."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from medexp.data.cases import Case, Dataset
from medexp.data.images import folded
from medexp.data.manifests import Extras, Row, manifest_in
from medexp.data.matching import ImageFinder
from medexp.data.probes import array_digest
from medexp.data.side_tables import read_joined_manifest
from medexp.data.stamps import one_by_one, remembered, stamps
from medexp.errors import UserError, collect
from medexp.files import digest
from medexp.tasks.stress.config import MeshesDataset
from medexp.tasks.stress.meshes import (
    Cartilage,
    list_source_files,
    read_anatomical_frame,
    read_cartilage,
    read_points,
    read_stress,
)

FORCES = ("force_x", "force_y", "force_z")
_TO_KN, _TO_MPA = {"N": 1e-3, "kN": 1.0}, {"MPa": 1.0, "kPa": 1e-3, "Pa": 1e-6}
_USUAL_KN, _USUAL_MPA, _MOST_PEAK_RATIO = (0.02, 100), (0.01, 200), 200
_MARKS, _MOST_STRAIN = 16, 0.3


class Entry(NamedTuple):
    where: str
    name: str
    femur: Path
    stress: Path
    force_kn: tuple[float, ...]
    extras: Extras


class Survey(NamedTuple):
    femur: str
    """Its digest."""
    points: int
    spans: tuple[float, ...]
    """The distances between a few of its points, which no pose changes."""
    stress: str
    peak: float
    """In the files' unit."""
    anatomical_frame: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Load(Case):
    entry: Entry
    survey: Survey
    cartilage: Cartilage
    mesh_digest: str
    config: MeshesDataset

    def labels(self) -> object:
        return [self.survey.stress, self.config.stress_unit, self.mesh_digest]

    def stress_mpa(self) -> np.ndarray:
        return read_stress(self.entry.stress, self.config.field, self.cartilage) * _TO_MPA[self.config.stress_unit]


def force_of(row: Row, unit: str) -> tuple[float, ...]:
    """In kN."""
    values = [row.number(column) for column in FORCES]
    if None in values:
        raise UserError(f"{FORCES[values.index(None)]} has no value")
    return tuple(_TO_KN[unit] * (value or 0) for value in values)


def read_loads(root: Path, config: MeshesDataset, cache_dir: Path) -> Dataset[Load]:
    path = manifest_in(root, "cases.csv")
    manifest = read_joined_manifest(path, ["femur", "stress", *FORCES], config.subject_column, file_column="stress")
    files = ImageFinder(root, Path.is_file)
    cartilage, problems, entries = _cartilage(root, config, files), manifest.problems, dict[str, Entry]()
    for row in manifest.rows:
        with collect(problems, row.where):
            femur, stress = (files.by_path(row.required(column)) for column in ("femur", "stress"))
            entry = Entry(
                row.where, files.name_of(stress), femur, stress, force_of(row, config.force_unit), row.extras()
            )
            if (twin := entries.setdefault(entry.name, entry)) is not entry:
                raise UserError(f"{entry.name} is the stress of {twin.where} too")

    def survey(entry: Entry) -> Survey:
        path = entry.femur
        try:
            femur, path = read_points(path), entry.stress
            stress = read_stress(path, config.field, cartilage)
            if not stress.any():
                raise UserError("it is 0 everywhere, so it has no peak to measure errors by")
        except UserError as error:
            raise UserError(f"{files.name_of(path)}: {error}") from None
        spans = tuple(pdist(femur[np.linspace(0, len(femur) - 1, _MARKS).astype(int)]))
        femur_digest, frame = array_digest(femur.astype(np.float32)), read_anatomical_frame(entry.femur)
        return Survey(femur_digest, len(femur), spans, array_digest(stress), np.abs(stress).max(), frame)

    mesh = array_digest(cartilage.points)
    sources = {entry: list_source_files(entry.femur) + list_source_files(entry.stress) for entry in entries.values()}
    keys = {
        entry: [*map(stamps, paths), config.field, mesh, cartilage.order_problem] for entry, paths in sources.items()
    }
    found = remembered(cache_dir, str(root), Survey, keys, one_by_one("Reading", survey))
    sizes, cases = Counter(one.points for one in found.values() if isinstance(one, Survey)), []
    for entry in entries.values():
        with collect(problems, entry.where):
            if isinstance(one := found[entry], UserError):
                raise one
            if one.points != (usual := sizes.most_common(1)[0][0]):
                raise UserError(f"{files.name_of(entry.femur)} has {one.points} points, and most femurs {usual}")
            cases.append(
                Load(
                    name=entry.name,
                    file=entry.name,
                    digest=digest([one.femur, [f"{value:.6g}" for value in entry.force_kn]]),
                    subject=entry.extras.subject,
                    given_split=entry.extras.split,
                    ambiguities=entry.extras.ambiguities,
                    entry=entry,
                    survey=one,
                    cartilage=cartilage,
                    mesh_digest=mesh,
                    config=config,
                )
            )
    notes = manifest.unused("femur", "stress", *FORCES, "subject", "split")
    return Dataset(cases, problems + _unit_faults(cases, config) + _strays(cases), notes)


def _cartilage(root: Path, config: MeshesDataset, files: ImageFinder) -> Cartilage:
    named = [path for path in sorted(root.iterdir()) if path.is_file() and folded(path.stem) == "cartilage"]
    if config.cartilage is None and len(named) != 1:
        raise UserError(f"{root} has {len(named)} files named cartilage. Give the mesh's path as dataset.cartilage.")
    try:
        return read_cartilage(files.by_path(config.cartilage) if config.cartilage else named[0])
    except UserError as error:
        raise UserError(f"The cartilage, {config.cartilage or named[0].name}: {error}") from None


def _unit_faults(cases: list[Load], config: MeshesDataset) -> list[str]:
    """Errors are reported in MPa, and the network gets kN."""
    if not cases:
        return []
    faults = []
    force_kn = np.median([np.linalg.norm(case.entry.force_kn) for case in cases])
    if force_kn and not _USUAL_KN[0] < force_kn < _USUAL_KN[1]:
        faults.append(f"The usual force is {force_kn:.3g} kN, which is no hip's. dataset.force_unit may be N or kN")
    peak = np.median([case.survey.peak for case in cases]) * _TO_MPA[config.stress_unit]
    if not _USUAL_MPA[0] < peak < _USUAL_MPA[1]:
        faults.append(
            f"The usual peak is {peak:.3g} MPa, which is no cartilage's. dataset.stress_unit may be MPa, kPa or Pa"
        )
    return faults


def _strays(cases: list[Load]) -> list[str]:
    """Cases that cannot be of one kind with the others."""
    if len(cases) < 2:
        return []
    spans, peaks = np.array([case.survey.spans for case in cases]), np.array([case.survey.peak for case in cases])
    usual = np.median(spans, axis=0)
    faults = [
        f"{case.entry.where}: its femur's points are in another order or unit than the others'"
        for case, own in zip(cases, spans, strict=True)
        if np.linalg.norm(own - usual) > _MOST_STRAIN * np.linalg.norm(usual)
    ]
    faults += [
        f"{case.entry.where}: the peak of {case.name} is {ratio:.3g} times the usual; is it in another unit?"
        for case, ratio in zip(cases, peaks / np.median(peaks), strict=True)
        if not 1 / _MOST_PEAK_RATIO < ratio < _MOST_PEAK_RATIO
    ]
    rows_by_frame = {case.survey.anatomical_frame: case.entry.where for case in reversed(cases)}
    if rows_by_frame.keys() >= {"LPS", "RAS"}:
        faults.append(
            f"The femur of {rows_by_frame['LPS']} states SPACE=LPS and that of {rows_by_frame['RAS']} SPACE=RAS, "
            "which differ by a rotation of 180°. Save all femurs in one coordinate system"
        )
    return faults
