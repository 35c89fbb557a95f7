"""Allowlists of the config values that may appear in a table or on a remote server.

Any other value may be a path, or the name of a case, a person or a machine.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from medexp.config.differences import flatten
from medexp.config.documents import load_yaml
from medexp.config.groups import CONFIG_DIR

_SENSITIVE_KEY = re.compile(
    r"dataset\.images|(.*[._])?(root|pretrained|exclude|(path|file|dir|directory|folder|checkpoint|ckpt|id|mrn)s?)"
)
_ENUM_KEY = re.compile(
    r"name|budget|split\.(unit|subject)|trainer\.(optimizer|schedule|precision|accelerator|compile)|dataset\.plane"
)
"""Keys whose values the schema restricts, and `name`, which is the MLflow experiment's name in any case."""
_BUILTIN_MODEL_KEY = re.compile(r"model\.(backbone|estimator|unit|(params|search)\.\w+)")
"""Arguments of medexp's own models that must name something in timm, torch or scikit-learn."""
_IDENTIFIER = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_LIBRARY_TARGET = re.compile(r"(medexp|albumentations|monai|timm|torch|torchvision|sklearn)(\.\w+)+")


@cache
def _load_shipped_strings() -> frozenset[str]:
    """Return every option name, key and string value of the configs that ship with medexp, except the studies."""
    paths = [path for path in CONFIG_DIR.rglob("*.yaml") if path.parent.name != "study"]
    strings, pending = {path.stem for path in paths}, [load_yaml(path.read_bytes()) for path in paths]
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            strings.add(value)
    return frozenset(strings)


def is_sensitive_key(key: str) -> bool:
    """Return whether the dotted `key` is named like one that holds a path or an ID, which may also be a number."""
    return bool(_SENSITIVE_KEY.fullmatch(key))


def is_library_name(name: str) -> bool:
    """Return whether the dotted `name` is of a module or class in medexp or in one of its libraries."""
    return bool(_LIBRARY_TARGET.fullmatch(name))


def is_public_value(key: str, value: object, has_builtin_model: bool) -> bool:
    """Return whether `value` of the dotted `key` is a number, a boolean, null or an allowlisted string.

    `has_builtin_model` says whether `model._target_` is one of medexp's own.
    """
    if value is None or isinstance(value, bool):
        return True
    if is_sensitive_key(key):
        return False
    if isinstance(value, list):
        return all(is_public_value(key, item, has_builtin_model) for item in value)
    if isinstance(value, Mapping):
        return all(
            name in _load_shipped_strings() and is_public_value(f"{key}.{name}", item, has_builtin_model)
            for name, item in value.items()
        )
    if not isinstance(value, str):
        return isinstance(value, int | float)
    if key.endswith("._target_"):
        return is_library_name(value)
    is_restricted = _ENUM_KEY.fullmatch(key) or (has_builtin_model and _BUILTIN_MODEL_KEY.fullmatch(key))
    return bool(is_restricted and _IDENTIFIER.fullmatch(value)) or value in _load_shipped_strings()


def is_builtin_model(config: Mapping[str, Any]) -> bool:
    """Return whether the model of a run's `config` is defined in medexp."""
    return str(config["model"].get("_target_")).startswith("medexp.")


def select_public_parameters(config: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the flattened entries of a run's `config` that a remote server may get, and the withheld keys."""
    parameters, withheld_keys, has_builtin_model = {}, [], is_builtin_model(config)
    for key, value in flatten(config).items():
        public_key = truncate_to_public_key(key, has_builtin_model)
        if public_key == key and is_public_value(key, value, has_builtin_model):
            parameters[key] = value
        else:
            withheld_keys.append(public_key)
    return parameters, list(dict.fromkeys(withheld_keys))


def truncate_to_public_key(key: str, has_builtin_model: bool) -> str:
    """Cut the dotted `key` before its first component that may be user data.

    The first two components name a section and its field. Deeper ones may be the keys of a user's mapping.
    """
    if has_builtin_model and _BUILTIN_MODEL_KEY.fullmatch(key):
        return key
    components = key.split(".")
    for index, component in enumerate(components):
        if not (component.isidentifier() if index < 2 else component in _load_shipped_strings()):
            return ".".join(components[:index])
    return key
