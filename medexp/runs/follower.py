"""The process that mirrors runs while they train. `medexp.runs.tracker` starts it.

It reads the folders of runs and studies from stdin, a line each. When stdin closes, because the command has
ended or was killed, it brings them up to date once more and exits, printing the reason if it could not.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from medexp.runs.folder import RunFolder
from medexp.runs.parent import Parent
from medexp.runs.store import Store
from medexp.runs.tracker import FINAL_WAIT_S, PROGRESS, passed_settings

if TYPE_CHECKING:
    from medexp.runs.mirror import Mirror

_POLL_S = 2
_RETRY_S = 20


class _Follower:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._arrivals: SimpleQueue[Path] = SimpleQueue()
        self._closed, self._progressed = threading.Event(), threading.Event()
        self._mirror: Mirror | None = None
        self._mirrored: dict[Path, object] = {}

    def follow(self) -> int:
        threading.Thread(target=self._listen, daemon=True).start()
        with suppress(Exception):  # tried again, and reported, with the first run
            self._connect()
        while True:
            last_pass = self._closed.is_set()
            while not self._arrivals.empty():
                self._mirrored[self._arrivals.get()] = None
            failure = None
            for path in list(self._mirrored):
                try:
                    self._update(path)
                except Exception as error:
                    failure = self.store.reason(error)
            if last_pass:
                print(failure or "", flush=True)
                return 1 if failure else 0
            self._closed.wait(_RETRY_S if failure else _POLL_S)

    def _update(self, path: Path) -> None:
        if Parent(path).summary_file.exists():
            self._connect().update_parent(Parent(path), self._note_progress)
            del self._mirrored[path]
            return
        run = RunFolder(path)
        progress = run.state(), run.history_file.exists() and run.history_file.stat().st_size
        if progress != self._mirrored[path] and run.provenance_file.exists():
            self._connect().update(run)
            self._mirrored[path] = progress
            self._note_progress()
        if progress[0] == "finished":
            del self._mirrored[path]

    def _note_progress(self) -> None:
        print(PROGRESS, end="", flush=True)
        self._progressed.set()

    def _connect(self) -> "Mirror":
        from medexp.runs.mirror import Mirror  # here, so that a broken MLflow is reported like any other fault

        self._mirror = self._mirror or Mirror(self.store)
        return self._mirror

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            self._arrivals.put(Path(os.fsdecode(line.rstrip(b"\n"))))
        time.sleep(0.05)  # a killed command's lock is freed a moment after its pipe
        self._closed.set()
        while self._progressed.wait(FINAL_WAIT_S + 5):
            self._progressed.clear()
        os._exit(1)  # the store hangs, and a command that was killed cannot end this process


if __name__ == "__main__":
    settings = passed_settings()
    assert settings is not None
    # Not sys.exit: the interpreter aborts if it shuts down while a thread is reading stdin.
    os._exit(_Follower(Store(settings)).follow())
