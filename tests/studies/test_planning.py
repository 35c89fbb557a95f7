"""The runs that a study plans. No test here trains."""

import shutil
from pathlib import Path

import pytest

from medexp.config.composition import compose
from medexp.errors import UserError
from medexp.runs.planning import plan_run
from medexp.studies.loading import StudyRequest, find_study_files
from medexp.studies.planning import plan_study
from medexp.task import load_task


@pytest.fixture
def plan_toy_study(toy):
    return lambda *overrides: plan_study(toy.file, StudyRequest.from_overrides(overrides, toy.configs))


def plan_ddh_study(outputs, *overrides):
    return plan_study(
        find_study_files("ddh", None)[0], StudyRequest.from_overrides([f"output_dir={outputs}", *overrides])
    )


def test_ddh_plan_matches_paper_grid(shared_outputs):
    study = plan_ddh_study(shared_outputs, "budget=paper", "budgets.paper.phantom_images=16")
    plan = study.plan
    assert [table.name for table in plan.tables] == ["table1", "table2", "table3", "table4", "angles", "improved"]
    assert (len(plan.recipes), len(study.configs)) == (26, 260)

    def get_backbone_and_augmentations(cell):
        config = study.configs[plan.recipes[cell.recipe].repeats[0].run]
        return config.model["backbone"], *sorted(config.augmentation.pipelines)

    rows = [list(dict.fromkeys(map(get_backbone_and_augmentations, table.cells))) for table in plan.tables[:-1]]
    assert rows[0] == [("alexnet",), ("vgg16",), ("resnet50",)]
    assert rows[1] == [(f"resnet{depth}", "simple") for depth in (18, 34, 50, 101, 152)]
    assert rows[2] == [
        ("resnet152", *pipelines, "simple") for pipelines in ([], ["noise"], ["brightness"], ["elastic"])
    ]
    assert rows[3] == rows[4] == [("resnet152", "brightness", "elastic", "simple")]
    assert {config.trainer.max_epochs for config in study.configs.values() if "improved" not in config.name} == {100}


def test_real_data_for_one_dataset_omits_phantom_datasets(shared_outputs, phantom):
    plan = plan_ddh_study(shared_outputs, f"data.xray.root={phantom}").plan
    assert {(recipe.experiment, recipe.budget, recipe.data.phantom) for recipe in plan.recipes.values()} == {
        (experiment, "paper", False) for experiment in ("ddh_xray", "ddh_xray_improved")
    }
    assert (plan.tables[0].columns, len(plan.tables[-2].rows)) == (["X-ray"], 2)


def test_table_budgets_replace_study_budgets(toy, plan_toy_study):
    toy.study("""
        experiment: toy
        overrides: budget=smoke
        metrics: [test/error]
        budgets: { smoke: { folds: [0], overrides: trainer.max_epochs=1 } }
        tables:
          short: { rows: { A: model=plain } }
          full: { rows: { A: model=plain }, budgets: { smoke: { folds: [1], seeds: 2 } } }
    """)
    study = plan_toy_study()
    short_runs, full_runs = (study.plan.recipes[table.cells[0].recipe].repeats for table in study.plan.tables)
    assert [[(run.fold, run.seed) for run in runs] for runs in (short_runs, full_runs)] == [[(0, 0)], [(1, 0), (1, 1)]]
    assert study.configs[short_runs[0].run].trainer.max_epochs == 1 < study.configs[full_runs[0].run].trainer.max_epochs


def test_key_missing_from_improved_experiment_drops_only_its_tables(shared_outputs):
    request = StudyRequest.from_overrides([f"output_dir={shared_outputs}", "budget=smoke", "model.width=3"])
    tables = [table.name for table in plan_study(find_study_files("echo", None)[0], request).plan.tables]
    assert "ablation" in tables
    assert "improved" not in tables


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("dataset.root=.", "data.xray.root=DIR"),
        ("data.ct.root=.", "xray, ultrasound"),
        ("data.xray.root=nowhere", "nowhere is not a folder"),
        ("model=resnet18", "set model"),
        ("model.backbone=resnet18", "set model.backbone"),
        ("fold=1", r"folds=\[1\]"),
        ("trainer.max_epoch=1", "Did you mean max_epochs"),
    ],
)
def test_plan_study_rejects_invalid_override(shared_outputs, override, expected_message):
    with pytest.raises(UserError, match=expected_message):
        plan_ddh_study(shared_outputs, "budget=smoke", override)


def test_planned_run_names_match_train_command(toy, plan_toy_study):
    toy.rows("A: model=poor", "B: model=poor split.seed=${seed}", head="seeds: [3, 4]")
    for recipe in plan_toy_study("trainer.lr=2").plan.recipes.values():
        for planned_run in recipe.repeats:
            raw_config = compose(
                [*recipe.overrides, f"fold={planned_run.fold}", f"seed={planned_run.seed}"], toy.configs
            )
            assert plan_run(load_task(raw_config)).run.name == planned_run.run


