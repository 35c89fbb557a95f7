"""From users' files to scores and VTU files."""

import shutil
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
from samples import BRIEF, HIP

from medexp.cli.main import main
from medexp.config.composition import compose
from medexp.errors import UserError
from medexp.runs.folder import RunFolder
from medexp.runs.tables import read_table
from medexp.task import load_task
from medexp.tasks.stress.config import MeshesDataset
from medexp.tasks.stress.reading import read_loads

LONGER = ("trainer.epoch_samples=20000", "trainer.batch_size=32", "trainer.lr=0.04", "dataset.phantom.cases=120")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    outputs = tmp_path_factory.mktemp("hip")
    assert main(["train", *HIP, *LONGER, f"output_dir={outputs}"]) == 0
    return RunFolder(*(outputs / "runs").iterdir())


@pytest.fixture
def data(run):
    return Path(shutil.copytree(next((run.output_dir / "cache/phantoms").glob("*/cases.csv")).parent, "mine"))


def read(data, **keys):
    return read_loads(data.resolve(), MeshesDataset(**keys), Path("cache"))


def as_mesh(data, name, order=slice(None), **fields):
    points = meshio.read(data / "cartilage.vtu").points
    meshio.write_points_cells(data / name, points[order], [("vertex", [[0]])], {k: v[order] for k, v in fields.items()})
    (data / "cases.csv").write_text((data / "cases.csv").read_text().replace("stress/case0001.npy", name))


def test_it_beats_the_mean_field_and_draws_the_papers_analyses(run):
    scores = run.metrics()
    assert scores["test/coding_nmae"] < scores["test/nmae"] < scores["test/mean_field_nmae"] / 2
    assert scores["train/femur_eigenvalue_10"] < 1e-6 * scores["train/femur_eigenvalue_9"]  # a rotation has 9 entries
    assert {"overlays.png", "clusters.png", "spectra.png"} <= {file.name for file in run.figures_dir.iterdir()}
    assert set(read_table(run.path / "clusters.csv")["cluster"]) == {1, 2, 3, 4, 5}


def test_nothing_is_fitted_on_the_test_cases(medexp, run, data):
    for name in run.cases().query("split == 'test'")["case"]:
        for path in (data / name, data / name.replace("stress", "femur")):
            np.save(path, 3 + np.load(path))
    other = medexp("train", *HIP, *LONGER, "dataset.root=mine").run
    with np.load(run.path / "coders.npz") as ours, np.load(other.path / "coders.npz") as theirs:
        for name in ("mean", "scales", "encoder", "decoder", "mean_field"):
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-6)
    assert other.metrics()["val/nmae"] == pytest.approx(run.metrics()["val/nmae"], rel=1e-2)


def test_a_mesh_in_any_order_and_unit_is_the_array(data):
    stress = np.load(data / "stress/case0001.npy").astype(float)
    as_mesh(data, "a.vtu", np.random.default_rng(0).permutation(len(stress)), S=1e6 * stress, other=stress)
    (data / "cases.csv").write_text(
        (data / "cases.csv")
        .read_text()
        .replace("femur/case", "Femur\\CASE")
        .replace(",", ";")
        .replace(";-", "; -")
        .replace("force_x", "Force X")
    )
    np.testing.assert_allclose(read(data, field="S", stress_unit="Pa").cases[0].stress_mpa(), stress)
    assert len(read(data, field="S").cases) == 120
    assert "name its stress with dataset.field" in read(data).problems[0]
    assert "a.vtu: it has no field s." in read(data, field="s").problems[0]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("femur/case0002.npy", lambda a: a[:-1], "femur/case0002.npy has 119 points, and most femurs 120"),
        ("femur/case0002.npy", lambda a: a.T, "of shape (n, 3)"),
        ("stress/case0002.npy", lambda a: a[:-1], "stress/case0002.npy: it has values of shape (174,)"),
        ("stress/case0002.npy", lambda a: np.where(a > 1, np.nan, a), "NaN"),
        ("femur/case0002.npy", lambda a: np.random.default_rng(0).permutation(a), "another order or unit"),
        ("femur/case0002.npy", lambda a: a / 1000, "another order or unit"),
        ("stress/case0002.npy", lambda a: 1e6 * a, "another unit"),
        ("stress/case0002.npy", lambda a: 0 * a, "0 everywhere"),
        ("stress/case0002.npy", lambda a: np.array([{}]), "cannot be decoded"),
    ],
)
def test_a_fault_is_refused_by_name(data, name, change, cause):
    np.save(data / name, change(np.load(data / name)))
    (problem,) = read(data).problems
    assert problem.startswith("cases.csv row 3")
    assert cause in problem


