"""Loading clips and label images for evaluation and training."""

import numpy as np
import PIL.Image
import pytest

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_box_clips, read_mask_clips
from annotator.storage.formats.common.parsers import read_boxes, read_levels
from annotator.storage.formats.label_images import flatten_masks, read_label_image
from tests.storage.formats.fake_datasets import make_single_video_dataset, run_export


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def list_names(clips):
    return [clip.name for clip in clips]


@pytest.mark.parametrize("subdirectory", ["", "dog", "dog/dog-1"])
def test_lasot_export_loads_as_clips(tmp_path, subdirectory):
    run_export("lasot", make_single_video_dataset(dog="#ox#"), tmp_path)
    (clip,) = read_box_clips(tmp_path / subdirectory)
    assert (clip.name, clip.video_path) == ("dog-1", tmp_path / "dog/dog-1/img")
    assert clip.boxes == [(0, 1, 7, 6), None, None, (3, 1, 10, 6)]


def test_lasot_flags_override_boxes_and_test_list_filters_clips(tmp_path):
    run_export("lasot", make_single_video_dataset(dog="##", cat="##"), tmp_path)
    write_tree(tmp_path, {"testing_set.txt": "cat-1\nyoyo-7", "cat/cat-1/out_of_view.txt": "0,1"})
    (clip,) = read_box_clips(tmp_path)
    assert (clip.name, clip.boxes) == ("cat-1", [(0, 2, 7, 7), None])


@pytest.mark.parametrize("subdirectory", ["", "val", "val/b"])
def test_got10k_is_zero_based_and_covered_frames_are_absent(tmp_path, subdirectory):
    files = {
        "val/list.txt": "b\n",
        "val/b/00000001.jpg": "",
        "val/b/groundtruth.txt": "1.0000,2.0000,3.0000,4.0000\n" * 3,
        "val/b/absence.label": "0\n1\n0\n",
        "val/b/cover.label": "8\n0\n0\n",
        "train/list.txt": "a\n",
        "train/a/00000001.jpg": "",
    }
    write_tree(tmp_path, files)
    (clip,) = read_box_clips(tmp_path / subdirectory)
    assert (clip.video_path, clip.boxes) == (tmp_path / "val/b", [(1, 2, 4, 6), None, None])


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"2016/val.txt": "a\n", "2017/val.txt": "b\r\n"}, ["b"]),
        ({"2016/val.txt": "a\n"}, ["a"]),
        ({"480p/val.txt": "/JPEGImages/480p/b/0.jpg /Annotations/480p/b/0.png \n" * 2}, ["b"]),
        ({}, ["a", "b"]),
    ],
)
def test_davis_uses_newest_validation_list_at_480p(tmp_path, lists, expected):
    masks = ["480p/a/9.png", "480p/a/10.png", "480p/b/9.png", "480p/b/10.png", "1080p/c/9.png"]
    write_tree(tmp_path / "Annotations", dict.fromkeys([*masks, "480p/b/._9.png"], ""))
    write_tree(tmp_path / "ImageSets", lists)
    (tmp_path / "JPEGImages").mkdir()
    clips = read_mask_clips(tmp_path)
    assert list_names(clips) == expected
    assert clips[0].video_path == tmp_path / "JPEGImages/480p" / expected[0]
    assert [path.name for path in clips[0].mask_files] == ["9.png", "10.png"]


def test_value_255_is_object_in_greyscale_and_void_in_palette(tmp_path):
    image = PIL.Image.fromarray(np.array([[0, 2, 255]], np.uint8))
    image.save(tmp_path / "grey.png")
    image.putpalette(bytes(range(256)) * 3)
    image.save(tmp_path / "palette.png")
    assert read_label_image(tmp_path / "grey.png").tolist() == [[0, 2, 255]]
    assert read_label_image(tmp_path / "palette.png").tolist() == [[0, 2, 0]]


def test_read_label_image_names_damaged_file(tmp_path):
    write_tree(tmp_path, {"00007.png": "not an image"})
    with pytest.raises(AnnotatorError, match=r"Cannot read the mask .*00007\.png"):
        read_label_image(tmp_path / "00007.png")


@pytest.mark.parametrize(
    ("dtype", "distinct_values", "colliding_values"),
    [
        (np.uint16, [0, 7, 9], [0, 2001, 2002]),
        (np.uint8, [(0, 0, 0), (128, 0, 0), (0, 128, 0)], [(0, 0, 0), (128, 0, 0), (0, 64, 0)]),
    ],
)
def test_read_label_image_never_merges_objects(tmp_path, dtype, distinct_values, colliding_values):
    path = tmp_path / "0.png"
    PIL.Image.fromarray(np.array([distinct_values], dtype)).save(path)
    assert len(np.unique(read_label_image(path))) == 3
    PIL.Image.fromarray(np.array([colliding_values], dtype)).save(path)
    with pytest.raises(AnnotatorError, match="indexed PNG"):
        read_label_image(path)


def test_flatten_masks_puts_smaller_mask_on_top():
    masks = {1: np.array([[0, 1, 0, 0]], bool), 2: np.array([[1, 1, 1, 0]], bool)}
    assert flatten_masks(masks, (1, 4)).tolist() == [[2, 1, 2, 0]]


def test_clips_are_filtered_by_name_before_loading(tmp_path):
    write_tree(tmp_path, {"a/video.mkv": "", "a/groundtruth.txt": "1,2,3,4", "b/video.mp4": ""})
    assert list_names(read_box_clips(tmp_path, ["a"])) == ["a"]
    with pytest.raises(AnnotatorError, match=r"no clip named 'c'.* has a, b\."):
        read_box_clips(tmp_path, ["a", "c"])
    with pytest.raises(AnnotatorError, match=r"Cannot read .*groundtruth\.txt"):
        read_box_clips(tmp_path)


def test_unknown_layout_error_lists_expected_layouts(tmp_path):
    write_tree(tmp_path, {"a/video.mp4": "", "a/groundtruth.txt": "1,2,3,4"})
    with pytest.raises(AnnotatorError, match=r"Found no clips .* Expected DAVIS, or directories"):
        read_mask_clips(tmp_path)
    with pytest.raises(AnnotatorError, match="is not a directory"):
        read_box_clips(tmp_path / "gone")


def test_research_datasets_are_detected(shared_data):
    assert len(read_mask_clips(shared_data / "davis-short")) == 12
    assert len(read_mask_clips(shared_data / "vos")) == 13
    lengths = [len(clip.boxes) for clip in read_box_clips(shared_data / "sot")]
    assert (len(lengths), min(lengths), max(lengths)) == (10, 71, 1879)


def test_published_lasot_labels_are_parsed(shared_data):
    directory = shared_data / "formats/lasot_toolkit/airplane-1"
    boxes = read_boxes(directory / "groundtruth.txt", first_pixel=1)
    assert boxes[0] == (366, 100, 407, 116)
    assert len(read_levels(directory / "absent.txt", len(boxes))) == 2788
