"""The commands that should answer at once."""

from argparse import Namespace
from statistics import median

from benchmarks.timing import head, medexp, row

_TRAIN = "train +experiment=ddh_xray budget=smoke"
_COMMANDS = {
    "`--help`": ("--help", 0),
    "`list`": ("list", 0),
    "A mistyped key": (f"{_TRAIN} trainer.max_epoch=3", 2),
    "A mistyped option": (f"{_TRAIN} model=resnet81", 2),
    "A value of the wrong kind": (f"{_TRAIN} trainer.lr=fast", 2),
    "A mistyped key in `reproduce`": ("reproduce ddh budget=smoke trainer.max_epoch=3", 2),
    "A mistyped `model.backbone`": (f"{_TRAIN} model.backbone=resnet81", 2),
    "`train`, when the run is finished": (_TRAIN, 0),
}


def run(options: Namespace) -> None:
    head("Command", "Seconds")
    medexp(*_TRAIN.split())
    for title, (command, status) in _COMMANDS.items():
        row(title, f"{median(medexp(*command.split(), status=status).seconds for _ in range(options.trials)):.2f}")
