"""CAMUS in the forms in which people have it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import dicom, itk_file, noise

from medexp.config.schema import SplitConfig
from medexp.data.splits import make_split
from medexp.errors import UserError
from medexp.tasks.echo.config import CamusDataset
from medexp.tasks.echo.listing import parse_name
from medexp.tasks.echo.reading import read_camus
from medexp.tasks.echo.samples import CachedClips

ROOT = Path("camus")
SPACING = (3.08, 1.54)


def heart(seed, count=6):
    """From ED to ES."""
    labels = np.zeros((count, 40, 60), np.uint8)
    for frame in range(count):
        labels[frame, 4:28, 12:48], labels[frame, 8:28, 16 + frame : 44 - frame], labels[frame, 28:36, 22:38] = 2, 1, 3
    return noise(seed, labels.shape), labels


def save(path, array, spacing=SPACING):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing([*spacing, 1.54][: array.ndim])
    itk_file(path, image)


def write(number=1, views=("2CH", "4CH"), folder="database_nifti", backwards=False, old=False, without=()):
    patient = f"patient{number:04}"
    for view in views:
        frames, labels = heart(10 * number + int(view[0]) + 1000 * (folder == "testing"))
        order, (ed, es) = (np.s_[::-1], (6, 1)) if backwards else (np.s_[:], (1, 6))
        first, last = (np.s_[:1], np.s_[-1:]) if old else (0, -1)
        parts = {"ED": frames[first], "ES": frames[last], "ED_gt": labels[first], "ES_gt": labels[last]}
        parts |= {"sequence": frames[order]} | ({} if old else {"sequence_gt": labels[order]})
        for part, array in parts.items():
            name = f"{part}.mhd" if old else f"{part.replace('seq', 'half_seq')}.nii.gz"
            if part not in without:
                save(ROOT / folder / patient / f"{patient}_{view}_{name}", array if old else array.astype(np.float32))
        if "Info" not in without:
            info = f"ED: {ed}\nES: {es}\nNbFrame: 6\nSex: F\nImageQuality: Good\n{'LVef' if old else 'EF'}: 54.0\n"
            (ROOT / folder / patient / f"Info_{view}.cfg").write_text(info)
    return ROOT / folder / patient


def read(root=ROOT, **keys):
    return read_camus(root.resolve(), CamusDataset(**keys), Path("cache"))


def only_clip(**keys):
    dataset = read(**keys)
    assert not dataset.problems
    return dataset.cases[0].views["4CH"].load()


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("old", "without"),
    [
        (False, ()),
        (False, ("Info",)),
        (False, ("ED", "ES")),
        (False, ("ED", "ES", "ED_gt", "ES_gt", "Info")),
        (True, ()),
        (True, ("Info",)),
        (True, ("ED", "ES")),
    ],
)
def test_a_clip_runs_from_ed_to_es_however_it_is_stored(backwards, old, without):
    write(backwards=backwards, old=old, without=without)
    clip, (frames, labels) = only_clip(), heart(14)
    np.testing.assert_array_equal(clip.frames, frames)
    np.testing.assert_array_equal(clip.ends, labels[[0, -1]])
    np.testing.assert_array_equal(clip.labels, None if old else labels)
    assert clip.geometry.spacing_mm == pytest.approx(SPACING)
    assert clip.stated_ef == (None if "Info" in without else 0.54)


def test_the_images_go_before_an_info_file_that_contradicts_them():
    (write() / "Info_4CH.cfg").write_text("ED: 6\nES: 1\n")
    np.testing.assert_array_equal(only_clip().frames, heart(14)[0])
    assert "patient0001_4CH" in read().notes[0]
    (write(old=True, folder="older") / "Info_4CH.cfg").write_text("ED: 6\nES: 1\n")
    assert "Info file names others" in read(ROOT / "older").problems[0]


def test_masks_find_their_frames_among_those_of_the_sequence():
    folder, (frames, labels) = write(without=("ED", "ES", "Info")), heart(14)
    np.testing.assert_array_equal(only_clip().frames, frames)
    labels[[0, -1]] = 0
    save(folder / "patient0001_4CH_half_sequence_gt.nii.gz", labels)
    assert "nothing says which frame is ED" in read().problems[0]


@pytest.mark.parametrize(
    "text",
    ["ED: 2\nES: 5", "\ufeffed : 2\r\n\r\nes=5\r\nef: 54,5 %\r\n", "Patient 1\nES:\t5.0\nED:2 \nEF: nan\nAge: ?"],
)
def test_ed_and_es_may_lie_inside_a_dicom_clip(text):
    frames, labels = heart(0)
    dicom(ROOT / "P 1_A4C_Sequence.dcm", frames, Modality="US", PixelSpacing=[2, 2], SequenceOfUltrasoundRegions=[])
    for phase, frame in (("ed", 1), ("es", 4)):
        Image.fromarray(labels[frame]).save(ROOT / f"p 1_4ch_{phase}_GT.png")
    (ROOT / "INFO_4ch.cfg").write_bytes(text.encode())
    np.testing.assert_array_equal(only_clip().frames, frames[1:5])


def test_the_official_split_is_found_from_either_folder():
    for number in (1, 2, 3):
        write(number)
    (ROOT / "database_split").mkdir()
    for name, text in {
        "training": "patient0001\r\n\r\n",
        "validation": " Patient0002",
        "testing": "patient0003\npatient0009",
    }.items():
        (ROOT / f"database_split/subgroup_{name}.txt").write_text(text)
    for dataset in (read(), read(ROOT / "database_nifti")):
        assert [case.given_split for case in dataset.cases] == ["train", "val", "test"]
        assert "patient0009" in dataset.notes[0]
    (ROOT / "database_split/subgroup_validation.txt").write_text("patient0003")
    assert "patient0003 in both" in read().problems[0]


def test_the_older_release_has_two_patients_of_one_number():
    write(folder="training", old=True)
    write(folder="testing", old=True, without=("ED_gt", "ES_gt"))
    assert [(case.name, case.given_split) for case in read().cases] == [("patient0001", None)]
    assert "without masks" in read().notes[0]
    write(folder="testing", old=True)
    found = [(case.subject, case.given_split) for case in read().cases]
    assert found == [("patient0001", "train"), ("patient0451", "test")]
    write(2, folder="training")
    write(2, folder="testing")
    assert read().problems == ["patient0002 is in the folders of two splits"]


def test_a_view_may_be_missing_and_sequences_may_be_left_out():
    write(1)
    write(2, views=["2CH"], without=("sequence", "sequence_gt"))
    assert "dataset.sequences=false" in read().problems[0]
    dataset = read(sequences=False)
    assert [list(case.views) for case in dataset.cases] == [["2CH", "4CH"], ["2CH"]]
    assert "single-plane" in " ".join(dataset.notes)
    np.testing.assert_array_equal(only_clip(sequences=False).frames, heart(14)[0][[0, -1]])


def test_patients_stay_together_by_a_shared_frame_or_subjects_csv():
    for number in range(1, 9):
        folder = write(number, without=("sequence", "sequence_gt"))
    shutil.copy(ROOT / "database_nifti/patient0001/patient0001_2CH_ES.nii.gz", folder / "patient0008_4CH_ED.nii.gz")
    (ROOT / "subjects.csv").write_text(
        "image;subject\n" + "".join(f"patient{n:04};s{n - (n == 3)}\n" for n in range(1, 9))
    )
    dataset = read()
    assert "patient0001 = patient0008" in dataset.duplicates()[0]
    for seed in range(8):
        rows = make_split(dataset.cases, SplitConfig(folds=4, seed=seed), 0).assignments
        assert rows["patient0001"].fold == rows["patient0008"].fold
        assert rows["patient0002"].fold == rows["patient0003"].fold


def write_dicom_views(first_tags, second_tags):
    """Write one patient's two views as pairs of DICOM frames with PNG masks."""
    for view, tags in (("2CH", first_tags), ("4CH", second_tags)):
        frames, labels = heart(int(view[0]))
        for phase, index in (("ED", 0), ("ES", -1)):
            dicom(ROOT / f"p_{view}_{phase}.dcm", frames[index], PixelSpacing=[2, 2], **tags)
            Image.fromarray(labels[index]).save(ROOT / f"p_{view}_{phase}_gt.png")


