"""The tables and the report that are computed from finished runs."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from scipy import stats

from medexp.runs.folder import RunFolder
from medexp.runs.tables import read_table
from medexp.studies.results import compute_table_results
from medexp.studies.schema import MetricConfig
from medexp.studies.table_formatting import format_p_value


def read_cells(directory, name="main"):
    return read_table(directory / f"{name}.csv")


def compile_latex_tables(directory):
    """Compile every .tex file in `directory` into one PDF, and return its text."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    tables = "\\clearpage\n".join(file.read_text() for file in sorted(directory.glob("*.tex")))
    Path("all.tex").write_text(
        f"\\documentclass[a4paper]{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{tables}\\end{{document}}"
    )
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-1500:]
    return subprocess.check_output(["pdftotext", "-layout", "all.pdf", "-"], text=True)


def test_cell_statistics_match_its_listed_runs(toy):
    toy.study("""
        experiment: toy
        source: Someone 2020
        tables:
          main:
            rows: {Plain: model=plain, Poor: model=poor, Again: model.bias=0.0, Other split: split.seed=1}
            metrics:
              Test: {key: test/error, scale: 10}
              Validation: {key: val/error, interval: folds}
              Worst: test/worst
            published: {Test: {Poor: 31.50 ± 2}}
    """)
    outcome = toy("reproduce")
    table = read_cells(outcome.folder).set_index(["row", "heading"])
    assert toy.finished() == 9
    for (_, heading), cell in table.iterrows():
        runs = [RunFolder(toy.outputs / "runs" / name) for name in cell["runs"].split()]
        values = [run.metrics()[cell["metric"]] for run in runs]
        assert [run.provenance().fold for run in runs] == [0, 1, 2]
        assert (cell["mean"], cell["n"]) == (pytest.approx(sum(values) / 3), 3)
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert cell["interval"] == ("subjects" if heading == "Test" else "folds")
        if heading == "Test":
            assert cell["ci_low"] < low - 0.2 and high + 0.2 < cell["ci_high"]
        else:
            assert (cell["ci_low"], cell["ci_high"]) == pytest.approx((low, high))

    poor = table.loc["Poor", "Test"]
    assert poor["difference_ci_low"] < 1 < poor["difference_ci_high"] < 1.2
    assert poor["p"] < poor["p_holm"] <= 2 * poor["p"] < 0.01
    assert table["p"].dropna().index.tolist() == [("Poor", "Test"), ("Poor", "Validation")]
    assert "Not a mean over cases" in table.loc[("Poor", "Worst"), "note"]
    assert "same runs" in table.loc[("Again", "Test"), "note"]
    assert "not the baseline's" in table.loc[("Other split", "Test"), "note"]

    markdown = (outcome.folder / "main.md").read_text()
    expected_text = "{:.1f} [{:.1f}, {:.1f}]".format(*10 * poor[["mean", "ci_low", "ci_high"]])
    assert f"| Poor | 3 | {expected_text} | {format_p_value(poor['p_holm'])} | 31.50 ± 2 |" in markdown
    for fragment in ("synthetic phantom", "Budget: quick", "by subject", "t over folds", "bootstrap", "Someone 2020"):
        assert fragment in markdown
    assert "Validation" in outcome.err


def test_table_reports_missing_folds_and_works_without_data(toy, medexp, tmp_path):
    toy("reproduce", "--dry-run")
    shutil.copytree(next(path for path in toy.outputs.glob("cache/phantoms/*") if path.is_dir()), "scans")
    assert toy("table", "dataset.root=scans").refused("No run", "reproduce")
    directory = toy("reproduce", "dataset.root=scans", "--only", "poor").folder
    assert "| Plain | 0 of 3 | missing |" in (directory / "main.md").read_text()
    toy("reproduce", "dataset.root=scans")
    complete_table = read_cells(directory)
    shutil.rmtree(toy.outputs / "runs" / complete_table["runs"][1].split()[1])
    shutil.rmtree("scans")
    shutil.rmtree(toy.outputs / "cache")

    toy.file.write_text(toy.file.read_text().replace("Poor:", "Renamed:"))
    assert toy("table", "dataset.root=scans").folder == directory
    assert re.search(
        r"\| Renamed \| 2 of 3 \|.*\(a\) Missing: fold 1\.", (directory / "main.md").read_text(), re.DOTALL
    )
    assert "5 finished, 1 missing" in toy("status", "dataset.root=scans").out
    assert toy("reproduce", "dataset.root=scans").refused("scans is not a folder")
    assert toy("table").refused(str(directory))
    assert toy("table", "dataset.root=another/scans").refused("is not a folder")

    moved_directory = toy.outputs.rename(tmp_path / "laptop") / directory.relative_to(toy.outputs)
    toy.file.unlink()
    assert (
        read_cells(medexp("table", moved_directory, "tracking.enabled=false").folder)["mean"][0]
        == complete_table["mean"][0]
    )
    assert "5 finished, 1 missing" in medexp("status", "output_dir=laptop").out


def test_tables_report_leak_and_single_run(toy):
    directory = toy("reproduce", "split.unit=case", "folds=[0]").folder
    assert read_cells(directory)["p"].isna().all()
    for file in ("main.md", "main.tex", "report.html"):
        assert all(
            fragment in (directory / file).read_text() for fragment in ("This split leaks", "by case", "One run")
        )


