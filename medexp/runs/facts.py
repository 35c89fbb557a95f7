"""What a run knows beside its weights, as a JSON file in its folder."""

from typing import ClassVar, Self

from pydantic import TypeAdapter

from medexp.errors import reading_back
from medexp.files import write_json
from medexp.runs.folder import RunFolder


class Facts:
    """For a dataclass of plain data."""

    file: ClassVar[str]

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        with reading_back(path := run.path / cls.file):
            return TypeAdapter(cls).validate_json(path.read_bytes())

    def save(self, run: RunFolder) -> None:
        write_json(run.path / self.file, vars(self))
