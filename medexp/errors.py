"""Mistakes that the user can mend."""

import errno
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from textwrap import indent
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
DIVERGED = "Training diverged"
_ALLOCATION_FAILURE = re.compile(r"(?i)(can't|cannot|couldn't|failed to) [cm]?alloc|out of memory|bad[_ ]alloc")


class UserError(Exception):
    """Shown as its message alone, which names the cause and the cure."""


class Damaged(UserError, ValueError):
    """A file that medexp wrote is no longer as it was."""


class Unfinished(Exception):
    """The command was sound, but some of its runs did not finish."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. torch, OpenCV and ITK raise their own types for one."""
    return isinstance(error, MemoryError) or (
        isinstance(error, Exception)
        and not isinstance(error, UserError)
        and bool(_ALLOCATION_FAILURE.search(str(error)))
    )


def describe(error: BaseException) -> str:
    if is_out_of_memory(error):
        detail = " ".join([f"{type(error).__name__}:", *str(error).split()])
        return (
            f"There is not enough memory ({detail:.150}). Use a machine or job with more, "
            "crop or downsample large volumes, or lower trainer.batch_size."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" for {error.filename}" if error.filename else ""
        return f"There is no space left{where}. `medexp disk` shows what takes it up; then the same command continues."
    is_plain = isinstance(error, UserError | Unfinished | OSError)
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


def refuse(heading: str, problems: Sequence[str], limit: int | None = 20) -> None:
    """Raise one error for all of `problems`, if there are any."""
    if not problems:
        return
    lines = [f"  - {problem}" for problem in problems[:limit]]
    if len(lines) < len(problems):
        lines.append(f"  ... and {len(problems) - len(lines)} more; `medexp data check` lists them all")
    raise UserError("\n".join([f"{heading}:", *lines]))


def refuse_by_cause(causes: Mapping[str, Sequence[str]]) -> None:
    """Raise one error that gives each cause once, below the cells or runs that have it."""
    if causes:
        parts = [f"{some(dict.fromkeys(places), 3, '; ')}\n{indent(cause, '    ')}" for cause, places in causes.items()]
        rest = [f"... and {len(parts) - 10} more"] * (len(parts) > 10)
        raise UserError("\n".join(["Mend these first:", *parts[:10], *rest]))


@contextmanager
def collect(problems: list[str], where: str = "") -> Iterator[None]:
    """Add the block's `UserError` to `problems` and go on, so that one pass finds them all."""
    try:
        yield
    except UserError as error:
        problems.append(f"{where}: {error}" if where else str(error))
    except MemoryError as error:
        problems.append(f"{where}: {describe(error)}" if where else describe(error))


@contextmanager
def reading_back(path: object) -> Iterator[None]:
    """For parsing a file that medexp wrote."""
    try:
        yield
    except Damaged:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise Damaged(
            f"{path} is damaged ({reason:.100}). Restore it, or delete its folder to make that anew."
        ) from None


def caught(work: Callable[[Item], Result], item: Item) -> Result | UserError:
    """The error comes without its traceback, which may hold a whole volume."""
    try:
        return work(item)
    except (UserError, MemoryError) as error:
        return UserError(describe(error))


def some(names: Iterable[object], limit: int = 6, between: str = ", ") -> str:
    """The first few names, and how many were left out."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return between.join(words[:limit]) + rest


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or nothing."""
    nearest = get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return f" Did you mean {nearest[0]}?" if nearest else ""
