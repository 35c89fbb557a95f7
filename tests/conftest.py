import os
import shutil
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from released import extract_release
from samples import ROOT, SMOKE

from medexp.cli.main import main
from medexp.config import composition
from medexp.data.cache import cached
from medexp.errors import UserError
from medexp.launchers.pool import CallFailure, WorkerPool
from medexp.runs import planning, runner
from medexp.runs.folder import RunFolder

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def folder(self):
        assert self.status == 0, self.err
        return Path(self.out.splitlines()[-1])

    @property
    def run(self):
        return RunFolder(self.folder)

    def refused(self, *words):
        assert self.status != 0
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err
        return True


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session", autouse=True)
def each_phantom_drawn_once(tmp_path_factory):
    """In this process. The others' caches get a copy."""
    store = tmp_path_factory.mktemp("phantoms")

    def copied(cache_dir, kind, key, fill):
        def copy(folder):
            shutil.copytree(cached(store, kind, key, fill), folder, dirs_exist_ok=True)

        return cached(cache_dir, kind, key, copy)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "cached", copied)
        yield


@pytest.fixture(scope="session", autouse=True)
def each_config_composed_once():
    """In this process, of medexp's own configs. Hydra takes a seventh of a second for each."""
    real, known = composition._composed, {}

    def composed(overrides, config_dir, with_hydra=False):
        if config_dir or with_hydra:
            return real(overrides, config_dir, with_hydra)
        composition.allow_own_code()
        key = tuple(map(composition._quoted, overrides))
        return known[key] if key in known else known.setdefault(key, real(overrides, None))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(composition, "_composed", composed)
        yield


@pytest.fixture(scope="session", autouse=True)
def each_kind_of_curves_drawn_once():
    """In this process. Other runs with such a history get a copy."""
    real, known = runner.draw_curves, {}

    def draw(history, path, caption):
        if (key := (len(history), caption.isascii(), *history)) not in known:
            real(history, path, caption)
            known[key] = path.read_bytes()
        path.write_bytes(known[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "draw_curves", draw)
        yield


class HubCache(NamedTuple):
    folder: Path
    users_own: str


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory):
    """The model hub's cache, with random weights under the default backbone's name, so that no network is needed."""
    import huggingface_hub
    import timm
    import torch
    from safetensors.torch import save_file

    cache = HubCache(tmp_path_factory.mktemp("hub"), huggingface_hub.constants.HF_HUB_CACHE)
    model = cache.folder / "models--timm--resnet18.a1_in1k"
    for folder in ("refs", "snapshots/random"):
        (model / folder).mkdir(parents=True)
    (model / "refs/main").write_text("random")
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18").state_dict(), model / "snapshots/random/model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", str(cache.folder))
        patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache.folder))
        yield cache


@pytest.fixture
def medexp(capfd, hub_cache):
    """The command, run in this process."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            status = exit_.code
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture
def without_figures(monkeypatch):
    """For runs in this process. At the smoke budget, drawing takes longer than training."""
    fit_and_score = runner._fit_and_score

    def plainly(plan, *rest):
        plan.task.draw_results = lambda *_: None
        return fit_and_score(plan, *rest)

    monkeypatch.setattr(runner, "_fit_and_score", plainly)
    monkeypatch.setattr(runner, "draw_curves", lambda *_: None)


@pytest.fixture
def without_workers(monkeypatch):
    """A sweep's runs train in this process. At the smoke budget, starting a worker takes longer than they do."""

    def each(_, call, items, on_start=bool):
        for item in items:
            on_start(item)
            try:
                call(item)
            except UserError as error:
                yield item, CallFailure(str(error))
            else:
                yield item, None

    monkeypatch.setattr(WorkerPool, "map_unordered", each)


@pytest.fixture(scope="session")
def shared_outputs(tmp_path_factory):
    return tmp_path_factory.mktemp("shared") / "outputs"


@pytest.fixture(scope="session")
def smoke_run(shared_outputs):
    """A finished run on the X-ray phantom, with its MLflow store. Tests only read it."""
    assert main(["train", *SMOKE, "tracking.enabled=true", "tracking.uri=null", f"output_dir={shared_outputs}"]) == 0
    (path,) = (shared_outputs / "runs").iterdir()
    return RunFolder(path)


@pytest.fixture
def phantom(medexp, shared_outputs, tmp_path):
    """The files that `smoke_run` was trained on, to change at will."""
    return medexp("data", "phantom", *SMOKE, f"output_dir={shared_outputs}", "--out", tmp_path / "data").folder


class Toy:
    """A copy of `tests/toy` as the user's --config-dir, and a study file on it."""

    def __init__(self, folder, medexp):
        self.configs, self.file, self.outputs, self._medexp = (
            folder / "toy",
            folder / "mine.yaml",
            folder / "outputs",
            medexp,
        )
        shutil.copytree(ROOT / "tests/toy", self.configs)
        self.rows("Plain: model=plain", "Poor: model=poor")

    def study(self, text):
        self.file.write_text(textwrap.dedent(text))

    def rows(self, *rows, head=""):
        lines = "".join(f"      {row}\n" for row in rows)
        self.study(f"experiment: toy\nmetrics: [test/error]\n{head}\ntables:\n  main:\n    rows:\n{lines}")

    def words(self, command, *more):
        first = ["train", "-m", "+experiment=toy"] if command == "sweep" else [command, self.file]
        return [*first, "--config-dir", self.configs, "tracking.enabled=false", *more]

    def __call__(self, command, *more):
        return self._medexp(*self.words(command, *more))

    def attempts(self):
        """For each run, the process, the epochs done before and the GPUs of each attempt."""
        files = sorted(self.outputs.glob("runs/*/attempts"))
        return {file.parent.name: [line.split() for line in file.read_text().splitlines()] for file in files}

    def finished(self):
        return len(list(self.outputs.glob("runs/*/metrics.json")))


@pytest.fixture
def toy(tmp_path, medexp):
    yield Toy(tmp_path, medexp)
    (tmp_path / "hold").unlink(missing_ok=True)
    for name in [name for name in sys.modules if name.startswith("toy_")]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    return extract_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MEDEXP_TEST_DATA"):
        pytest.skip("MEDEXP_TEST_DATA is not set")
    return Path(os.environ["MEDEXP_TEST_DATA"])
