"""Scoring a finished run, or an ensemble, on other labelled data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from medexp.config.differences import differences
from medexp.config.schema import RunConfig
from medexp.data.cases import Case
from medexp.data.input_guard import guard_inputs
from medexp.data.splits import Assignment
from medexp.data.subjects import check_ambiguities, own_subjects, subjects_of
from medexp.errors import UserError, refuse, some
from medexp.files import digest, write_json, write_text
from medexp.generated import regenerate_directory
from medexp.runs.folder import RunFolder
from medexp.runs.opening import Ensemble, caption_of
from medexp.runs.overlap import reject_overlap
from medexp.runs.planning import read_data, run_code_digest
from medexp.runs.provenance import FORMAT_VERSION
from medexp.runs.runner import record_scores
from medexp.task import load_task

_LOCATION_KEYS = ("dataset.root", "dataset.images", "trainer.accelerator")


@dataclass(frozen=True)
class Evaluation:
    folder: Path
    caption: str
    metrics: dict[str, float]
    notes: list[str]


def evaluate(members: Ensemble, only_test: bool, other_people: bool) -> Evaluation:
    """Score every case of `dataset.root` as a test case, or only those that are marked as such."""
    (task, first), runs = members[0], [run for _, run in members]
    config = task.config
    if config.dataset.root is None and not (only_test and first.provenance().data.phantom):
        raise UserError(
            "Give dataset.root=DIR: the labelled data to score on. --only-test takes a phantom's test cases."
        )
    readings = [one.config.dataset.model_dump(exclude={"phantom", "window"}) for one, _ in members]
    if differing := [f"dataset.{key}" for key in readings[0] if any(one[key] != readings[0][key] for one in readings)]:
        raise UserError(f"These runs read labels differently, in {some(differing)}. Give one value for all of them.")
    dataset, data = read_data(task, for_training=False)
    refuse(f"The data in {config.dataset.root} cannot be used", dataset.problems)
    if only_test:
        dataset = replace(dataset, cases=_test_cases(dataset.cases, runs))
    subjects = subjects_of(dataset.cases, config.split) or own_subjects(dataset.cases)
    check_ambiguities(dataset.cases, subjects, config.split)
    notes = list(dataset.notes)
    for member, run in members:
        notes += reject_overlap(dataset.cases, subjects, run, config.output_dir, other_people)
        if run_code_digest(member.config) != run.provenance().code_digest:
            notes.append(f"{run.name} is stale: it was trained by other code than that which scored it.")
    notes = list(dict.fromkeys(notes))
    overrides = _find_overrides(config, first)

    caption = f"{caption_of(members) if len(runs) > 1 else first.provenance().caption()} | scored on {data}"
    if overrides:
        caption += " with " + ", ".join(f"{key}={value}" for key, value in overrides.items())
    assignments = {
        c.name: Assignment(c.name, subjects[c.name], None, "test", c.digest, c.patient) for c in dataset.cases
    }
    models = [[run.name, one.config.decisive(), run_code_digest(one.config)] for one, run in members]
    name = first.name + (f"-and-{len(runs) - 1}-more" if len(runs) > 1 else "")
    folder = config.output_dir / "evaluations" / f"{name}-on-{digest([dataset.fingerprint(), models])[:12]}"
    with regenerate_directory(folder) as draft, guard_inputs(dataset.input_stamps):
        rows = task.score(dataset.cases, [(one.config, run) for one, run in members], draft)
        metrics = record_scores(task, dataset, rows, assignments, draft, caption)
        origins = {run.name: run.provenance().model_dump(include={"budget", "data"}) for run in runs}
        record = {"runs": origins, "scored_on": data.model_dump(), "overrides": overrides, "notes": notes}
        write_json(draft / "evaluation.json", {"format_version": FORMAT_VERSION, **record})
        write_text(draft / "config.yaml", yaml.safe_dump(config.recorded(), sort_keys=False, allow_unicode=True))
        write_json(draft / "metrics.json", metrics)
    return Evaluation(folder, caption, metrics, notes)


def _find_overrides(config: RunConfig, run: RunFolder) -> dict[str, str]:
    """Return the keys of `config` that are neither as `run` was trained with nor reset, except paths and the device."""
    trained = run.config()
    dataset_keys = {key: value for key, value in trained["dataset"].items() if key not in config.dataset.of_one_folder}
    references = [load_task(raw).config.recorded() for raw in (trained, trained | {"dataset": dataset_keys})]
    return {
        key: value
        for key, (*reference_values, value) in differences([*references, config.recorded()]).items()
        if value and value not in reference_values and key not in _LOCATION_KEYS
    }


def _test_cases(cases: list[Case], runs: Sequence[RunFolder]) -> list[Case]:
    """Those that the data marks, or else those that the runs kept for testing, which must be the same in all."""
    if marked := [case for case in cases if case.given_split == "test"]:
        return marked
    tables = (run.read_split() for run in runs)
    kept = [set(table["digest"][(table["split"] == "test") & table["fold"].isna()]) for table in tables]
    if any(one != kept[0] for one in kept):
        raise UserError("These runs differ in their test cases, and so have seen each other's. Use one split.seed.")
    if not kept[0]:
        raise UserError("The run's model was fitted or selected on all its cases. split.test_fraction holds some out.")
    if not (found := [case for case in cases if case.digest in kept[0]]):
        raise UserError("--only-test needs test cases, but the data marks none, and has none of the run's own.")
    if lacking := len(kept[0] - {case.digest for case in found}):
        raise UserError(
            f"The data lacks {lacking} of the run's {len(kept[0])} test cases, or their images have changed."
        )
    return found
