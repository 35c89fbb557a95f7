"""Finding the image that a label file names."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from medexp.data.images import folded, is_dicom, is_image, list_files, stem
from medexp.errors import UserError, some


class ImageFinder:
    """The images below one folder."""

    def __init__(self, folder: Path, wanted: Callable[[Path], bool] = is_image) -> None:
        self._wanted = wanted
        self.folder = folder
        # A whole cohort may share one stem, such as IM1, and is then asked for once a patient.
        self._candidates = cache(self._find_candidates)

    def name_of(self, path: Path) -> str:
        """The name of an image's case: its path from the folder."""
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def by_path(self, written: str) -> Path:
        """A manifest's path, which must be right but for letter case and the kind of slash."""
        path = Path(os.path.normpath(self.folder / written.replace("\\", "/")))
        for candidate in (path, Path(os.path.normpath(self.folder / written))):  # a name may contain a backslash
            if os.path.exists(candidate):  # noqa: PTH110 - pathlib raises on a name that is too long
                return candidate
        namesakes = self.namesakes(written)
        alike = [file for file in namesakes if folded(str(file)) == folded(str(path))]
        if len(alike) == 1:
            return alike[0]
        hint = f" (there is {some(map(self.name_of, namesakes), 2)})" if namesakes else ""
        raise UserError(f"no such file: {written}{hint}")

    def by_stem(self, written: str, original: bool = True) -> Path:
        """An export's image. Where a DICOM has its stem, that is the `original`, and a picture only a copy.

        Where several files remain, the written path must name every folder that sets one apart.
        """
        wanted = PurePosixPath(folded(written))
        candidates = self._candidates(stem(wanted.name), original)
        if not candidates:
            raise UserError(f"no image named like {written} in {self.folder}; dataset.images=DIR looks elsewhere")
        folders = set(wanted.parent.parts)
        likeness = {
            file: (path.parent == wanted.parent, len(apart), path.name == wanted.name)
            for file, (path, apart) in candidates.items()
            if apart <= folders
        }
        best = max(likeness.values(), default=None)
        matches = [file for file in likeness if likeness[file] == best]
        if len(matches) != 1:
            raise UserError(
                f"{written} could be any of {some(map(self.name_of, matches or candidates))}. "
                "Make the stems unique, or give dataset.images=DIR, a folder where they are"
            )
        return matches[0]

    def namesakes(self, written: str) -> list[Path]:
        """The images that have this one's stem."""
        return self._by_stem.get(stem(PurePosixPath(folded(written)).name), [])

    def others(self, paths: Iterable[Path]) -> int:
        """How many images have none of these stems."""
        return len(self._by_stem.keys() - {stem(path.name) for path in paths})

    def _find_candidates(self, name: str, original: bool) -> dict[Path, tuple[PurePosixPath, set[str]]]:
        """The images of a stem, each with its folded path and the folders that set it apart from the others."""
        namesakes = self._by_stem.get(name, [])
        files = [file for file in namesakes if len(namesakes) > 1 and is_dicom(file) == original] or namesakes
        paths = {file: PurePosixPath(folded(self.name_of(file))) for file in files}
        common = set.intersection(*(set(path.parent.parts) for path in paths.values())) if paths else set()
        return {file: (path, set(path.parent.parts) - common) for file, path in paths.items()}

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in filter(self._wanted, list_files(self.folder)):
            files[stem(file.name)].append(file)
        return files
