"""A run is not applied with a model whose code was edited after training."""

import sys
from pathlib import Path

import pytest
from samples import png

from medexp.runs.user_code import _has_changed

OVERRIDES = ("+experiment=ddh_xray", "budget=smoke", "model=own", "augmentation=none", "tracking.enabled=false")
MODEL = """
import torch
from own_package.scales import SCALE

class Net(torch.nn.Module):
    def __init__(self, points, image_size):
        super().__init__()
        self.points = torch.nn.Parameter(torch.rand(points, 2))

    def forward(self, images):
        return SCALE * self.points.expand(len(images), -1, -1)
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (MODEL + "# comment", False),
        (f"import math\nWIDTH = 3\n{MODEL}\nclass Other(Net): ...", False),
        (MODEL.replace("SCALE * ", "-SCALE * "), True),
        (MODEL + "SCALE = 2", True),
        (MODEL + "Net.forward = None", True),
    ],
)
def test_has_changed_ignores_only_comments_and_new_definitions(tmp_path, source, expected):
    (tmp_path / "copy.py").write_text(MODEL)
    (tmp_path / "current.py").write_text(source)
    assert _has_changed(tmp_path / "current.py", tmp_path / "copy.py") == expected


@pytest.mark.usefixtures("without_figures")
def test_commands_reject_edited_model_code(medexp, monkeypatch):
    files = {"own_package/net.py": MODEL, "own_package/scales.py": "SCALE = 1", "own_package/__init__.py": ""}
    for name, text in (files | {"model/own.yaml": "_target_: own_package.net.Net"}).items():
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text(text)
    run = medexp("train", *OVERRIDES, "--config-dir", "mine").run
    Path("mine/own_package/scales.py").write_text("SCALE = 2")
    predict = ["predict", run.path, png(Path("a.png")), "--out", "results"]
    for command in (predict, ["evaluate", run.path, "--only-test"], ["export", run.path]):
        assert medexp(*command, "--trust", "--config-dir", "mine").refused("scales.py changed", str(run.code_dir))

    for name in [name for name in sys.modules if name.startswith("own_package")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.syspath_prepend(run.code_dir)
    assert medexp(*predict, "--trust", "--config-dir", "mine").status == 0
