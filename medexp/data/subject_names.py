"""Inference of subjects from file names, such as `patient001` from `patient001_frame12`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from medexp.data.identifiers import QUALIFIERS, is_cohort, normalize_identifier, strip_roboflow_hashes
from medexp.data.images import stem

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
_PERSON_WORDS = r"patient|pat|pt|subject|subj|sub|participant|volunteer|person|proband|paciente|환자|患者"
# The word must start a token: `toothfairy2p_001` has no `p_001`.
_PERSON = re.compile(
    rf"{_START}(?:(?:{_PERSON_WORDS})[-_ ]?\d+(?=[a-z]?{_END})|sub-[a-z0-9]*\d[a-z0-9]*|brats-[a-z]+-\d{{5}}{_END})"
)
_QUALIFIER = re.compile(
    rf"{_START}(?:{QUALIFIERS}){_END}"
    rf"|(?<=\d)[-_ ]?(?:{QUALIFIERS}|[lr]|[lr]t|o[ds]|[lr]?(?:cc|mlo)|ap|pa|lat){_END}"
)
_BARE_FRAME = re.compile(rf"{_START}(?:frame|slice)[-_ ]?\d+{_END}")
_DATE = re.compile(r"(?<!\d)(?:19|20)\d\d(?:[-_.]?(?:0[1-9]|1[0-2])[-_.]?[0-3]\d)(?!\d)")
_TOKEN = re.compile(r"(?:[^\W_]|(?<=\d)\.(?=\d))+")
_MIN_GROUPS, _MANY_GROUPS = 3, 5


@dataclass(frozen=True)
class NameGroups:
    """The parts that file names share, by file name."""

    subjects: dict[str, str]
    """Parts that evidently belong to one subject. Empty if no two names share one."""
    candidates: dict[str, str]
    """Parts that may belong to one subject, or to something else such as a site."""
    is_complete: bool
    """Every name states its subject, with a word such as `patient`."""


class _ParsedName(NamedTuple):
    directory: str
    """The directories above `rest`, without those such as `ED` or `left`."""
    rest: str
    """The path from the part that has the subject; by default, the file's stem."""
    subject: str | None
    is_person: bool


@lru_cache(maxsize=1)
def group_names(names: frozenset[str]) -> NameGroups:
    """Group `names`, which are paths or nnU-Net case names, by the subject that they show."""
    parsed = {name: _parse_name(name) for name in names}
    subjects = _keep_shared({name: item.subject for name, item in parsed.items() if item.subject})
    others = {name: item.rest for name, item in parsed.items() if name not in subjects}
    candidates, is_evident = _group_by_prefix(others)
    if is_evident:
        subjects, candidates = subjects | candidates, {}

    # Numbering may restart in each directory, so that `train/case_1` is not `test/case_1`.
    if len({item[:2] for item in parsed.values()}) > len({item.rest for item in parsed.values()}):
        candidates = {name: subject for name, subject in subjects.items() if parsed[name].is_person}
        subjects = _keep_shared({name: f"{parsed[name].directory}/{subject}" for name, subject in subjects.items()})
    frames = {name: _BARE_FRAME.sub("*", stem(name)) for name, rest in others.items() if _BARE_FRAME.search(rest)}
    directories = {name: parsed[name].directory for name in others if name not in subjects}
    if not is_grouped_like_subjects(directories.values(), _MANY_GROUPS + 1):
        directories = {}
    is_complete = bool(subjects) and not candidates and all(item.is_person for item in parsed.values())
    return NameGroups(subjects, candidates or _keep_shared(frames) or directories, is_complete)


def find_person_in_name(name: str) -> str | None:
    """Return the person that the path `name` states, as `patient001` for `patient001_frame12.png`."""
    parsed = _parse_name(name)
    return parsed.subject if parsed.is_person else None


def _parse_name(name: str) -> _ParsedName:
    """Find the subject that the path `name` states by a word such as `patient`, or by a side, phase or visit."""
    parts = strip_roboflow_hashes(stem(name)).split("/")
    index, subject, is_person = len(parts) - 1, None, False
    if persons := [(index, match) for index, part in enumerate(parts) if (match := _PERSON.search(part))]:
        index, match = persons[0]
        subject, is_person = _remove_qualifiers(parts[index][: match.end()]), True
    elif _QUALIFIER.search(parts[-1]):
        remainder = _remove_qualifiers(parts[-1])
        if re.search(r"\d", remainder) and not is_cohort(remainder):
            subject, is_person = remainder, bool(re.fullmatch(r"(?:p|case)[-_ ]?\d+", remainder))
    directory = "/".join(filter(_remove_qualifiers, parts[:index]))
    return _ParsedName(directory, "/".join(parts[index:]), subject, is_person)


