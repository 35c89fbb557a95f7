"""Cases: the units that are split, fitted and scored."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from medexp.data.identifiers import Ambiguities
from medexp.data.input_guard import FileStamp
from medexp.errors import some
from medexp.files import digest

Role = Literal["train", "val", "test"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Case(ABC):
    """What the runner knows of a case. A task's subclass adds the input and the labels."""

    name: str
    """Unique in its data set, and the same wherever the folder is moved."""
    file: str
    """Its source. The frames of a clip, or copies of a picture, are one subject even where none is known."""
    digest: str
    """Of the decoded input, so that an image is recognised under another name or in another format.

    A case of several images has one for each, with spaces between them.
    """
    signatures: tuple[str, ...] = ()
    """`compute_signature` of each of its images, by which a resized or re-encoded copy is recognised."""
    copy_groups: tuple[str, ...] = ()
    """Set by `link_copies`. Cases with a value in common have copies of one image, and stay on one side."""
    subject: str | None = None
    """As the user's labels give it."""
    patient: str | None = None
    """As the file's format gives it; a pseudonym where that is an identity."""
    given_split: Role | None = None
    ambiguities: Ambiguities | None = None
    """What its manifest leaves unclear about the subject and the split. `make_split` rejects those that matter."""
    stratum: str | None = None
    """Its class, where it has one. Each class is spread evenly over the folds."""

    @abstractmethod
    def labels(self) -> object:
        """Plain data for all else about the case that can change a result."""


CaseT = TypeVar("CaseT", bound=Case)


@dataclass
class Dataset(Generic[CaseT]):
    """The cases that could be read, in order of name."""

    cases: list[CaseT]
    problems: list[str] = field(default_factory=list)
    """Any of these forbids training."""
    notes: list[str] = field(default_factory=list)
    """What a reader of the results should know."""
    input_stamps: frozenset[FileStamp] = frozenset()
    """Set by `read_data`: the files that the cases were read from, as they were then."""

    def __post_init__(self) -> None:
        self.cases = sorted(self.cases, key=lambda case: case.name)

    def duplicates(self) -> list[str]:
        """A note on cases with the same input, each of which still counts as a case."""
        by_input = defaultdict(list)
        for case in self.cases:
            for image in dict.fromkeys(case.digest.split()):
                by_input[image].append(case)
        twins = dict.fromkeys(
            " = ".join(case.name for case in same)
            + " (with other labels)" * (len({digest(c.labels()) for c in same}) > 1)
            for same in by_input.values()
            # Parts of one file, such as the ROIs of a slice, share its digest and are no copies.
            if len({c.file for c in same}) > 1 or len({c.digest for c in same}) < len(same)
        )
        return [f"Some images are identical. They stay on one side, but each counts: {some(twins)}."] if twins else []

    def fingerprint(self) -> str:
        return digest([(c.name, c.digest, c.subject, c.patient, c.given_split, c.labels()) for c in self.cases])
