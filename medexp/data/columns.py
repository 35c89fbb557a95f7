"""Detection of a manifest's subject and split columns, by their headers and their values."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from medexp.data.cases import Role
from medexp.data.identifiers import is_cohort, is_placeholder, normalize_identifier
from medexp.data.subject_names import is_grouped_like_subjects
from medexp.errors import some

Columns = Mapping[str, Sequence[str]]
"""The cells of each column, by its header as `key_of` normalizes it."""

# Headers are matched without accents, separators and signs: `N° patient` is `npatient`.
_ID = (
    r"(?:id|ids|uid|uuid|identifier|identifiant|identificador|key|code|codigo|index|idx|no|nr|num|number|numero|nummer"
    r"|n|de|du|del|번호|아이디|코드|식별|고유|编号|編號|号|號|番号|コード)"
)
_PERSON = (
    r"(?:patients?|patienten|pat|pt|subjects?|subj|usubj|participant|person|individual|volunteer|proband|probanden"
    r"|teilnehmer|sujet|paciente|participante|sujeto|paziente|soggetto|hasta|пациента?|pacjenta?"
    r"|환자|대상자|연구대상자|피험자|참가자|참여자|患者|病人|病患|受试者|受試者|被験者|対象者)"
)
_ORIGIN = r"(?:anon|anonymous|anonymi[sz]ed|pseudo|hashed|unique|study|original|orig|dicom)?"
_SUBJECT_ID = re.compile(rf"{_ORIGIN}{_ID}*{_PERSON}{_ID}*|pid|pseudonym")
_RECORD_NUMBER = re.compile(
    rf"{_PERSON}?(?:mrn|medicalrecord|ipp|nhc|ssn){_ID}*|(?:hospital|chart|nhs|unit)(?:no|num|number)"
    rf"|{_ID}*(?:dossier|historiaclinica)|(?:환자)?(?:등록|병록|차트|의무기록|주민등록|주민)번호"
    r"|(?:病历|病歷|病案|住院|门诊)(?:号|號|號碼)|(?:カルテ|診察券)番号"
)
_NAME_WORDS = r"(?:name|fullname|initials|nom|nombre|명|이름|성명|姓名|氏名|名)"
_PERSON_NAME = re.compile(
    rf"{_PERSON}s?{_NAME_WORDS}|{_NAME_WORDS}(?:de|du|del|of|des)?{_PERSON}|fullname|성명|姓名|氏名"
)
_CASE_ID = re.compile(rf"{_ID}*(?:case|fall|cas|caso|증례|케이스|病例|症例){_ID}*")
_PREFERRED_ID = re.compile(r"(subject|patient|participant)_?(id|no|number)?|pid")
_ID_SUFFIX = re.compile(r"(?:^|[\W_])(?:id|uid|uuid|no|nr|number)\W*$|#$|(?:번호|编号|番号|[^\x00-\x7f]id)$")
_PERSON_WORD = re.compile(rf"(?:^|[\W_]){_PERSON}(?:$|[\W_]|id)")
_SCOPE = re.compile(
    r"(?<![^\W_])(?:site|cent(?:er|re)|hospital|institution|clinic|source|dataset|cohort|label)s?(?![^\W\d_])"
)
"""An attribute by itself, but a qualifier in `site_patient_id`, and in `hospital_id` for a record number."""
_ATTRIBUTE = re.compile(
    r"(?:^|[\W_])(?:sex|gender|age|country|city|scanner|vendor|device|series_(?:no|number)|resolution|vertebra|ef"
    r"|manufacturer|model|modality|sequence|protocol|view|side|laterality|position|phase|visit|timepoint|class"
    r"|[a-z]{2}_?rads|gleason|tnm|histology|subtype|severity|(?:n|num|number_of)_[a-z]+s"
    r"|category|diagnosis|finding|disease|pathology|icd\d*|grade|stage|type|score|quality|date|time|year|month|day|week"
    r"|dob|batch|fold|annotator|reader|rater|observer|operator|comment|note|remark|description"
    r"|weight|height|width|bmi|size|rows|columns|slice|frame|instance|level|tooth|organ|region|count|spacing|mask|race"
    r"|ethnicity|x|y|z|mm|kvp|alter|geschlecht|datum|sexe|edad|sexo|fecha)s?(?:$|[\W\d_])"
    r"|나이|연령|성별|날짜|일자|검사일|촬영일|기관|병원|진단|비고|年龄|年齢|性别|性別|日期|日付|诊断|診断|医院|施設"
)
_MEASUREMENT = re.compile(
    r"[+-]?\d*[.,]\d*[1-9]\d*|\d{1,4}([-/.])\d\d?\1\d{2,4}(?:[ T].*)?|\d\d?:\d\d.*|(?:\d+ ?[a-z%]+)+|\d+(?:[x×+]\d+)+"
)
_PT_VALUE = re.compile(r"p?t(?:[0-4][a-d]?|is|x|a)|\d+[.,]\d*[1-9]\d*", re.IGNORECASE)
"""A column `pT` holds tumour stages, and a column `PT` prothrombin times."""

_ROLE_WORDS: dict[Role, str] = {
    "train": r"train|training|tr|trainval|development|derivation|entrainement|apprentissage|entrenamiento|treino"
    r"|학습|훈련|训练|訓練|学習",
    "val": r"val|valid|validate|validation|validierung|validacion|validacao|검증|验证|驗證|検証",
    "test": r"test|testing|ts|holdout|heldout|prueba|teste|테스트|시험|测试|測試|テスト",
}
_ROLE_PATTERNS = {
    role: re.compile(rf"(?:{words})(?:set|data|daten|용|셋|세트|集|用)?") for role, words in _ROLE_WORDS.items()
}
_SPLIT_HEADER = re.compile(r".*(?:split|partition|traintest|trainval|trainortest|testtrain).*")
_MAX_SPLIT_VALUES = 12
_FLAG_HEADER = re.compile(r"(?:is|in|for|usefor)?(.+?)(?:flag)?")
_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí"), True),
    **dict.fromkeys(("", "-", "0", "false", "no", "n", "falsch", "nein", "faux", "non", "falso"), False),
}


@dataclass(frozen=True)
class SubjectColumns:
    selected: str | None
    candidates: tuple[str, ...] = ()
    """Other columns that may identify the subject."""
    is_case_id: bool = False


@dataclass(frozen=True)
class SplitColumns:
    names: tuple[str, ...] = ()
    cells: Sequence[str | None] = ()
    """Each row's role, as a word for `parse_role`."""
    problem: str | None = None
    """Why a column that appears to give a split cannot be read."""


