"""The frame number in a file name is found by comparing the dataset's names."""

import random
from uuid import UUID

import pytest

from annotator.storage.formats.common.image_names import parse_image_names

FRAME_NUMBERS = range(0, 600, 3)


@pytest.mark.parametrize(
    "template",
    [
        "{frame}",
        "cam1_{frame:04}",
        "cam1.{frame:04}",
        "{short_hash}-frame_{frame:04}",
        "{uuid}_{frame}",
        "clip_mp4-{frame}_jpg.rf.{long_hash}",
        "{frame:05}_mask",
        "city_000001_{frame:06}_leftImg8bit",
        "frame_{frame:04}_640x480",
        "frame_{frame:04}_t{milliseconds}",
        "17000{milliseconds:05}_frame{frame}",
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_frames_of_one_video_differ_only_in_number(template, seed):
    rng = random.Random(seed)
    stems = [
        template.format(
            frame=frame,
            milliseconds=33 * frame,
            short_hash=rng.randbytes(4).hex(),
            long_hash=rng.randbytes(16).hex(),
            uuid=UUID(bytes=rng.randbytes(16)),
        )
        for frame in FRAME_NUMBERS
    ]
    names = parse_image_names(stems)
    assert [names[stem].number for stem in stems] == list(FRAME_NUMBERS)
    assert len({(name.prefix, name.suffix) for name in names.values()}) == 1


@pytest.mark.parametrize(
    "template", ["cam{video}_{frame}", "{frame:04}_cam{video}", "3fa9c21{video}_{frame}"]
)
@pytest.mark.parametrize("frames", [range(10, 13), range(10, 40)])
def test_videos_stay_separate(template, frames):
    expected = {
        template.format(video=video, frame=frame): frame for video in (1, 2) for frame in frames
    }
    names = parse_image_names(expected)
    assert {stem: name.number for stem, name in names.items()} == expected
    assert len({(name.prefix, name.suffix) for name in names.values()}) == 2


def test_padded_number_is_the_frame_even_if_constant():
    names = parse_image_names(["cam1_0005", "cam2_0005"])
    assert sorted(name[:2] for name in names.values()) == [("cam1", 5), ("cam2", 5)]


def test_decimal_times_give_only_an_order():
    stems = ["0.0", "0.25", "0.5", "1.0", "10.5"]
    names = parse_image_names(stems)
    assert [(names[stem].number, names[stem].is_rank) for stem in stems] == [
        (rank, True) for rank in range(5)
    ]


def test_prefix_excludes_the_bracket_before_the_number():
    names = parse_image_names(["shot (1)", "shot (2)"])
    assert {(name.prefix, name.number) for name in names.values()} == {("shot", 1), ("shot", 2)}
