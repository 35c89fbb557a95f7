"""A run's copy of the user's modules, by which a model that was edited after training is detected."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

from medexp.config.schema import RunConfig
from medexp.config.targets import targets_in
from medexp.errors import UserError, reading_back, some
from medexp.files import replacing
from medexp.runs.folder import RunFolder
from medexp.source import find_user_sources
from medexp.syntax_trees import normalize_module


def copy_user_code(run: RunFolder, config: RunConfig) -> None:
    """Copy the user's modules that `config` names, and those that they import, to `run.code_dir`."""
    for relative_path, path in _list_sources(targets_in(config.decisive())).items():
        with replacing(run.code_dir / relative_path) as draft:
            draft.write_bytes(path.read_bytes())


def verify_model_code(run: RunFolder, config: RunConfig) -> None:
    """Raise `UserError` if a module of `config.model` differs from the copy in `run`. Older runs have no copies."""
    changed_paths = [
        path
        for relative_path, path in _list_sources(targets_in(config.model)).items()
        if (run.code_dir / relative_path).is_file() and _has_changed(path, run.code_dir / relative_path)
    ]
    if changed_paths:
        raise UserError(
            f"{some(changed_paths, 3)} changed after {run.name} was trained, so its model may compute something else. "
            f"The code that it was trained with is in {run.code_dir}. Restore that, or put that directory on "
            "PYTHONPATH, or train again."
        )


def _list_sources(targets: Iterable[str]) -> dict[Path, Path]:
    """Return the file of each user module that `targets` import, by its path relative to `sys.path`."""
    return {
        Path(*path.parts[-(name.count(".") + (2 if path.stem == "__init__" else 1)) :]): path
        for name, path in find_user_sources(targets).items()
    }


def _has_changed(path: Path, copy_path: Path) -> bool:
    """Compare two modules' syntax trees, without the definitions of names that the copy never mentions."""
    with reading_back(copy_path):
        original = ast.parse(copy_path.read_bytes())
    original_words = set(re.findall(r"\w+", ast.unparse(original)))
    current = ast.parse(path.read_bytes())
    current.body = [
        statement
        for statement in current.body
        if not (names := _list_defined_names(statement)) or not original_words.isdisjoint(names)
    ]
    return normalize_module(current, "", False) != normalize_module(original, "", False)


def _list_defined_names(statement: ast.stmt) -> list[str]:
    """Return the global names that `statement` binds, or none if it may have another effect."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases) if aliases[0].name != "*":
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
    return []
