"""The commands and files that the manual shows, at the smoke budget."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from samples import BRIEF, ROOT, SMOKE

from scripts.generate_config_reference import REFERENCE_FILE, render_reference


def list_pages(root):
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


PAGES = list_pages(ROOT)


def commands(text):
    lines = (line for block in re.findall(r"```bash\n(.*?)```", text, re.DOTALL) for line in block.splitlines())
    words = (shlex.split(line, comments=True) for line in lines)
    # `ui` serves until it is stopped; the tests of the mirror start it.
    return [rest for first, *rest in words if first.endswith("medexp") and rest[0] != "ui"]


@pytest.fixture
def readers_files(medexp, phantom):
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(phantom / "images", "new_scans")
    phantom.rename("my_xrays")
    medexp("data", "phantom", *SMOKE, "dataset.phantom.seed=1", "--out", "other_site")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page.read_text())], ids=lambda page: page.name)
def test_commands_run(medexp, smoke_run, readers_files, without_workers, page):
    run_commands(medexp, smoke_run, page.read_text())


def test_released_commands_run(medexp, smoke_run, readers_files, without_workers, release_directory):
    """Run each page of the release that has a command which today's manual no longer shows."""
    current_commands = [command for page in PAGES for command in commands(page.read_text())]
    released_texts = [page.read_text() for page in list_pages(release_directory)]
    assert sum(len(commands(text)) for text in released_texts) > 30
    for text in released_texts:
        if any(command not in current_commands for command in commands(text)):
            run_commands(medexp, smoke_run, text)


def run_commands(medexp, smoke_run, text):
    for name, content in re.findall(r"[Ss]ave this as `(\S+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    for words in commands(text):
        on_study = words[0] in ("reproduce", "status", "table") and words[1:]
        smoke = BRIEF if on_study or any(word.startswith("+experiment") for word in words) else []
        given = [smoke_run.path if word == "RUN" else word for word in words if not word.startswith("budget=")]
        given = [one for word in given for one in (sorted(Path().glob(word)) if "*" in str(word) else [word])]
        outcome = medexp(*given, *smoke, *["folds=[0]"] * bool(on_study))
        assert outcome.status == 0, (words, outcome.err)


def test_python_runs(readers_files, without_workers, without_figures, capfd):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(code.replace('"budget=quick"', ", ".join(map(repr, BRIEF))), {})
    assert re.search("error_px.*test/oks.*finished.*Improved", capfd.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.is_file()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_config_reference_is_current():
    assert REFERENCE_FILE.read_text() == render_reference(), "Run `python scripts/generate_config_reference.py`."


@pytest.mark.parametrize("task", ["landmarks", "segmentation", "echo", "texture", "stress"])
def test_paper_table_names_existing_definitions(task):
    references = re.findall(r"\| `([\w/]+\.py)`: ([^|]+)\|", (ROOT / f"docs/{task}.md").read_text())
    assert references
    for file, names in references:
        defined_names = re.findall(r"^(?:def|class) (\w+)", (ROOT / "medexp" / file).read_text(), re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", names)) <= set(defined_names), file
