"""The package as it is installed, extended and layered."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import BRIEF, ROOT

COMMANDS = ("reproduce", "status", "table", "compare", "predict", "evaluate", "export", "list", "disk", "ui", "sync")


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options)


def test_a_wheel_runs_from_another_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", "site", wheel],
        check=True,
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    configs = python("from medexp.config.groups import CONFIG_DIR; print(CONFIG_DIR)", env=environment)
    assert configs.strip() == str(tmp_path / "site/medexp/configs")
    assert (tmp_path / "site/hydra_plugins/medexp_launcher.py").exists()
    command = [tmp_path / "site/bin/medexp", "reproduce", "hip_stress", *BRIEF, "--only", "table1"]
    folder = subprocess.check_output(command, env=environment, text=True)
    assert Path(folder.strip(), "report.html").exists()


def test_runs_studies_and_the_cli_never_import_torch():
    modules = [
        f"medexp.{p.parent.name}.{p.stem}"
        for d in ("runs", "cli", "config", "studies", "launchers")
        for p in ROOT.glob(f"medexp/{d}/*.py")
    ]
    assert python(f"import sys, {', '.join(modules)}; print('torch' in sys.modules)").strip() == "False"


def test_help_and_list_import_nothing_heavy():
    code = "import sys; from medexp.cli.main import main; main(['list']); print({'numpy', 'hydra'} & set(sys.modules))"
    *listing, heavy = python(code).splitlines()
    assert heavy == "set()"
    assert [line.split()[0] for line in listing[:7]] == [
        "medexp",
        "ddh",
        "echo",
        "hip_stress",
        "lung",
        "teeth",
        "+experiment=",
    ]
    assert "hydra/launcher=" in listing
    assert any(line.split()[0] == "ddh_xray" and "Kim et al." in line for line in listing)


@pytest.mark.parametrize("command", ["", "train", "data check", "data phantom", *COMMANDS])
def test_every_command_has_help(medexp, command):
    outcome = medexp(*command.split(), "--help")
    assert not outcome.status
    assert f"usage: medexp {command}" in outcome.out


def test_the_example_adds_a_model_a_data_set_and_a_study(medexp, without_workers):
    mine = ["--config-dir", shutil.copytree(ROOT / "examples/elbow", "mine")]
    folder = medexp("reproduce", "elbow", *mine, *BRIEF).folder
    assert re.search(r"Flexion error.*Wide, with jitter & 2 & [\d.]+ \[", (folder / "width.tex").read_text(), re.DOTALL)

    medexp("data", "phantom", "+experiment=elbow", *BRIEF, *mine, "--out", "arms")
    command = ["predict", min(Path("outputs/runs").iterdir()), "arms/0.png", "--out", "results", *mine]
    assert medexp(*command).refused("small_net.SmallNet", "elbow.Arm", "--trust")
    assert "flexion_deg" in (medexp(*command, "--trust").folder / "predictions.csv").read_text()
