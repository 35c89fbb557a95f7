"""The schema of a study file, and the syntax of its overrides. `docs/studies.md` describes both."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from medexp.config.composition import expand
from medexp.config.differences import flatten
from medexp.config.schema import Section
from medexp.errors import UserError, some, suggestion

CLASS_PLACEHOLDER = "{class}"
"""A row with this in its label and its metric keys is expanded into one row per class of the data."""
_MAX_CELL_COUNT = 10_000
_MAX_SEED_COUNT = 30
"""A larger number is probably meant as a single seed, such as 42."""
_TABLE_NAME_PATTERN = r"\w[\w.-]{0,79}"
_OVERRIDE_SEPARATOR = re.compile(r""",?\s+(?=~[\w./@]|\+*[\w./@]+=)(?=(?:[^'"]|'[^']*'|"[^"]*")*$)""")
"""Unquoted whitespace before the next key, so that values need no quotes. A comma before it is ignored."""


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def get_override_value(override: str) -> str:
    return override.partition("=")[2]


def merge_overrides(*layers: Iterable[str]) -> list[str]:
    """Return the last override of each key in `layers`. The experiment is moved to the front and gets a `+`."""
    overrides_by_key = {get_override_key(override): override for layer in layers for override in layer}
    if experiment := overrides_by_key.pop("experiment", None):
        return [f"+experiment={get_override_value(experiment)}", *overrides_by_key.values()]
    return list(overrides_by_key.values())


def _parse_overrides(value: object) -> list[str]:
    """Return the overrides in `value`: a command line, a mapping of keys to values, or a list of these."""
    if isinstance(value, Mapping):
        return [f"{key}={_format_override_value(item)}" for key, item in flatten(value).items()]
    if isinstance(value, list):
        return [override for item in value for override in _parse_overrides(item)]
    return [override for override in _OVERRIDE_SEPARATOR.split(str(value or "").strip()) if override]


def _format_override_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_override_value, value))}]"
    return "null" if value is None else str(value)


def _validate_overrides(overrides: list[str]) -> list[str]:
    keys = list(map(get_override_key, overrides))
    for override, key in zip(overrides, keys, strict=True):
        if keys.count(key) > 1:
            raise ValueError(f"{key} is set twice")
        if not re.match(r"~|[^=\s]+=", override):
            raise ValueError(f"{override} is not KEY=VALUE (in a [list], quote an override that contains commas)")
        if re.match(r"[+~]*(fold|seed)s?(=|$)", override):
            raise ValueError(f"{override} cannot be an override; the study's `folds` and `seeds` apply to all cells")
        if re.match(r"[+~]*(hydra|output_dir|tracking)\b", override):
            raise ValueError(f"{override} can only be set on the command line")
    return overrides


def _validate_metric_key(key: str) -> str:
    if not re.match(r"(train|val|test)/.", key):
        raise ValueError(f"a metric key must start with its split, as in test/{key} or val/{key}")
    return key


def _parse_count_or_list(value: object) -> int | list[int]:
    items = [str(item) for item in value] if isinstance(value, list) else re.findall(r"[^\s,\[\]]+", str(value))
    if not items or not all(item.isdecimal() and int(item) < 2**32 for item in items) or len(set(items)) < len(items):
        raise ValueError("must be a count, or a list of distinct integers such as [0, 1]")
    return int(items[0]) if str(value).strip().isdecimal() else list(map(int, items))


def _parse_folds(value: object) -> int | list[int] | Literal["all"] | None:
    if value == "all":
        return "all"
    folds = None if value is None else _parse_count_or_list(value)
    if folds in (0, 1):
        raise ValueError("a cross-validation requires at least 2 folds. For only the first fold, write [0]")
    return folds


def _parse_seeds(value: object) -> list[int] | None:
    seeds = None if value is None else _parse_count_or_list(value)
    if isinstance(seeds, int) and not 1 <= seeds <= _MAX_SEED_COUNT:
        raise ValueError(f"a seed count must be from 1 to {_MAX_SEED_COUNT}. For that single seed, write [{seeds}]")
    return list(range(seeds)) if isinstance(seeds, int) else seeds


Overrides = Annotated[list[str], BeforeValidator(_parse_overrides), AfterValidator(_validate_overrides)]
OptionalText = Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]


