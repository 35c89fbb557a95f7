"""The syntax of an Abaqus input file: keyword blocks, comments and included files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from medexp.data.matching import ImageFinder
from medexp.errors import UserError

_MAX_INCLUDE_DEPTH = 5
"""Abaqus's own limit."""
_KEYWORD_LINE = re.compile(r"\n[ \t]*\*(?!\*)((?:.*,[ \t]*\n(?=[ \t]*[A-Za-z]))*.*)")
_COMMENT_LINE = re.compile(r"\n[ \t]*\*\*.*")
_FLATTENED_INSTANCE = re.compile(r"\n\*\* PART INSTANCE: *(.*)")
"""Abaqus/CAE marks each instance with this comment when it writes a file without parts and assemblies."""
_PARAMETER = re.compile(r""",([^,=]+)=\s*(?:"([^"]*)"|([^,]*))""")


class KeywordBlock(NamedTuple):
    keyword: str
    """In upper case and without spaces, like the keys of `parameters`."""
    parameters: dict[str, str]
    data: str

    def split_rows(self) -> list[list[str]]:
        """Return the comma-separated fields of each data line that is not blank."""
        return [line.rstrip(", \t").split(",") for line in self.data.splitlines() if line.strip()]


def read_keyword_blocks(path: Path) -> list[KeywordBlock]:
    """Return the blocks of `path` in order, with the content of included files inserted."""
    return _expand_includes(path, path.parent, [], 0)


def list_included_files(path: Path) -> list[Path]:
    included_files: list[Path] = []
    if re.search(rb"input\s*=", path.read_bytes().lower()):
        _expand_includes(path, path.parent, included_files, 0)
    return included_files


def _expand_includes(path: Path, job_directory: Path, included_files: list[Path], depth: int) -> list[KeywordBlock]:
    """Data lines before a file's first keyword form a block whose keyword is empty."""
    if depth > _MAX_INCLUDE_DEPTH:
        raise UserError(f"its *Include files are nested more than {_MAX_INCLUDE_DEPTH} deep, at {path.name}")
    blocks: list[KeywordBlock] = []
    for block in _parse_blocks(path):
        expanded = [block]
        if block.keyword in ("INCLUDE", "NODE", "ELEMENT") and "INPUT" in block.parameters:
            included_files.append(file := _find_included_file(block.parameters["INPUT"], job_directory, path.parent))
            included = _expand_includes(file, job_directory, included_files, depth + 1)
            if block.keyword == "INCLUDE":
                expanded = [*included, KeywordBlock("", {}, block.data)]
            else:
                expanded += included
        for part in expanded:
            if blocks and not part.keyword:
                blocks[-1] = blocks[-1]._replace(data=f"{blocks[-1].data}\n{part.data}")
            else:
                blocks.append(part)
    return blocks


def _find_included_file(name: str, job_directory: Path, including_directory: Path) -> Path:
    for directory in (job_directory, including_directory):
        try:
            return ImageFinder(directory, Path.is_file).by_path(name)
        except UserError:
            continue
    raise UserError(f"its included file {name} is missing; copy it to that path, relative to this file")


def _parse_blocks(path: Path) -> Iterator[KeywordBlock]:
    if not path.is_file():
        raise UserError(f"its included file {path.name} is not a regular file")
    text = "\n" + path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    text = _COMMENT_LINE.sub("", _FLATTENED_INSTANCE.sub(r'\n*FLATTENED INSTANCE, name="\1"', text))
    leading_data, *parts = _KEYWORD_LINE.split(text)
    yield KeywordBlock("", {}, leading_data)
    for line, data in zip(parts[::2], parts[1::2], strict=True):
        parameters = {_normalize(key): quoted or plain.strip() for key, quoted, plain in _PARAMETER.findall(line)}
        yield KeywordBlock(_normalize(line.partition(",")[0]), parameters, data)


def _normalize(name: str) -> str:
    return "".join(name.split()).upper()
