"""Keeping MLflow up to date from another process, so that no fault of it can stop or stall training."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from types import TracebackType

from medexp.config.schema import Settings
from medexp.console import log
from medexp.runs.folder import RunFolder
from medexp.runs.parent import Parent
from medexp.runs.store import Store

FINAL_WAIT_S = 30
"""How long the follower may go without progress once the command is done."""
PROGRESS = "."
"""What the follower prints for each thing that it has mirrored."""
_SETTINGS = "MEDEXP_SETTINGS"


def passing(settings: Settings) -> dict[str, str]:
    """Settings for another process. On a command line or in a file, other users could read a password in them."""
    return {_SETTINGS: settings.model_dump_json(include=set(Settings.model_fields))}


def passed_settings() -> Settings | None:
    return Settings.model_validate(json.loads(os.environ[_SETTINGS])) if _SETTINGS in os.environ else None


class Tracker:
    """Starts `medexp.runs.follower` when it is first needed, and tells it which runs to follow."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._follower: subprocess.Popen[bytes] | None = None
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        self._followed: set[RunFolder | Parent] = set()
        self._unsent: deque[bytes] = deque()

    def follow(self, folder: RunFolder | Parent) -> None:
        if folder not in self._followed and self.store.tracking.enabled and not self.store.has_whole(folder):
            self._followed.add(folder)
            self._unsent.append(os.fsencode(folder.path) + b"\n")
            self.start()
            self._send()

    def start(self) -> None:
        """Starting takes seconds of processor time, which are free while the command is still importing."""
        with suppress(OSError):
            if self.store.tracking.enabled and self.store.is_safe_here and self._follower is None:
                self._follower = subprocess.Popen(
                    [sys.executable, "-P", "-m", "medexp.runs.follower"],
                    env=os.environ | passing(self.store.settings),
                    stdin=subprocess.PIPE,
                    stdout=self._said,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,  # it outlives Ctrl-C by a moment, to mark the run as killed
                )
                assert self._follower.stdin is not None
                os.set_blocking(self._follower.stdin.fileno(), False)

    def _send(self) -> None:
        """As many lines as the pipe takes now."""
        with suppress(OSError):  # a follower that has died is reported when this closes
            while self._unsent and self._follower and self._follower.stdin:
                line = self._unsent[0]
                self._unsent[0] = line[os.write(self._follower.stdin.fileno(), line) :]
                if not self._unsent[0]:
                    self._unsent.popleft()

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._said:
            if self._followed and not self.store.is_safe_here:
                log.info("A SLURM job does not write to MLflow's SQLite file. `medexp sync` on the login node does.")
            if self._follower is None:
                return
            reason = (
                "its process ended unexpectedly" if self._ends(self._follower) else f"no answer in {FINAL_WAIT_S} s"
            )
            if self._follower.wait() != 0:
                self._said.seek(0)
                reason = self._said.read().decode().lstrip(PROGRESS).strip() or reason
                log.warning(f"MLflow is not up to date ({reason}). Nothing is lost: `medexp sync` catches up.")

    def _ends(self, follower: "subprocess.Popen[bytes]") -> bool:
        """Wait for as long as it makes progress."""
        assert follower.stdin is not None
        progress, deadline = -1, 0.0
        while follower.poll() is None:
            self._send()
            if not self._unsent:
                follower.stdin.close()
            if (said := os.fstat(self._said.fileno()).st_size) != progress:
                progress, deadline = said, time.monotonic() + FINAL_WAIT_S
            elif time.monotonic() > deadline:
                follower.kill()
                return False
            time.sleep(0.02)
        return True
