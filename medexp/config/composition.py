"""From a command line to a resolved config, by way of Hydra."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, cast

import hydra
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from medexp.config.explaining import LOOKUP_BLOCKS, NO_EXPERIMENT, explained
from medexp.config.groups import CONFIG_DIR
from medexp.config.letters import disguised, revealed
from medexp.config.schema import Settings, validate
from medexp.errors import UserError

_MOST_RUNS = 100_000
_FOLDER_KEYS = ("dataset.root", "dataset.images", "output_dir")
# The run folder is the only record. These are overrides, not keys of train.yaml, so that they also hold
# where --config-name picks a run's own config.yaml.
_QUIET_HYDRA = ("hydra.run.dir=.", "hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none")

OmegaConf.register_new_resolver("default_budget", lambda root: "quick" if root is None else "paper", replace=True)


def resolve(config: DictConfig) -> dict[str, Any]:
    if "task" not in config and "budget" in config:
        raise UserError(NO_EXPERIMENT)
    with explained():
        keys = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    return {key: revealed(value) for key, value in keys.items() if key not in LOOKUP_BLOCKS}


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> dict[str, Any]:
    """The config that `medexp train` would run with these overrides."""
    return resolve(_composed(overrides, config_dir))


def compose_launcher(overrides: Sequence[str], config_dir: Path | None = None) -> dict[str, Any]:
    """`hydra.launcher`, as `medexp train -m` would have it."""
    launcher = _composed(overrides, config_dir, with_hydra=True).hydra.launcher
    with explained():
        return cast(dict[str, Any], OmegaConf.to_container(launcher, resolve=True))


def _composed(overrides: Sequence[str], config_dir: Path | None, with_hydra: bool = False) -> DictConfig:
    arguments = [_quoted(override) for override in overrides]
    allow_own_code(config_dir)
    if config_dir is not None:
        arguments.append(f"hydra.searchpath=[{literal(f'file://{config_dir.resolve()}')}]")
    with explained(), hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return hydra.compose("train", arguments, return_hydra_config=with_hydra)


def expand(overrides: Sequence[str]) -> list[list[str]]:
    """Every combination that Hydra's sweep grammar asks for."""
    _refuse_huge(words := list(map(disguised, overrides)))
    with explained():
        return list(revealed(BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(words), None)[0]))


def _refuse_huge(overrides: Sequence[str]) -> None:
    """Before Hydra spells the sweep out. A search draws only some of its values."""
    with explained():
        parsed = OverridesParser.create().parse_overrides(list(overrides))
        grid = [one for one in parsed if one.is_choice_sweep() or one.is_range_sweep()]
        grid = [one for one in grid if not isinstance(one.value(), Glob) and not _search_defaults(overrides)]
        if math.prod(len(list(islice(one.sweep_string_iterator(), _MOST_RUNS + 1))) for one in grid) > _MOST_RUNS:
            raise UserError(f"This sweep is over the limit of {_MOST_RUNS:,} runs.")


def _search_defaults(overrides: Sequence[str]) -> list[str]:
    """What `minimize=` or `maximize=` implies. With a seed, a search that is given again continues."""
    keys = {word.partition("=")[0] for word in overrides}
    implied = {"hydra/sweeper": "optuna", "hydra.sweeper.sampler.seed": "0"}
    for direction in sorted(keys & {"minimize", "maximize"}):
        if not find_spec("optuna"):
            raise UserError(f"{direction}= needs Hydra's Optuna plugin: pip install hydra-optuna-sweeper")
        return [f"{k}={v}" for k, v in (implied | {"hydra.sweeper.direction": direction}).items() if k not in keys]
    return []


def settings(overrides: Iterable[str]) -> Settings:
    """`output_dir` and `tracking`, for the commands that need no experiment."""
    root = OmegaConf.masked_copy(
        cast(DictConfig, OmegaConf.load(CONFIG_DIR / "train.yaml")), list(Settings.model_fields)
    )
    return validate(Settings, override(resolve(root), list(overrides)))


def run_hydra(job: Callable[[DictConfig], Any], arguments: Sequence[str]) -> None:
    """Give the command line to Hydra itself, so that all of its flags and plugins work."""
    allow_own_code()
    words = [_quoted(word) for word in arguments]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        flag, _, value = word.partition("=")
        if flag in ("--config-dir", "-cd"):
            allow_own_code(Path(value or following))
    # Hydra wants its overrides in one piece, so flags that stand between them move to the front.
    overrides = [word for word in words if re.match(r"~|[^-].*=", word)]
    flags = [word for word in words if word not in overrides]
    _refuse_huge(overrides)
    argv, sys.argv = sys.argv, [sys.argv[0], *_QUIET_HYDRA, *_search_defaults(overrides), *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise errors to us instead of printing them
    mistakes: list[UserError] = []
    import_path = list(sys.path)

    @wraps(job)
    def quiet_job(config: DictConfig) -> Any:
        """Hydra announces an error with the job's overrides, which only tells something in a sweep."""
        sys.path += [folder for folder in import_path if folder not in sys.path]  # in another launcher's process
        try:
            if HydraConfig.get().mode is RunMode.RUN and any(re.match(r"\+*hydra[./]launcher", o) for o in overrides):
                raise UserError("Hydra uses a launcher only with -m. Add -m, for a single run too.")
            if HydraConfig.get().mode is RunMode.RUN and _search_defaults(overrides):
                raise UserError("A search needs -m.")
            return job(config)
        except UserError as error:
            if HydraConfig.get().mode is RunMode.MULTIRUN:
                raise
            mistakes.append(error)

    try:
        with explained():
            hydra.main(str(CONFIG_DIR), "train", version_base="1.3")(quiet_job)()
    finally:
        sys.argv = argv
    if mistakes:
        raise mistakes[0]


def override(stored: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply `KEY=VALUE` words to a stored config, whose own text is never interpolated."""
    config = OmegaConf.create(stored)
    with explained():
        for change in OverridesParser.create().parse_overrides([_quoted(word) for word in overrides]):
            OmegaConf.update(config, change.key_or_group, change.value())
    return dict(revealed(OmegaConf.to_container(config)))


def allow_own_code(config_dir: Path | None = None) -> None:
    """Let `_target_` name modules in the current folder and this one. They come last, so as to shadow no library.

    Never for someone else's run, unasked: libraries try to import modules that are not installed.
    """
    for folder in filter(None, [Path.cwd(), config_dir]):
        if str(folder.resolve()) not in sys.path:
            sys.path.append(str(folder.resolve()))


def _quoted(word: str) -> str:
    """For Hydra's grammar, which would refuse Korean and a folder's brackets, and read the folder 007 as a number."""
    key, _, value = word.partition("=")
    if re.match(r"-|\+*hydra", key) or not value:
        return word
    if key.lstrip("+") not in _FOLDER_KEYS:
        return disguised(word)
    try:
        OverridesParser.create().parse_override(word)
    except HydraException:
        return f"{key}={literal(value)}"
    return f"{key}={literal(value)}" if Path(value).is_dir() else word


def literal(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"
