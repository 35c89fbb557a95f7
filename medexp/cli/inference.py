"""The commands that use finished runs: `medexp predict`, `medexp evaluate` and `medexp export`."""

import re
from argparse import Namespace
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from medexp.cli.summary import format_count, print_metrics, print_notes
from medexp.config.composition import allow_own_code, settings
from medexp.console import log
from medexp.errors import UserError
from medexp.runs.evaluation import evaluate
from medexp.runs.export import export
from medexp.runs.folder import find_run, is_run
from medexp.runs.opening import open_ensemble, open_task
from medexp.runs.prediction import predict


def run_predict(arguments: Namespace) -> int:
    if arguments.config_dir:
        allow_own_code(arguments.config_dir)
    overrides = [text for text in arguments.positionals if re.match(r"[\w.+]+=", text) and not Path(text).exists()]
    paths = [text for text in arguments.positionals if text not in overrides]
    output_dir = _get_output_dir(overrides)
    # The first argument is always a run, and the last is always an input.
    run_references = [*paths[:1], *takewhile(_is_run_reference, paths[1:-1])]
    runs = [find_run(reference, output_dir) for reference in run_references]
    inputs = [Path(path) for path in paths[len(runs) :]]
    if not inputs or is_run(inputs[-1]):
        raise UserError("Give the images after the run: medexp predict RUN INPUT... --out DIR.")

    ensemble = open_ensemble(runs, overrides, arguments.trust)
    result = predict(ensemble, inputs, arguments.out.resolve(), arguments.overwrite)
    log.info(f"Applied {result.caption} to {format_count(result.files, 'file')}.")
    if any(run.provenance().data.phantom for run in runs):
        log.warning("Note: a model that was trained on a phantom is not reliable on real images.")
    for problem in result.problems:
        log.warning(f"Failed: {problem}")
    print(result.directory)
    return 1 if result.problems else 0


def run_evaluate(arguments: Namespace) -> int:
    if arguments.config_dir:
        allow_own_code(arguments.config_dir)
    overrides = [text for text in arguments.positionals if "=" in text and not is_run(Path(text))]
    output_dir = _get_output_dir(overrides)
    runs = [find_run(text, output_dir) for text in arguments.positionals if text not in overrides]
    ensemble = open_ensemble(runs, overrides, arguments.trust, reads_labels=True)
    result = evaluate(ensemble, arguments.only_test, arguments.other_people)
    task, _ = ensemble[0]
    print_metrics(task, result.metrics, result.caption)
    print_notes(result.notes)
    print(result.folder)
    return 0


def run_export(arguments: Namespace) -> int:
    if arguments.config_dir:
        allow_own_code(arguments.config_dir)
    overrides = list(arguments.positionals)
    if any("=" not in override for override in overrides):
        raise UserError("A model is exported from one run. Export each run of an ensemble separately.")
    output_dir = _get_output_dir(overrides)
    run = find_run(arguments.run, output_dir)
    if "trainer" in run.config():
        overrides.append("trainer.accelerator=cpu")
    task = open_task(run, overrides, arguments.trust)
    export_directory = arguments.out.resolve() if arguments.out else output_dir / "exports" / run.name
    result = export(task, run, export_directory)
    log.info(f"Exported {result.caption}. onnxruntime agrees to {result.difference:.1e} of the largest output.")
    print(export_directory)
    return 0


def _get_output_dir(overrides: Sequence[str]) -> Path:
    return settings(override for override in overrides if override.startswith("output_dir=")).output_dir


def _is_run_reference(text: str) -> bool:
    """Return whether `text` is a run's directory, or a bare name that is no file, and so is part of a run's name."""
    path = Path(text)
    return is_run(path) or (text == path.name and not path.exists())