def detect_subject_columns(columns: Columns) -> SubjectColumns:
    """Select the subject column among `columns`, which must not include those that name files."""
    filled = {name: cells for name, cells in columns.items() if not all(map(is_placeholder, cells))}
    if any(_PT_VALUE.fullmatch(cell) for cell in filled.get("pt", ())):
        del filled["pt"]

    def match_headers(pattern: re.Pattern[str]) -> list[str]:
        return [name for name in filled if pattern.fullmatch(_compact(name)) and not _is_boolean(filled[name])]

    preferred = [name for name in filled if name == "subject"] + list(filter(_PREFERRED_ID.fullmatch, filled))
    identifiers = [*preferred, *match_headers(_SUBJECT_ID), *match_headers(_RECORD_NUMBER)]
    # Different people may share a name, so names never contradict an identifier. A case id that never repeats may
    # only number the rows.
    named = identifiers or match_headers(_PERSON_NAME)
    numbered = [name for name in match_headers(_CASE_ID) if re.search(r"\d", "".join(filled[name]))]
    case_ids = [name for name in numbered if _has_repeats(filled[name])]
    if named:  # `case_no` may count each subject's cases
        case_ids = [name for name in case_ids if len(set(filled[name])) ** 2 >= len(filled[name])]
    others = [] if named else [name for name, cells in filled.items() if _resembles_subjects(name, cells)]
    ranked = list(dict.fromkeys([*named, *case_ids, *others]))
    if named or case_ids:
        return SubjectColumns(ranked[0], tuple(ranked[1:]), is_case_id=not named)
    return SubjectColumns(None, tuple(ranked))


def is_identity_column(name: str) -> bool:
    """Return whether the header `name` announces record numbers or people's names."""
    header = _compact(name)
    is_name = header.endswith("name") or re.fullmatch(_NAME_WORDS, header)
    return bool(is_name or _RECORD_NUMBER.fullmatch(header) or _PERSON_NAME.fullmatch(header))


def parse_role(cell: str) -> Role | None:
    """Return the role that a `cell` such as `Training set` or `검증` names."""
    word = _compact(cell)
    return next((role for role, pattern in _ROLE_PATTERNS.items() if pattern.fullmatch(word)), None)


