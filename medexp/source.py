"""The code digest: a hash of the syntax trees of the modules that compute a result.

Imports are followed in the source, and nothing is imported. `normalize_module` decides which parts of a module count.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from medexp.syntax_trees import normalize_module

_EXCLUDED_PACKAGES = (
    *("cli", "runs", "console", "errors", "files", "generated", "machine", "source", "syntax_trees"),
    "config.migration",
)
_EXCLUDED_MODULE_NAMES = {"export", "figures", "fonts", "prediction"}
"""Like `_EXCLUDED_PACKAGES`, these only display, store or apply results. They are excluded at any depth."""
_LIBRARIES = ("albumentations", "monai", "sklearn", "timm", "torch", "torchvision")
"""Their versions are in the provenance instead."""
_IMPORT = re.compile(r"from (medexp[\w.]*) import (\([^)]*\)|.*)")
_SourceHasher = Callable[[bytes, str, bool], tuple[str, tuple[str, ...]]]


def code_digest(names: Iterable[str]) -> str:
    """Return the digest of the modules or `_target_`s in `names`, and of what they import from medexp and user code."""
    return _combine_digests(_collect_modules(names, _hash_module))


def compute_text_digest(module_name: str) -> str:
    """Return a digest of the text of a module of medexp and of those that it imports, as the key of a cache.

    It changes with any edit, but is ten times as fast as `code_digest`, because nothing is parsed.
    """
    return _combine_digests(_collect_modules([module_name], _hash_text))


def _combine_digests(modules: dict[str, tuple[Path, str]]) -> str:
    module_digests = sorted((name, digest) for name, (_, digest) in modules.items())
    return hashlib.sha256(repr(module_digests).encode()).hexdigest()[:16]


def find_user_sources(names: Iterable[str]) -> dict[str, Path]:
    """Return the files of `code_digest(names)` that belong to neither medexp nor an installed package, by module."""
    return {
        name: path
        for name, (path, _) in _collect_modules(names, _hash_module).items()
        if not name.startswith("medexp.") and not _is_installed(path)
    }


def _collect_modules(names: Iterable[str], hash_source: _SourceHasher) -> dict[str, tuple[Path, str]]:
    """Return the file and the digest of each module that `names` import, directly or not."""
    pending = list(names)
    packages = {name.split(".")[0] for name in pending} - set(_LIBRARIES) | {"medexp"}
    modules: dict[str, tuple[Path, str]] = {}
    while pending:
        name = pending.pop()
        if name in modules or not name or _is_excluded(name):
            continue
        pending.append(name.rpartition(".")[0])
        if path := _find_medexp_source(name) if name.startswith("medexp.") else _find_source(name, packages):
            digest, imported_names = hash_source(path.read_bytes(), name, path.stem == "__init__")
            modules[name] = path, digest
            pending += imported_names
    return modules


def _is_excluded(name: str) -> bool:
    package, _, relative_name = name.partition(".")
    return package == "medexp" and (
        not relative_name
        or any(f"{relative_name}.".startswith(f"{excluded}.") for excluded in _EXCLUDED_PACKAGES)
        or not _EXCLUDED_MODULE_NAMES.isdisjoint(relative_name.split("."))
    )


@cache
def _find_medexp_source(name: str) -> Path | None:
    return _find_source(name, {"medexp"})


def _find_source(name: str, packages: set[str]) -> Path | None:
    """Return the file of the module `name`, unless it belongs to an installed library that is not in `packages`."""
    package, *parts = name.split(".")
    spec = None if package in sys.stdlib_module_names or package in _LIBRARIES else find_spec(package)
    if spec is None:
        return None
    directories = [Path(directory) for directory in spec.submodule_search_locations or []]
    candidates = [directory.joinpath(*parts, "__init__.py") for directory in directories]
    if parts:
        candidates += [directory.joinpath(*parts).with_suffix(".py") for directory in directories]
    elif spec.origin and spec.origin.endswith(".py"):
        candidates.append(Path(spec.origin))
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    return None if path and _is_installed(path) and package not in packages else path


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@cache
def _hash_module(source: bytes, name: str, is_package: bool) -> tuple[str, tuple[str, ...]]:
    """Return the digest of the module `name`, and the dotted names that it imports."""
    tree = ast.parse(source)
    imported_names = tuple(_list_imports(tree, name if is_package else name.rpartition(".")[0]))
    return hashlib.sha256(repr(normalize_module(tree, name, is_package)).encode()).hexdigest(), imported_names


def _hash_text(source: bytes, name: str, is_package: bool) -> tuple[str, tuple[str, ...]]:
    """Like `_hash_module`, for medexp's own modules, which import each other only with `from medexp… import`."""
    imported_names = (
        f"{module}.{alias}"
        for module, aliases in _IMPORT.findall(source.decode())
        for alias in re.findall(r"\w+", aliases)
    )
    return hashlib.sha256(source).hexdigest(), tuple(imported_names)


def _list_imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    for field in ("body", "orelse", "handlers", "finalbody", "cases"):  # only statements can hold an import
        for child in getattr(node, field, ()):
            yield from _list_imports(child, package)
