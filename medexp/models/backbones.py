"""timm backbones, with weights from the model hub or from a file."""

from pathlib import Path
from typing import Annotated, Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from pydantic import BeforeValidator
from torch import nn

from medexp.errors import UserError, some, suggestion


def _reject_null(value: object) -> object:
    if value is None:
        raise ValueError("needs true, false, or a file of weights")
    return value


Pretrained = Annotated[bool | Path, BeforeValidator(_reject_null)]
"""Whether to load the published weights of the backbone, or the path of a file of weights to load instead."""


def create_backbone(name: str, pretrained: Pretrained, **options: Any) -> nn.Module:
    """Call `timm.create_model` with `name` and `options`. Unavailable `pretrained` weights raise a `UserError`."""
    if not timm.is_model(name):
        raise UserError(f"model.backbone: timm has no model {name}.{suggestion(name, timm.list_models())}")
    if isinstance(pretrained, Path) and not (pretrained := pretrained.expanduser()).is_file():
        raise UserError(f"model.pretrained: there is no file {pretrained}. Give true, false, or a file of weights.")
    try:
        if isinstance(pretrained, Path):
            _validate_weights_file(name, pretrained)
        file = _fetch_hub_weights(name) if pretrained is True else pretrained
        overlay = {"file": str(file)} if file else None
        return timm.create_model(name, bool(file), pretrained_cfg_overlay=overlay, **options)
    except UserError:
        raise
    except Exception as error:  # timm and the readers of weights raise many exception types
        source = f" with the weights in {pretrained}" if isinstance(pretrained, Path) else ""
        raise UserError(f"model.backbone={name} cannot be built{source}: {error!s:.300}") from None


def _validate_weights_file(name: str, file: Path) -> None:
    """Reject a `file` that lacks parameters of `name`. Without a classifier, timm would leave those random."""
    with torch.device("meta"):
        required_keys = [key for key, _ in timm.create_model(name, num_classes=0).named_parameters()]
    try:
        weights = timm.models.load_state_dict(str(file))
    except Exception as error:  # the readers of weights raise many exception types
        raise UserError(f"model.pretrained: {file} is not a whole file of weights ({type(error).__name__}).") from None
    if missing_keys := [key for key in required_keys if key not in weights]:
        raise UserError(
            f"model.pretrained: {file} lacks {len(missing_keys)} of the {len(required_keys)} weights of {name}, "
            f"such as {missing_keys[0]}. It has {some(list(weights), 2)}. The names must be timm's."
        )


def _fetch_hub_weights(name: str) -> str:
    """Return the path of the published weights of `name`, and download them only if they are not cached."""
    defaults = timm.get_pretrained_cfg(name)
    if not (defaults and defaults.hf_hub_id):
        raise UserError(f"The model hub has no weights for {name}. Give model.pretrained=FILE, or false.")
    repository, file = defaults.hf_hub_id, "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return cached
    try:
        return str(hf_hub_download(repository, file))
    except Exception as error:  # the hub's client raises many exception types
        raise UserError(
            f"The pretrained weights of {name} are not on this machine, and the model hub did not give them "
            f"({type(error).__name__}). Fetch them where there is a network, such as on a login node:\n"
            f"  hf download {repository} {file}\n"
            "That fills the cache in HF_HOME (by default ~/.cache/huggingface). If this machine does not share it, "
            "copy the file here and give model.pretrained=FILE."
        ) from None
