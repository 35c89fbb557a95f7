"""Load the two inputs of a study command: the study file, and the overrides on the command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError

from medexp.config.composition import settings
from medexp.config.documents import load_yaml
from medexp.config.groups import CONFIG_DIR, options
from medexp.config.schema import Settings, explain, validate
from medexp.errors import UserError, some, suggestion
from medexp.studies.schema import ProtocolConfig, StudyConfig, get_override_key, get_override_value


class _StudyLoader(yaml.SafeLoader):
    """Keeps scalars as strings, such as the label `No` or the published value `0.90`, and rejects duplicate keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value}", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def find_study_files(reference: str, config_dir: Path | None) -> list[Path]:
    """Return the files for `reference`: a path, the name of a study in medexp or `config_dir`, or `all`."""
    directories = [config_dir, CONFIG_DIR] if config_dir else [CONFIG_DIR]
    paths_by_name = {
        name: next(path for directory in directories if (path := directory / "study" / f"{name}.yaml").exists())
        for name in options(directories).get("study", {})
    }
    if reference == "all":
        return list(paths_by_name.values())
    path = paths_by_name.get(reference, Path(reference).expanduser())
    if variant_directories := sorted(file.parent for file in path.glob("*/plan.json")):
        raise UserError(f"Specify one of the subdirectories of {reference}: {some(variant_directories, 20)}.")
    if not path.is_file():
        hint = suggestion(reference, paths_by_name)
        hint = hint or f" Specify a YAML file, or one of: {some([*paths_by_name, 'all'])}."
        raise UserError(f"There is no study {reference}.{hint}")
    if path.stem in paths_by_name and not path.samefile(paths_by_name[path.stem]):
        raise UserError(f"{path} would overwrite the tables of the study {path.stem}. Give the file another name.")
    return [path]


def load_study(path: Path) -> StudyConfig:
    try:
        return StudyConfig.model_validate(load_yaml(path.read_bytes(), _StudyLoader))
    except ValidationError as error:
        raise UserError(f"{path} is not a valid study:\n{explain(error)}") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {error}") from None


@dataclass(frozen=True)
class StudyRequest:
    """The overrides of a study command, grouped by what they apply to."""

    settings: Settings
    protocol: ProtocolConfig
    """The overrides for every cell, and the folds and seeds."""
    dataset_overrides: dict[str, list[str]] = field(default_factory=dict)
    """By data set name: each `data.NAME.KEY=VALUE`, rewritten as `dataset.KEY=VALUE`."""
    launcher_overrides: list[str] = field(default_factory=list)
    config_dir: Path | None = None

    @classmethod
    def from_overrides(cls, overrides: Sequence[str], config_dir: Path | None = None) -> Self:
        if config_dir and not config_dir.is_dir():
            raise UserError(f"--config-dir: {config_dir} is not a directory.")
        settings_overrides, launcher_overrides, cell_overrides, folds_and_seeds = [], [], [], {}
        dataset_overrides: dict[str, list[str]] = {}
        for override in overrides:
            _validate_command_override(override)
            key = get_override_key(override)
            top_level_key = re.split(r"[./]", key)[0]
            if top_level_key in Settings.model_fields:
                settings_overrides.append(override)
            elif top_level_key == "hydra":
                launcher_overrides.append(override)
            elif key in ("folds", "seeds"):
                folds_and_seeds[key] = get_override_value(override)
            elif match := re.fullmatch(r"([+~]*)data\.([^.=]+)\.(.+)", override, re.DOTALL):
                prefix, dataset_name, assignment = match.groups()
                dataset_overrides.setdefault(dataset_name, []).append(f"{prefix}dataset.{assignment}")
            else:
                cell_overrides.append(override)
        # `model_copy` bypasses the parser, because the shell has already split the overrides.
        protocol = validate(ProtocolConfig, folds_and_seeds).model_copy(update={"overrides": cell_overrides})
        return cls(settings(settings_overrides), protocol, dataset_overrides, launcher_overrides, config_dir)


def _validate_command_override(override: str) -> None:
    key = get_override_key(override)
    if "=" not in override and not override.startswith("~"):
        raise UserError(f"{override} is not KEY=VALUE. To select several tables, rows or columns, repeat --only.")
    if key in ("fold", "seed"):
        raise UserError(f"A study sets {key} for each run. Use '{key}s=[{get_override_value(override)}]' instead.")
    if key in ("minimize", "maximize"):
        raise UserError(f"A study trains all of its cells. {key}= is for a search with `medexp train -m`.")
    if key == "root":
        raise UserError(f"On the command line, write dataset.{override}, or data.NAME.{override} for a named data set.")
