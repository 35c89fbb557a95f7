import ast
import importlib
import shutil
import subprocess
import sys

import pytest
from samples import ROOT

from medexp.source import _collect_modules, _hash_module, _hash_text, code_digest
from medexp.syntax_trees import normalize_module


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(net, layers="WIDTH = 8"):
        (tmp_path / "their_net.py").write_text(net)
        (tmp_path / "their_layers.py").write_text(layers)
        importlib.invalidate_caches()
        return code_digest(["their_net.make"])

    return write


def test_a_users_code_counts_but_not_its_comments(digest_of):
    net = "import numpy\ndef make():\n    from their_layers import WIDTH\n    return WIDTH\n"
    plain = digest_of(net)
    assert digest_of('"""Docs."""\n# why\n' + net.replace("return WIDTH", "return (\n        WIDTH)")) == plain
    assert digest_of(net.replace("return WIDTH", "return 2 * WIDTH")) != plain
    assert digest_of(net, layers="WIDTH = 0") != plain


def test_only_modules_that_compute_a_run_count(tmp_path):
    shutil.copytree(ROOT / "medexp", tmp_path / "medexp")
    script = (
        "from pathlib import Path; import sys; from medexp.source import code_digest\n"
        "names = ['medexp.tasks.landmarks.task.LandmarksTask']\n"
        "for name in sys.argv[1:]:\n"
        "    before = code_digest(names)\n"
        "    with Path('medexp', name + '.py').open('a') as file: file.write('EDITED = 1')\n"
        "    if code_digest(names) != before: print(name)"
    )
    computing = ["training/loop", "data/dicom", "tasks/landmarks/losses", "tasks/landmarks/formats/cvat"]
    other = ["cli/train", "runs/mirror", "tasks/landmarks/figures", "tasks/landmarks/new_model", "console"]
    changed = subprocess.check_output([sys.executable, "-c", script, *computing, *other], text=True)
    assert changed.split() == computing


def test_a_tasks_module_counts_even_where_it_is_named_like_plumbing():
    assert code_digest(["medexp.tasks.echo.phantom.files"]) != code_digest(["medexp.tasks.echo.phantom"])


def is_same_module(name, before, after):
    first, second = (normalize_module(ast.parse(source), name, is_package=False) for source in (before, after))
    return first == second


SCHEMA = """
from pydantic import Field
from medexp.errors import some

class TrainerConfig(Section):
    is_pooled: ClassVar[bool] = False
    optimizer: Literal["adam"] = "adam"

    @property
    def run_seed(self):
        return self.seed + 1
"""
READER = """
from medexp.errors import some
from medexp.geometry import scale

def read(values, notes):
    if not values:
        raise UserError(f"No values in {some(values)}")
    log.info(f"{(count := len(values))} values")
    notes.append(f"These {count} values are scaled.")
    return scale([value for value in values if re.match(r"left to right|rtl", value) or value == "PALETTE COLOR"])
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ('f"No values in {some(values)}"', '"values is empty"', True),
        ("These {count} values are scaled.", "All of the values were scaled by {factor}.", True),
        ('} values")', '} samples")', True),
        ("errors import some", "errors import format_list", True),
        ("    notes.append", '    log.warning("done")\n    notes.append', True),
        ("count := len(values)", "count := 2 * len(values)", False),
        ("UserError", "StopIteration", False),
        ("left to right", "top to bottom", False),
        ("PALETTE COLOR", "PALETTE COLOUR", False),
        ("medexp.geometry", "medexp.resizing", False),
        ("not values", "values", False),
    ],
)
def test_normalize_module_ignores_only_messages(old, new, is_same):
    assert old in READER
    assert is_same_module("medexp.data.reader", READER, READER.replace(old, new)) == is_same


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ('Literal["adam"]', 'Literal["adam", "sgd"]', True),
        ("\n    @property", "    momentum: float = Field(0.9, ge=0)\n    @property", True),
        ("\n    @property", "    @model_validator(mode='after')\n    def check(self): ...\n    @property", True),
        ("= False", "= True", False),
        ("seed + 1", "seed + 2", False),
    ],
)
def test_normalize_module_ignores_schema_fields(old, new, is_same):
    assert old in SCHEMA
    assert is_same_module("medexp.config.schema", SCHEMA, SCHEMA.replace(old, new)) == is_same
    assert not is_same_module("my_project.config", SCHEMA, SCHEMA.replace(old, new))


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("raise ValueError('a')", "raise ValueError('b')", True),
        ("print('loss', loss)", "print(f'The loss is {loss}')", True),
        ("print(step(1))", "print(step(2))", False),
        ("prompt = 'a photo of a hip'", "prompt = 'a photo of a knee'", False),
        ("from patches import first", "from patches import second", False),
    ],
)
def test_normalize_module_keeps_strings_and_calls_of_user_code(before, after, is_same):
    assert is_same_module("my_model", before, after) == is_same


@pytest.mark.parametrize("task", ["landmarks", "segmentation", "echo", "texture", "stress"])
def test_text_digest_follows_the_same_imports(task):
    names = [f"medexp.tasks.{task}.task"]
    assert _collect_modules(names, _hash_text).keys() == _collect_modules(names, _hash_module).keys()
