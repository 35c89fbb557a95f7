import re

import pytest
from samples import XRAY

from medexp.config.composition import compose, expand, override
from medexp.config.groups import CONFIG_DIR, options
from medexp.errors import UserError
from medexp.files import digest
from medexp.task import load_task

GROUPS = options([CONFIG_DIR])


def config(*overrides, experiment="ddh_xray"):
    return load_task(compose([f"+experiment={experiment}", *overrides])).config


@pytest.mark.parametrize("experiment", [name for name in GROUPS["experiment"] if "ultrasound" not in name])
def test_every_option_composes_with_every_experiment_of_its_task(experiment):
    """Of the options for other tasks, one of each kind is tried. The ultrasound experiments extend the X-rays'."""
    own, is_twin = config(experiment=experiment).task.target.split(".")[2], experiment.endswith("_improved")
    others = {}
    for group in ["model", "augmentation"] if is_twin else GROUPS.keys() - {"experiment", "study"}:
        for option, description in GROUPS[group].items():
            words = [f"{group}={option}", *["model.backbone=convnext_atto"] * (option == "timm")]
            task = re.match(r"((?:Landmarks|Segmentation|Echo|Texture|Stress)[\w, ]*): ", description)
            if (group == "trainer" and own == "texture") or (task and own not in task[1].lower().split(", ")):
                others[group, task and task[1]] = words
            else:
                assert config(*words, experiment=experiment).name == experiment
            assert description
    for words in [] if is_twin else others.values():
        with pytest.raises(UserError, match=r"shows each option's task|unknown key"):
            config(*words, experiment=experiment)


def test_a_twin_has_the_data_and_split_of_its_experiment():
    for name in (name for name in GROUPS["experiment"] if not name.endswith("_improved")):
        for budget in ("budget=paper", "budget=quick"):
            paper, twin = (config(budget, "split=paper", experiment=one) for one in (name, f"{name}_improved"))
            assert (paper.dataset, paper.split) == (twin.dataset, twin.split)


@pytest.mark.parametrize("experiment", GROUPS["experiment"])
def test_a_stored_config_is_the_same_run(experiment):
    first = config(experiment=experiment)
    assert digest(load_task(first.recorded()).config.decisive()) == digest(first.decisive())


def test_the_default_budget_follows_the_data(tmp_path):
    assert config().budget == "quick"
    assert config(f"dataset.root={tmp_path}").budget == "paper"
    assert config(f"dataset.root={tmp_path}", "budget=smoke").budget == "smoke"


def test_the_paper_budget_is_the_published_protocol():
    paper = config("budget=paper")
    assert (paper.model["backbone"], paper.task.image.size, paper.split.folds) == ("resnet152", 224, 10)
    trainer = paper.trainer
    assert (trainer.max_epochs, trainer.epoch_samples, trainer.batch_size, trainer.lr) == (100, None, 32, 1e-3)
    assert (trainer.schedule, trainer.plateau_patience, trainer.plateau_factor) == ("plateau", 10, 0.1)


@pytest.mark.parametrize(
    ("option", "xray", "ultrasound"),
    [
        ("none", 261, 2160),
        ("simple", 3915, 15120),
        *((f"simple_{kind}", 5742, 21600) for kind in ("noise", "brightness", "elastic")),
        ("final", 7569, 28080),
    ],
)
def test_copy_counts_give_the_papers_training_sets(option, xray, ultrasound):
    for experiment, originals, total in (("ddh_xray", 261, xray), ("ddh_ultrasound", 2160, ultrasound)):
        pipelines = config(f"augmentation={option}", experiment=experiment).augmentation.pipelines
        assert originals * (1 + sum(pipeline.copies for pipeline in pipelines.values())) == total


def test_a_budget_leaves_alone_what_the_command_names():
    chosen = config("budget=smoke", "model=resnet50", "trainer.max_epochs=7")
    assert (chosen.model["backbone"], chosen.trainer.max_epochs) == ("resnet50", 7)


def test_no_two_folds_or_seeds_start_alike():
    first = config("budget=paper")
    repeats = [first.model_copy(update={"fold": fold, "seed": seed}) for fold in range(10) for seed in range(10)]
    assert len({repeat.run_seed for repeat in repeats}) == 100


def test_only_what_decides_the_result_is_decisive(tmp_path):
    plain = config().decisive()
    for same in (
        "output_dir=elsewhere",
        "tracking.enabled=false",
        "model=resnet18",
        "trainer=cpu",
        "trainer.cpu_kernels=false",
        "budgets.paper.lr=1",
    ):
        assert config(same).decisive() == plain
    for other in ("seed=1", "fold=1", "split.seed=1", "trainer.lr=0.01", "trainer=fp32", "augmentation=simple"):
        assert config(other).decisive() != plain


@pytest.mark.parametrize("name", ["007", "고관절 (2024)", "a,b", "kim's data"])
def test_folder_names_need_no_quoting(tmp_path, name):
    (tmp_path / name).mkdir()
    assert config(f"dataset.root={name}").dataset.root == tmp_path / name


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("trainer.max_epoch=3", ["trainer.max_epoch", "Did you mean max_epochs"]),
        ("modle=resnet18", ["modle", "Did you mean model"]),
        ("+trainer.momentum=0.9", ["trainer.momentum: unknown key"]),
        ("trainer.lr=fast", ["trainer.lr", "fast"]),
        ("trainer.max_epochs=0", ["trainer.max_epochs"]),
        ("trainer.precision=fp8", ["trainer.precision", "bf16"]),
        ("model=resnet19", ["resnet19", "resnet18"]),
        ("model=timm", ["model.backbone"]),
        ("model.backbone=resnet188", ["resnet188", "Did you mean"]),
        ("+model.dropout=0.1", ["no argument dropout"]),
        ("model._target_=nowhere.Net", ["nowhere.Net"]),
        ("fold=2", ["fold=2"]),
        ("dataset=landmarks", ["dataset.root"]),
        ("dataset.root=nowhere", ["nowhere is not a folder"]),
        ("dataset.root=", ["dataset.root", "empty"]),
        ("dataset.root=.", ["has no labels"]),
    ],
)
def test_a_mistake_gets_a_short_message_and_no_run(medexp, shared_outputs, smoke_run, override, words):
    outcome = medexp("train", *XRAY, f"output_dir={shared_outputs}", override)
    assert outcome.refused(*words)
    assert len(outcome.err.splitlines()) < 16
    assert list((shared_outputs / "runs").iterdir()) == [smoke_run.path]


def test_train_needs_an_experiment(medexp):
    assert medexp("train").refused("+experiment=")


def test_keys_and_values_may_be_in_any_script():
    words = ["+experiment=teeth_cbct", "dataset=masks", "dataset.root=a", "dataset.classes={좌심실:1,épicarde:2}"]
    assert compose(words)["dataset"]["classes"] == {"좌심실": 1, "épicarde": 2}
    assert compose(["+experiment=lung_texture", "+dataset.names.정상=正常 a"])["dataset"]["names"] == {"정상": "正常 a"}
    assert override({"a": {}}, ["a.정상='가, 나'"]) == {"a": {"정상": "가, 나"}}
    assert expand(["a=가,나"]) == [["a=가"], ["a=나"]]
    with pytest.raises(UserError, match=r"Unknown key trainer\.학습률"):
        config("trainer.학습률=1")
