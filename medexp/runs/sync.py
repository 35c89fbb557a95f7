"""Mirror every run and study of an output directory to MLflow, and serve MLflow's UI on loopback."""

import os
import socket
import sys
from dataclasses import dataclass
from typing import NoReturn

from medexp.console import progress_bar
from medexp.errors import UserError
from medexp.runs.folder import all_runs
from medexp.runs.parent import all_parents
from medexp.runs.store import Store

UI_HOST = "127.0.0.1"


@dataclass(frozen=True)
class SyncResult:
    run_count: int
    mirrored_count: int
    """The number of runs that MLflow now has."""
    updated_count: int
    """The number of runs that were new or outdated in MLflow."""
    skipped_names: list[str]
    """The runs and studies that a user deleted in MLflow."""
    errors: list[str]
    """A message, with credentials masked, for each run or study that could not be mirrored."""


def sync_store(store: Store) -> SyncResult:
    """Update `store` from the run and study directories. An error in one of them does not stop the others."""
    output_dir = store.settings.output_dir
    if not (runs := all_runs(output_dir)):
        raise UserError(f"There are no runs in {output_dir}. Set output_dir=DIR if they are elsewhere.")
    from medexp.runs.mirror import Mirror

    try:
        mirror = Mirror(store)
        mirror.client.search_experiments(max_results=1)
    except Exception as error:  # each backend raises its own exception types
        raise UserError(f"MLflow cannot be reached: {store.reason(error)}") from None
    updated_count, errors = 0, []
    with progress_bar("Syncing", len(runs)) as advance:
        for run in runs:
            try:
                updated_count += mirror.update(run)
            except Exception as error:
                errors.append(f"{run.name}: {store.reason(error)}")
            advance()
    mirrored_count = len(runs) - len(errors) - len(mirror.skipped_names)
    for parent in all_parents(output_dir):
        try:
            mirror.update_parent(parent)
        except Exception as error:
            errors.append(f"the tables of {parent.name}: {store.reason(error)}")
    return SyncResult(len(runs), mirrored_count, updated_count, sorted(mirror.skipped_names), errors)


def validate_ui_settings(store: Store, port: int) -> None:
    """Raise `UserError` if `store` is a server, or if `port` cannot be bound."""
    if store.served:
        raise UserError("tracking.uri names a server, which has its own UI. `medexp sync` updates it.")
    try:
        socket.create_server((UI_HOST, port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is in use or not allowed. Choose another with --port.") from None


def serve_ui(store: Store, port: int) -> NoReturn:
    """Replace this process with an MLflow server for `store` on `port`."""
    # With its default workers and job runner, the server takes 15 s to start and uses 3 GB of memory.
    environment = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = ["-P", "-m", "mlflow", "server", "--host", UI_HOST, "--port", str(port), "--workers", "1"]
    arguments += ["--artifacts-destination", str(store.artifacts)]
    os.chdir(sys.prefix)  # the server imports modules from its working directory, which may be untrusted
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | environment)
