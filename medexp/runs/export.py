"""A finished run's network as ONNX, with a description of all that comes before and after it."""

import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from medexp.errors import UserError
from medexp.files import write_json, write_text
from medexp.generated import replace_generated_files
from medexp.runs.folder import RunFolder
from medexp.task import Portable, Task

if TYPE_CHECKING:
    import torch

_FILES = _MODEL, _FACTS, _MANUAL = "model.onnx", "model.json", "README.md"
_OPSET = 20
_TOLERANCE = 1e-3
"""Of an output's largest value."""


@dataclass(frozen=True)
class Exported:
    caption: str
    difference: float
    """Between onnxruntime's outputs and those that `predict` works from, as a share of the largest."""


def export(task: Task[Any, Any], run: RunFolder, out: Path) -> Exported:
    """Write the model to `out`, unless onnxruntime disagrees with the network that `predict` uses."""
    is_ours = (out / _FACTS).is_file() and f'"{run.name}"'.encode() in (out / _FACTS).read_bytes()
    if not is_ours and (taken := [name for name in _FILES if (out / name).exists()]):
        raise UserError(f"{out / taken[0]} exists, and is not from this run's export. Choose another --out.")
    portable, caption = task.portable(run), run.provenance().caption()
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".part", ".", out) as staging:
        _convert(portable, Path(staging, _MODEL))
        difference = _difference(portable, Path(staging, _MODEL))
        if not difference <= _TOLERANCE:
            raise UserError(f"In onnxruntime this model's outputs differ by {difference:.2g} of their size.")
        shapes = {name: ["batch", *example.shape[1:]] for name, example in portable.examples.items()}
        facts = {"run": run.name, "model": caption, "inputs": shapes, "outputs": portable.outputs, **portable.facts}
        write_json(Path(staging, _FACTS), facts)
        replace_generated_files(Path(staging), out)
    if not (out / _MANUAL).exists():  # the user may have added to it
        write_text(out / _MANUAL, _manual(portable, run.name, difference))
    return Exported(caption, difference)


def _tensors(portable: Portable, count: int) -> tuple["torch.Tensor", ...]:
    import torch

    return tuple(torch.tensor(example[:count], dtype=torch.float32) for example in portable.examples.values())


def _convert(portable: Portable, path: Path) -> None:
    import onnx_ir.passes.common
    import torch

    for name in ("torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                portable.network,
                _tensors(portable, 2),
                input_names=list(portable.examples),
                output_names=portable.outputs,
                dynamic_shapes=[{0: "batch"}] * len(portable.examples),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"torch cannot convert this model to ONNX: {error.__cause__ or error!s:.400}") from None
    assert program
    # Each node would carry a stack trace, with this machine's paths.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    path.write_bytes(program.model_proto.SerializeToString())


def _difference(portable: Portable, path: Path) -> float:
    """On other batch sizes than the conversion saw."""
    import onnxruntime
    import torch

    session, shares = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), []
    for count in (1, 3):
        inputs = _tensors(portable, count)
        with torch.inference_mode():
            wanted = [output.numpy() for output in portable.network(*inputs)]
        found = session.run(None, {name: one.numpy() for name, one in zip(portable.examples, inputs, strict=True)})
        shares += [np.abs(a - b).max() / (np.abs(a).max() or 1) for a, b in zip(wanted, found, strict=True)]
    return float(np.max(shares))


def _manual(portable: Portable, name: str, difference: float) -> str:
    before, after = (
        "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
        for steps in (portable.before, portable.after)
    )
    return (
        f"# {name}\n\nFor research, not for diagnosis. `{_FACTS}` names the inputs, which are float32, and the "
        f"outputs, and has the values that the steps below refer to. On synthetic inputs, onnxruntime's outputs were "
        f"within {difference:.1e} of medexp's in fp32, as a share of the largest.\n\n"
        f"## Before the network\n\n{before}\n\n## After it\n\n{after}\n"
    )
