"""`plan.json`: a study's cells and their runs. Tables and status are computed from it without reading the data.

The field names are the stored format, so renaming one requires a migration.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from medexp.config.migration import migrate_study_metric, migrate_target
from medexp.config.schema import Name
from medexp.errors import UserError
from medexp.files import write_text
from medexp.launchers.planner import Source
from medexp.runs.folder import RunFolder
from medexp.runs.provenance import Data
from medexp.studies.schema import MetricConfig

FORMAT_VERSION = 2


class PlannedRun(BaseModel):
    fold: int
    seed: int
    run: str
    """The run's name under the code digest at planning time."""

    def get_directory(self, output_dir: Path) -> RunFolder:
        return RunFolder(output_dir / "runs" / self.run)


class RecipePlan(BaseModel):
    """A config without its fold and seed. Cells with the same recipe share its runs."""

    label: str
    overrides: list[str]
    experiment: str
    budget: str
    data: Data
    split: str
    """A description of the split, for captions."""
    resplit: bool
    """Whether its runs use different splits, as with `split.seed=${seed}`."""
    computing: list[str]
    """The modules and `_target_`s that its code digest covers."""
    repeats: list[PlannedRun]

    @property
    def data_label(self) -> str:
        """The data's name and fingerprint. The name alone is ambiguous, for example after labels are corrected."""
        return str(self.data) if self.data.phantom else f"{self.data.name} #{self.data.fingerprint[:6]}"

    def get_run_label(self, planned_run: PlannedRun) -> str:
        label = f"{self.label}, fold {planned_run.fold}"
        if any(other.seed for other in self.repeats):
            label += f", seed {planned_run.seed}"
        return label


class CellPlan(BaseModel):
    """One number of a table: a metric of a recipe."""

    row: str
    column: str
    heading: str
    metric: MetricConfig
    recipe: str
    published: str | None


class TablePlan(BaseModel):
    name: Name
    title: str
    note: str
    overrides: list[str]
    """The overrides of the budget, the study and the command that apply to all of its cells."""
    baseline: str | None
    optional: bool
    columns: list[str]
    cells: list[CellPlan]

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(cell.row for cell in self.cells))


class StudyPlan(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    variant: str
    """The name of its directory: the data, the budget, and a hash of the data fingerprints and other overrides."""
    title: str
    source: str
    file: Path
    import_path: list[Path]
    tables: list[TablePlan]
    recipes: dict[str, RecipePlan]
    sources: list[Source]

    def get_directory(self, output_dir: Path) -> Path:
        return output_dir / "studies" / self.name / self.variant

    def save(self, output_dir: Path) -> None:
        write_text(self.get_directory(output_dir) / "plan.json", self.model_dump_json(indent=1))

    def load_stored_plan(self, output_dir: Path) -> "StudyPlan | None":
        """Return the plan that is saved in this plan's directory in `output_dir`, or `None` if none can be loaded."""
        with suppress(OSError, UserError):
            return StudyPlan.load(self.get_directory(output_dir))
        return None

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            plan = cls.model_validate_json((directory / "plan.json").read_bytes())
        except ValidationError:
            raise UserError(f"{directory / 'plan.json'} is damaged. `medexp reproduce` writes it again.") from None
        if plan.format_version > FORMAT_VERSION:
            raise UserError(f"{directory} was written by a newer medexp. Upgrade to open it.")
        for recipe in plan.recipes.values():
            recipe.computing = sorted(map(migrate_target, recipe.computing))
        if plan.format_version == 1:
            for cell in (cell for table in plan.tables for cell in table.cells):
                key = migrate_study_metric(cell.metric.key, plan.recipes[cell.recipe].computing)
                cell.metric = cell.metric.model_copy(update={"key": key})
            plan.format_version = FORMAT_VERSION
        return plan


def iterate_stored_plans(output_dir: Path, name: str | None = None) -> Iterator[StudyPlan]:
    """Yield the valid plans in `output_dir`, most recent first. `name` restricts them to one study."""
    files = [file for file in (output_dir / "studies").glob("*/*/plan.json") if name in (None, file.parts[-3])]
    for file in sorted(files, key=lambda file: -file.stat().st_mtime):
        with suppress(UserError):
            yield StudyPlan.load(file.parent)
