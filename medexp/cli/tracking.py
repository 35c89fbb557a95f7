"""`medexp sync` and `medexp ui`."""

from argparse import Namespace
from typing import NoReturn

from medexp.config.composition import settings
from medexp.console import log
from medexp.errors import some
from medexp.runs.store import Store
from medexp.runs.sync import UI_HOST, SyncResult, serve_ui, sync_store, validate_ui_settings


def run_sync(arguments: Namespace) -> int:
    store = Store(settings(arguments.positionals))
    result = sync_store(store)
    _print_sync_result(result)
    print(store.folder if store.database else store.settings.output_dir)
    return 1 if result.errors else 0


def run_ui(arguments: Namespace) -> NoReturn:
    store = Store(settings(arguments.positionals))
    validate_ui_settings(store, arguments.port)
    _print_sync_result(sync_store(store))
    log.info(f"MLflow will be at http://{UI_HOST}:{arguments.port} in a few seconds. Ctrl-C stops it.")
    print(store.folder, flush=True)
    serve_ui(store, arguments.port)


def _print_sync_result(result: SyncResult) -> None:
    for error in result.errors:
        log.warning(f"Failed: {error}")
    log.info(f"MLflow has {result.mirrored_count} of {result.run_count} runs; {result.updated_count} needed updating.")
    if result.skipped_names:
        log.info(
            f"Skipped because they were deleted in MLflow: {some(result.skipped_names)}. "
            "Restore them in MLflow to mirror them again."
        )
