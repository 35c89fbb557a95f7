"""What a baseline takes from a medexp run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import yaml

if TYPE_CHECKING:
    from torch import nn


class Run:
    def __init__(self, path: Path) -> None:
        self.path, self.config = path, yaml.safe_load((path / "config.yaml").read_text())
        self.size: int = self.config["task"].get("image", {}).get("size", 0)

    def cases(self, *roles: str) -> list[str]:
        split = pd.read_csv(self.path / "split.csv")
        return list(split["case"][split["split"].isin(roles)])

    def network(self, **supplied: Any) -> "nn.Module":
        """Return the run's model without the CPU kernels."""
        from medexp.config.targets import build, without_download

        model: nn.Module = build(without_download(self.config["model"]), **supplied)
        return model

    def trained(self, model: "nn.Module") -> "nn.Module":
        from safetensors.torch import load_file

        model.load_state_dict(load_file(self.path / "weights.safetensors"))
        return model.to(device()).eval().requires_grad_(False)


def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
