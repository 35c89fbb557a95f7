"""The command in a process that has its libraries already, and that meets a fault of our choice."""

import faulthandler
import multiprocessing
import os
import re
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from medexp.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "medexp.training.loop",
        "medexp.cli.summary",
        "medexp.launchers.sweep",
        "medexp.studies.tables",
        "medexp.data.dicom",
        "medexp.tasks.segmentation.prediction",
        "medexp.data.itk_io",
        "medexp.data.nifti",
        "medexp.tasks.landmarks.figures",
        "medexp.tasks.landmarks.network",
        "matplotlib.backends.backend_agg",
        "matplotlib.figure",
        "timm",
        "albumentations",
        "numba",
        "pytest",
    ]
)


def fork(function, *arguments):
    process = _CONTEXT.Process(target=function, args=arguments)
    process.start()
    return process


def finish(process):
    process.join(300)
    process.kill()
    return process.exitcode


class Started:
    """Like `Popen`. Its output comes back through pipes, which no limit on files cuts short."""

    def __init__(self, words, fault=None):
        self._pipes, theirs = zip(*(_CONTEXT.Pipe(duplex=False) for _ in range(2)), strict=True)
        self._process = fork(_command, list(map(str, words)), fault, theirs)
        self.pid, self.kill, self.returncode = self._process.pid, self._process.kill, None
        for pipe in theirs:
            pipe.close()

    def communicate(self):
        with ThreadPoolExecutor(2) as pool:
            said = list(pool.map(_read, self._pipes))
        self.returncode = finish(self._process)
        return said


def start(*words):
    return Started(words)


def command(words, fault=None):
    said = (process := Started(words, fault)).communicate()[1]
    return process.returncode, said


def _read(pipe):
    with pipe, open(pipe.fileno(), closefd=False) as stream:
        return stream.read()


def _command(words, fault, pipes):
    for stream, pipe in enumerate(pipes, 1):
        os.dup2(pipe.fileno(), stream)
        pipe.close()
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if fault:
        fault()
    sys.exit(main(words))


def die_at_the_next_rename():
    """Just before a file or folder is put in place, each time further on. `killed` lists where."""
    log, seen = Path("killed").resolve(), []
    log.touch()
    earlier = log.read_text().splitlines()

    def hook(event, arguments):
        if event == "os.rename" and (target := os.fspath(arguments[1])).startswith(str(log.parent)):
            seen.append(name := re.sub("[0-9a-f]{16}", "", target))
            if (place := f"{name} {seen.count(name)}") not in earlier:
                log.write_text("\n".join([*earlier, place]))
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def limit_memory(size):
    most = psutil.Process().memory_info().data + size
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
