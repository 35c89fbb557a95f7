"""`medexp predict` for texture: a colour map and a label image of the lungs, and each class's share of them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from medexp.console import progress_bar
from medexp.data.figures import Tile, class_colours, painted, save_sheet
from medexp.data.images import decoding, open_scan
from medexp.data.scan import Scan
from medexp.data.series import with_series_joined
from medexp.errors import UserError, collect
from medexp.masks.export import labels_path
from medexp.runs.delivery import Claims, inside, write_predictions
from medexp.runs.tables import write_table
from medexp.task import Members
from medexp.tasks.texture.axial import UNKNOWN_PLANE_MESSAGE, AxialVolume
from medexp.tasks.texture.body import is_body_truncated
from medexp.tasks.texture.classifier import classifiers_of
from medexp.tasks.texture.config import TextureConfig
from medexp.tasks.texture.features import find_regions
from medexp.tasks.texture.figures import windowed
from medexp.tasks.texture.lungs import LungSelector, Selection
from medexp.tasks.texture.maps import map_slice
from medexp.tasks.texture.resampling import format_spacing

_SLICES_IN_MEMORY = 32
_SPARSE_WINDOW_FRACTION = 0.5
_TISSUE_HU, _MIN_BODY_FRACTION = -400, 0.03


def predict(members: Members[TextureConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
    mapper, problems = _Mapper(members, out, caption), list[str]()
    rows, slices = [], []
    for name, source in sorted(with_series_joined(inputs, problems).items()):
        with collect(problems, name):
            row, own = mapper.map_scan(name, open_scan(source, _SLICES_IN_MEMORY))
            rows.append(row)
            slices += own
    if rows:
        write_predictions(out, rows, 4)
        write_table(out / "slices.csv", pd.DataFrame(slices).round(4))
        write_table(out / "classes.csv", pd.DataFrame(enumerate(mapper.classes, 1), columns=["value", "class"]))
    return problems


class _Mapper:
    def __init__(self, members: Members[TextureConfig], out: Path, caption: str) -> None:
        self.members = list(zip((config.task.features for config, _ in members), classifiers_of(members), strict=True))
        self.given_spacing_mm, self.out = members[0][0].dataset.spacing_mm, out
        self.classes, self.claims = self.members[0][1].learnt.classes, Claims()
        self.colours, legend = class_colours(self.classes)
        self.legends = [f"{value}. {text}" for value, text in enumerate(legend.split(", "), 1)]
        self.title = [caption, "For research, not for diagnosis."]

    def map_scan(self, name: str, scan: Scan) -> tuple[dict[str, object], list[dict[str, object]]]:
        """Write the maps and the label image of `scan`. Return its table row, and one row for each axial slice."""
        with decoding():
            placement = scan.place()
        volume = AxialVolume(scan, placement, self.given_spacing_mm)
        slice_count, spacing_mm = volume.shape[0], volume.spacing_mm
        first_hu = _read_slice(volume, 0)  # an image that is not CT is rejected as such, not for its spacing
        warnings = self._check_spacing(volume)
        path = self.claims.take(labels_path(inside(self.out / "labels", name), scan.n_frames, placement), name)
        selections = self._select_lungs(name, volume) if slice_count > 1 else [None]
        counts = np.zeros((slice_count, len(self.classes)), int)
        sparse, dissent = np.zeros((2, slice_count))

        def generate_labels() -> Iterator[np.ndarray]:
            with progress_bar(name, slice_count) as advance:
                for index, selection in enumerate(selections):
                    hu = _read_slice(volume, index) if index else first_hu
                    labels, shares, dissent[index] = map_slice(hu, spacing_mm, self.members, selection)
                    counts[index] = np.bincount(labels.ravel(), minlength=len(self.classes) + 1)[1:]
                    sparse[index] = np.count_nonzero(shares < _SPARSE_WINDOW_FRACTION)
                    file = f"{name}.png" if slice_count == 1 else f"{name}/{index:04}.png"
                    self._save_overlay(file, hu, labels, volume.aspect, counts[index])
                    advance()
                    yield labels

        volume.write_labels(path, generate_labels())
        row: dict[str, object] = {
            "image": name,
            "slices": slice_count,
            **self._shares(counts.sum(axis=0), sparse.sum()),
        }
        if len(self.members) > 1:
            row["disagreement"] = dissent.sum() / (counts.sum() or np.nan)
        if slice_count > 1 and placement and placement.in_mm and not volume.is_spacing_corrected:
            row["lung_ml"] = counts.sum() * abs(np.linalg.det(placement.steps)) / 1000
        elif slice_count > 1 and volume.is_spacing_corrected:
            warnings.append("no lung_ml, because the header's slice spacing may be as wrong as its pixel spacing")
        if not counts.any():
            warnings.append("no lung was found")
        elif sparse.sum() > counts.sum() / 2:
            warnings.append("most windows are less than half lung")
        row |= {"warning": "; ".join(warnings), "labels": path.relative_to(self.out).as_posix()}
        return row, [{"image": name, "slice": n, **self._shares(counts[n], sparse[n])} for n in range(slice_count)]

    def _check_spacing(self, volume: AxialVolume) -> list[str]:
        """Reject a spacing that some member cannot use. Return a note for each resampling."""
        spacing_mm, is_given, shape = volume.spacing_mm, bool(self.given_spacing_mm), volume.shape[1:]
        targets_mm = dict.fromkeys(one.learnt.check_spacing(spacing_mm, is_given, shape) for _, one in self.members)
        return [
            f"its pixels are {format_spacing(spacing_mm)}, and were resampled to {format_spacing(target_mm)}"
            for target_mm in targets_mm
            if spacing_mm and target_mm and target_mm != spacing_mm
        ]

    def _select_lungs(self, name: str, volume: AxialVolume) -> list[Selection]:
        """Find the lungs in a first pass over all slices, and reject a volume whose slices are not really axial."""
        selector, slice_count = LungSelector(volume.slice_spacing_mm), volume.shape[0]
        has_body, is_truncated = np.zeros((2, slice_count), bool)
        with progress_bar(f"Finding the lungs of {name}", slice_count) as advance:
            for index in range(slice_count):
                hu = _read_slice(volume, index)
                region_map = find_regions(hu, self.members[0][0], volume.spacing_mm)
                selector.add_slice(region_map)
                has_body[index] = hu.any() and np.count_nonzero(hu > _TISSUE_HU) > _MIN_BODY_FRACTION * hu.size
                is_truncated[index] = has_body[index] and is_body_truncated(region_map.anatomy)
                advance()
        # The body extends through the first or the last slice of an axial CT, so otherwise the header is wrong.
        is_axial = volume.is_oriented and (has_body[0] or has_body[-1])
        if not is_axial and is_truncated.sum() > has_body.sum() / 2:
            raise UserError(UNKNOWN_PLANE_MESSAGE)
        return selector.select_lungs()

    def _shares(self, counts: np.ndarray, sparse: int) -> dict[str, float]:
        total = int(counts.sum())
        shares = np.append(counts, sparse) / (total or np.nan)
        names = [*(f"share_{name}" for name in self.classes), "sparse_windows"]
        return {"lung_pixels": total, **dict(zip(names, shares.tolist(), strict=True))}

    def _save_overlay(self, file: str, hu: np.ndarray, labels: np.ndarray, aspect: float, counts: np.ndarray) -> None:
        picture = painted(windowed(hu), labels, aspect, max(512, *hu.shape), self.colours, 0.35)
        lines = [f"{n}: {count / counts.sum():.0%}" for n, count in zip(self.legends, counts, strict=True) if count]
        save_sheet(inside(self.out / "maps", file), [Tile(picture, lines)], 1, self.title)


def _read_slice(volume: AxialVolume, index: int) -> np.ndarray:
    """Return `volume.read_slice(index)`, and name the slice in an error."""
    try:
        return volume.read_slice(index)
    except UserError as error:
        raise UserError(f"slice {index}: {error}" if volume.shape[0] > 1 else str(error)) from None
