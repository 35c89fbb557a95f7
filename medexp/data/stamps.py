"""Remembering what was learnt from files, until they change."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar

from pydantic import TypeAdapter

from medexp.console import map_with_bar
from medexp.data.images import list_files
from medexp.data.input_guard import register_inputs
from medexp.data.text_headers import get_data_file
from medexp.errors import UserError, caught
from medexp.files import digest, read_sealed, write_sealed
from medexp.source import compute_text_digest

Item = TypeVar("Item")
Fact = TypeVar("Fact")


def remembered(
    cache_dir: Path,
    about: object,
    kind: type[Fact],
    keys: Mapping[Item, object],
    learn: Callable[[list[Item]], Mapping[Item, Fact | UserError]],
) -> dict[Item, Fact | UserError]:
    """`learn` gets the items whose keys are new. An error is never stored.

    `about` is plain data for the data set and how it is read. The code of `kind`'s module counts too.
    """
    store = cache_dir / "surveys" / f"{digest([about, compute_text_digest(kind.__module__)])}.json.gz"
    shape: Any = GenericAlias(dict, (str, kind))
    stored, names = TypeAdapter(shape), {item: digest(key) for item, key in keys.items()}
    known: dict[str, Fact] = {}
    with suppress(ValueError):  # JSON has no NaN
        known = stored.validate_json(read_sealed(store) or b"{}")
    results: dict[Item, Fact | UserError] = {item: known[name] for item, name in names.items() if name in known}
    if unseen := [item for item in keys if item not in results]:
        results |= learn(unseen)
        write_sealed(store, stored.dump_json({names[i]: f for i, f in results.items() if not isinstance(f, UserError)}))
    return {item: results[item] for item in keys}


def one_by_one(title: str, work: Callable[[Item], Fact]) -> Callable[[list[Item]], dict[Item, Fact | UserError]]:
    """A `learn` for items that share no work."""
    return lambda items: dict(zip(items, map_with_bar(title, partial(caught, work), items), strict=True))


def stamps(path: Path) -> list[tuple[str, int, int, int]]:
    """The change time counts too: a copy can keep both the size and the modification time."""
    if path.is_dir():
        files = list_files(path)
    elif path.suffix.lower() in (".mhd", ".nhdr") and path.exists():
        files = [path, *_data_files(path)]
    else:
        files = [path]
    stats = ((file, file.stat()) for file in files if file.exists())
    file_stamps = [(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]
    register_inputs(file_stamps)
    return file_stamps


def _data_files(header: Path) -> list[Path]:
    """Where a detached header keeps its pixels: the file that it names, or else somewhere beside it."""
    data_file = get_data_file(header)
    return [data_file] if data_file and data_file.is_file() else list_files(header.parent)
