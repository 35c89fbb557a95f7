"""Finding beats, covering them with clips, and telling which files are one heart."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from medexp.tasks.echo.beats import stretches, usual_beat
from medexp.tasks.echo.exams import exams_of
from medexp.tasks.echo.network import labels_of
from medexp.tasks.echo.preprocessing import spread
from medexp.tasks.echo.sequences import covering, logits_of

BEAT = np.interp(np.arange(40), [0, 14, 22, 32, 40], [1000, 600, 900, 890, 1000])
"""With the pause of diastole."""


@given(st.integers(0, 39), st.integers(70, 300), st.integers(0, 100))
def test_ed_and_es_are_found_wherever_the_clip_starts(start, length, seed):
    areas = np.resize(np.roll(BEAT, -start), length) + np.random.default_rng(seed).uniform(-5, 5, length)
    beat = usual_beat(areas)
    assert ((beat.ed + start) % 40, beat.es - beat.ed) == (0, 14)
    assert abs(beat.systoles - length / 40) < 2
    inner = [(ed, es) for ed, es in stretches(areas) if min(ed, es) > 26 and max(ed, es) < length - 27]
    assert {((ed + start) % 40, (es + start) % 40) for ed, es in inner} <= {(0, 14)}


def test_an_odd_beat_or_frame_does_not_decide():
    areas = np.concatenate([BEAT[30:], BEAT, 1000 - 1.4 * (1000 - BEAT), BEAT])
    areas[35] = 0
    beat = usual_beat(areas)
    assert (areas[beat.ed], areas[beat.es], beat.systoles) == (1000, 600, 3)


def test_part_of_a_beat_is_known_as_such():
    assert usual_beat(BEAT[:15]) == (0, 14, 0)
    assert usual_beat(BEAT[14::-1]) == (14, 0, 0)
    assert usual_beat(BEAT[:2]) == (0, 1, 0)
    assert usual_beat(BEAT[:1]) is usual_beat(np.zeros(9)) is None
    assert stretches(np.tile(BEAT, 2)[:55]) == [(40, 14), (0, 14), (40, 54)]


@pytest.mark.parametrize(
    ("start", "stop", "expected"),
    [(0, 40, (0, 14, 1)), (10, 48, (30, 4, 1)), (7, 19, None), (5, 20, None), (14, 40, None), (0, 10, None)],
)
def test_usual_beat_requires_that_the_clip_reaches_ed_and_es(start, stop, expected):
    """An ECG-triggered loop and a whole diastole do. A clip that is cut in mid-systole does not."""
    beat = usual_beat(np.tile(BEAT, 2)[start:stop])
    assert (beat if beat.systoles else None) == expected


@given(st.integers(1, 70), st.integers(3, 12))
def test_clips_cover_every_frame_from_ed_to_es(count, length):
    stretch = np.arange(100, 100 + count)[::-1]
    clips = np.array(covering(stretch, length))
    assert clips.shape[1] == length
    assert set(clips.ravel()) == set(stretch)
    assert (np.diff(clips) <= 0).all()
    np.testing.assert_array_equal(clips[0], stretch[spread(count, length)])


@pytest.mark.parametrize("length", [2, 10])
@pytest.mark.parametrize("ends", [None, (50, 24)])
def test_each_frame_of_a_long_clip_gets_its_own_mask(length, ends):
    """The network takes what is dark for the cavity, less a pixel's rim unless the clip shrinks, as in training."""

    def apply(clip):
        dark = torch.from_numpy(clip < 128)
        if dark[0].sum() < dark[-1].sum():
            dark &= dark.roll(1, -1)
        return torch.nn.functional.one_hot(dark.long(), 4).movedim(-1, 1).float(), None

    network = SimpleNamespace(
        takes_clips=True, takes_any_length=False, size=48, learnt=SimpleNamespace(frames=length), apply=apply
    )
    areas = np.resize(np.roll(BEAT, 10), 111).round()
    truth = np.pad((np.arange(40 * 40) < areas[:, None]).reshape(-1, 40, 40), [(0, 0), (4, 4), (4, 4)])
    labels = labels_of([logits_of(network, np.where(truth, 10, 200).astype(np.float32), ends)], truth.shape[1:])
    shown = slice(24, 51) if ends else slice(10, 105)
    np.testing.assert_array_equal(labels[shown], truth[shown])
    assert (labels == truth).mean() > 0.99


@pytest.mark.parametrize(
    ("names", "exams"),
    [
        ("a_2CH.dcm a_4ch.nii.gz b_4CH.dcm", ["a_2CH.dcm + a_4ch.nii.gz", "b_4CH.dcm"]),
        ("A4C/7.dcm A2C/7.dcm A2C/8.dcm", ["A2C/7.dcm + A4C/7.dcm", "A2C/8.dcm"]),
        ("x/ap2.dcm y/ap4.dcm", ["x/ap2.dcm", "y/ap4.dcm"]),
        ("p1A4C.dcm p1A2C.dcm p1A2C_mask.png", ["p1A2C.dcm + p1A4C.dcm"]),
        ("p_2CH_sequence.mhd p_4CH_ED.png p_4CH_ES.png", ["p_2CH_sequence.mhd + p_4CH_ED.png + p_4CH_ES.png"]),
        ("12c.dcm 14c.dcm", ["12c.dcm", "14c.dcm"]),
        ("a_2CH.dcm a_4CH.dcm a_4CH.mha", ["a_2CH.dcm", "a_4CH.dcm", "a_4CH.mha"]),
        ("p_4CH_ES.png p_4CH_ED.png p_4CH_ED_gt.png", ["p_4CH_ED.png + p_4CH_ES.png"]),
        ("p_4CH_ED.mhd p_4CH_ES.mhd p_4CH_sequence.mhd", ["p_4CH_sequence.mhd"]),
    ],
)
def test_views_are_paired_by_name_alone(names, exams):
    found = exams_of({name: Path(name) for name in names.split()})
    assert sorted(" + ".join(name for source in exam for name in source.files) for exam in found) == exams