class MetricConfig(Section):
    key: Annotated[str, AfterValidator(_validate_metric_key)]
    scale: float = Field(1, gt=0)
    digits: int | None = Field(None, ge=0, le=12)
    interval: Literal["subjects", "folds"] = "subjects"

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        return {"key": value} if isinstance(value, str) else value


def _add_default_headings(value: object) -> object:
    """If `value` is a string or list of metrics, convert it to a mapping with each metric's key as its heading."""
    value = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(value, list):
        return value
    metrics = {str(metric.get("key") if isinstance(metric, dict) else metric): metric for metric in value}
    if len(metrics) < len(value):
        raise ValueError("lists a metric twice. Give each a heading, as in {First: test/oks, Second: ...}")
    return metrics


MetricsByHeading = Annotated[dict[str, MetricConfig], BeforeValidator(_add_default_headings)]


class ProtocolConfig(Section):
    """Overrides, folds and seeds. An integer `folds` sets the fold count; a list selects folds of the split."""

    overrides: Overrides = Field(default_factory=list)
    folds: Annotated[int | list[int] | Literal["all"] | None, BeforeValidator(_parse_folds)] = None
    seeds: Annotated[list[int] | None, BeforeValidator(_parse_seeds)] = None


ProtocolsByBudget = dict[Literal["paper", "quick", "smoke"], ProtocolConfig]


class StudyDatasetConfig(Section):
    experiment: str
    root: Path | None = None
    overrides: Overrides = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        return {"experiment": value} if isinstance(value, str) else value


class RowOrColumnConfig(Section):
    overrides: Overrides = Field(default_factory=list)
    data: str | None = None
    metrics: MetricsByHeading = Field(default_factory=dict)
    cells: dict[str, Overrides | None] = Field(default_factory=dict)
    """Only for a row: additional overrides by column label, or `None` to omit that cell."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        """Treat everything in `value` that is not a field as an override."""
        if not isinstance(value, Mapping):
            return {"overrides": value}
        fields = {key: item for key, item in value.items() if key in cls.model_fields}
        inline_overrides = {key: item for key, item in value.items() if key not in fields}
        return fields | {"overrides": [value.get("overrides"), inline_overrides]}


def _add_default_labels(value: object) -> object:
    """If `value` is a string or list of overrides, expand its sweeps and label each entry with its overrides."""
    if not isinstance(value, str | list):
        return value
    if any(isinstance(item, Mapping) for item in value):
        raise ValueError("write each entry as `LABEL: KEY=VALUE`, without a dash before it")
    sweeps = [value] if isinstance(value, str) else value
    try:
        return {" ".join(overrides): overrides for sweep in sweeps for overrides in expand(_parse_overrides(sweep))}
    except UserError as error:
        raise ValueError(str(error)) from None


RowsOrColumns = Annotated[dict[str, RowOrColumnConfig], BeforeValidator(_add_default_labels), Field(min_length=1)]


class TableConfig(Section):
    title: OptionalText = ""
    note: OptionalText = ""
    overrides: Overrides = Field(default_factory=list)
    data: str | None = None
    rows: RowsOrColumns
    columns: RowsOrColumns = Field(default_factory=lambda: {"": RowOrColumnConfig()}, validate_default=False)
    metrics: MetricsByHeading = Field(default_factory=dict)
    budgets: ProtocolsByBudget | None = None
    """Replaces the study's `budgets`."""
    optional: bool = False
    """Whether a metric that the data or model does not provide is shown as n/a instead of causing an error."""
    baseline: str | None = None
    """The label of the baseline row. Defaults to the first row; an explicit null disables the paired tests."""
    published: dict[str, dict[str, str | list[str | None] | None]] = Field(default_factory=dict)
    """By heading and row label: one value per column."""

    @property
    def baseline_row(self) -> str | None:
        return self.baseline if "baseline" in self.model_fields_set else next(iter(self.rows))

    def get_published_value(self, heading: str, row: str, column: str) -> str | None:
        values = self.published.get(heading, {}).get(row)
        return values[list(self.columns).index(column)] if isinstance(values, list) else values


