"""The `medexp` command. A subcommand's module is imported only when it runs, so that `--help` is instant."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

from medexp.errors import Unfinished, UserError, describe, is_out_of_memory
from medexp.runs.credentials import mask_arguments

_Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_DESCRIPTION = """\
Config-driven experiments for medical imaging. For research, not for diagnosis.

Start with `medexp train +experiment=ddh_xray`, which needs no data. Messages go to stderr;
the last line of stdout is the directory that a command wrote."""


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "medexp", description=_DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train one run, or with -m a sweep")
    _add_study_commands(commands)
    _add_run_commands(commands)
    _add_data_commands(commands)
    _add_maintenance_commands(commands)
    return parser


def _add_study_commands(commands: _Subparsers) -> None:
    summary, example = "train a study's missing runs, and write its tables", "reproduce ddh data.xray.root=my_xrays"
    reproduce = _add_command(commands, "reproduce", "reproduce:run_reproduce", summary, example)
    _add_study_arguments(reproduce)
    reproduce.add_argument("--dry-run", action="store_true", help="validate every cell and show the plan")
    reproduce.add_argument("--only", action="append", default=[], metavar="NAME", help="a table, row or column")
    reproduce.add_argument("--detach", action="store_true", help="return once the runs are launched")
    stale_flags = reproduce.add_mutually_exclusive_group()
    for policy, help_text in [
        ("retrain", "retrain the runs that another version of the code trained"),
        ("keep", "use the runs that another version of the code trained, marked as stale"),
    ]:
        stale_flags.add_argument(
            f"--{policy}-stale", dest="stale_policy", action="store_const", const=policy, help=help_text
        )
    reproduce.set_defaults(stale_policy="reject")

    summary = "show which runs are finished, running, queued, interrupted, failed or missing"
    status = _add_command(commands, "status", "status:run_status", summary, "status ddh budget=smoke")
    status.add_argument("positionals", nargs="*", metavar="STUDY KEY=VALUE", help="as for reproduce; default: all runs")
    _add_config_dir_argument(status)

    summary, example = "write a study's tables and report again", "table ddh budget=smoke"
    _add_study_arguments(_add_command(commands, "table", "reproduce:run_table", summary, example))


def _add_run_commands(commands: _Subparsers) -> None:
    run_help = "a run's directory, or a unique part of its name"

    summary = "show how runs differ, with a paired test on their common cases"
    compare = _add_command(commands, "compare", "compare:run_compare", summary, "compare outputs/runs/A outputs/runs/B")
    compare.add_argument("positionals", nargs="+", metavar="RUN", help=run_help)
    compare.add_argument("--metric", action="append", default=[], metavar="NAME", help="default: the headline metrics")

    summary, example = "apply a run to images", "predict outputs/runs/RUN scans/ --out results"
    predict = _add_command(commands, "predict", "inference:run_predict", summary, example)
    help_text = "runs (several form an ensemble), then files or directories"
    predict.add_argument("positionals", nargs="+", metavar="RUN INPUT", help=help_text)
    predict.add_argument("--out", type=Path, required=True, metavar="DIR", help="for measurements and overlays")
    predict.add_argument("--overwrite", action="store_true", help="replace other predictions in that directory")
    _add_user_code_arguments(predict)

    summary, example = "score a run on other labelled data", "evaluate outputs/runs/RUN dataset.root=other_site"
    evaluate = _add_command(commands, "evaluate", "inference:run_evaluate", summary, example)
    help_text = "runs (several form an ensemble), then dataset.root=DIR and other dataset keys"
    evaluate.add_argument("positionals", nargs="+", metavar="RUN KEY=VALUE", help=help_text)
    help_text = "score only the test split, as the data defines it or else as the runs do"
    evaluate.add_argument("--only-test", action="store_true", help=help_text)
    help_text = "subject names and PatientIDs that equal those of the training data are of different people"
    evaluate.add_argument("--other-people", action="store_true", help=help_text)
    _add_user_code_arguments(evaluate)

    summary = "write a run's network as ONNX, with a description of its preprocessing"
    export = _add_command(commands, "export", "inference:run_export", summary, "export outputs/runs/RUN --out my_model")
    export.add_argument("run", metavar="RUN", help=run_help)
    export.add_argument("positionals", nargs="*", metavar="KEY=VALUE", help="output_dir")
    export.add_argument("--out", type=Path, metavar="DIR", help="default: outputs/exports/RUN")
    _add_user_code_arguments(export)


def _add_data_commands(commands: _Subparsers) -> None:
    data = commands.add_parser("data", help="check a data set, or write a phantom as files")
    data_commands = data.add_subparsers(title="commands", metavar="COMMAND", required=True)

    summary = "list every problem in a data set, and draw its labels"
    example = "data check +experiment=ddh_xray dataset.root=my_xrays"
    check = _add_command(data_commands, "check", "data:run_check", summary, example)

    summary = "write the phantom as files, as a template for your own data"
    example = "data phantom +experiment=ddh_xray --out example"
    phantom = _add_command(data_commands, "phantom", "data:run_phantom", summary, example)
    phantom.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")

    for command in (check, phantom):
        command.add_argument("positionals", nargs="*", metavar="KEY=VALUE", help="as for `medexp train`")
        _add_config_dir_argument(command)


def _add_maintenance_commands(commands: _Subparsers) -> None:
    summary = "show the studies, the experiments and every group's options"
    _add_config_dir_argument(_add_command(commands, "list", "listing:run", summary, "list"))

    disk = _add_command(commands, "disk", "status:run_disk", "show disk usage, or clear the cache", "disk --clear")
    disk.add_argument("positionals", nargs="*", metavar="KEY=VALUE", help="output_dir")
    disk.add_argument("--clear", action="store_true", help="delete the cache and temporary files, but no run")

    ui = _add_command(commands, "ui", "tracking:run_ui", "serve MLflow's UI on this machine only", "ui --port 5001")
    ui.add_argument("--port", type=int, default=5000, help="default: %(default)s")
    summary, example = "update MLflow from the run directories", "sync tracking.uri=sqlite:///lab.db"
    sync = _add_command(commands, "sync", "tracking:run_sync", summary, example)
    for command in (ui, sync):
        command.add_argument("positionals", nargs="*", metavar="KEY=VALUE", help="output_dir, and tracking keys")


def _add_command(commands: _Subparsers, name: str, handler: str, summary: str, example: str) -> argparse.ArgumentParser:
    """Add the subcommand `name`. `handler` is `MODULE:FUNCTION` in this package, and returns the exit status."""
    command = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  medexp {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.set_defaults(handler=handler, positionals=[])
    return command


def _add_config_dir_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("--config-dir", type=Path, metavar="DIR", help="your own config groups and modules")


def _add_user_code_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--trust", action="store_true", help="let the run use code from outside medexp")
    _add_config_dir_argument(command)


def _add_study_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("study", metavar="STUDY", help="a name from `medexp list`, all, or a YAML file")
    command.add_argument("positionals", nargs="*", metavar="KEY=VALUE", help="for every cell, as data.xray.root=DIR")
    _add_config_dir_argument(command)


def _dispatch_command(argv: Sequence[str]) -> int:
    if argv[0] == "train":  # Hydra parses its arguments
        return int(import_module("medexp.cli.train").run_train(argv[1:]))
    parser = _build_parser()
    arguments, remainder = parser.parse_known_args(argv)
    module_name, _, function_name = arguments.handler.partition(":")
    # argparse does not match positional arguments that follow a flag, so they are appended here.
    if any(text.startswith("-") for text in remainder) or (remainder and module_name == "listing"):
        parser.error(f"unrecognised arguments: {' '.join(remainder)}")
    arguments.positionals += remainder
    return int(getattr(import_module(f"medexp.cli.{module_name}"), function_name)(arguments))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or else in `sys.argv`, and return its exit status."""
    atexit.register(gc.freeze)  # otherwise the final garbage collection takes a second to traverse torch's objects
    try:
        return _dispatch_command(mask_arguments((sys.argv[1:] if argv is None else argv) or ["--help"]))
    except UserError as error:
        print(f"medexp: {error}", file=sys.stderr)
        return 2
    except Exception as error:
        # An OSError is usually a full disk or a denied permission, for which a traceback does not help.
        if not (isinstance(error, Unfinished | OSError) or is_out_of_memory(error)):
            raise
        print(f"medexp: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("medexp: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
