import pytest
import yaml
from samples import ROOT

from medexp.config.composition import compose
from medexp.config.targets import locate, targets_in
from medexp.errors import UserError
from medexp.runs.builtin_targets import BUILTIN_TARGETS
from medexp.task import load_task


def test_allowlist_covers_the_shipped_options_and_names_no_missing_code():
    allowed = set().union(*BUILTIN_TARGETS.values())
    paths = [path for group in ("model", "dataset", "experiment") for path in ROOT.glob(f"configs/{group}/*.yaml")]
    assert {target for path in paths for target in targets_in(yaml.safe_load(path.read_text()))} <= allowed
    for target in allowed:
        assert f"{locate(target).__module__}.{locate(target).__name__}" == target


@pytest.mark.parametrize(
    ("experiment", "model", "message"),
    [
        ("ddh_xray", "bayes", "is for texture, not landmarks"),
        ("teeth_cbct", "clas", "is for echo, not segmentation"),
        ("echo_clas", "perceptron", "is for stress, not echo"),
    ],
)
def test_model_of_another_task_is_rejected(experiment, model, message):
    with pytest.raises(UserError, match=message):
        load_task(compose([f"+experiment={experiment}", f"model={model}"]))
