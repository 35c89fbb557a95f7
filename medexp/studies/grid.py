"""The cells of a study's tables, and the overrides, folds and seeds that apply to each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from medexp.config.composition import literal
from medexp.config.differences import flatten
from medexp.errors import UserError, some, suggestion
from medexp.files import digest
from medexp.studies.config_cache import CachedConfigComposer
from medexp.studies.loading import StudyRequest
from medexp.studies.schema import (
    MetricConfig,
    ProtocolConfig,
    StudyConfig,
    get_override_key,
    get_override_value,
    merge_overrides,
)

CellAddress = tuple[str, str, str]
"""A table name, a row label and a column label."""

_COLUMN_LAYER, _ROW_LAYER = 1, 2
_UNREPORTED_OVERRIDE = re.compile(r"\+*(budget=|dataset\.(root|images)=|trainer\.accelerator=|trainer=(cpu|gpu)$)")
"""Overrides that the directory name and captions report in another form, or that do not affect results."""


@dataclass(frozen=True)
class GridCell:
    """The intersection of a row and a column. It has one number per metric."""

    table: str
    row: str
    column: str
    dataset_name: str
    override_layers: tuple[list[str], list[str], list[str], list[str]]
    """The overrides of its table, column, row and cell, in increasing priority."""
    metrics: dict[str, MetricConfig]

    @property
    def overrides(self) -> list[str]:
        return merge_overrides(*self.override_layers)

    @property
    def label(self) -> str:
        return " / ".join(filter(None, [self.table, self.row, self.column]))

    def may_mask_group_option(self, key: str) -> bool:
        """Return whether a `key` like `model.backbone` is set independently of this cell's `model=` option."""
        layer_indices = {
            get_override_key(override): index for index, layer in enumerate(self.override_layers) for override in layer
        }
        group_layer, key_layer = layer_indices.get(key.partition(".")[0]), layer_indices.get(key, -1)
        if "." not in key or group_layer is None:
            return False
        return key_layer < group_layer or (group_layer, key_layer) == (_COLUMN_LAYER, _ROW_LAYER)


def iterate_grid_cells(study: StudyConfig) -> Iterator[GridCell]:
    for name, table in study.tables.items():
        for (row_label, row), (column_label, column) in product(table.rows.items(), table.columns.items()):
            if (cell_overrides := row.cells.get(column_label, [])) is None:
                continue
            if conflicts := (_get_keys(row.overrides) & _get_keys(column.overrides)) - _get_keys(cell_overrides):
                raise UserError(
                    f"In {name}, the row {row_label} and the column {column_label} both set {some(conflicts)}."
                )
            layers = table.overrides, column.overrides, row.overrides, cell_overrides
            dataset_name = study.get_dataset_name(table, row, column) or ""
            yield GridCell(name, row_label, column_label, dataset_name, layers, study.get_metrics(table, row, column))


def select_cells(addresses: Sequence[CellAddress], only: Sequence[str]) -> set[CellAddress]:
    """Return the `addresses` that match the names in `only`, ignoring letter case.

    Names on the same axis (table, row or column) are combined with OR, and the axes with AND.
    """
    folded_addresses = {address: [name.casefold() for name in address] for address in addresses}
    known_names = {name.casefold(): name for address in addresses for name in address if name}
    candidates_per_name = []  # a name may be a row in one table and a column in another
    for argument in only:
        for name in [argument] if argument.casefold() in known_names else map(str.strip, argument.split(",")):
            folded_name = name.casefold()
            if folded_name not in known_names:
                hint = suggestion(name, known_names.values()) or f" Available: {some(known_names.values(), 30)}."
                raise UserError(f"--only: no table, row or column is named {name}.{hint}")
            axes = {axis for names in folded_addresses.values() for axis in range(3) if names[axis] == folded_name}
            candidates_per_name.append({(axis, folded_name) for axis in axes})
    selected_addresses = {
        address
        for interpretation in map(set, product(*candidates_per_name))
        for address, names in folded_addresses.items()
        if all((axis, names[axis]) in interpretation for axis, _ in interpretation)
    }
    if not selected_addresses:
        raise UserError(f"--only: no cell matches all of {some(only)}.")
    return selected_addresses


@dataclass(frozen=True)
class CellProtocol:
    """The overrides, folds and seeds of one cell."""

    overrides: list[str]
    seeds: list[int]
    folds: list[int] | None
    """The indices of the folds to run, or `None` for all."""
    has_budget_folds: bool
    """Whether `folds` comes from a budget block, where it limits the cost and so may name more than the split has."""
    explicit_keys: set[str]
    """The keys that the command, or the cell's table, row or column, overrides."""


