"""Train, validation and test splits: no shared frame, no dropped frame, and no empty split."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import ExportOptions
from annotator.storage.formats.common.splits import assign_groups, hash_to_split
from tests.storage.formats.fake_datasets import (
    make_single_video_dataset,
    parse_dataset,
    read_frame_index,
    run_export,
)


def read_yolo_splits(root):
    """Return the (video, frame) pairs of the label files of each split that data.yaml names."""
    directories = yaml.safe_load((root / "data.yaml").read_bytes())
    del directories["names"]
    assert all((root / directory).is_dir() for directory in directories.values())
    return {
        split: sorted(
            (path.stem.partition("-")[0], int(path.stem[-6:]))
            for path in (root / directory.replace("images", "labels")).glob("*")
        )
        for split, directory in directories.items()
    }


def make_dog_dataset(**patterns_by_video):
    return parse_dataset({name: [("dog", pattern)] for name, pattern in patterns_by_video.items()})


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(
    st.dictionaries(
        st.text("abc", min_size=1, max_size=2),
        st.text("###x?", max_size=9).map(lambda pattern: f"#{pattern}"),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([None, (80, 20), (1, 99), (99, 1), (8, 1, 1)]),
)
def test_yolo_splits_partition_labelled_frames(patterns, split):
    with TemporaryDirectory() as directory:
        dataset = make_dog_dataset(**patterns)
        run_export("yolo", dataset, Path(directory), split=split, pictures=False)
        splits = read_yolo_splits(Path(directory))
    symbols = {(name, frame): s for name, text in patterns.items() for frame, s in enumerate(text)}
    labelled = sorted(key for key, symbol in symbols.items() if symbol != "?")
    assert sorted(key for keys in splits.values() for key in keys) == labelled
    assert bool(splits["val"]) == (len(labelled) > 1)
    assert "#" in map(symbols.get, splits["train"])
    split_count = len(split or "tv")
    if len(patterns) >= split_count:
        video_names = [name for keys in splits.values() for name in dict(keys)]
        assert (len(splits), sorted(video_names)) == (split_count, sorted(patterns))
    elif len(patterns) == 1:
        assert [key for keys in splits.values() for key in keys] == labelled


@pytest.mark.parametrize("format", ["yolo", "yolo-seg"])
@pytest.mark.parametrize(
    ("pattern", "first_validation_frame"), [("#" * 10, 8), ("###xxxxxxx", 2), ("xxxxxxxx##", 9)]
)
def test_default_split_holds_out_end_of_single_video(
    tmp_path, format, pattern, first_validation_frame
):
    summary = run_export(format, make_single_video_dataset(dog=pattern), tmp_path)
    frames = {
        split: sorted(map(read_frame_index, tmp_path.glob(f"images/{split}/*")))
        for split in ("train", "val")
    }
    assert frames["train"] == list(range(first_validation_frame))
    assert frames["val"] == list(range(first_validation_frame, 10))
    assert f"frames 0 to {first_validation_frame - 1} of clip.mp4 in train" in summary.text
    assert (summary.frames, len(summary.videos)) == (10, 1)


def test_default_split_holds_out_fifth_of_videos_and_trains_every_category(tmp_path):
    videos = {f"v{index}": [(f"kind{min(index, 15)}", "##")] for index in range(20)}
    run_export("yolo", parse_dataset(videos), tmp_path, pictures=False)
    held_out = dict(read_yolo_splits(tmp_path)["val"]).keys()
    assert len(held_out) == 4
    assert held_out < {f"v{index}" for index in range(15, 20)}


def test_summary_names_category_that_only_validation_has(tmp_path):
    dataset = parse_dataset({"a": [("dog", "####")], "b": [("cat", "#")]})
    assert "No training frame shows 'cat'." in run_export("yolo", dataset, tmp_path).text


def test_single_frame_is_not_reused_for_validation(tmp_path):
    summary = run_export("yolo", make_dog_dataset(a="#"), tmp_path)
    assert read_yolo_splits(tmp_path) == {"train": [("a", 0)], "val": []}
    assert "Nothing is left for val" in summary.text
    run_export("yolo", make_dog_dataset(a="#"), tmp_path, split=(100, 0))
    assert read_yolo_splits(tmp_path) == {"train": [("a", 0)], "val": [("a", 0)]}


@pytest.mark.parametrize(
    ("format", "expected_text"),
    [
        ("coco", "frames 0 to 3 of a in train and frame 4 of a in val."),
        ("mot", "frames 0 to 3 of a in train and frame 4 of a in val."),
        ("davis", "1 video in train and 0 videos in val. Nothing is left for val"),
        ("lasot", "1 video in train and 0 videos in val. Nothing is left for val"),
    ],
)
def test_explicit_split_of_single_video(tmp_path, format, expected_text):
    summary = run_export(format, make_dog_dataset(a="#####"), tmp_path, split=(80, 20))
    assert expected_text in summary.text
    assert sorted(map(read_frame_index, tmp_path.rglob("*.jpg"))) == list(range(5))


def test_explicit_split_moves_video_into_empty_split_and_keeps_group_whole(tmp_path):
    dataset, groups = make_dog_dataset(a="###", b="###", c="#"), {"pair": ["a", "b"]}
    summary = run_export("yolo", dataset, tmp_path, split=(1000, 1), groups=groups)
    assert read_yolo_splits(tmp_path)["val"] == [("c", 0)]
    assert "Moved c out of the split" in summary.text


def test_hashed_splits_follow_ratios_at_any_scale():
    names = [f"cam-{index}.mp4" for index in range(2000)]
    splits = [hash_to_split(name, (80, 10, 10)) for name in names]
    assert splits == [hash_to_split(name, (0.8, 0.1, 0.1)) for name in names]
    assert Counter(splits) == pytest.approx({"train": 1600, "val": 200, "test": 200}, abs=40)


def test_video_in_two_groups_is_rejected():
    options = ExportOptions(split=(1, 1), groups={"a": ["cam*"], "b": ["*-1.mp4"]})
    with pytest.raises(AnnotatorError, match="is in groups 'a' and 'b'"):
        assign_groups(["cam-1.mp4"], options)
