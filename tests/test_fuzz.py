"""Every parser on seeded damage, with a cap on memory and time. It must read the file, or say what is wrong."""

import json
import random
import re
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import forked
import pytest
from samples import ECHO, HIP, LUNG, ROOT, TEETH, dicom, itk_file, itk_image, noise, png
from tasks.landmarks import test_reading as landmarks

from medexp.config.composition import compose
from medexp.data.images import open_scan
from medexp.errors import UserError
from medexp.masks.stacks import load_stack
from medexp.runs.planning import phantom_folder
from medexp.studies.loading import load_study
from medexp.task import load_task

TRIALS, SECONDS, BYTES = 40, 20, 2**31
WORDS = [
    *(
        b"",
        b"0",
        b"-1",
        b"1e308",
        b"1e-320",
        b"nan",
        b"99999999999999999999",
        b"9" * 5000,
        b"null",
        b"true",
        b"[]",
        b"{}",
    ),
    *(b'"', b",", b";", b"\n", b"\0", b"..", b"/", b"\xff", "영²".encode(), b"[" * 5000, b"a" * 5000, b"*a", b"${x}"),
]


def damaged(content, rng):
    parts = re.split(rb"([\w.]+)", content[:4000])
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(parts)), rng.choice(parts)
        parts[at] = rng.choice([rng.choice(WORDS), rng.choice(WORDS), other, rng.randbytes(len(parts[at]))])
    whole = b"".join(parts) + content[4000:]
    return whole if rng.random() < 0.9 else whole[: rng.randrange(len(whole) + 1)]


def fuzz(file, read, trials):
    """The file that ends the process stays as it is."""
    forked.limit_memory(BYTES)
    content, rng = file.read_bytes(), random.Random(file.name)
    assert not getattr(read(), "problems", None)
    for _ in range(trials):
        file.write_bytes(damaged(content, rng))
        signal.alarm(SECONDS)
        with suppress(UserError):
            read()


def survives(file, read):
    assert forked.finish(forked.fork(fuzz, file, read, TRIALS)) == 0, file.read_bytes()[:600]


def read_volume(path):
    return load_stack(open_scan(path), cut="auto")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("csv", "landmarks.csv"),
        ("cvat_skeleton", "annotations.xml"),
        ("coco", "annotations/keypoints.json"),
        ("labelme", "hip.json"),
        ("labelme", "subjects.csv"),
        ("yolo", "labels/hip.txt"),
        ("yolo", "data.yaml"),
    ],
)
def test_landmark_labels(tmp_path, kind, name):
    dicom(tmp_path / "hip.dcm")
    getattr(landmarks, f"as_{kind}")(tmp_path, landmarks.POINTS, (60, 40))
    (tmp_path / "subjects.csv").write_text("image,subject,split,spacing_mm,frame\nhip.dcm,007,train,0.2x0.3,0\n")
    (tmp_path / "data.yaml").write_text(f"kpt_shape: [4, 3]\nkpt_names: {{0: {list(landmarks.NAMES)}}}\n")
    read = load_task(compose(["+experiment=ddh_xray"])).read
    survives(tmp_path / name, partial(read, tmp_path))


@pytest.mark.parametrize(
    ("recipe", "pattern"),
    [
        (TEETH, "masks.csv"),
        (LUNG, "rois.csv"),
        (HIP, "cases.csv"),
        (ECHO, "Info_2CH.cfg"),
        (ECHO, "subgroup_training.txt"),
    ],
)
def test_other_tasks_labels(tmp_path, shared_outputs, recipe, pattern):
    task = load_task(compose([*recipe, f"output_dir={shared_outputs}"]))
    root = shutil.copytree(phantom_folder(task.config), tmp_path / "data")
    if pattern.startswith("subgroup"):
        (root / "database_split").mkdir()
        patients = sorted(path.name for path in root.glob("*/patient*"))
        for name, listed in ((pattern, patients[3:]), ("subgroup_testing.txt", patients[:3])):
            (root / "database_split" / name).write_text("\n".join(listed))
    if (file := min(root.rglob(pattern))).suffix == ".csv":
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:3]))
    survives(file, partial(task.read, root))


def test_nnunets_description(tmp_path):
    png(tmp_path / "imagesTr/a_0000.png")
    itk_file(tmp_path / "labelsTr/a.mha", itk_image(noise(shape=(1, 40, 60), top=3), (1, 1, 1), (0, 0, 0)))
    (file := tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "tumour": 2}}))
    survives(file, partial(load_task(compose([*TEETH, "dataset=masks"])).read, tmp_path))


def test_a_study(tmp_path):
    file = Path(shutil.copy(ROOT / "configs/study/lung.yaml", tmp_path))
    survives(file, partial(load_study, file))


@pytest.mark.parametrize("name", ["a.dcm", "a.png", "a.nii", "a.mha", "a.nrrd"])
def test_image_headers(tmp_path, name):
    volume = partial(itk_file, image=itk_image(noise(shape=(2, 4, 5))))
    write = {"a.dcm": partial(dicom, pixels=noise(shape=(2, 4, 5))), "a.png": partial(png, shape=(4, 5))}
    survives(file := write.get(name, volume)(tmp_path / name), partial(read_volume, file))


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "tables: " + "[" * 5000,
        "# " * 600_000,
        "experiment: ddh_xray\ntables: {t: {rows: 'trainer.max_epochs=range(1000000000)'}}",
    ],
    ids=["aliases", "depth", "size", "rows"],
)
def test_a_study_past_the_limits_is_refused(medexp, text):
    Path("huge.yaml").write_text(text)
    outcome = medexp("reproduce", "huge.yaml")
    assert outcome.refused()
    assert re.search("over|too deeply", outcome.err)


def test_a_sweep_past_the_limit_is_refused(medexp):
    assert medexp("train", "-m", *TEETH, "seed=range(1000)", "trainer.max_epochs=range(1000)").refused("100,000 runs")
