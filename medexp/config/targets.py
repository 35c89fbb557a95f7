"""Finding and calling what a `_target_` names."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from medexp.config.schema import explain
from medexp.errors import UserError, suggestion


def targets_in(value: object) -> Iterator[str]:
    """Every `_target_` in plain data, at any depth."""
    if isinstance(value, Mapping):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from targets_in(item)


def locate(target: str) -> Callable[..., Any]:
    module, _, name = target.rpartition(".")
    try:
        found: Callable[..., Any] = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot load _target_ {target}: {error}. Write it as MODULE.NAME; your own module may be "
            "installed, in the current folder or in the --config-dir."
        ) from None
    return found


def without_download(spec: dict[str, Any]) -> dict[str, Any]:
    """A model's spec with any `pretrained` key turned off, for when stored weights are about to replace them all."""
    return spec | {"pretrained": False} if "pretrained" in spec else spec


def build(spec: Any, adapt: Callable[[Any], Any] = lambda built: built, /, **supplied: Any) -> Any:
    """Call a spec's `_target_` with its other keys and `supplied`, building nested specs first.

    Unlike Hydra's `instantiate`, this refuses an argument that the target does not declare: albumentations
    only warns about one, and then runs with its defaults. `adapt` may replace each object that is built.
    """
    if isinstance(spec, list):
        return [build(item, adapt) for item in spec]
    if not isinstance(spec, Mapping):
        return spec
    arguments = {key: build(value, adapt) for key, value in spec.items() if key != "_target_"} | supplied
    if "_target_" not in spec:
        return arguments
    name = spec["_target_"]
    target = locate(name)
    signature = inspect.signature(target.__init__ if isinstance(target, type) else target)  # type: ignore[misc]
    known = [key for key in signature.parameters if key != "self"]
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for key in arguments.keys() - set(known):
            raise UserError(f"{name} has no argument {key}.{suggestion(key, known)} It takes: {', '.join(known)}.")
    try:
        return adapt(target(**arguments))
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, ValidationError) else error.__cause__
        reason = f"\n{explain(cause)}" if isinstance(cause, ValidationError) else f" {error}"
        raise UserError(f"{name} refused its arguments:{reason}") from None