def test_override_that_masks_group_option_is_rejected(toy, plan_toy_study):
    toy.rows("Poor: model=poor")
    assert plan_toy_study("model.fault=x").plan.recipes
    with pytest.raises(UserError, match=r"set model\.bias"):
        plan_toy_study("model.bias=0")
    for table_entry in ("overrides: model.bias=0", "columns: model.bias=0,1"):
        toy.rows("Poor: model=poor")
        toy.file.write_text(f"{toy.file.read_text()}    {table_entry}\n")
        with pytest.raises(UserError, match="would undo"):
            plan_toy_study()
    toy.rows("Poor: model=poor model.bias=3")
    assert plan_toy_study().plan.recipes


def test_seed_dependent_data_is_rejected(toy, plan_toy_study):
    toy.rows("A: +dataset.phantom.seed=${seed}", head="seeds: 2")
    with pytest.raises(UserError, match="never pools"):
        plan_toy_study()


def test_fold_and_seed_precedence(toy, plan_toy_study):
    def get_fold_count_and_runs(*overrides):
        study = plan_toy_study(*overrides)
        recipe = next(iter(study.plan.recipes.values()))
        return study.configs[recipe.repeats[0].run].split.folds, [(run.fold, run.seed) for run in recipe.repeats]

    assert get_fold_count_and_runs() == (3, [(0, 0), (1, 0), (2, 0)])
    assert get_fold_count_and_runs("folds=2", "seeds=2") == (2, [(0, 0), (0, 1), (1, 0), (1, 1)])
    toy.rows("A:", head="folds: 4\nbudgets: {smoke: {folds: [1, 7], seeds: [5]}}")
    assert get_fold_count_and_runs("folds=[3]") == (4, [(3, 0)])
    assert get_fold_count_and_runs("budget=smoke") == (4, [(1, 5)])
    assert get_fold_count_and_runs("split.folds=2", "seeds=7,9") == (2, [(0, 7), (0, 9), (1, 7), (1, 9)])
    toy.rows("A:", head="overrides: split.folds=4")
    with pytest.raises(UserError, match="Give only one"):
        get_fold_count_and_runs("folds=2")


def test_cell_and_command_overrides_take_precedence_over_budget(toy, plan_toy_study):
    toy.rows("A:", "B: trainer.max_epochs=9", head="budgets: {quick: {overrides: trainer.max_epochs=5 trainer.lr=5}}")
    epochs_and_rates = {
        (config.trainer.max_epochs, config.trainer.lr) for config in plan_toy_study("trainer.lr=7").configs.values()
    }
    assert epochs_and_rates == {(5, 7), (9, 7)}


def test_config_cache_is_invalidated_by_files_and_environment(toy, plan_toy_study, monkeypatch):
    def get_planned_biases():
        return {config.model["bias"] for config in plan_toy_study().configs.values()}

    assert get_planned_biases() == {0, 1}
    file = toy.configs / "model/poor.yaml"
    file.write_text(file.read_text().replace("1.0", "${oc.decode:${oc.env:BIAS}}"))
    for bias in (2, 3):
        monkeypatch.setenv("BIAS", str(bias))
        assert get_planned_biases() == {0, bias}


def test_variant_name_depends_on_data_budget_and_overrides(toy, plan_toy_study):
    plan_toy_study()
    (phantom,) = (path for path in toy.outputs.glob("cache/phantoms/*") if path.is_dir())
    for site in ("a", "b"):
        shutil.copytree(phantom, f"{site}/scans")
    Path("b/scans/items.csv").write_text(Path("b/scans/items.csv").read_text().replace("s1,", "s0,"))
    override_lists = [
        [],
        ["budget=smoke"],
        ["trainer.lr=2"],
        ["folds=[0]"],
        ["dataset.root=a/scans"],
        ["dataset.root=b/scans"],
    ]
    variants = [plan_toy_study(*overrides).plan.variant for overrides in override_lists]
    assert len(set(variants)) == len(variants)
    assert variants[:2] == ["phantom-quick", "phantom-smoke"]
    assert (
        plan_toy_study("budget=quick", "trainer.accelerator=cpu", "hydra/launcher=slurm").plan.variant
        == "phantom-quick"
    )

    toy.study("data: {x: toy, y: toy}\nmetrics: test/error\ntables: {t: {rows: {X: {data: x}, Y: {data: y}}}}")
    plans = [plan_toy_study(f"data.x.root={x}/scans", f"data.y.root={y}/scans").plan for x, y in ("ab", "ba")]
    assert plans[0].variant != plans[1].variant
    assert len({recipe.data_label for recipe in plans[0].recipes.values()}) == 2