class ProtocolResolver:
    """Combines the study, its budget block and the command line into the `CellProtocol` of each cell."""

    def __init__(self, study: StudyConfig, path: Path, request: StudyRequest, composer: CachedConfigComposer) -> None:
        self.study, self.request, self.composer = study, request, composer
        self.base_overrides = _get_base_overrides(study, path, request)
        self.cells = [cell for cell in iterate_grid_cells(study) if cell.dataset_name in self.base_overrides]
        if not self.cells:
            raise UserError(f"No cell of {path} uses a data set whose root was specified.")
        self._default_budgets: dict[tuple[str, ...], str] = {}

    def resolve_protocol(self, cell: GridCell) -> CellProtocol:
        """Return the protocol of `cell`. For folds and seeds, the priority is command, budget block, study."""
        command_overrides = self._get_command_overrides(cell)
        overrides = merge_overrides(self.base_overrides[cell.dataset_name], cell.overrides, command_overrides)
        budget_block = self._get_budget_block(cell.table, overrides)
        layers = [self.request.protocol, budget_block, self.study]
        fold_count = next((layer.folds for layer in layers if isinstance(layer.folds, int)), None)
        fold_layer = next((layer for layer in layers if layer.folds), self.study)
        fold_override = _find_override(overrides, "split.folds")
        if fold_count and fold_override and get_override_value(fold_override) != str(fold_count):
            has_priority = fold_override in command_overrides and self.request.protocol.folds != fold_count
            if not has_priority:
                raise UserError(f"`folds: {fold_count}` conflicts with the override {fold_override}. Give only one.")
        # A budget block never replaces an override of the study, the cell or the command.
        fold_count_overrides = [f"split.folds={fold_count}"] if fold_count else []
        return CellProtocol(
            overrides=merge_overrides(budget_block.overrides, fold_count_overrides, overrides),
            seeds=next((layer.seeds for layer in layers if layer.seeds), [0]),
            folds=fold_layer.folds if isinstance(fold_layer.folds, list) else None,
            has_budget_folds=fold_layer is budget_block,
            explicit_keys=_get_keys([*cell.overrides, *command_overrides]),
        )

    def drop_incompatible_tables(self) -> list[str]:
        """Drop each table in which a cell's own experiment lacks a key that the command sets. Return log messages.

        An improved experiment has another model, so `model.width=16` would otherwise fail the paper's tables too.
        """
        messages_by_table: dict[str, str] = {}
        for cell in self.cells:
            if not (experiment_override := _find_override(cell.overrides, "experiment")):
                continue
            base_overrides = self.base_overrides[cell.dataset_name]
            for override in self._get_command_overrides(cell):
                key = get_override_key(override)
                if (
                    not override.startswith("+")
                    and "." in key
                    and self._hash_config_value(key, base_overrides)
                    and not self._hash_config_value(key, merge_overrides(base_overrides, cell.overrides))
                ):
                    experiment = get_override_value(experiment_override)
                    messages_by_table[cell.table] = f"Skipping the table {cell.table}: {experiment} has no key {key}."
        if remaining_cells := [cell for cell in self.cells if cell.table not in messages_by_table]:
            self.cells = remaining_cells
            return list(messages_by_table.values())
        return []

    def validate_command_overrides(self) -> None:
        """Raise `UserError` if the command overrides a key that a table, row or column sets."""
        for cell in self.cells:
            for key in sorted(_get_keys(self._get_command_overrides(cell)) & _get_keys(cell.overrides)):
                raise UserError(
                    f"The cells of {cell.table} set {key}, so it cannot be overridden. Use --only to select cells."
                )

    def validate_group_options(self) -> None:
        """Raise `UserError` if an override like `model.backbone=x` would silently undo a row's `model=a`."""
        value_hashes: dict[tuple[str, str], set[str]] = defaultdict(set)
        for cell in self.cells:
            overrides = self.resolve_protocol(cell).overrides
            for key in filter(cell.may_mask_group_option, map(get_override_key, overrides)):
                # The value with the cell's group option, and then with the default option.
                for omitted_keys in ([key], [key, key.partition(".")[0]]):
                    kept_overrides = [item for item in overrides if get_override_key(item) not in omitted_keys]
                    if value_hash := self._hash_config_value(key, kept_overrides):
                        value_hashes[key, cell.dataset_name].add(value_hash)
                if len(value_hashes[key, cell.dataset_name]) > 1:
                    raise UserError(
                        f"The config group options in {cell.table} set {key}, and overriding it would undo them. "
                        "If that is intended, set it next to the option, or in a row's `cells`."
                    )

    def get_caption_overrides(self, table_name: str, budgets: Collection[str]) -> list[str]:
        """Return the overrides of `budgets`, the study and the command that apply to every cell of `table_name`."""
        budget_layers = [
            block.overrides for name, block in self.study.get_budgets(table_name).items() if name in budgets
        ]
        overrides_per_cell = [self.resolve_protocol(cell).overrides for cell in self.cells if cell.table == table_name]
        common_overrides = [
            override
            for override in merge_overrides(*budget_layers, self.study.overrides, self.request.protocol.overrides)
            if not _UNREPORTED_OVERRIDE.match(override) and all(override in applied for applied in overrides_per_cell)
        ]
        return common_overrides + self._format_dataset_overrides()

    def get_variant_overrides(self) -> list[str]:
        """Return the overrides that distinguish this command from others on the same study, data and budget."""
        protocol = self.request.protocol
        return [
            *(override for override in protocol.overrides if not _UNREPORTED_OVERRIDE.match(override)),
            *self._format_dataset_overrides(),
            *(f"{key}={value}" for key, value in (("folds", protocol.folds), ("seeds", protocol.seeds)) if value),
        ]

    def _get_command_overrides(self, cell: GridCell) -> list[str]:
        return [*self.request.protocol.overrides, *self.request.dataset_overrides.get(cell.dataset_name, [])]

    def _get_budget_block(self, table_name: str, overrides: Sequence[str]) -> ProtocolConfig:
        """Return the block of `table_name` for the budget that `overrides` select, or an empty one."""
        if not (blocks := self.study.get_budgets(table_name)):
            return ProtocolConfig()
        if budget_override := _find_override(overrides, "budget"):
            budget = get_override_value(budget_override)
        else:  # the default budget depends on whether there is real data, which a row may set too
            data_keys = ("experiment", "dataset", "dataset.root")
            cache_key = tuple(override for override in overrides if get_override_key(override) in data_keys)
            if cache_key not in self._default_budgets:
                self._default_budgets[cache_key] = self.composer.compose_config(overrides)["budget"]
            budget = self._default_budgets[cache_key]
        return next((block for name, block in blocks.items() if name == budget), ProtocolConfig())

    def _hash_config_value(self, key: str, overrides: Sequence[str]) -> str | None:
        """Return a hash of the value of `key` under `overrides`, or `None` if the config is invalid or lacks it."""
        try:
            config = flatten(self.composer.compose_config(overrides))
        except UserError:
            return None
        subtree = {name: value for name, value in config.items() if f"{name}.".startswith(f"{key}.")}
        return digest(subtree) if subtree else None

    def _format_dataset_overrides(self) -> list[str]:
        """Return the command's reported `data.NAME.KEY=VALUE` overrides."""
        return [
            override.replace("dataset.", f"data.{name}.", 1)
            for name, overrides in self.request.dataset_overrides.items()
            for override in overrides
            if not _UNREPORTED_OVERRIDE.match(override)
        ]