def test_read_camus_rejects_views_of_different_dates():
    write_dicom_views({"StudyDate": "20190304"}, {"StudyDate": "20190304"})
    assert read().problems == []
    write_dicom_views({"StudyDate": "20190304"}, {"StudyDate": "20240304"})
    (problem,) = read().problems
    assert "differ in StudyDate" in problem
    assert "2019" not in problem and "2024" not in problem


@pytest.mark.parametrize(
    ("directories", "is_rejected"),
    [(("2019", "2024"), True), (("visit1", "visit2"), True), (("2019/a2c", "2019/a4c"), False), (("a", "b"), False)],
)
def test_read_camus_rejects_views_in_directories_of_different_visits(directories, is_rejected):
    for view, directory in zip(("2CH", "4CH"), directories, strict=True):
        write(views=[view], folder=directory)
    assert ["not of one examination" in problem for problem in read().problems] == ([True] if is_rejected else [])


@pytest.mark.parametrize(("scale", "is_confirmable"), [(0.1, True), (10, False)])
def test_read_camus_rejects_spacing_in_another_unit(scale, is_confirmable):
    frames, labels = heart(0)
    spacing = tuple(scale * mm for mm in SPACING)
    for part, array in {"ED": frames[0], "ES": frames[-1], "ED_gt": labels[0], "ES_gt": labels[-1]}.items():
        save(ROOT / f"p_4CH_{part}.mha", array, spacing)
    assert "outside 4 to 150 cm²" in read().problems[0]
    assert read(spacing_mm=SPACING).problems == []
    assert (read(spacing_mm=spacing).problems == []) == is_confirmable


