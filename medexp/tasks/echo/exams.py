"""Which of the files that `predict` is given are one view, and which views are one heart. Only their names tell."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from medexp.console import log
from medexp.data.images import stem
from medexp.errors import some
from medexp.tasks.echo.listing import add_info_files, parse_name
from medexp.tasks.echo.structures import PHASES

_VIEW = re.compile(
    r"(?:(?<![a-z])a|(?<![a-z\d]))([24])[_ -]?c(?:h|hamber)?(?![a-z\d])|(?<![a-z])ap([24])(?![a-z\d])", re.I
)
_OTHER_VIEW = re.compile(r"(?<![a-z\d])(a?[35][_ -]?ch?|ap[35]|p[ls]ax|sax)(?![a-z\d])", re.IGNORECASE)
_MASK = re.compile(r"[_ .-](gt|mask|seg|labels?)$")


@dataclass(frozen=True)
class Source:
    files: dict[str, Path]
    """A sequence or a single frame; or ED and then ES."""
    view: str | None
    heart: str
    """Its path, less the view."""
    is_half: bool = False
    """Its name says that it runs from ED to ES, or back."""
    hints: dict[str, Path] = field(default_factory=dict)
    """The `ED` and `ES` images and the `Info` file that lie beside a sequence."""

    @property
    def name(self) -> str:
        return next(iter(self.files))

    @property
    def other_view(self) -> str | None:
        return found[1] if not self.view and (found := _OTHER_VIEW.search(self.name)) else None


def exams_of(inputs: Mapping[str, Path]) -> list[list[Source]]:
    """Two sources are one exam where their paths differ only in the view."""
    if masks := {name for name in inputs if _MASK.search(stem(name))}:
        log.info(f"Left out, as they are masks: {some(sorted(masks), 3)}.")
    stills: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    sources, hints_in = [], cache(_hints_in)
    for name, path in sorted((name, path) for name, path in inputs.items() if name not in masks):
        if not (parsed := parse_name(path.name)):
            views = {f"{found[1] or found[2]}CH" for found in _VIEW.finditer(name)}
            sources.append(Source({name: path}, views.pop() if len(views) == 1 else None, _VIEW.sub("*", stem(name))))
            continue
        heart = f"{_VIEW.sub('*', name.rpartition('/')[0])}/{parsed.patient}"
        if parsed.part in PHASES:
            stills[heart, parsed.view][parsed.part].append(name)
        else:
            hints = hints_in(path.parent)[parsed.patient, parsed.view]
            sources.append(Source({name: path}, parsed.view, heart, parsed.part == "half_sequence", hints))
    if repeats := [name for s in sources for part in stills.pop((s.heart, str(s.view)), {}).values() for name in part]:
        log.info(f"Taken only to find ED and ES in their sequences: {some(sorted(repeats), 3)}.")
    for (heart, view), parts in stills.items():
        names = parts["ED"] + parts["ES"]
        groups = [names] if len(parts["ED"]) == len(parts["ES"]) == 1 else [[name] for name in names]
        sources += [Source({name: inputs[name] for name in group}, view, heart) for group in groups]

    alike = defaultdict(list)
    for source in sorted(sources, key=lambda source: (source.heart, str(source.view))):
        alike[source.heart].append(source)
    return [
        exam
        for group in alike.values()
        for exam in ([group] if [source.view for source in group] == ["2CH", "4CH"] else [[one] for one in group])
    ]


def _hints_in(folder: Path) -> dict[tuple[str, str], dict[str, Path]]:
    """By patient and view."""
    files, found = sorted(folder.iterdir()), defaultdict[tuple[str, str], dict[str, Path]](dict)
    for path in files:
        if (name := parse_name(path.name)) and not name.is_mask:
            found[name.patient, name.view][name.part] = path
    add_info_files(found, files)
    wanted = (*PHASES, "Info")
    return defaultdict(dict, {key: {p: parts[p] for p in wanted if p in parts} for key, parts in found.items()})
