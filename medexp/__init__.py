"""medexp: a config-driven experiment runner for medical imaging."""

import gc
import os

# Libraries read these when they are imported. Nothing leaves the machine unasked.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# By default Python walks all objects ten times while torch and its kin are imported, which takes 2 s.
gc.set_threshold(*gc.get_threshold()[:2], 100)
