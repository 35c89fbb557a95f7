"""Which MLflow store mirrors a folder of runs, and what it may be told."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from medexp.config.schema import Settings, TrackingConfig
from medexp.files import digest, read_json, write_json
from medexp.runs.credentials import encode_credentials, mask_credentials, mask_uri, unmask_uri
from medexp.runs.folder import RunFolder
from medexp.runs.parent import Parent

_MAX_REASON_LENGTH = 300


@dataclass(frozen=True)
class Store:
    settings: Settings

    @property
    def tracking(self) -> TrackingConfig:
        return self.settings.tracking

    @property
    def folder(self) -> Path:
        return self.settings.output_dir / "mlflow"

    @property
    def artifacts(self) -> Path:
        """Where files go, unless a server keeps them."""
        return self.folder / "artifacts"

    @property
    def served(self) -> bool:
        return (self.tracking.uri or "").lower().startswith(("http", "databricks"))

    @property
    def database(self) -> Path | None:
        """The SQLite file, where the store is one."""
        if not self.tracking.uri:
            return self.folder / "mlflow.db"
        if not re.match(r"sqlite:///[^?]", self.tracking.uri):
            return None
        from sqlalchemy import make_url

        return Path(str(make_url(self.tracking.uri).database)).resolve()

    @property
    def uri(self) -> str:
        """The URI for MLflow's client, with its credentials. Never print it."""
        if self.database:
            return self.format_sqlite_uri(self.database)
        return encode_credentials(unmask_uri(str(self.tracking.uri)))

    def format_sqlite_uri(self, database: Path) -> str:
        """Return the URI of the SQLite file `database`, with `%` and `?` escaped and the query of `tracking.uri`."""
        from sqlalchemy import make_url

        return str(make_url(self.tracking.uri or "sqlite://").set(database=str(database)))

    @property
    def gets_cases(self) -> bool:
        """Images, file names and per-case rows leave the machine only by the user's choice."""
        return self.database is not None or self.tracking.share_cases

    @property
    def is_safe_here(self) -> bool:
        """SQLite's locks do not hold between the nodes of a cluster, so its jobs leave that file alone."""
        return self.database is None or "SLURM_JOB_ID" not in os.environ

    def has_whole(self, run: RunFolder | Parent) -> bool:
        """Whether the finished run, or the study, has been mirrored, answered without importing MLflow."""
        return self._key in self._keys_of(run) and (self.database is None or self.database.exists())

    def mark_whole(self, run: RunFolder | Parent) -> None:
        if self._key not in (keys := self._keys_of(run)):
            with suppress(OSError):  # someone else's run folder may be read-only
                write_json(run.mirrored_file, [*keys, self._key])

    def reason(self, error: Exception) -> str:
        """Return the start of the message of `error`, with the store's credentials masked."""
        text = " ".join(mask_credentials(str(error), unmask_uri(self.tracking.uri or "")).split())
        return f"{text[:_MAX_REASON_LENGTH]}..." if len(text) > _MAX_REASON_LENGTH else text or type(error).__name__

    @property
    def _key(self) -> str:
        return digest([mask_uri(self.tracking.uri or "").replace("***@", ""), self.gets_cases])

    @staticmethod
    def _keys_of(run: RunFolder | Parent) -> list[str]:
        with suppress(OSError, ValueError, TypeError):
            return list(read_json(run.mirrored_file))
        return []