def is_grouped_like_subjects(values: Collection[str], min_groups: int) -> bool:
    """Return whether `values`, one for each image, form at least `min_groups` groups, more than a group has images."""
    group_count = len(set(values))
    return min_groups <= group_count < len(values) <= group_count**2


def _remove_qualifiers(text: str) -> str:
    return re.sub(r"([-_ ])[-_ ]+", r"\1", _QUALIFIER.sub("", text)).strip("-_ ")


def _keep_shared(parts: dict[str, str]) -> dict[str, str]:
    """Return `parts` if any two names have the same part, and else nothing."""
    keys = {normalize_identifier(part) for part in parts.values()}
    return parts if len(keys) < len(parts) else {}


def _group_by_prefix(stems: dict[str, str]) -> tuple[dict[str, str], bool]:
    """Group `stems` by their text up to the first number that varies, and tell whether those are evidently subjects.

    A number with fewer than three values, as in `toothfairy2f_001` or `t1_001`, is part of the data set's name.
    """
    prefixes = {name: _list_numbered_prefixes(text) for name, text in stems.items()}
    for depth in range(max(map(len, prefixes.values()), default=0)):
        groups = {name: own[depth] for name, own in prefixes.items() if depth < len(own)}
        numbers = {tuple(re.findall(r"\d+", prefix)) for prefix in groups.values()}
        if len(numbers) < _MIN_GROUPS:
            continue
        suffixes = defaultdict(set)
        for name, prefix in groups.items():
            suffixes[prefix].add(stems[name].removeprefix(prefix))
        if shared := [own for own in suffixes.values() if len(own) > 1]:
            # `_arterial` and `_t2` describe an image, but `_001` and `_002` may number the subjects of a site.
            return groups, not any(re.search(r"(?<![-_ ]t)\d", suffix) for own in shared for suffix in own)
        break
    return _group_by_word(stems) or _group_by_letter_suffix(stems), False


def _list_numbered_prefixes(text: str) -> list[str]:
    """Return each prefix of `text` that ends with a token that has a digit and is not a date or a cohort."""
    tokens = list(_TOKEN.finditer(_DATE.sub(lambda date: "-" * len(date[0]), text)))
    prefixes = []
    for index, token in enumerate(tokens):
        with_previous = text[tokens[max(index - 1, 0)].start() : token.end()]
        # The short number in `site_1_001` is a cohort's, and the long one in `train_001_2` is not.
        is_collection = is_cohort(token[0]) or (is_cohort(with_previous) and len(token[0]) < 3)
        if re.search(r"\d", token[0]) and not is_collection:
            prefixes.append(text[: token.end()])
    return prefixes


def _group_by_letter_suffix(stems: dict[str, str]) -> dict[str, str]:
    """Group names like `001a` and `001b`, or `p1t1` and `p1t2`, if several numbers have more than one such suffix."""
    matches = {name: re.fullmatch(r"(\D*\d+)[-_ ]?[a-z]\d?", text) for name, text in stems.items()}
    prefixes = {name: match[1] for name, match in matches.items() if match}
    stem_counts = Counter(prefix for prefix, _ in {(prefix, stems[name]) for name, prefix in prefixes.items()})
    return prefixes if sum(count > 1 for count in stem_counts.values()) >= _MIN_GROUPS else {}


def _group_by_word(stems: dict[str, str]) -> dict[str, str]:
    """Group names like `kim_1`, `kim_2` and `lee_1`, or `kim_left` and `kim_right`, if they have many such words."""
    pattern = re.compile(rf"(\D+?)[-_ ]*(\d+|{_START}(?:{QUALIFIERS}))")
    matches = {name: match for name, text in stems.items() if (match := pattern.fullmatch(text))}
    words = {name: match[1] for name, match in matches.items()}
    restarts = max(Counter(match[2] for match in matches.values()).values(), default=0) >= _MIN_GROUPS
    return words if restarts and is_grouped_like_subjects(words.values(), _MANY_GROUPS) else {}
