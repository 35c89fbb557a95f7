"""Where the config groups are, and what options they hold."""

from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the folder inside the package; in a clone it lies beside it.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def options(folders: Iterable[Path]) -> dict[str, dict[str, str]]:
    """Each group's options, described by the first comment line of their files."""
    groups: dict[str, dict[str, str]] = {}
    for folder in folders:
        for path in sorted([*folder.glob("*/*.yaml"), *folder.glob("hydra/launcher/*.yaml")]):
            lines = path.read_text(encoding="utf-8-sig").splitlines()
            comments = (line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line)
            groups.setdefault(path.parent.relative_to(folder).as_posix(), {}).setdefault(path.stem, next(comments, ""))
    return groups