def test_only_the_labels_of_ed_and_es_are_trained_on():
    folder = write(views=["4CH"])
    before = read()
    save(folder / "patient0001_4CH_half_sequence_gt.nii.gz", heart(0)[1][[0, 4, 3, 2, 1, 5]])
    after = read()
    assert before.fingerprint() != after.fingerprint()
    first, second = (CachedClips(d.cases, 10, 32, Path("cache")).samples(d.cases).arrays for d in (before, after))
    np.testing.assert_equal(first, second)
    assert [array.shape for array in first] == [(1, 10, 32, 32), (1, 2, 32, 32)]


LABELS = heart(0)[1]


@pytest.mark.parametrize(
    ("part", "content", "cause"),
    [
        ("ES_gt", LABELS[0][:, :50], "size is 60×40 and its mask's 50×40"),
        ("ES_gt", LABELS[-1] * 85, "the value 255"),
        ("ES_gt", LABELS[-1] * (LABELS[-1] != 2), "ES mask has no myocardium"),
        ("ED_gt", np.choose(LABELS[0], [0, 2, 1, 3]).astype(np.uint8), "the value 1 lies around the value 2"),
        ("ED_gt", np.where((LABELS[0] == 1) & (np.arange(60) < 35), 2, LABELS[0]), "swapped"),
        ("ED", heart(14)[0][0, ::-1], "no frame of its sequence"),
        ("ED", heart(14)[0][-1], "the same frame"),
        ("ED", heart(14)[0], "6 frame(s)"),
        ("half_sequence", heart(14)[0][:, :30], "different sizes"),
        ("half_sequence_gt", LABELS[:4], "60×40×4"),
        ("half_sequence_gt", LABELS[::-1], "the other way round"),
        ("half_sequence_gt", LABELS[:, ::-1], "mask of frame 0 has the atrium and the base above the apex"),
        ("ES_gt", LABELS[0], "masks are the same"),
        ("ES", b"", "the file is empty"),
    ],
)
def test_a_fault_is_named_with_its_view(part, content, cause):
    path = write() / f"patient0001_4CH_{part}.nii.gz"
    path.write_bytes(content) if isinstance(content, bytes) else save(path, content)
    (problem,) = read().problems
    assert problem.startswith("patient0001_4CH: ")
    assert cause in problem


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ("", "nothing says which frame is ED"),
        ("ED: 0\nES: 5", "count from 1"),
        ("ED: 1\nES: 6\nNbFrame: 20", "6 frames"),
        ("ED: one\nES: 6", "ED is 'one'"),
        ("ED: 1\nES: 6\nED: 2", "twice"),
    ],
)
def test_frames_are_never_guessed(info, cause):
    (write(old=True, without=("ED", "ES")) / "Info_4CH.cfg").write_text(info)
    assert cause in read().problems[0]


