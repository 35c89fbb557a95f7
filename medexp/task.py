"""The interface between the runner and a task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from medexp.config.migration import migrate_targets
from medexp.config.schema import RunConfig, validate
from medexp.config.targets import locate, targets_in
from medexp.data.cases import CaseT, Dataset
from medexp.data.images import is_image, is_video
from medexp.data.splits import Split
from medexp.errors import UserError
from medexp.runs.builtin_targets import get_task_name
from medexp.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    import torch

ConfigT = TypeVar("ConfigT", bound=RunConfig)
Members = Sequence[tuple[ConfigT, RunFolder]]
"""The finished runs of an ensemble, each with its config. One run is an ensemble too."""
LOOP_METRIC_NAMES = ("best_epoch", "seconds", "samples_per_second", "parameters")
"""The `train/` metrics of `medexp.training.loop.fit`."""


@dataclass(frozen=True)
class Fitted:
    """What fitting leaves, beside the files that it wrote into the run folder."""

    cases: "pd.DataFrame"
    """A row for each scored case: `case`, then truth, prediction and metrics."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Figures that do not follow from the rows, such as `train/samples_per_second`."""


@dataclass(frozen=True)
class Portable:
    """A run's network as `medexp export` takes it, with all that someone without medexp must know."""

    network: "torch.nn.Module"
    """It gives a tuple, in the order of `outputs`."""
    examples: dict[str, np.ndarray]
    """A batch of three for each of its one or two inputs."""
    outputs: list[str]
    before: list[str]
    after: list[str]
    """The steps from a file to the inputs, and from the outputs to a result, in words."""
    facts: Mapping[str, Any]
    """Plain data that the steps refer to."""


class Task(ABC, Generic[ConfigT, CaseT]):
    """One kind of problem: how its data is read, fitted, scored and shown.

    The runner owns the config, the split, the run folder and MLflow. It does not know how a task fits:
    networks call `medexp.training.loop.fit`, and anything else may fit as it likes. Import heavy libraries
    inside the methods, because a finished run is answered with `read` alone.
    """

    config_type: ClassVar[type[RunConfig]]
    headline: ClassVar[Mapping[str, str]]
    """Patterns of the metrics that the closing summary shows, each with its format."""
    baseline: ClassVar[str | None] = None
    """What the names of a trivial predictor's metrics start with; the summary sets them beside the model's."""
    borrows_models_of: ClassVar[str | None] = None
    """Another of medexp's tasks, whose models this one can train too."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "fit" in vars(cls) and "list_training_metrics" not in vars(cls):  # the inherited list is of another `fit`
            cls.list_training_metrics = Task.list_training_metrics  # type: ignore[method-assign]

    def __init__(self, config: ConfigT) -> None:
        self.config = config

    @abstractmethod
    def read(self, root: Path) -> Dataset[CaseT]:
        """Read the labelled cases, collecting every problem instead of stopping at the first."""

    def check(self, dataset: Dataset[CaseT], split: Split) -> None:
        """Refuse a split that cannot be learnt from. `data check` calls this too, so it must not import torch."""

    @abstractmethod
    def verify(self, dataset: Dataset[CaseT]) -> None:
        """Refuse a model or other setting that cannot work. Called only where there is something to train."""

    @abstractmethod
    def fit(self, dataset: Dataset[CaseT], split: Split, run: RunFolder) -> Fitted:
        """Fit without the test cases, store the model in `run`, and score validation and test cases.

        After a kill it is called again with the same folder, and should continue.
        """

    @abstractmethod
    def score(self, cases: Sequence[CaseT], members: Members[ConfigT], out: Path) -> "pd.DataFrame":
        """Rows like those of `Fitted.cases`, from an ensemble that starts with this task's run.

        Those of several runs have their disagreement too. What fits no row goes into `out`.
        """

    @abstractmethod
    def summarise(self, rows: "pd.DataFrame") -> dict[str, float]:
        """The metrics of one split's rows. Must not import torch."""

    def metric_names(self, cases: Sequence[CaseT]) -> Collection[str] | None:
        """What `summarise` will give for these cases, if that can be told, so that a study is checked at once."""
        return None

    def list_training_metrics(self, cases: Sequence[CaseT]) -> Collection[str] | None:
        """Return every `train/` metric that a run on the training `cases` can have, less that prefix, if known."""
        return None

    @abstractmethod
    def draw_labels(self, cases: Sequence[CaseT], folder: Path, caption: str) -> None:
        """Draw contact sheets by which a person can check the labels."""

    @abstractmethod
    def draw_results(self, cases: Sequence[CaseT], rows: "pd.DataFrame", folder: Path, caption: str) -> None:
        """Draw the figures of one split's rows. A study's report shows `overlays.png`: the best and worst cases.

        `folder` is `figures/`, inside the folder that `fit` or `score` wrote to.
        """

    @classmethod
    def is_input(cls, path: Path) -> bool:
        """Whether `predict` takes a file that it finds in a folder. Videos are taken, so that they fail by name."""
        return is_image(path) or is_video(path)

    @classmethod
    @abstractmethod
    def predict(cls, members: Members[ConfigT], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
        """Apply the runs, as an ensemble, to the named files. Return the problems of those that failed."""

    def portable(self, run: RunFolder) -> Portable:
        """Where the model is a network."""
        raise UserError(f"{run.name} is no network, and only networks can be exported.")


def load_task(raw: Mapping[str, Any]) -> Task[Any, Any]:
    """The task that a resolved config names, holding that config in its typed form."""
    raw = migrate_targets(raw)
    spec = raw.get("task")
    if not isinstance(spec, Mapping) or "_target_" not in spec:
        raise UserError("The config has no task._target_: the dotted name of a medexp.task.Task.")
    kind = locate(spec["_target_"])
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UserError(f"task._target_: {spec['_target_']} is not a subclass of medexp.task.Task.")
    _reject_options_of_other_tasks(raw, kind.borrows_models_of)
    return kind(validate(kind.config_type, raw))


def _reject_options_of_other_tasks(raw: Mapping[str, Any], borrows_models_of: str | None) -> None:
    """A config group holds the options of all tasks. Reject a model or phantom in `raw` that is another task's."""
    task_name = get_task_name(raw["task"]["_target_"])
    if task_name is None:
        return
    for group, section in raw.items():
        allowed_names = (None, task_name, borrows_models_of if group == "model" else None)
        for name in map(get_task_name, targets_in(section)):
            if name not in allowed_names:
                raise UserError(
                    f"This {group} option is for {name}, not {task_name}. `medexp list` shows each option's task."
                )
