"""The worker pool. Its calls are functions of the standard library, so that workers can import them."""

import os
import time

from medexp.launchers.pool import WorkerPool


def test_worker_that_exits_fails_only_its_own_call():
    statements = ["raise SystemExit(3)", "import os; assert os.environ['WORKER_NAME'] == 'first'", "1 / 0", "pass"]
    with WorkerPool([{"WORKER_NAME": "first"}]) as pool:
        failures = [failure for _, failure in pool.map_unordered(exec, statements)]
    assert [failure and (failure.message, failure.worker_exited) for failure in failures] == [
        ("The worker process exited with status 3", True),
        None,
        ("ZeroDivisionError: division by zero", False),
        None,
    ]


def test_worker_exit_is_detected_while_its_forked_child_is_alive(tmp_path):
    os.mkfifo(fifo_path := tmp_path / "fifo")
    statement = f"import os, select\nfifo = os.open({str(fifo_path)!r}, os.O_RDWR)\n"
    statement += "if os.fork() == 0: select.select([fifo], [], [], 60)\nos._exit(1)"
    start_time = time.monotonic()
    with WorkerPool([{}]) as pool:
        ((_, failure),) = pool.map_unordered(exec, [statement])
    assert time.monotonic() - start_time < 30
    fifo_path.write_text("exit")
    assert failure.worker_exited
