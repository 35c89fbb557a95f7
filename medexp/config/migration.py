"""Reading runs and studies of format 1. Stored files are never rewritten: they are migrated in memory.

| Format 1 | Format 2 |
|---|---|
| `ef`, `edv_ml`, `esv_ml` and their `single_plane_` forms | The same with the prefix `camus_` |
| The same with the prefix `textbook_` | The same without it |
| `dataset.least_lung` defaults to 0.5 | 0.25 |
| Models in `medexp.tasks.TASK.models` (in configs, plans and `classifier.skops`) | In `medexp.models` |
| No `trainer.cpu_kernels` | `true` |
| No checksums and no image signatures | `checksums.json` and `signatures.json` |
"""

import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping
from typing import Any

_FORMAT_1_LEAST_LUNG, _LEAST_LUNG = 0.5, 0.25
_ADDED_DATASET_KEYS = ("subject_column", "exif_frame", "original_size")

_CURRENT_TARGETS = {
    "medexp.tasks.echo.models.clas.CLAS": "medexp.models.clas.CLAS",
    "medexp.tasks.echo.models.temporal.TemporalUNet": "medexp.models.temporal_unet.TemporalUNet",
    "medexp.tasks.landmarks.models.heatmaps.TwoLooks": "medexp.models.heatmap_net.CoarseToFineHeatmapNet",
    "medexp.tasks.landmarks.models.regressor.CoordinateRegressor": (
        "medexp.models.coordinate_regressor.CoordinateRegressor"
    ),
    "medexp.tasks.segmentation.models.layered.LayeredUNet": "medexp.models.layered_unet.LayeredUNet",
    "medexp.tasks.segmentation.models.pretrained.PretrainedUNet": "medexp.models.pretrained_unet.PretrainedUNet",
    "medexp.tasks.segmentation.models.unet.UNet": "medexp.models.unet.UNet",
    "medexp.tasks.segmentation.models.unet3plus.UNet3Plus": "medexp.models.unet3plus.UNet3Plus",
    "medexp.tasks.segmentation.models.unetpp.UNetPlusPlus": "medexp.models.unetplusplus.UNetPlusPlus",
    "medexp.tasks.stress.models.perceptron": "medexp.models.mlp.create_mlp",
    "medexp.tasks.texture.models.GaussianBayes": "medexp.models.gaussian_bayes.GaussianBayes",
    "medexp.tasks.texture.models.GaussianSVM": "medexp.models.gaussian_svm.GaussianSVM",
    "medexp.tasks.texture.models.from_sklearn": "medexp.models.sklearn_classifier.create_classifier",
}
_FORMAT_1_TARGETS = {current: old for old, current in _CURRENT_TARGETS.items()}

_ECHO_MEASURE = re.compile(
    r"(?P<start>(?:\w+/)?(?:true_|predicted_)?)(?P<textbook>textbook_)?"
    r"(?P<measure>(?:single_plane_)?(?:ef|edv_ml|esv_ml)(?:_bias|_mae|_sd|_correlation)?)"
)


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `config.yaml` of a format 1 run with current names, and defaults that do not affect its results."""
    migrated = _replace_least_lung(migrate_targets(config), _FORMAT_1_LEAST_LUNG, _LEAST_LUNG)
    if "compile" in (migrated.get("trainer") or {}):  # a user's task may have another schema under this key
        migrated["trainer"].setdefault("cpu_kernels", True)
    return migrated


def migrate_targets(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` with the current path of every `_target_`. A user's YAML may have an old one too."""
    return dict(_replace_targets(config, _CURRENT_TARGETS))


def migrate_target(target: str) -> str:
    """Return the current path of the class or function `target`."""
    return _CURRENT_TARGETS.get(target, target)


def migrate_skops_archive(archive: bytes) -> bytes:
    """Return the content of a `classifier.skops` with the current path of every class that its schema names."""

    def migrate_node(node: dict[str, Any]) -> dict[str, Any]:
        if target := _CURRENT_TARGETS.get(f"{node.get('__module__')}.{node.get('__class__')}"):
            node["__module__"], _, node["__class__"] = target.rpartition(".")
        return node

    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(buffer, "w") as destination:
        for name in source.namelist():
            content = source.read(name)
            if name == "schema.json":
                content = json.dumps(json.loads(content, object_hook=migrate_node)).encode()
            destination.writestr(name, content)
    return buffer.getvalue()


def convert_to_hashed_form(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` as format 1 spelled it. Identities hash this form, so that stored runs are still found."""
    dataset = {key: value for key, value in config["dataset"].items() if key not in _ADDED_DATASET_KEYS or value}
    hashed = _replace_targets({**config, "dataset": dataset}, _FORMAT_1_TARGETS)
    return _replace_least_lung(hashed, _LEAST_LUNG, _FORMAT_1_LEAST_LUNG)


def _replace_targets(value: Any, replacements: Mapping[str, str]) -> Any:
    """Return a copy of the plain data `value` with `replacements` applied to every `_target_`, at any depth."""
    if isinstance(value, list):
        return [_replace_targets(item, replacements) for item in value]
    if not isinstance(value, Mapping):
        return value
    replaced = {key: _replace_targets(item, replacements) for key, item in value.items()}
    if isinstance(target := value.get("_target_"), str):
        replaced["_target_"] = replacements.get(target, target)
    return replaced


def _replace_least_lung(config: Mapping[str, Any], old_value: float, new_value: float) -> dict[str, Any]:
    if config["dataset"].get("least_lung") != old_value:
        return dict(config)
    return {**config, "dataset": config["dataset"] | {"least_lung": new_value}}


def migrate_result_names(names: Collection[str]) -> dict[str, str]:
    """Map the metric or column `names` of a format 1 run to their current names.

    An echo run is recognized by its names, because a user's task may subclass the echo task or have an `ef` of its own.
    """
    is_echo = any("textbook_single_plane_ef" in name for name in names)
    return {name: _migrate_echo_name(name) if is_echo else name for name in names}


def migrate_study_metric(key: str, targets: Iterable[str]) -> str:
    """Return the current name of the metric `key` of a format 1 study's cell, whose runs have these `targets`."""
    return _migrate_echo_name(key) if any(name.startswith("medexp.tasks.echo.") for name in targets) else key


def _migrate_echo_name(name: str) -> str:
    match = _ECHO_MEASURE.fullmatch(name)
    if match is None:
        return name
    return match["start"] + ("" if match["textbook"] else "camus_") + match["measure"]