def _get_keys(overrides: Sequence[str]) -> set[str]:
    return set(map(get_override_key, overrides))


def _find_override(overrides: Sequence[str], key: str) -> str | None:
    return next((override for override in overrides if get_override_key(override) == key), None)


def _get_base_overrides(study: StudyConfig, path: Path, request: StudyRequest) -> dict[str, list[str]]:
    """Return the overrides of each data set of `study` by name. If any has real data, phantoms are omitted."""
    for name in request.dataset_overrides.keys() - study.data.keys():
        hint = f"It has {some(study.data)}." if any(study.data) else "It has only one, so use dataset.root=DIR."
        raise UserError(f"The study {path.stem} has no data set {name}. {hint}")
    if len(study.data) > 1 and "dataset.root" in _get_keys([*study.overrides, *request.protocol.overrides]):
        alternatives = " or ".join(f"data.{name}.root=DIR" for name in study.data)
        raise UserError(f"The study {path.stem} has several data sets. Instead of dataset.root, use {alternatives}.")
    overrides_by_name = {}
    for name, dataset in study.data.items():
        root = [f"dataset.root={literal(str(path.parent / dataset.root.expanduser()))}"] if dataset.root else []
        experiment = [f"experiment={dataset.experiment}"]
        overrides_by_name[name] = merge_overrides(experiment, study.overrides, root, dataset.overrides)
    real_data_names = [
        name
        for name, overrides in overrides_by_name.items()
        for override in merge_overrides(overrides, request.dataset_overrides.get(name, []))
        if get_override_key(override) == "dataset.root" and get_override_value(override) != "null"
    ]
    return {name: overrides_by_name[name] for name in real_data_names or overrides_by_name}
