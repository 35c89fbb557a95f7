"""The `_target_`s that ship with medexp: all that a run may name without `--trust`.

It is in `runs/`, which no code digest covers, so that adding a model here makes no run stale.
"""

MODEL_TASKS = {
    "medexp.models.coordinate_regressor.CoordinateRegressor": "landmarks",
    "medexp.models.heatmap_net.CoarseToFineHeatmapNet": "landmarks",
    "medexp.models.layered_unet.LayeredUNet": "segmentation",
    "medexp.models.pretrained_unet.PretrainedUNet": "segmentation",
    "medexp.models.unet.UNet": "segmentation",
    "medexp.models.unet3plus.UNet3Plus": "segmentation",
    "medexp.models.unetplusplus.UNetPlusPlus": "segmentation",
    "medexp.models.clas.CLAS": "echo",
    "medexp.models.temporal_unet.TemporalUNet": "echo",
    "medexp.models.gaussian_bayes.GaussianBayes": "texture",
    "medexp.models.gaussian_svm.GaussianSVM": "texture",
    "medexp.models.sklearn_classifier.create_classifier": "texture",
    "medexp.models.mlp.create_mlp": "stress",
}
"""The task whose model contract each model implements."""

BUILTIN_TARGETS = {
    "task": {
        "medexp.tasks.echo.task.EchoTask",
        "medexp.tasks.landmarks.task.LandmarksTask",
        "medexp.tasks.segmentation.task.SegmentationTask",
        "medexp.tasks.stress.task.StressTask",
        "medexp.tasks.texture.task.TextureTask",
    },
    "model": set(MODEL_TASKS),
    "anatomy": {
        "medexp.tasks.landmarks.anatomy.Anatomy",
        "medexp.tasks.landmarks.anatomy.GrafPlane",
        "medexp.tasks.landmarks.anatomy.Pelvis",
    },
    "phantom": {
        "medexp.tasks.echo.phantom.files.write",
        "medexp.tasks.landmarks.phantoms.ultrasound.write",
        "medexp.tasks.landmarks.phantoms.xray.write",
        "medexp.tasks.segmentation.phantom.write",
        "medexp.tasks.stress.phantom.files.write",
        "medexp.tasks.texture.phantom.write",
    },
}
"""By the config section that names them. These are all the sections that opening a finished run instantiates."""


def get_task_name(target: str) -> str | None:
    """Return the name of the built-in task to which `target` belongs, or None if it belongs to none."""
    if target.startswith("medexp.tasks."):
        return target.split(".")[2]
    return MODEL_TASKS.get(target)
