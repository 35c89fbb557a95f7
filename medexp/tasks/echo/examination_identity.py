"""Whether files are of one examination. Results name the attribute that differs, never its value."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path

from medexp.data.images import decoding, folded, is_dicom

_IDENTIFIERS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "PatientAge"),
    *("AccessionNumber", "StudyID", "StageNumber", "StageName"),
)
"""The stages of a stress echocardiogram share a study, but not an EF."""
_EVENTS = ("Acquisition", "Study", "Series", "Content")
"""Each has a date and a time attribute."""
_KEYWORDS = (
    *_IDENTIFIERS,
    *(event + part for event in _EVENTS for part in ("Date", "Time")),
    *("AcquisitionDateTime", "StudyInstanceUID"),
)
_MAX_DURATION = timedelta(hours=2)
_MAX_STUDY_TIME_GAP = timedelta(minutes=5)
"""Between files with different StudyInstanceUIDs. A converter may stamp each file with the time of its conversion."""
_PLACEHOLDER_DATE = re.compile(r"0|1[0-8]|19[0-6]|19700101|20000101|9999")
"""What anonymizers write in place of a date."""
_EXAMINATION_LABEL = re.compile(
    r"(?<!\d)(?:19|20)\d\d(?:[-_./]?[01]\d(?:[-_./]?[0-3]\d)?)?(?!\d)"
    r"|(?<![a-z])(?:(?:visit|exam|study|session|ses|timepoint|tp)[-_ ]?\d+"
    r"|baseline|follow[-_ ]?up[-_ ]?\d*|(?:pre|post)(?:[-_ ]?op)?|rest|stress)(?![a-z])"
)


def find_header_conflict(paths: Iterable[Path]) -> str | None:
    """Return the DICOM attribute by which `paths` are of different examinations. Other formats have no attributes."""
    headers = [_read_attributes(path) for path in paths if is_dicom(path)]
    return next(filter(None, (_compare_headers(*pair) for pair in combinations(headers, 2))), None)


def has_directory_conflict(paths: Iterable[Path]) -> bool:
    """Whether the directories of relative `paths` name different dates or visits, as `2019/` and `2024/` do."""
    matches = (_EXAMINATION_LABEL.findall(folded(path.parent.as_posix())) for path in paths)
    labels = {frozenset(re.sub(r"[\W_]", "", label) for label in match) for match in matches}
    return any(first - second and second - first for first, second in combinations(labels, 2))


def _read_attributes(path: Path) -> dict[str, str]:
    """Return those of `_KEYWORDS` that have a value."""
    import pydicom

    import medexp.data.dicom  # noqa: F401 (silences pydicom's warnings, which quote header values)

    with decoding():
        header = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=list(_KEYWORDS))
        values = {key: str(header[key].value) for key in _KEYWORDS if key in header and not header[key].is_empty}
    if timestamp := re.match(r"(\d{8})(\d*)", values.get("AcquisitionDateTime", "")):
        values = {"AcquisitionDate": timestamp[1], "AcquisitionTime": timestamp[2]} | values
    return {key: text for key, value in values.items() if (text := value.strip(" ^\0").casefold())}


def _compare_headers(first: Mapping[str, str], second: Mapping[str, str]) -> str | None:
    def differs(keyword: str) -> bool:
        return keyword in first and keyword in second and first[keyword] != second[keyword]

    if keyword := next(filter(differs, _IDENTIFIERS), None):
        return keyword
    first_times, second_times = _parse_timestamps(first), _parse_timestamps(second)
    if not (first_times and second_times):
        # Anonymizers may give each file a new UID, but without a date nothing shows that this happened.
        return "StudyInstanceUID" if differs("StudyInstanceUID") else None
    shared_events = [(event, event) for event in first_times if event in second_times]
    for first_event, second_event in shared_events or [(next(iter(first_times)), next(iter(second_times)))]:
        first_time, second_time = first_times[first_event], second_times[second_event]
        if first_event == second_event == "Study" and differs("StudyInstanceUID"):
            max_gap = _MAX_STUDY_TIME_GAP
        else:
            max_gap = _MAX_DURATION
        has_times = first_time.time() != datetime.min.time() != second_time.time()
        if has_times and abs(first_time - second_time) <= max_gap:
            continue
        if first_time.date() != second_time.date():
            return f"{first_event}Date"
        if has_times:
            return f"{first_event}Time"
    return None


def _parse_timestamps(header: Mapping[str, str]) -> dict[str, datetime]:
    """Return the timestamp of each of `_EVENTS` that has a real date. A missing time counts as 00:00."""
    timestamps = {}
    for event in _EVENTS:
        date, time = (re.sub(r"\D", "", header.get(event + part, "")) for part in ("Date", "Time"))
        if _PLACEHOLDER_DATE.match(date):
            continue
        try:
            timestamp = datetime.strptime(date, "%Y%m%d")
        except ValueError:
            continue
        time = time.ljust(4, "0")
        timestamps[event] = timestamp + timedelta(hours=int(time[:2]), minutes=int(time[2:4]))
    return timestamps
