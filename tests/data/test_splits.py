from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medexp.config.schema import PooledSplit, SplitConfig
from medexp.data.cases import Case
from medexp.data.identifiers import pseudonymize
from medexp.data.splits import make_split
from medexp.data.subjects import spelling_of
from medexp.errors import UserError
from medexp.files import digest


class Plain(Case):
    def labels(self):
        return None


def case(name, subject=None, split=None, digest=None, patient=None, file=None):
    return Plain(
        name=name, file=file or name, digest=digest or name, subject=subject, patient=patient, given_split=split
    )


def people(count, each=1):
    return [case(f"{s}-{i}", f"s{s}") for s in range(count) for i in range(each)]


def roles(split):
    return {name: row.split for name, row in split.assignments.items()}


@given(
    extra=st.lists(st.tuples(st.integers(0, 19), st.integers(0, 5)), max_size=10),
    seed=st.integers(0, 1000),
    folds=st.integers(2, 5),
    order=st.randoms(use_true_random=False),
)
def test_folds_partition_the_subjects_without_a_leak(extra, seed, folds, order):
    cases = people(20, 2) + [case(f"copy{n}", f"s{s}", digest=f"shared{d}") for n, (s, d) in enumerate(extra)]
    config = SplitConfig(seed=seed, folds=folds)
    splits = [roles(make_split(cases, config, fold)) for fold in range(folds)]
    for split in splits:
        sides = defaultdict(set)
        for item in cases:
            sides[item.subject].add(split[item.name])
            sides[item.digest].add(split[item.name])
        assert all(len(found) == 1 for found in sides.values())
        assert set(split.values()) == {"train", "val", "test"}
    for item in cases:
        across = sorted(split[item.name] for split in splits)
        assert across in (["test"] * folds, ["train"] * (folds - 1) + ["val"])
    order.shuffle(cases)
    assert roles(make_split(cases, config, 0)) == splits[0]


def test_a_fifth_of_subjects_are_the_test_set_and_the_seed_chooses_them():
    tests = [
        {
            row.subject
            for row in make_split(people(50, 3), SplitConfig(seed=seed), 0).assignments.values()
            if row.split == "test"
        }
        for seed in (0, 1)
    ]
    assert len(tests[0]) == len(tests[1]) == 10
    assert tests[0] != tests[1]


def test_a_given_split_is_honoured():
    cases = [case("a", "1", "train"), case("b", "2", "val"), case("c", "3", "test")]
    assert roles(make_split(cases, SplitConfig(), 0)) == {"a": "train", "b": "val", "c": "test"}
    with pytest.raises(UserError, match="only fold 0"):
        make_split(cases, SplitConfig(), 1)


def test_a_given_test_set_leaves_the_rest_to_the_folds():
    split = roles(make_split([*people(6), case("held", "x", "test")], SplitConfig(folds=3), 0))
    assert [name for name, role in split.items() if role == "test"] == ["held"]
    assert list(split.values()).count("val") == 2


def test_a_split_without_test_cases_says_so():
    split = make_split([case("a", "1", "train"), case("b", "2", "val")], SplitConfig(), 0)
    assert "no test cases" in split.notes[0]


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([case("a", "kim", "train"), case("b", "kim", "test")], r"subject kim is in both train \(a\) and test \(b\)"),
        ([case("a", "1", "train"), case("b", "2", "test", digest="a")], "the same image is in both"),
        ([case("a", "1", "train"), case("b", "2", "test"), case("c", "3")], "no split: c"),
        ([case("a", "1", "val"), case("b", "2", "test")], "no training cases"),
        ([case("a"), case("b")], "split.subject=image"),
        ([case("a", "1"), case("b", patient="p")], "these have none: b"),
        ([case("a", "P1", "train"), case("b", "p1", "test")], "subject P1 is in both"),
        (people(5), "10 folds need"),
    ],
)
def test_refusals(cases, message):
    with pytest.raises(UserError, match=message):
        make_split(cases, SplitConfig(), 0)


def test_the_patient_id_serves_where_there_is_no_subject():
    cases = [case(str(n), patient=f"p{n // 2}") for n in range(20)]
    split = make_split(cases, SplitConfig(folds=2), 0).assignments
    assert all(split[str(n)].split == split[str(n + 1)].split for n in range(0, 20, 2))


def test_a_patient_id_ties_subjects_unless_it_is_a_filler_or_overlooked():
    cases = [
        case("a", "1", "train", patient="p"),
        case("b", "2", "val", patient="q"),
        case("c", "3", "test", patient="p"),
    ]
    with pytest.raises(UserError, match=r"one PatientID .* is in both train \(a\) and test \(c\)"):
        make_split(cases, SplitConfig(), 0)
    assert "may leak: 1 PatientIDs" in make_split(cases, SplitConfig(subject="labels"), 0).notes[0]

    visits = roles(make_split([case(str(n), f"v{n}", patient=f"p{n // 2}") for n in range(40)], SplitConfig(), 0))
    assert all(visits[str(n)] == visits[str(n + 1)] for n in range(0, 40, 2))
    anonymised = [case(str(n), f"s{n}", patient=f"anon{n % 2}") for n in range(40)]
    assert list(roles(make_split(anonymised, SplitConfig(), 0)).values()).count("test") == 8


