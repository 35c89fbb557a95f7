"""Subject identifiers: their normal form, pseudonyms, and values that identify nobody."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

QUALIFIERS = (
    r"(?:frame|slice|ses|session|visit|timepoint|tp|phase|view)[-_ ]?\d+"
    r"|left|right|ed|es|a?[234]ch|pre|post|preop|postop|baseline|follow[-_ ]?up"
)
"""Parts of a name that give a side, a phase, a view or a visit."""

_QUALIFIED_ID = re.compile(rf"(.*?\d)(?:[-_ ](?:{QUALIFIERS}|l|r)|left|right|l|r)+")
_COHORT = re.compile(
    r"(?:site|cent(?:er|re)|hosp(?:ital)?|inst(?:itution)?|clinic|scanner|vendor|device|domain|source|dataset|data|set"
    r"|subset|cohort|group|batch|part|task|class|label|grade|stage|type|fold|train|val|test|version|v)[-_ ]?\d+"
)
_ROBOFLOW_HASH = r"\.rf\.[0-9a-zA-Z]{16,}"
_ROBOFLOW_COPY = re.compile(rf"(?:.*/)?(.+){_ROBOFLOW_HASH}(?:_\d{{4}})?\.\w+")
_PSEUDONYM = re.compile(r"patient-[0-9a-f]{12}")
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?e\+(\d{1,2})", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"[\W_]*|na|n[/.]a\.?|nan|null|none|<na>|#(?:n/a|ref!|value!|name\?|div/0!|num!|nv)|unknown|unk|missing|tbd|x{3,}"
    r"|not[ _]?(?:available|known|recorded)|no[ _]?id|anon|anonym|anonymous|anonymi[sz]ed|de-?identified"
    r"|unbekannt|inconnu|desconocido|미상|없음|익명|不明|未知|匿名"
)


@dataclass(frozen=True)
class Ambiguities:
    """What a reader could not decide about a case. Whether that matters depends on the split config."""

    subject_candidates: Mapping[str, str] = field(default_factory=dict)
    """The case's value in each unused column that may identify the subject."""
    name_prefix: str | None = None
    """The part of an nnU-Net case's name that may identify the subject."""
    is_case_id: bool = False
    """The subject is from a column such as `case_id`, of which one person may have several values."""
    split_problem: str | None = None
    """Why a column that appears to give a split was not read."""


def normalize_identifier(identifier: str, strip_qualifiers: bool = True) -> str:
    """Return a key that is equal for all spellings of `identifier`.

    `P001`, `p-1` and `P 01` have one key, as do `007` and `7.0`. `1-11` and `11-1` have two. With
    `strip_qualifiers`, `P1_left` and `P1_frame12` also have the key of `P1`.
    """
    if is_pseudonym(identifier):
        return identifier
    visible = "".join(character for character in identifier if character.isprintable() or character.isspace())
    text = strip_roboflow_hashes(unicodedata.normalize("NFKC", visible)).casefold().strip().removeprefix("'")
    if _SCIENTIFIC.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')):f}"
    elif re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:[. ']\d{3}){2,})", text):  # with thousands separators
        text = re.sub(r"\D", "", text)
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
    if strip_qualifiers and (match := _QUALIFIED_ID.fullmatch(text)) and not is_cohort(match[1]):
        text = match[1]
    text = re.sub(r"\d+", lambda digits: "".join(str(int(digit)) for digit in digits[0]).lstrip("0") or "0", text)
    text = re.sub(r"(?<=[^\W_])[\s_.,:/#^\u2010-\u2015\u2212-]+(?=[^\W_])", "-", text)
    # Only a separator between two numbers carries information.
    return re.sub(r"(?<=[^\W\d])-(?=\w)|(?<=\w)-(?=[^\W\d])", "", text.lstrip("#"))


def is_cohort(text: str) -> bool:
    """Return whether the lower-case `text` numbers a collection of subjects, as `site1` and `batch_2` do."""
    return bool(_COHORT.fullmatch(text))


def is_placeholder(identifier: str) -> bool:
    """Return whether `identifier` stands for a missing value, as `unknown`, `N/A` and `-` do."""
    return bool(_PLACEHOLDER.fullmatch(identifier.strip().casefold()))


def is_rounded(identifier: str) -> bool:
    """Return whether `identifier` is a number that lost digits to scientific notation, as `1.23E+11` did."""
    match = _SCIENTIFIC.fullmatch(identifier)
    return match is not None and len(match[1] or "") < int(match[2])


def is_pseudonym(identifier: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(identifier))


@cache
def compute_pseudonym(patient_id: str) -> str | None:
    """Hash a non-empty `patient_id`.

    The hash is the same on every machine, so that `evaluate` recognizes a patient. It takes milliseconds, because
    record numbers are short enough to guess.
    """
    if not patient_id:
        return None
    return "patient-" + hashlib.pbkdf2_hmac("sha256", patient_id.encode(), b"medexp", 10_000).hex()[:12]


def pseudonymize(text: str) -> str:
    """Return the pseudonym that a DICOM file with the PatientID `text` has, or `text` if it is a pseudonym."""
    return text if is_pseudonym(text) else compute_pseudonym(text) or text


def conceal_identity(identifier: str) -> str:
    """Return one pseudonym for all spellings of a record number or name, or `identifier` if it identifies nobody."""
    key = normalize_identifier(identifier)
    return identifier if key == "0" or is_placeholder(identifier) or is_rounded(identifier) else pseudonymize(key)


def find_roboflow_source(file: str) -> str | None:
    """Return `NAME` if `file` is `NAME.rf.HASH.ext`, one of Roboflow's augmented copies of an image."""
    match = _ROBOFLOW_COPY.fullmatch(file)
    return match[1] if match else None


def strip_roboflow_hashes(name: str) -> str:
    """Return `name` up to its first `.rf.HASH`. An export that was uploaded and exported again has several."""
    return re.split(_ROBOFLOW_HASH, name, maxsplit=1)[0]