class StudyConfig(ProtocolConfig):
    title: OptionalText = ""
    source: OptionalText = ""
    """The citation for the published values."""
    data: dict[str, StudyDatasetConfig] = Field(min_length=1)
    budgets: ProtocolsByBudget = Field(default_factory=dict)
    metrics: MetricsByHeading = Field(default_factory=dict)
    tables: dict[str, TableConfig] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Move a top-level `experiment` and `root` in `value` into `data`, as a data set with an empty name."""
        if not isinstance(value, dict):
            raise ValueError("it must be a mapping with the keys `experiment`, `metrics` and `tables`")
        for key in value.keys() & {"budget", "dataset", "model", "augmentation", "trainer", "split"}:
            raise ValueError(f"`{key}` is a key of a run's config. Write it as `overrides: {key}=...`")
        if "data" in value:
            if "experiment" in value:
                raise ValueError(
                    "`data` lists data sets, each with its own `experiment`. For one directory, use `root`"
                )
            return value
        if "experiment" not in value:
            raise ValueError("requires `experiment`, or `data` with an experiment for each data set")
        dataset = {key: value[key] for key in ("experiment", "root") if key in value}
        return {key: item for key, item in value.items() if key not in dataset} | {"data": {"": dataset}}

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        if len({name.casefold() for name in self.tables}) < len(self.tables):
            raise ValueError("table names are used as file names, so they must differ in more than letter case")
        cell_count = sum(len(table.rows) * len(table.columns) for table in self.tables.values())
        if cell_count > _MAX_CELL_COUNT:
            raise ValueError(f"its tables have {cell_count:,} cells, more than the limit of {_MAX_CELL_COUNT:,}")
        errors = [f"tables.{name}: {error}" for name in self.tables for error in self._find_table_errors(name)]
        if errors:
            raise ValueError("\n  - ".join(dict.fromkeys(errors)))
        return self

    def get_metrics(
        self, table: TableConfig, row: RowOrColumnConfig, column: RowOrColumnConfig
    ) -> dict[str, MetricConfig]:
        return row.metrics or column.metrics or table.metrics or self.metrics

    def get_budgets(self, table_name: str) -> ProtocolsByBudget:
        table_budgets = self.tables[table_name].budgets
        return self.budgets if table_budgets is None else table_budgets

    def get_dataset_name(self, table: TableConfig, row: RowOrColumnConfig, column: RowOrColumnConfig) -> str | None:
        return row.data or column.data or table.data or (next(iter(self.data)) if len(self.data) == 1 else None)

    def _find_table_errors(self, table_name: str) -> Iterator[str]:
        table = self.tables[table_name]
        if not re.fullmatch(_TABLE_NAME_PATTERN, table_name):
            yield "its name is used as a file name, so use letters, digits, _ and -. `title` may be any text."
        has_class_rows = any(CLASS_PLACEHOLDER in label for label in table.rows)
        published_labels = [] if has_class_rows else [label for rows in table.published.values() for label in rows]
        yield from _report_unknown_names("row", [table.baseline, *published_labels], table.rows)
        all_metrics: dict[str, MetricConfig] = {}
        settings_by_column_and_heading: dict[tuple[str, str], object] = {}
        for row in table.rows.values():
            yield from _report_unknown_names("column", row.cells, table.columns)
            for column_label, column in table.columns.items():
                metrics = self.get_metrics(table, row, column)
                all_metrics |= metrics
                for heading, metric in metrics.items():
                    settings = metric.key.partition("/")[0], metric.scale, metric.interval
                    if settings_by_column_and_heading.setdefault((column_label, heading), settings) != settings:
                        yield f"the metrics below {heading} must be on the same cases, with one scale and interval."
                dataset_name = self.get_dataset_name(table, row, column)
                yield from _report_unknown_names("data set", [dataset_name], self.data)
                if dataset_name is None:
                    yield f"set `data` for the table, or for each row or column, to one of: {some(self.data)}."
                if not metrics:
                    yield "requires `metrics`, such as [test/error_px]."
                if column.cells:
                    yield "`cells` can only be set for a row, not a column."
        yield from _report_unknown_names("metric heading", table.published, all_metrics)
        for label, values in (item for rows in table.published.values() for item in rows.items()):
            if values is not None and len([values] if isinstance(values, str) else values) != len(table.columns):
                yield f"published: {label} needs a value, or null, for each of the {len(table.columns)} columns."


def _report_unknown_names(kind: str, names: Iterable[str | None], known_names: Collection[str]) -> Iterator[str]:
    for name in names:
        if name is not None and name not in known_names:
            hint = suggestion(name, known_names) or f" Available: {some(known_names, 12)}."
            yield f"there is no {kind} {name}.{hint}"