def test_spellings_of_one_subject_stay_together():
    cases = [case(f"{n}{way}", way.format(n)) for n in range(20) for way in ("{}", "00{}", "{}.0", "p{}", "P{}")]
    split = roles(make_split(cases, SplitConfig(), 0))
    for ways in (("{}", "00{}", "{}.0"), ("p{}", "P{}")):
        assert all(len({split[f"{n}{way}"] for way in ways}) == 1 for n in range(20))


def test_frames_of_a_clip_stay_together_without_subjects():
    cases = [case(f"{n}#{frame}", file=str(n)) for n in range(10) for frame in (0, 1)]
    split = roles(make_split(cases, SplitConfig(subject="image", folds=2), 0))
    assert all(split[f"{n}#0"] == split[f"{n}#1"] for n in range(10))


def test_the_papers_split_has_its_counts_and_admits_its_leak():
    split = make_split(people(101, 3), SplitConfig(unit="case", test_fraction=0.0429), 0)
    assert [list(roles(split).values()).count(role) for role in ("train", "val", "test")] == [261, 29, 13]
    assert "leaks" in split.notes[0]


@pytest.mark.parametrize(
    "spellings",
    [
        ("P001", "P1", "p-1", "P 01", "\uff30\uff11", "P_1\u200b", "P1_left", "P1_frame12"),
        ("007", "7.0", "7,00", "#7", "'007"),
        ("1-01", "01_1", "1.1"),
        ("Kim^Minsu", "kim minsu"),
        ("123456789012", "123.456.789.012", "123,456,789,012", "1.23456789012E+11"),
    ],
)
def test_spellings_are_counted_as_one_subject(spellings):
    cases = [*people(12), *(case(f"variant{index}", subject) for index, subject in enumerate(spellings))]
    rows = [row for name, row in make_split(cases, SplitConfig(), 0).assignments.items() if "variant" in name]
    assert len({(row.subject, row.split, row.fold) for row in rows}) == 1
    assert len(set(map(spelling_of, spellings))) == 1


def test_different_identifiers_remain_different_subjects():
    subjects = ["1-11", "11-1", "111", "P10", "P1", "P100", "Q1", "1", "-1", "P1-1", "P1-2", "A+", "A-", "12e5", "0"]
    split = make_split([case(subject, subject) for subject in subjects], SplitConfig(), 0)
    assert len(set(split.groups.values())) == len(subjects)


@given(numbers=st.sets(st.integers(0, 10**6), min_size=15, max_size=30), seed=st.integers(0, 1000))
def test_drawn_test_set_follows_the_digest_of_each_subject_as_written(numbers, seed):
    subjects = [f"P-{number:07}" for number in numbers]
    split = roles(make_split([case(subject, subject) for subject in subjects], SplitConfig(seed=seed), 0))
    expected = sorted(subjects, key=lambda subject: digest([seed, subject]))[: round(0.2 * len(subjects))]
    assert {name for name, role in split.items() if role == "test"} == set(expected)


@pytest.mark.parametrize(
    ("subject", "message"),
    [*((value, "placeholder") for value in ("NA", "unknown", "-", "0", "Anonymous", "#REF!")), ("1.23E+11", "rounded")],
)
def test_subject_that_identifies_nobody_is_rejected(subject, message):
    cases = [*people(12), *(case(f"other{index}", subject) for index in range(6))]
    with pytest.raises(UserError, match=message):
        make_split(cases, SplitConfig(), 0)
    assert make_split(cases, SplitConfig(subject="image"), 0)


def test_patient_id_ties_more_than_five_subjects():
    cases = [case(f"imagesTr/c_{n:03}_0000.dcm", f"c_{n:03}", patient=f"p{n // 8}") for n in range(80)]
    rows = make_split(cases, SplitConfig(folds=2), 0).assignments.values()
    assert len({(row.patient, row.subject, row.split) for row in rows}) == len({row.subject for row in rows}) == 10


def test_placeholder_patient_id_ties_no_subjects():
    cases = [case(str(n), f"s{n}", patient=pseudonymize("Anonymous") if n < 8 else f"p{n}") for n in range(40)]
    split = make_split(cases, SplitConfig(), 0)
    assert len(set(split.groups.values())) == 40
    assert split.notes == ["This split may leak: 1 PatientIDs are on more than one side."]


def test_small_data_set_gets_one_fold_per_subject():
    split = make_split(people(7), SplitConfig(), 5)
    assert split.folds == [0, 1, 2, 3, 4, 5]
    assert sorted(roles(split).values()) == ["test", *["train"] * 5, "val"]
    with pytest.raises(UserError, match="no fold=6"):
        make_split(people(7), SplitConfig(), 6)
    with pytest.raises(UserError, match="10 folds need"):
        make_split(people(7), PooledSplit(), 0)