def test_two_files_for_one_part_and_a_folder_without_any():
    folder = write()
    save(folder / "patient0001_4CH_ED.mha", heart(3)[0][0])
    assert "are both patient0001's 4CH ED" in read().problems[0]
    with pytest.raises(UserError, match="named as in CAMUS"):
        read(Path("cache"))


@given(st.text("abc019_- 가", min_size=1), st.sampled_from(["2CH", "4ch", "A4C"]), st.sampled_from(["ED", "es_gt"]))
def test_any_patient_name_is_parsed(patient, view, part):
    assert parse_name(f"{patient}_{view}_{part}.nii.gz") == (
        patient,
        f"{view.strip('ACHch')}CH",
        part[:2].upper(),
        "gt" in part,
    )


def write_named_masks(segments):
    """Save the ED and ES masks as 3D Slicer does. `segments` maps each name, in file order, to its label values."""
    directory = write(views=["4CH"], without=("ED_gt", "ES_gt", "sequence_gt"))
    labels = heart(14)[1][[0, -1]]
    for phase, frame in zip(("ED", "ES"), labels, strict=True):
        layers = np.stack([np.isin(frame, values) for values in segments.values()], axis=-1).astype(np.uint8)
        image = sitk.GetImageFromArray(layers[None], isVector=True)
        image.SetSpacing([*SPACING, 1])
        for index, name in enumerate(segments):
            for key, text in {"Name": name, "LabelValue": 1, "Layer": index}.items():
                image.SetMetaData(f"Segment{index}_{key}", str(text))
        itk_file(directory / f"patient0001_4CH_{phase}_gt.seg.nrrd", image)
    return labels


@pytest.mark.parametrize(
    "segments",
    [
        {"Left atrium": [3], "LV wall": [2], "left_ventricle": [1]},
        {"LVepi": [1, 2], "LA cavity": [3], "LVendo": [1]},
        {"RV": [0], "Myocardium": [2], "LA": [3], "LV": [1]},
        {"Segment_1": [1], "Segment_2": [2], "Segment_3": [3]},
        {"LV": [1], "Herzmuskel": [2], "Vorhof": [3]},
    ],
)
def test_named_segments_are_numbered_by_name(segments):
    expected = write_named_masks(segments)
    np.testing.assert_array_equal(only_clip().ends, expected)


def test_right_heart_segment_is_not_read_as_the_atrium():
    expected = write_named_masks({"LV": [1], "Myo": [2], "Right atrium": [3]})
    np.testing.assert_array_equal(only_clip().ends, expected % 3)


def test_unknown_segment_with_the_value_of_a_named_one_is_rejected():
    write_named_masks({"Vorhof": [3], "Myo": [2], "LV": [1]})
    assert "'Vorhof' is not a known structure" in read().problems[0]


def test_label_map_precedes_the_slicer_segmentation_beside_it():
    expected = write_named_masks({"LV": [1], "Myo": [2]})
    write(views=["4CH"])
    np.testing.assert_array_equal(only_clip().ends, expected)
