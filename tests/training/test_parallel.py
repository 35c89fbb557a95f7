import forked
import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.torch import load_file
from samples import SMOKE, XRAY, wait_for

from medexp.runs.folder import all_runs

pytestmark = pytest.mark.usefixtures("without_figures")
LINEAR = """\
from torch import nn
def make(points, image_size):
    return nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 2 * points), nn.Unflatten(1, (points, 2)))
"""


def test_two_processes_train_what_one_does(medexp, tmp_path):
    """Without batch norm or dropout, only rounding differs. Batches of 7 make the shares unequal."""
    (tmp_path / "model").mkdir()
    (tmp_path / "model/linear.yaml").write_text("_target_: shared_linear.make\n")
    (tmp_path / "shared_linear.py").write_text(LINEAR)
    words = ["train", "--config-dir", ".", *XRAY, "model=linear", "trainer=fp32", "trainer.accelerator=cpu"]
    one, two = (medexp(*words, "trainer.batch_size=7", f"trainer.devices={n}").run for n in (1, 2))
    for name, weights in load_file(one.weights_file).items():
        np.testing.assert_allclose(load_file(two.weights_file)[name], weights, atol=1e-6)
    pd.testing.assert_frame_equal(*(run.history().drop(columns="seconds") for run in (one, two)), rtol=1e-5)

    split = pd.read_csv(two.split_file).query("split != 'train'")
    assert sorted(two.cases()["case"]) == sorted(split["case"])
    assert (split["split"] == "val").sum() % 2 == 1
    assert two.metrics()["test/error_px"] == pytest.approx(one.metrics()["test/error_px"], rel=1e-5)


def test_a_killed_team_leaves_nothing_running_and_continues_exactly(medexp, tmp_path):
    words = ["train", *SMOKE, "trainer=cpu", "trainer.devices=2", "trainer.max_epochs=12"]
    process = forked.start(*words)
    wait_for(lambda: list(tmp_path.glob("outputs/runs/*/history.csv")))
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    assert {c.laddr.ip for p in family for c in p.net_connections()} == {"127.0.0.1"}
    process.kill()
    process.communicate()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))
    assert not all_runs(tmp_path / "outputs")[0].finished
    continued, calm = medexp(*words).run, medexp(*words, "output_dir=calm").run
    assert continued.weights_file.read_bytes() == calm.weights_file.read_bytes()


def test_too_many_devices_for_the_batch_are_refused(medexp):
    assert medexp("train", *SMOKE, "trainer.devices=5").refused("at least two samples")
