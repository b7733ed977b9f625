"""Export filters and splits, and the format-specific behaviour of DAVIS, CSV and MP4."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import av
import numpy as np
import PIL.Image
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_box_clips
from annotator.storage.formats.common.splits import hash_to_split
from annotator.storage.masks import Rle
from annotator.storage.records import Track
from tests.storage.formats import fake_datasets
from tests.storage.formats.fake_datasets import (
    make_single_box_dataset,
    make_single_video_dataset,
    parse_dataset,
    read_frame_index,
    run_export,
)

BACKGROUND_FORMATS = ["coco", "yolo", "yolo-seg", "davis", "youtube-vis", "mot"]


def list_exported_frames(directory):
    return sorted(map(read_frame_index, directory.rglob("*.jpg")))


@pytest.mark.parametrize("format", BACKGROUND_FORMATS)
@pytest.mark.parametrize(
    ("cat", "options", "expected_frames", "expected_text"),
    [
        ("##..##", {}, [0, 1, 4, 5], "'cat' (object 2 in clip.mp4) is not tracked"),
        ("#l??l#", {}, [0, 1, 4, 5], "2 frames where 'cat' (object 2 in clip.mp4) is unknown"),
        ("x?xxx.", {"categories": ["dog"]}, [0, 2, 3, 4, 5], "is of no chosen category"),
        ("AA#xAA", {"accepted_only": True}, [0, 1, 4, 5], "is not accepted"),
        ("#xx##x", {"categories": ["dog"]}, [1, 2, 5], "is of no chosen category"),
        ("xx#...", {"categories": ["dog"]}, [0, 1], "is of no chosen category"),
        ("#xx##x", {"categories": ["dog"], "others_as_background": True}, range(6), "Wrote"),
        ("##.###", {"step": 2}, [0, 4], "1 labelled frame where"),
    ],
)
def test_export_skips_frames_with_unlabelled_object(
    tmp_path, format, cat, options, expected_frames, expected_text
):
    summary = run_export(
        format, make_single_video_dataset(dog="AAAAAA", cat=cat), tmp_path, **options
    )
    assert list_exported_frames(tmp_path) == list(expected_frames)
    assert expected_text in summary.text


@pytest.mark.parametrize("format", ["yolo-seg", "davis", "youtube-vis"])
def test_mask_formats_reject_box_only_tracks(tmp_path, format):
    with pytest.raises(AnnotatorError, match=r"boxes alone.*turn it into masks"):
        run_export(format, make_single_box_dataset((1, 1, 5, 5)), tmp_path)


@pytest.mark.parametrize(
    ("complete_only", "expected_frames"), [(False, [0, 1, 3, 4]), (True, [3, 4])]
)
def test_empty_frames_in_complete_range_are_exported(tmp_path, complete_only, expected_frames):
    dataset = make_single_video_dataset(dog="#o....")
    dataset = replace(dataset, videos=[replace(dataset.videos[0], complete_ranges=[range(3, 5)])])
    run_export("yolo", dataset, tmp_path, complete_only=complete_only)
    assert list_exported_frames(tmp_path) == expected_frames
    assert (tmp_path / "labels/val/clip_mp4-000004.txt").read_text() == ""


def test_stepped_sequence_starts_on_visible_selected_frame(tmp_path):
    summary = run_export("lasot", make_single_video_dataset(dog="x##.#.##"), tmp_path, step=2)
    assert list_exported_frames(tmp_path) == [2, 4, 6]
    assert (tmp_path / "dog/dog-1/groundtruth.txt").read_text() == "3,2,7,5\n5,2,7,5\n7,2,7,5\n"
    assert "no place for masks or the origin" in summary.text


@pytest.mark.parametrize("format", ["lasot", "got10k"])
def test_training_clips_exclude_held_out_split(tmp_path, format):
    videos = {f"{index}.mp4": [(f"kind{index}", "##")] for index in range(12)}
    split = (1, 0, 1) if format == "lasot" else (1, 1)
    run_export(format, parse_dataset(videos), tmp_path, split=split)
    splits = [hash_to_split(name, split) for name in videos]
    training = {f"kind{index}-1" for index in range(12) if splits[index] == "train"}
    assert {clip.name for clip in read_box_clips(tmp_path, training=True)} == training
    held_out = {clip.name for clip in read_box_clips(tmp_path)}
    assert len(held_out) == 12 - len(training) > 0
    assert not held_out & training


def test_davis_draws_smaller_mask_on_top_with_pascal_palette(tmp_path):
    dataset = make_single_video_dataset(small="#", large="#")
    small, large = dataset.videos[0].tracks
    full_mask = Rle.encode(np.ones((fake_datasets.HEIGHT, fake_datasets.WIDTH), bool))
    shapes = [
        fake_datasets.make_shape(small, 0),
        replace(fake_datasets.make_shape(large, 0), rle=full_mask, box=full_mask.box),
    ]
    video = fake_datasets.make_labelled_video(dataset.videos[0].video, [small, large], shapes)
    assert "overlaps" in run_export("davis", fake_datasets.make_dataset([video]), tmp_path).text
    with PIL.Image.open(tmp_path / "Annotations/480p/clip_mp4/00000.png") as image:
        assert np.array_equal(image, 2 - fake_datasets.make_ring_mask(1, 0))
        assert image.getpalette()[:12] == [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]


def test_davis_numbers_first_frame_objects_first_and_names_late_ones(tmp_path):
    summary = run_export("davis", make_single_video_dataset(late="xx#", early="###"), tmp_path)
    with PIL.Image.open(tmp_path / "Annotations/480p/clip_mp4/00000.png") as image:
        assert np.array_equal(image, fake_datasets.make_ring_mask(2, 0))
    assert "first frame, which omits 'late' (object 1 in clip.mp4): score with" in summary.text
    assert "scorer" not in run_export("davis", make_single_video_dataset(a=".##"), tmp_path).text


def test_mot_summary_names_classes_that_trackeval_omits(tmp_path):
    dataset = make_single_video_dataset(dog="##", cat="##")
    assert "only class 1, which omits 'cat': export" in run_export("mot", dataset, tmp_path).text
    summary = run_export("mot", dataset, tmp_path, categories=["cat"], others_as_background=True)
    assert "TrackEval" not in summary.text
    assert np.loadtxt(tmp_path / "clip_mp4/gt/gt.txt", delimiter=",")[:, 7].tolist() == [1, 1]


@given(st.floats(0, 39.99), st.floats(1e-9, 50), st.sampled_from([np.float32, np.float64]))
@example(0, 1 / 3, np.float64)
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
def test_yolo_box_edges_stay_inside_image(start, length, float_type):
    for x0, x1 in ((start, start + length), (0, length)):
        with TemporaryDirectory() as directory:
            run_export("yolo", make_single_box_dataset((x0, 0, x1, 7)), Path(directory))
            (path,) = Path(directory).glob("labels/*/*.txt")
            centre, size = np.loadtxt(path, float_type)[1:].reshape(2, 2)
        corners = np.concatenate((centre - size / 2, centre + size / 2))
        assert (size > 0).all()
        assert 0 <= corners.min() <= corners.max() <= 1
        assert corners * [40, 24, 40, 24] == pytest.approx([x0, 0, min(x1, 40), 7], abs=1e-4)


def test_cvat_labels_file_declares_every_attribute_of_its_task(tmp_path):
    dataset = make_single_video_dataset(dog="#?#")
    (video,) = dataset.videos
    track = replace(video.tracks[0], attributes={"age": 3}, description="brown")
    run_export("cvat", replace(dataset, videos=[replace(video, tracks=[track])]), tmp_path)
    (label,) = json.loads((tmp_path / "clip_mp4/labels.json").read_bytes())
    attributes = {attribute.pop("name"): attribute for attribute in label["attributes"]}
    elements = ElementTree.parse(tmp_path / "clip_mp4/annotations.xml").iterfind(
        "track/*/attribute"
    )
    assert (label["name"], attributes.keys()) == ("dog", {each.get("name") for each in elements})
    assert attributes["age"] == {
        "input_type": "number",
        "default_value": "",
        "mutable": False,
        "values": ["0", "3", "0.001"],
    }


def test_davis_rejects_more_than_254_objects(tmp_path):
    tracks = [Track(index, 1, "ant", has_masks=True) for index in range(1, 256)]
    shapes = [
        replace(fake_datasets.make_shape(tracks[0], 0), track_id=track.id) for track in tracks
    ]
    video = fake_datasets.make_labelled_video(
        fake_datasets.make_grey_video(1, "nest", 1), tracks, shapes
    )
    with pytest.raises(AnnotatorError, match="at most 254 objects"):
        run_export("davis", fake_datasets.make_dataset([video]), tmp_path)


def test_csv_escapes_formula_prefixes(tmp_path):
    dataset = parse_dataset({"@clip": [('=1+1;"狗"', "A.o")]})
    video = dataset.videos[0]
    track = replace(video.tracks[0], attributes={"age": 3}, description="-tall")
    run_export("csv", replace(dataset, videos=[replace(video, tracks=[track])]), tmp_path)
    with (tmp_path / "annotations.csv").open(encoding="utf-8-sig", newline="") as file:
        visible_row, occluded_row = csv.DictReader(file)
    assert json.loads(visible_row.pop("attributes")) == {"age": 3}
    assert list(visible_row.values()) == [
        *("'@clip", "0", "1", '\'=1+1;"狗"', "0", "1", "7", "6", "34", "visible", "model"),
        *("1.0", "true", "'-tall", ""),
    ]
    assert (occluded_row["frame"], occluded_row["x0"], occluded_row["visibility"]) == (
        "2",
        "",
        "fully_occluded",
    )


def test_mp4_overlay_draws_mask_on_its_frame(tmp_path):
    dataset = make_single_video_dataset(dog="#.#")
    video, (track,) = dataset.videos[0].video, dataset.videos[0].tracks
    mask = np.zeros((fake_datasets.HEIGHT, fake_datasets.WIDTH), bool)
    mask[14:, 20:] = True
    shape = replace(fake_datasets.make_shape(track, 1), rle=Rle.encode(mask), box=(20, 14, 40, 24))
    red = replace(dataset.categories[0], colour="#ff0000")
    dataset = replace(
        dataset,
        categories=[red],
        videos=[fake_datasets.make_labelled_video(video, [track], [shape])],
    )
    run_export("mp4", dataset, tmp_path)
    with av.open(tmp_path / "clip_mp4.mp4") as file:
        assert file.streams.video[0].average_rate == 25
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    expected = np.array([[0, 0, 0], [119, 4, 4], [16, 16, 16]])
    assert frames[:, 19, 30] == pytest.approx(expected, abs=12)
    assert frames[1, 19, 8] == pytest.approx([8, 8, 8], abs=6)