def detect_split_columns(columns: Columns) -> SplitColumns:
    """Find a split in `columns`, of which none is named `split`: as words, or as flags such as `is_test`."""
    splits, problems = dict[tuple[str, ...], list[Role | None]](), list[str]()
    flags = {name: role for name, cells in columns.items() if (role := _get_flag_role(name, cells))}
    for name, cells in columns.items():
        if name in flags or len(values := set(cells)) == 1:
            continue
        roles = {cell: parse_role(cell) for cell in values} if len(values) < 100 else {}
        found = set(roles.values()) - {None}
        unknown = sorted(cell for cell, role in roles.items() if role is None and not is_placeholder(cell))
        # A `comment` that is `test` in a few rows, and empty in the others, is no split.
        if not unknown and found - {"val"} and (len(found) > 1 or not _ATTRIBUTE.search(name)):
            splits[name,] = [roles[cell] for cell in cells]
        elif "train" in found or ("test" in found and "fold" in name) or _has_split_header(name, values):
            problems.append(f"column {name} appears to give a split, but has {some(map(repr, unknown or values), 3)}")
    if flags:
        marked = [[role if _parse_flag(cell) else None for cell in columns[name]] for name, role in flags.items()]
        rows = [set(row) - {None} for row in zip(*marked, strict=True)]
        # `test` may be a diagnostic test, and `is_valid` a quality check.
        if list(flags) in (["test"], ["valid"], ["is_valid"]) or any(len(row) > 1 for row in rows):
            problems.append(f"column {some(flags)} may give a split")
        else:
            unmarked: Role | None = "train" if "train" not in flags.values() else None
            unmarked = unmarked or ("test" if "test" not in flags.values() else None)
            splits[tuple(flags)] = [row.pop() if row else unmarked for row in rows]
    if len({tuple(split) for split in splits.values()}) > 1:
        return SplitColumns(problem=f"columns {some(name for names in splits for name in names)} give different splits")
    if splits:
        return SplitColumns(tuple(name for names in splits for name in names), next(iter(splits.values())))
    return SplitColumns(problem=problems[0] if problems else None)


def _compact(text: str) -> str:
    """Return the letters and digits of `text`, in lower case and without Latin accents."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", unaccented).casefold())


def _has_split_header(name: str, values: Collection[str]) -> bool:
    """Return whether the column `name` announces a split. `split_renal_function` has too many `values` for one."""
    return len(values) <= _MAX_SPLIT_VALUES and bool(_SPLIT_HEADER.fullmatch(_compact(name)))


def _get_flag_role(name: str, cells: Sequence[str]) -> Role | None:
    """Return the role that the column `name` marks, if its `cells` are boolean."""
    header = _FLAG_HEADER.fullmatch(_compact(name))
    if header is None or header[1] in ("tr", "ts", "trainval") or (role := parse_role(header[1])) is None:
        return None
    return role if _is_boolean(cells) else None


def _is_boolean(cells: Sequence[str]) -> bool:
    return {_parse_flag(cell) for cell in set(cells)} == {True, False}


def _parse_flag(cell: str) -> bool | None:
    return _FLAGS.get(cell.casefold().removesuffix(".0"))


def _has_repeats(cells: Sequence[str]) -> bool:
    keys = [normalize_identifier(cell) for cell in cells if not is_placeholder(cell)]
    return 1 < len(set(keys)) < len(keys)


def _resembles_subjects(name: str, cells: Sequence[str]) -> bool:
    """Return whether the `cells` of an unrecognized column `name` may identify subjects.

    They need not repeat, because `evaluate` compares them with the subjects of a run.
    """
    if _ATTRIBUTE.search(name):
        return False
    values = [cell.casefold() for cell in cells if not is_placeholder(cell)]
    distinct = set(values)
    is_identifier = bool(_ID_SUFFIX.search(name))
    if _SCOPE.search(name) and not _PERSON_WORD.search(name):
        is_record_number = all(re.search(r"\d{5}", value) for value in distinct)
        return is_identifier and is_record_number and len(distinct) >= 6 and len(distinct) ** 2 >= len(values)
    if is_identifier:
        return len(distinct) >= min(3, len(values))
    if any(_MEASUREMENT.fullmatch(value) or is_cohort(value) or len(value.split()) > 4 for value in distinct):
        return False
    if all(re.fullmatch(r"\d{1,18}(\.0)?", value) for value in distinct):
        numbers = {int(value.removesuffix(".0")) for value in distinct}
        is_code = min(numbers) > 2100 or any(re.match(r"0\d", value) for value in distinct)
        is_serial = min(numbers) <= 1 and max(numbers) <= 1.2 * len(numbers)
        is_contiguous = sum(1 for _ in groupby(values)) == len(distinct)
        is_dense = max(numbers) - min(numbers) < 1.2 * len(numbers)
        is_numbering = is_serial or (is_contiguous and (is_dense or name.endswith("id")))
        return (is_code and len(numbers) >= 5) or (is_numbering and is_grouped_like_subjects(values, 6))
    if all(re.search(r"\d", value) for value in distinct):
        return len(distinct) >= min(5, len(values))
    return is_grouped_like_subjects(values, 6)
