"""Reject a metric key that a study asks for and its runs do not have."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher, get_close_matches
from functools import cache

from medexp.config.groups import CONFIG_DIR
from medexp.launchers.jobs import make_unknown_metric_error
from medexp.studies.grid import iterate_grid_cells
from medexp.studies.loading import load_study
from medexp.studies.plan import StudyPlan
from medexp.studies.versions import RecipeVersion

_MIN_NAME_SIMILARITY, _MIN_WORD_SIMILARITY = 0.7, 0.5
_DATA_DEPENDENT_PART = re.compile(r"\d+|(?<=_)(mm|px)(?=\d?(_|$))")


def validate_metric_keys(
    plan: StudyPlan, versions: Mapping[str, RecipeVersion], tables: Collection[str] | None
) -> None:
    """Raise `UserError` if no finished run of a cell has its metric, unless the table is optional.

    In an optional table, raise it if the metric is misspelt. `versions` is by recipe. `tables=None` checks all.
    """
    keys_by_recipe = {
        recipe: {key for _, run in version.finished_runs for key in run.metrics()}
        for recipe, version in versions.items()
    }
    study_keys = set[str]().union(*keys_by_recipe.values())
    for table in plan.tables:
        for cell in table.cells if tables is None or table.name in tables else ():
            key, available_keys = cell.metric.key, keys_by_recipe[cell.recipe]
            if available_keys and key not in available_keys and (not table.optional or is_misspelt(key, study_keys)):
                role = key.partition("/")[0]
                same_role_keys = sorted(name for name in available_keys if name.startswith(f"{role}/"))
                raise make_unknown_metric_error(key, same_role_keys or sorted(available_keys))


def is_misspelt(key: str, available_keys: Iterable[str]) -> bool:
    """Return whether `key` is a misspelling of a known metric, and not one that other data or models give.

    Known are `available_keys` and the metrics of the shipped studies, on any split, in any unit, with any number.
    """
    name = _normalize_key(key)
    known_names = {*map(_normalize_key, available_keys), *map(_normalize_key, load_shipped_metric_keys())}
    if name in known_names:
        return False
    words = set(name.casefold().split("_"))
    if any(words <= set(known_name.casefold().split("_")) for known_name in known_names):
        return True  # a known name in another word order or letter case, or with a word missing
    matches = get_close_matches(name.casefold(), known_names, len(known_names), _MIN_NAME_SIMILARITY)
    return any(not _differs_in_whole_word(name.casefold(), match) for match in matches)


@cache
def load_shipped_metric_keys() -> frozenset[str]:
    studies = map(load_study, (CONFIG_DIR / "study").glob("*.yaml"))
    return frozenset(
        metric.key for study in studies for cell in iterate_grid_cells(study) for metric in cell.metrics.values()
    )


def _normalize_key(key: str) -> str:
    return _DATA_DEPENDENT_PART.sub("0", key.partition("/")[2])


def _differs_in_whole_word(name: str, other_name: str) -> bool:
    """Return whether the names differ like `dice_left_kidney` and `dice_right_kidney`, which are both plausible."""
    words, other_words = name.split("_"), other_name.split("_")
    return len(words) == len(other_words) and any(
        SequenceMatcher(a=word, b=other_word).ratio() < _MIN_WORD_SIMILARITY
        for word, other_word in zip(words, other_words, strict=True)
    )
