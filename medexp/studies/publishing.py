"""Produce a study's tables from its finished runs: as files that MLflow mirrors, or as DataFrames."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from medexp.errors import UserError, collect, refuse, some
from medexp.runs.parent import Parent
from medexp.runs.store import Store
from medexp.runs.tracker import Tracker
from medexp.studies.generated_files import REGENERATED_DIRECTORY
from medexp.studies.metric_validation import validate_metric_keys
from medexp.studies.plan import StudyPlan
from medexp.studies.planning import OpenedStudies, describe_other_variants
from medexp.studies.results import RecipeRecords, compute_table_results
from medexp.studies.table_formatting import FormattedTable
from medexp.studies.tables import build_csv_rows
from medexp.studies.versions import find_recipe_versions
from medexp.studies.writing import write_study


@dataclass(frozen=True)
class PublishedStudy:
    directory: Path
    tables: list[FormattedTable]
    """The formatted tables that were requested."""


PublishCallback = Callable[[PublishedStudy], object]
"""Called as soon as a study's files are written, which can be long before MLflow has mirrored them."""


@dataclass(frozen=True)
class PublishResult:
    directories: list[Path]
    errors: list[str]
    """Messages for `raise_publish_errors`."""


def publish_study(
    plan: StudyPlan,
    output_dir: Path,
    tracker: Tracker,
    table_names: Collection[str] | None = None,
    on_publish: PublishCallback | None = None,
    force: bool = False,
) -> list[str]:
    """Write the directory of `plan` and mirror it to MLflow. `force` also rewrites files that are up to date.

    All tables are written. `table_names` (by default all) selects those to validate and to pass to `on_publish`.
    Returns error messages instead of raising, so that the caller can publish its other studies first.
    """
    reported_versions = {key: recipe.reported for key, recipe in find_recipe_versions(plan, output_dir).items()}
    tables, outdated_files = write_study(plan, reported_versions, output_dir, force)
    directory = plan.get_directory(output_dir)
    if on_publish:
        requested_tables = [table for table in tables if table_names is None or table.name in table_names]
        on_publish(PublishedStudy(directory, requested_tables))
    for version in reported_versions.values():
        for _, run in version.finished_runs:
            tracker.follow(run)
    tracker.follow(Parent(directory))
    errors = [
        f"{path} was edited or added by hand, so it was not overwritten, and it is outdated. The current version is "
        f"{path.parent / REGENERATED_DIRECTORY / path.name}. Merge it into your file and delete it, or rename your "
        "file. Then run `medexp table` again."
        for path in outdated_files
    ]
    with collect(errors):
        validate_metric_keys(plan, reported_versions, table_names)
    return errors


def republish_studies(opened: OpenedStudies, on_publish: PublishCallback | None = None) -> PublishResult:
    """Rewrite the files of each of the `opened` studies that has a finished run. Nothing is trained."""
    plans, errors = select_plans_with_results(opened), []
    with Tracker(Store(opened.request.settings)) as tracker:
        for plan in plans:
            errors += publish_study(plan, opened.output_dir, tracker, on_publish=on_publish, force=True)
    return PublishResult([plan.get_directory(opened.output_dir) for plan in plans], errors)


def raise_publish_errors(errors: Sequence[str]) -> None:
    """Raise one `UserError` for all `errors`, if there are any."""
    refuse("The tables were written, with these errors", errors, limit=None)


def select_plans_with_results(opened: OpenedStudies) -> list[StudyPlan]:
    """Return the plans of the `opened` studies that have a finished run. Raises `UserError` if none has."""
    plans, output_dir = [study.plan for study in opened.studies], opened.output_dir
    selected_plans = [
        plan
        for plan in plans
        if any(recipe.reported.finished_runs for recipe in find_recipe_versions(plan, output_dir).values())
    ]
    if not selected_plans:
        raise UserError(
            f"No run of {some(f'{plan.name} ({plan.variant})' for plan in plans)} has finished in {output_dir}. "
            f"`medexp reproduce` trains them.{describe_other_variants(plans[0], output_dir)}"
        )
    return selected_plans


def compute_tables(
    plan: StudyPlan, output_dir: Path, table_names: Collection[str] | None = None
) -> dict[str, pd.DataFrame]:
    """Return the rows of the CSV file of each of `table_names` (by default all) in `plan`. Nothing is written."""
    records = {key: RecipeRecords(recipe.reported) for key, recipe in find_recipe_versions(plan, output_dir).items()}
    tables = [table for table in plan.tables if table_names is None or table.name in table_names]
    return {table.name: build_csv_rows(compute_table_results(table, records)) for table in tables}
