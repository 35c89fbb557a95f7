"""Running the released version from the repository's history, to make runs and studies of format 1."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest
from samples import ROOT

RELEASE_COMMIT = "7f880ea"
_DRIVER = """
import json, sys
import medexp
from medexp.cli.main import main

assert medexp.__file__.startswith(sys.argv[1]), medexp.__file__
for command in json.loads(sys.argv[2]):
    assert main(command) == 0, command
exec(sys.argv[3])
"""


def extract_release(directory):
    """Unpack the released source into `directory`, or skip the test if the checkout lacks that commit."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {RELEASE_COMMIT} is not in this checkout")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    return directory


def run_release(source_directory, working_directory, commands, script=""):
    """Run the `commands` of the release in `source_directory` and then the Python `script`, in one process."""
    arguments = [sys.executable, "-c", _DRIVER, source_directory, json.dumps(commands, default=str), script]
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    process = subprocess.run(arguments, cwd=working_directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
