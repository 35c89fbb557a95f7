"""The changes of geometry that Roboflow makes to exported images, which only its README records."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from medexp.data.images import is_picture
from medexp.data.scan import Geometry
from medexp.data.subjects import find_roboflow_source
from medexp.tasks.landmarks.formats.annotation import split_in

README_NAME = "README.roboflow.txt"
_DEFAULT_SIZES = ((416, 416), (512, 512), (640, 640))
"""Roboflow's usual sizes. Its default resize mode is Stretch."""
_RESIZE_STEP = re.compile(r"resize to\s*(\d+)\s*[x×]\s*(\d+)\s*(\(\s*stretch)?")
_AUGMENTATION = re.compile(r"^\s*\*.*?(shear|rotation|randomly crop)", re.MULTILINE)


@dataclass(frozen=True)
class RoboflowExport:
    readme: Path | None
    """None where it is missing, and the export is recognised by its file names and image size."""
    size: tuple[int, int] | None
    """The target of the resize step, if there is one."""
    is_stretched: bool
    augmentations: frozenset[str] = frozenset()

    @classmethod
    def parse_readme(cls, path: Path) -> Self:
        text = path.read_text(encoding="utf-8", errors="ignore").replace("\0", "").casefold()
        step, augmentations = _RESIZE_STEP.search(text), frozenset(_AUGMENTATION.findall(text))
        return cls(path, (int(step[1]), int(step[2])) if step else None, bool(step and step[3]), augmentations)

    def describe_stretch(self) -> str:
        """Return the cause and the remedy for images whose pixel aspect is unknown."""
        width, height = self.size or (0, 0)
        source = f"as {self.readme} states" if self.readme else f"unless its missing {README_NAME} says otherwise"
        return (
            f"Roboflow stretched the images to {width}×{height} ({source}), which changes angles and distances. "
            "Export them with \"Fit within\" or no resize, or give the pixel aspect as 'dataset.spacing_mm=[X,Y]', "
            f"where X is the original width in mm / {width} and Y the original height in mm / {height}"
        )

    def find_distortion(self, image: Path, geometry: Geometry, has_angles: bool) -> str | None:
        """Return the augmentation that invalidates the angles or millimetres of `image`, if any."""
        if not self.augmentations or split_in(image.parent.parts[-2:]) in ("val", "test"):
            return None
        is_distorting = {
            "shear": has_angles or geometry.spacing_mm is not None,
            "rotation": abs(geometry.aspect - 1) > 1e-3,
            "randomly crop": geometry.spacing_mm is not None,
        }
        return next((name.split()[-1] for name in sorted(self.augmentations) if is_distorting[name]), None)


class RoboflowExportFinder:
    """Finds an image's README in its directory or above, or else among the data set's `files`."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        readmes = (file for file in files if file.name.casefold() == README_NAME.casefold())
        self._listed_exports = [RoboflowExport.parse_readme(readme) for readme in readmes]
        self._find_enclosing_export = cache(self._search_parents)

    def find_export(self, image: Path, size: tuple[int, int]) -> RoboflowExport | None:
        """Return the export that wrote `image`, judged by its name or its `size`: originals may lie beside it."""
        if not is_picture(image):
            return None
        has_roboflow_name = ".rf." in image.name and find_roboflow_source(image.name) is not None
        if (export := self._find_enclosing_export(image.parent)) and (has_roboflow_name or export.size == size):
            return export
        if matches := [export for export in self._listed_exports if export.size == size]:
            return max(matches, key=lambda export: export.is_stretched)
        is_default_export = has_roboflow_name and size in _DEFAULT_SIZES and not self._listed_exports
        return RoboflowExport(None, size, is_stretched=True) if is_default_export else None

    def _search_parents(self, directory: Path) -> RoboflowExport | None:
        if (readme := directory / README_NAME).is_file():
            return RoboflowExport.parse_readme(readme)
        return None if directory == directory.parent else self._find_enclosing_export(directory.parent)
