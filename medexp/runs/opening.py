"""Using a finished run, which may be someone else's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from medexp.config.composition import allow_own_code, override
from medexp.config.migration import migrate_targets
from medexp.config.targets import targets_in
from medexp.console import log
from medexp.errors import UserError, some
from medexp.runs.builtin_targets import BUILTIN_TARGETS
from medexp.runs.folder import RunFolder
from medexp.runs.planning import run_code_digest
from medexp.runs.user_code import verify_model_code
from medexp.task import Task, load_task

_CHANGEABLE = (
    *("output_dir", "trainer.accelerator", "trainer.precision", "trainer.cpu_kernels"),
    *("dataset.*spacing_mm", "dataset.*_unit"),
)
_PREPROCESSING_KEYS = ("dataset.window",)


Ensemble = Sequence[tuple[Task[Any, Any], RunFolder]]
"""One or more runs of one task."""


def open_ensemble(
    runs: Sequence[RunFolder], overrides: Sequence[str], trust: bool, reads_labels: bool = False
) -> Ensemble:
    if not runs:
        raise UserError("Give a run: the folder that `medexp train` printed last.")
    if twice := [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        raise UserError(f"{twice[0]} is given twice, so it would vote twice, and agree with itself.")
    members = [(open_task(run, overrides, trust, reads_labels), run) for run in runs]
    if len({type(task) for task, _ in members}) > 1:
        raise UserError("These runs are of different tasks, so they cannot be an ensemble.")
    return members


def caption_of(members: Ensemble) -> str:
    origins = [run.provenance() for _, run in members]
    trained = dict.fromkeys(f"{p.experiment} | trained on {p.data} | {p.budget} budget" for p in origins)
    return "; ".join(trained) + (f" | ensemble of {len(members)} runs" if len(members) > 1 else "")


def open_task(run: RunFolder, overrides: Sequence[str], trust: bool, reads_labels: bool = False) -> Task[Any, Any]:
    """The run's task. Overrides may say where and how to read, but never change what was trained."""
    for word in overrides:
        key = word.partition("=")[0].lstrip("+")
        if key.startswith(_PREPROCESSING_KEYS):
            raise UserError(f"{key} is preprocessing that {run.name} was trained with. To change it, train a new run.")
        of_labels = key.startswith("dataset.") or key == "split.subject"
        if not any(fnmatchcase(key, pattern) for pattern in _CHANGEABLE) and not (reads_labels and of_labels):
            allowed = ", ".join([*(("dataset.*", "split.subject") if reads_labels else ()), *_CHANGEABLE])
            raise UserError(f"{key} cannot be set for a finished run. These can: {allowed}.")
    run.verify_files()
    stored = migrate_targets(run.config())
    if trust:
        allow_own_code()
    elif untrusted := _find_untrusted_targets(stored):
        raise UserError(
            f"{run.name} would run code from outside medexp: {some(untrusted)}. If you trust it, give --trust."
        )
    trained = load_task(stored).config
    if run_code_digest(trained) != run.provenance().code_digest:
        verify_model_code(run, trained)
        log.warning(f"{run.name} was trained by other code than this, which may prepare images differently.")
    stored.get("trainer", {})["accelerator"] = "auto"
    # Keys such as spacing_mm describe the training directory, and apply to no other.
    directory_keys = {key: stored["dataset"].pop(key, None) for key in trained.dataset.of_one_folder}
    task = load_task(override(stored, overrides))
    if reads_labels and task.config.dataset.root == trained.dataset.root:
        stored["dataset"] |= {key: value for key, value in directory_keys.items() if value is not None}
        task = load_task(override(stored, overrides))
    return task


def _find_untrusted_targets(config: Mapping[str, Any]) -> list[str]:
    """Return the `_target_`s that opening a run of `config` would instantiate, and that are not on the allowlist."""
    untrusted = []
    for section, allowlist in BUILTIN_TARGETS.items():
        parent = config if section in ("task", "model") else config["dataset"]
        untrusted += [target for target in targets_in(parent.get(section)) if target not in allowlist]
    return untrusted
