"""A disk cache of composed configs. Hydra takes about 0.1 s per config, and a study has hundreds."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from medexp.config import composition
from medexp.config.groups import CONFIG_DIR
from medexp.config.schema import Settings
from medexp.files import digest, read_sealed, write_sealed
from medexp.studies.schema import get_override_value

_ENVIRONMENT_VARIABLE = re.compile(r"oc\.env:\s*['\"]?(\w+)")
_FOLD_OR_SEED_INTERPOLATION = re.compile(r"\$\{[^}]*\b(fold|seed)\b")


class CachedConfigComposer:
    """Composes run configs. A change in a config file, or in an environment variable it reads, invalidates them."""

    def __init__(self, settings: Settings, config_dir: Path | None, study_file: Path) -> None:
        self._config_dir = config_dir
        self._settings = settings.model_dump(include=set(Settings.model_fields))
        composition.allow_own_code(config_dir)
        files = [*_find_config_files(settings.output_dir, config_dir), Path(composition.__file__)]
        texts = {str(file): file.read_text(encoding="utf-8", errors="replace") for file in files if file != study_file}
        combined_text = "\n".join(texts.values())
        self._interpolates_fold_or_seed = bool(_FOLD_OR_SEED_INTERPOLATION.search(combined_text))
        cache_key = [texts, _read_environment_variables(combined_text), version("hydra-core"), version("omegaconf")]
        self._cache_file = settings.cache_dir / "configs" / f"{digest(cache_key)}.json.gz"
        self._configs: dict[str, dict[str, Any]] = json.loads(read_sealed(self._cache_file) or b"{}")
        self._loaded_count = len(self._configs)

    def compose_config(self, overrides: Sequence[str], fold: int = 0, seed: int = 0) -> dict[str, Any]:
        """Return the config of `medexp train` for `overrides`, `fold`, `seed` and the command's settings."""
        command_line = " ".join(overrides)
        if self._interpolates_fold_or_seed or _FOLD_OR_SEED_INTERPOLATION.search(command_line):
            overrides = [*overrides, f"fold={fold}", f"seed={seed}"]
        # A path is parsed as a literal string only if the directory exists, so its existence is part of the key.
        directories_exist = [path.is_dir() for path in _get_dataset_directories(overrides)]
        key = digest([overrides, _read_environment_variables(command_line), directories_exist])
        if key not in self._configs:
            config = composition.compose(overrides, self._config_dir)
            self._configs[key] = {name: value for name, value in config.items() if name not in self._settings}
        return self._configs[key] | self._settings | {"fold": fold, "seed": seed}

    def save_cache(self) -> None:
        if len(self._configs) > self._loaded_count:
            with suppress(OSError):  # another user's output directory may be read-only
                configs = {key: config for key, config in self._configs.items() if _is_preserved_by_json(config)}
                write_sealed(self._cache_file, json.dumps(configs).encode())


def _is_preserved_by_json(config: dict[str, Any]) -> bool:
    with suppress(ValueError, TypeError):
        return bool(json.loads(json.dumps(config, allow_nan=False)) == config)
    return False


def _get_dataset_directories(overrides: Sequence[str]) -> list[Path]:
    return [
        Path(get_override_value(override))
        for override in overrides
        if override.lstrip("+").startswith(("dataset.root=", "dataset.images="))
    ]


def _read_environment_variables(text: str) -> dict[str, str | None]:
    """Return the value of each variable that `text` refers to with `oc.env`."""
    return {name: os.environ.get(name) for name in _ENVIRONMENT_VARIABLE.findall(text)}


def _find_config_files(output_dir: Path, config_dir: Path | None) -> Iterator[Path]:
    """Yield the YAML files of medexp and `config_dir`, except studies, hidden directories and `output_dir`."""
    for root in filter(None, [CONFIG_DIR, config_dir]):
        for directory, subdirectories, file_names in os.walk(root.resolve(), followlinks=True):
            subdirectories[:] = [
                name
                for name in subdirectories
                if name != "study" and not name.startswith(".") and Path(directory, name) != output_dir
            ]
            for name in file_names:
                if name.endswith((".yaml", ".yml")) and (file := Path(directory, name)).exists():
                    yield file