def test_wrong_units_and_damaged_meshes_are_refused(data):
    assert "force_unit" in read(data, force_unit="kN").problems[0]
    assert "stress_unit" in read(data, stress_unit="Pa").problems[0]
    as_mesh(data, "a.vtu", S=np.ones((175, 6)), COPEN=np.ones(175))
    assert "dataset.field" in read(data).problems[0]
    assert "tensor" in read(data, field="S").problems[0]
    meshio.write_points_cells(data / "solid.vtu", np.eye(4, 3), [("tetra", [[0, 1, 2, 3]])])
    with pytest.raises(UserError, match="give its surface"):
        read(data, cartilage="solid.vtu")
    (data / "a.vtu").write_bytes((data / "a.vtu").read_bytes()[:300])
    assert "a.vtu: it cannot be" in read(data).problems[0]


def test_predict_writes_the_scored_field_and_flags_what_is_far_out(medexp, run, data):
    rows = pd.read_csv(data / "cases.csv").drop(columns="stress")
    np.save(data / "moved.npy", np.load(data / rows["femur"][0]) + 5)
    np.save(data / "turned.npy", np.load(data / rows["femur"][0])[:, [1, 2, 0]])
    np.save(data / "short.npy", np.ones((9, 3)))
    odd = [rows[:1].assign(force_z=9000), *(rows[:1].assign(femur=f"{n}.npy") for n in ("moved", "turned", "short"))]
    pd.concat([rows, *odd]).to_csv(data / "cases.csv", index=False)
    assert medexp("predict", run.path, data, "--out", "results").refused("row 125", "9 points")
    found = pd.read_csv("results/predictions.csv").fillna({"warning": ""})
    assert all(cause in text for cause, text in zip(["force", "unlike", "pose"], found["warning"][120:], strict=True))
    assert (found["warning"][:120] == "").mean() > 0.9
    scored = run.cases()["case"][0]
    mesh = meshio.read(Path("results", found.set_index("femur")["field"][:120][scored.replace("stress", "femur")]))
    np.testing.assert_allclose(mesh.point_data["stress_mpa"], np.load(run.path / "fields.npy")[0], atol=1e-4)
    np.testing.assert_array_equal(mesh.cells_dict["quad"], meshio.read(data / "cartilage.vtu").cells_dict["quad"])
    assert medexp("predict", run.path, data / "moved.npy", "--out", "other").refused("needs a force")


def test_evaluate_refuses_the_training_cases_and_scores_others(medexp, run, data):
    assert medexp("evaluate", run.path, "dataset.root=mine").refused("the same image")
    medexp("data", "phantom", *HIP, "dataset.phantom.seed=1", "--out", "new")
    rows = pd.read_csv(medexp("evaluate", run.path, "dataset.root=new", "--other-people").folder / "cases.csv")
    assert rows["nmae"].mean() < rows["mean_field_nmae"].mean() / 2


def test_predict_gives_no_stress_for_an_input_in_another_unit_or_order(medexp, run, data):
    rows = pd.read_csv(data / "cases.csv")[:1]
    femur = np.load(data / rows["femur"][0])
    np.save(data / "metres.npy", femur / 1000)
    np.save(data / "reversed.npy", femur[::-1])
    kilonewtons = rows.assign(**{name: rows[name] / 1000 for name in ("force_x", "force_y", "force_z")})
    invalid = [kilonewtons, rows.assign(femur="metres.npy"), rows.assign(femur="reversed.npy")]
    pd.concat([rows, *invalid]).to_csv(data / "cases.csv", index=False)
    assert medexp("predict", run.path, data, "--out", "results").refused("dataset.force_unit", "radius", "point order")
    assert pd.read_csv("results/predictions.csv")["peak_mpa"].notna().tolist() == [True, False, False, False]
    assert len(list(Path("results").rglob("*.vtu"))) == 1


def test_evaluate_rejects_stresses_and_femurs_in_another_unit(medexp, run, data):
    rows = pd.read_csv(data / "cases.csv")[:3].assign(subject="new", force_x=1.0)
    rows.to_csv(data / "cases.csv", index=False)
    for name in rows["stress"]:
        np.save(data / name, np.load(data / name) / np.load(data / name).max() * 12)
    command = ("evaluate", run.path, "dataset.root=mine", "--other-people")
    assert medexp(*command, "dataset.stress_unit=kPa").refused("dataset.stress_unit=kPa", "0.012 MPa")
    for name in rows["femur"]:
        np.save(data / name, np.load(data / name) / 1000)
    assert medexp(*command).refused("radius")


def test_metric_names_omit_the_coding_error_without_a_stress_code():
    task = load_task(compose([*HIP, "task.code.stress=null"]))
    assert {"nmae", "coding_nmae"} & set(task.metric_names([])) == {"nmae"}


def test_the_study_draws_a_split_for_each_seed(medexp, without_workers):
    folder = medexp("reproduce", "hip_stress", *BRIEF, "--only", "table1,tables3and4").folder
    errors = read_table(folder / "tables3and4.csv").set_index(["row", "heading"])
    assert errors.drop("Its SD over cases", level="heading")["ci_low"].notna().all()
    assert errors["cases"].min() > 4  # of one split
    assert not np.isnan(errors.loc[("Shape alone", "NMAE (%)"), "p"])
    assert read_table(folder / "table1.csv")["mean"][:9].is_monotonic_decreasing
