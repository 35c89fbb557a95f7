"""Times medexp against its baselines, and prints the tables of docs/speed.md. Run it on a quiet machine."""

import argparse
import contextlib
import tempfile
from importlib import import_module
from pathlib import Path

from medexp.machine import cores
from medexp.runs.provenance import host_hardware

_SECTIONS = (
    *("start", "networks", "accuracy", "waiting", "predicting", "sweeps", "commands", "studies", "papers"),
    *("maps", "surrogate", "precision"),
)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(_SECTIONS)}")
    parser.add_argument("--trials", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--scale", type=int, default=1, help="times the cases, steps or runs")
    parser.add_argument("--only", action="append", default=[], metavar="NAME", help="a network, data set or experiment")
    parser.add_argument("--inputs", type=Path, metavar="DIR", help="keep the generated data here, for the next time")
    options = parser.parse_args()
    for unknown in set(options.sections) - set(_SECTIONS):
        parser.error(f"there is no section {unknown}")
    kept = options.inputs and options.inputs.resolve()
    print(f"{host_hardware()['processor']}, {cores()} cores")
    for section in options.sections or _SECTIONS:
        module = import_module(f"benchmarks.{section}")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if kept:
                kept.mkdir(parents=True, exist_ok=True)
                Path("inputs").symlink_to(kept)
            module.run(options)


if __name__ == "__main__":
    main()