def test_redrawn_splits_form_separate_recipe_with_bootstrap_interval(toy):
    toy.rows("Fixed:", "Repeated: split.seed=${seed}", head="seeds: 2")
    toy.file.write_text(toy.file.read_text().replace("[test/error]", "[{key: test/error, interval: folds}]"))
    table = read_cells(toy("reproduce").folder)
    assert list(table["interval"]) == ["folds", "subjects"]
    assert (toy.finished(), table["mean"].nunique()) == (9, 2)


def test_caption_lists_only_overrides_common_to_all_cells(toy):
    toy.rows("A:", "B: trainer.max_epochs=3 model.bias=20000", head="overrides: trainer.max_epochs=1 trainer.lr=2")
    text = (toy("reproduce", "folds=[0]", "seeds=2").folder / "main.md").read_text()
    assert "Budget: quick, with trainer.lr=2. Split: by subject, 20% for testing, 1 of 3 folds." in text
    assert re.search(r"\| A \| 2 \| \d\.\d\d \[", text)


def test_note_counts_cases_without_a_value(toy):
    source = toy.configs / "toy_task.py"
    source.write_text(
        source.read_text().replace(
            '        return pd.DataFrame({"case"',
            '        errors[errors > 3] = np.nan\n        return pd.DataFrame({"case"',
        )
    )
    notes = read_cells(toy("reproduce").folder)["note"]
    assert pd.isna(notes[0])
    assert re.fullmatch(r"Left out where they have no value: \d+ of 12 cases\.", notes[1])


def test_labels_are_escaped_in_every_format(toy):
    labels = ["=1+1", "[b]50% & $x_1$ #2 \\input{x}", "<script>alert(1)</script> | *λ* ~^", "(last) ✓ ≠ ∆"]
    toy.rows(
        *(f"'{label}': model.bias={index}" for index, label in enumerate(labels)), head="title: <i>t</i>\nfolds: 2"
    )
    directory = toy("reproduce").folder
    assert list(read_cells(directory)["row"]) == labels
    assert pd.read_csv(directory / "main.csv")["row"][0] == "'=1+1"
    rows = [line for line in (directory / "main.md").read_text().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {5}
    assert r"\<script>alert(1)\</script> \| \*λ\*" in rows[4]

    tags, texts, sources = set(), [], []
    parser = HTMLParser()
    parser.handle_data = texts.append
    parser.handle_starttag = lambda tag, attributes: (
        tags.add(tag),
        sources.extend(value for name, value in attributes if name in ("src", "href")),
    )
    parser.feed((directory / "report.html").read_text())
    assert not tags & {"script", "i", "link"}
    assert set(labels) <= set(texts)
    assert all(source.startswith(("data:image/", "#")) for source in sources)
    assert re.search(r"\[b\]50% & \$x.1\$ #2 \\input\{x\}", compile_latex_tables(directory))


def test_ddh_writes_every_table(medexp, without_workers, tmp_path):
    """The grid's other recipes differ only in the size of their networks, and show as missing."""
    arguments = ["ddh", "budget=smoke", "tracking.enabled=false"]
    directory = medexp("reproduce", *arguments, "--only", "ResNet18,Simple + ET,α,Left acetabular index").folder
    assert directory == tmp_path / "outputs/studies/ddh/phantom-smoke"
    names = ["table1", "table2", "table3", "table4", "angles", "improved"]
    table_files = {f"{name}.{suffix}" for name in names for suffix in ("md", "csv", "tex")}
    assert {file.name for file in directory.glob("[!.]*")} == table_files | {"plan.json", "report.html"}
    assert read_cells(directory, "angles")["mean"].notna().all()
    assert read_cells(directory, "table3")["p_holm"].notna().sum() == 4
    assert (directory / "report.html").read_text().count("data:image/jpeg") == 6
    assert "95.33 ± 2.64" in compile_latex_tables(directory)
    assert "12 finished, 40 missing" in medexp("status", *arguments).out


def test_format_p_value_rounds_up():
    assert [format_p_value(p) for p in (0.0004, 0.0123, 0.05, 0.0501, 1)] == [
        "<0.001",
        "0.013",
        "0.050",
        "0.051",
        "1.000",
    ]


def test_teeth_writes_paper_table_and_grid(medexp, without_workers):
    arguments = ["teeth", "budget=smoke", "tracking.enabled=false"]
    directory = medexp("reproduce", *arguments, "--only", "UNet3+, DSV", "--only", "Layered, 1 conv, DSV").folder
    rows = read_cells(directory, "table2").dropna(subset="mean")
    assert rows["heading"].tolist() == ["Train", "Validation", "Test", "Parameters (M)"] * 2
    assert rows.dropna(subset="p")["heading"].tolist() == ["Validation"]  # one test patient allows no test
    assert read_cells(directory, "grid")["mean"].count() == 2  # one of them is a cell of the grid too
    assert "0.74" in compile_latex_tables(directory)
    assert "4 finished, 42 missing" in medexp("status", *arguments).out


@pytest.mark.parametrize(("name", "is_fraction"), [("error_mm", False), ("dice", True)])
def test_metric_with_unit_is_not_treated_as_fraction(name, is_fraction):
    rows = pd.DataFrame({"case": list("abc"), "subject": list("abc"), "value": [0.5, 0.95, 0.99], "fold": 0, "seed": 0})
    records = Mock(runs=["one"], metrics=[{f"test/{name}": 0.81}], cases=rows.assign(split="test", **{name: 0}))
    records.get_case_scores.return_value = rows
    (result,) = compute_table_results(
        Mock(cells=[Mock(recipe="", metric=MetricConfig(key=f"test/{name}"))]), {"": records}
    )
    assert (result.estimate.compute_interval()[1] <= 1) == is_fraction
