"""Hydra's errors, as messages that name the cause and the cure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from medexp.config.groups import CONFIG_DIR, options
from medexp.config.letters import revealed
from medexp.errors import UserError, suggestion

# Blocks of an experiment that ordinary keys interpolate from. Once those are resolved, these decide nothing.
LOOKUP_BLOCKS = ("budgets", "paper")
NO_EXPERIMENT = "Name an experiment, as in `+experiment=ddh_xray`. `medexp list` shows them all."


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError):
            raise UserError(revealed(_unknown_key(cause))) from None
        if fact := re.search(rf"Interpolation key '({'|'.join(LOOKUP_BLOCKS)})\.([\w.]+)' not found", str(error)):
            raise UserError(
                f"An option needs {fact[1]}.{fact[2]}, which this experiment does not have. "
                "Is it for another task? `medexp list` shows each option's task."
            ) from None
        message = str(error).split("Config search path:")[0].split("\nSee https")[0].strip()
        message = message.replace(":\n\t", ": ").replace("\n\t", ", ")  # a group's options, on one line
        if isinstance(error, OverrideParseException) and not message.startswith(
            ("Error parsing override '", "ValueError")
        ):
            message = (
                f"{error.override:.200} cannot be read as KEY=VALUE. Text with brackets, commas or other signs "
                f"needs quotes that the shell leaves there, as in \"KEY='some text'\". ({message:.100})"
            )
        if message.startswith("Ambiguous value"):
            message = f"{message.splitlines()[0]}. A list needs [brackets], and a sweep `train -m` or rows of a study."
        raise UserError(revealed(message)) from None


def _unknown_key(error: ConfigAttributeError | ConfigKeyError) -> str:
    parent = error.parent_node
    siblings = [str(key) for key in parent] if isinstance(parent, DictConfig) else []
    if error.full_key == error.key:
        if "task" not in siblings:
            return f"Unknown key {error.key}. {NO_EXPERIMENT}"
        siblings += options([CONFIG_DIR])
    of_local_launcher = str(error.full_key).startswith("hydra.launcher.") and "workers" in siblings
    cure = " Is hydra/launcher=slurm missing?" if of_local_launcher else " To add a key on purpose, put + before it."
    hint = suggestion(str(error.key), siblings) or cure
    return f"Unknown key {error.full_key}.{hint} `medexp train ... --cfg job` shows every key."
