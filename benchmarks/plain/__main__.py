"""`python -m benchmarks.plain MODULE COMMAND RUN DATA`. It writes into `plain/`, and prints any result as JSON."""

import json
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.plain.runs import Run

if __name__ == "__main__":
    module, command, run, data = sys.argv[1:]
    (out := Path("plain")).mkdir(exist_ok=True)
    print(json.dumps(getattr(import_module(f"benchmarks.plain.{module}"), command)(Run(Path(run)), Path(data), out)))
