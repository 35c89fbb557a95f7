"""medexp's own outputs are not read as data."""

import json
import shutil
from pathlib import Path

from samples import SMOKE, png

from medexp.data.cache import cached
from medexp.data.images import list_files


def write_json(path, *keys, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(dict.fromkeys(keys, 1) | values))
    return path


def test_list_files_skips_outputs_by_content(tmp_path):
    output_directory = tmp_path / "any name"
    entry = cached(output_directory / "cache", "phantoms", "key", lambda directory: png(directory / "a.png"))
    markers = [
        write_json(output_directory / "runs/a/provenance.json", "format_version", "identity", "code_digest"),
        write_json(output_directory / "evaluations/a/evaluation.json", "runs", "scored_on"),
        write_json(output_directory / "studies/a/b/plan.json", "format_version", "recipes", "variant"),
        write_json(output_directory / "checks/ddh_xray-0123456789ab/problems.txt"),
    ]
    for directory in (output_directory / "mlflow/artifacts", *(marker.parent for marker in markers)):
        png(directory / "figures/a.png")
    write_json(tmp_path / "medexp_prediction.json", wrote={"overlays/a.png": None})
    png(tmp_path / "overlays/a.png")

    data = [
        png(tmp_path / "overlays/mine.png"),
        png(tmp_path / "outputs/cache/phantoms/0123456789abcdef/a.png"),
        png(tmp_path / "runs/site/a.png"),
        write_json(tmp_path / "runs/site/provenance.json", "scanner"),
        write_json(tmp_path / "runs/site/problems.txt"),
        shutil.copytree(entry, tmp_path / "my_copy") / "a.png",
    ]
    assert [path for path in list_files(tmp_path) if path.suffix != ".lock"] == sorted(data)
    assert list_files(entry) == [entry / "a.png"]


def test_cached_phantom_is_not_data_in_the_current_directory(medexp):
    assert medexp("data", "check", *SMOKE).status == 0
    assert [path for path in list_files(Path()) if path.suffix not in (".gz", ".lock")] == []
    assert medexp("data", "check", *SMOKE, "dataset.root=.").refused("no labels")


def test_a_finished_run_is_not_data(smoke_run):
    assert not [path for path in list_files(smoke_run.output_dir) if path.suffix in (".png", ".dcm", ".csv")]
