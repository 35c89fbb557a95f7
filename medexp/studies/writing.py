"""Write a study's directory: its tables in each format, the report, and the summary for MLflow."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from medexp.console import log
from medexp.files import digest, locked, remove_drafts
from medexp.runs.parent import Parent, Summary
from medexp.runs.tables import write_table
from medexp.studies.generated_files import OutputManifest, write_generated_files
from medexp.studies.latex import find_unsupported_characters, render_latex
from medexp.studies.plan import StudyPlan
from medexp.studies.redaction import Redactor, is_unlisted_note, select_public_notes
from medexp.studies.results import (
    CellResult,
    RecipeRecords,
    add_precision_notes,
    compute_table_results,
    join_precisions,
)
from medexp.studies.table_formatting import FormattedTable, format_table
from medexp.studies.tables import build_csv_rows, render_markdown
from medexp.studies.versions import RecipeVersion


def write_study(
    plan: StudyPlan, versions: Mapping[str, RecipeVersion], output_dir: Path, force: bool = False
) -> tuple[list[FormattedTable], list[Path]]:
    """Write the tables of `plan` from `versions`, by recipe key. Unless `force`, up-to-date files are not rewritten.

    Returns the formatted tables, and the files that a user edited and that are now outdated.
    """
    directory = plan.get_directory(output_dir)
    plan.save(output_dir)
    with locked(directory / ".lock"):
        previous, inputs = OutputManifest.load(directory), _hash_inputs(plan, versions)
        if not force and previous.inputs == inputs and all((directory / name).exists() for name in previous.files):
            return previous.sheets, []
        from medexp.studies.report import render_report  # Matplotlib is slow to import

        redactor = Redactor.from_plan(plan)
        public_plan = redactor.redact_plan(plan)
        records = {
            key: RecipeRecords(replace(version, recipe=public_plan.recipes[key])) for key, version in versions.items()
        }
        results = {table.name: compute_table_results(table, records) for table in public_plan.tables}
        for table in public_plan.tables:
            add_precision_notes(table, results[table.name])
        tables = [format_table(public_plan, table, results[table.name]) for table in public_plan.tables]
        contents = {name: data for table in tables for name, data in _render_table(table, results[table.name]).items()}
        contents["report.html"] = render_report(public_plan, tables, results, records, redactor).encode()

        remove_drafts(directory)
        manifest, outdated_names = write_generated_files(directory, contents, previous)
        parent = Parent(directory)
        parent.write(_build_summary(plan, parent.get_key(), results, records, manifest.files, inputs))
        manifest.inputs, manifest.sheets = "" if outdated_names else inputs, tables
        manifest.save(directory)
    _log_withheld_text(redactor, records)
    return tables, [directory / name for name in outdated_names]


def _render_table(table: FormattedTable, results: Sequence[CellResult]) -> dict[str, bytes]:
    """Return the content of each of the table's files, by name."""
    tex = render_latex(table)
    if characters := find_unsupported_characters(tex):
        log.warning(f"{table.name}.tex needs XeLaTeX or LuaLaTeX, with a font that has {characters[:20]}.")
    with TemporaryDirectory() as directory:
        write_table(csv_file := Path(directory, "table.csv"), build_csv_rows(results))
        contents = {"md": render_markdown(table).encode(), "tex": tex.encode(), "csv": csv_file.read_bytes()}
    return {f"{table.name}.{suffix}": content for suffix, content in contents.items()}


def _log_withheld_text(redactor: Redactor, records: Mapping[str, RecipeRecords]) -> None:
    """Show on the terminal what the files omit."""
    for value, placeholder in redactor.placeholders.items():
        log.info(f"In the tables and the report, {placeholder} stands for {value}.")
    for note in dict.fromkeys(note for recipe in records.values() for note in recipe.notes if is_unlisted_note(note)):
        log.warning(f"Not in the tables, because it may name a case: {note}")


def _hash_inputs(plan: StudyPlan, versions: Mapping[str, RecipeVersion]) -> str:
    """Return a digest of what the files are generated from: `plan`, the runs of `versions`, and this package."""

    def get_signature(file: Path) -> list[object]:
        file_stat = file.stat()
        return [file.parent.name, file.name, file_stat.st_mtime_ns, file_stat.st_size]

    # All visible files of a run, so that an altered one is read again and fails its checksum.
    run_signatures = []
    for version in versions.values():
        files = [file for _, run in version.finished_runs for file in sorted(run.path.glob("[!.]*.*"))]
        run_signatures.append([version.is_stale, list(map(get_signature, files))])
    code_signatures = [get_signature(file) for file in sorted(Path(__file__).parent.glob("*.*"))]
    return digest([json.loads(plan.model_dump_json(exclude={"file", "import_path"})), run_signatures, code_signatures])


def _build_mlflow_metrics(plan: StudyPlan, results: Mapping[str, Sequence[CellResult]]) -> dict[str, float]:
    """Return the numbers of each cell as MLflow metrics, named by the labels in `plan`."""
    metrics: dict[str, float] = {}
    for table in plan.tables:
        for cell, row in zip(table.cells, build_csv_rows(results[table.name]).to_dict("records"), strict=True):
            path = "/".join(filter(None, [table.name, cell.row, cell.column, cell.metric.key]))
            if f"{path}/n" in metrics:  # the same metric under another heading
                path += f"/{cell.heading}"
            values = {key: row[key] for key in ("mean", "ci_low", "ci_high", "n", "p_holm")}
            if "+" in row["precision"]:
                values["mixed_precision"] = 1
            metrics |= {f"{path}/{key}": value for key, value in values.items() if pd.notna(value)}
    return metrics


def _build_summary(
    plan: StudyPlan,
    key: str,
    results: Mapping[str, Sequence[CellResult]],
    records: Mapping[str, RecipeRecords],
    files: list[str],
    inputs: str,
) -> Summary:
    recipes = plan.recipes.values()
    experiments = {recipe.experiment for recipe in recipes}
    budget = "+".join(dict.fromkeys(recipe.budget for recipe in recipes))
    data = "phantom" if all(recipe.data.phantom for recipe in recipes) else "own data"
    precision = join_precisions(
        provenance.precision for recipe in records.values() for provenance in recipe.provenances
    )
    notes = " ".join(select_public_notes(note for recipe in records.values() for note in recipe.notes))
    tags = {"study": plan.name, "budget": budget, "data": data, "precision": precision, "data_notes": notes}
    return Summary(
        name=f"{plan.name} ({data}, {budget}, {key[:6]})",
        experiment=experiments.pop() if len(experiments) == 1 else plan.name,
        key=key,
        tags=tags | {"medexp.inputs": inputs},
        metrics=_build_mlflow_metrics(Redactor.from_plan(plan).redact_plan(plan), results),
        public_metrics=_build_mlflow_metrics(Redactor.from_plan(plan, is_strict=True).redact_plan(plan), results),
        runs=[run.name for recipe in records.values() for run in recipe.runs],
        files=files,
    )
