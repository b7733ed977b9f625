"""Importing files that other tools wrote."""

import json

import cv2
import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO

from annotator.storage.records import Origin, Visibility
from tests.annotator.datasets.builders import (
    decode_frame_index,
    get_boxes,
    list_visible_shapes,
    write_files,
    write_frames,
)
from tests.support.scripted_tracker import get_square_columns


@pytest.fixture
def sample_root(shared_data):
    return shared_data / "formats"


@pytest.mark.parametrize("name", ["real_polygons_and_uncompressed_rle", "derived_compressed_rle"])
def test_coco_masks_equal_pycocotools(target_project, sample_root, tmp_path, name):
    coco = COCO(sample_root / f"coco/{name}.json")
    write_files(tmp_path, {"set/annotations/instances_val.json": json.dumps(coco.dataset)})
    for tint, image in enumerate(coco.imgs.values()):
        size = image["width"], image["height"]
        write_frames(tmp_path / "set/val", 1, size, image["file_name"], tint * 20)
    summary = target_project.import_labels(tmp_path / "set")

    assert (len(summary.videos), summary.shapes) == (6, 136)
    for video, image_id in zip(summary.videos, coco.imgs, strict=True):
        expected = [
            (0, coco.cats[annotation["category_id"]]["name"], coco.annToMask(annotation).tobytes())
            for annotation in coco.imgToAnns[image_id]
        ]
        actual = [
            (0, track.category, target_project.shapes(track)[0].mask.tobytes())
            for track in target_project.tracks(video)
        ]
        assert actual == expected
    crowd_count = sum(annotation["iscrowd"] for annotation in coco.anns.values())
    target_project.export("coco", tmp_path / "out", pictures=False)
    assert (
        sum(
            annotation["iscrowd"]
            for annotation in COCO(tmp_path / "out/annotations.json").anns.values()
        )
        == crowd_count
        > 0
    )


def test_mot17_round_trips_unchanged(target_project, sample_root, tmp_path):
    sample = sample_root / "mot/MOT17-05-FRCNN-valhalf"
    video = target_project.add_video(write_frames(tmp_path / "street", 418, (640, 480), "{}.jpg"))
    tracks = target_project.import_labels(sample).tracks
    assert target_project.shapes(tracks[0])[0].box == (203, 163, 251, 299)
    assert {track.category for track in tracks} == {
        "pedestrian",
        "non motorized vehicle",
        "distractor",
        "occluder",
    }

    summary = target_project.export("mot", tmp_path / "out", pictures=False)
    assert summary.frames == video.frame_count
    tables = [
        np.loadtxt(root / "gt/gt.txt", delimiter=",") for root in (sample, tmp_path / "out/street")
    ]
    before, after = (sorted(table[:, [0, 2, 3, 4, 5, 6, 8]].tolist()) for table in tables)
    assert before == after


def test_mot_import_reads_cvat_variant(target_project, sample_root, tmp_path):
    video = target_project.add_video(write_frames(tmp_path / "one", 1, (16, 16)))
    target_project.import_labels(sample_root / "mot/cvat_flavour")
    assert list_visible_shapes(target_project, video) == [(0, "label_2", (0, 4, 4, 12))]


def test_lasot_import_reads_toolkit_files(target_project, sample_root, tmp_path):
    frames = write_frames(tmp_path / "sky", 1, (1280, 720), "{}.jpg")
    for frame in range(1, 2788):
        (frames / f"{frame}.jpg").hardlink_to(frames / "0.jpg")
    target_project.add_video(frames)
    (track,) = target_project.import_labels(sample_root / "lasot_toolkit").tracks
    assert (track.category, track.description) == ("airplane", "white airplane landing on ground")
    assert target_project.shapes(track)[0].box == (366, 100, 407, 116)
    assert len(target_project.shapes(track)) == 2788


def test_lasot_flags_override_boxes(target_project, tmp_path):
    files = {
        "groundtruth.txt": "2,3,4,5\n" * 3,
        "full_occlusion.txt": "0,1,0",
        "out_of_view.txt": "0,0,1",
    }
    write_frames(write_files(tmp_path / "cat/cat-7", files) / "img", 3)
    (track,) = target_project.import_labels(tmp_path / "cat").tracks
    assert get_boxes(target_project, track) == {0: (1, 2, 5, 7), 1: None, 2: None}
    assert target_project.shapes(track)[1].visibility is Visibility.FULLY_OCCLUDED


def test_cvat_import_applies_start_frame_step_and_scale(target_project, sample_root, tmp_path):
    target_project.add_video(write_frames(tmp_path / "t", 20, (50, 40)))
    summary = target_project.import_labels(sample_root / "cvat_video/datumaro_annotations.xml")
    (track,) = summary.tracks
    assert get_boxes(target_project, track) == {10: (6, 8, 20, 10), 13: None, 16: None}
    assert target_project.shapes(track)[10].visibility is Visibility.PARTLY_OCCLUDED
    assert "Left out 3 tracks of points, lines, cuboids or skeletons." in summary.text


def test_cvat_import_distinguishes_keyframes_from_interpolation(
    target_project, sample_root, tmp_path
):
    target_project.add_video(write_frames(tmp_path / "t", 5, (1920, 1080), "{}.jpg"))
    person, car = target_project.import_labels(
        sample_root / "cvat_video/dagshub_sample_video.xml"
    ).tracks
    assert [
        frame for frame, shape in target_project.shapes(person).items() if shape.is_keyframe
    ] == [0, 3]
    assert target_project.shapes(person)[1].origin is Origin.INTERPOLATED
    assert get_square_columns(target_project, car) == {0: 500, 1: 480, 2: 460, 3: None, 4: 420}


def format_cvat_box(frame, x):
    return (
        f'<box frame="{frame}" keyframe="1" outside="0" xtl="{x}" ytl="1" xbr="{x + 4}" ybr="5"/>'
    )


def test_cvat_project_import_interpolates_keyframes(target_project, clip, tmp_path):
    second_video = target_project.add_video(write_frames(tmp_path / "second", 12, tint=5))
    task = (
        "<task><id>{}</id><name>{}</name><subset>a</subset><size>{}</size>"
        "<start_frame>{}</start_frame><frame_filter>{}</frame_filter></task>"
    )
    tasks = task.format(7, "clip", 5, 2, "step=2") + task.format(8, "second", 3, 0, "")
    mask = '<mask frame="13" keyframe="1" rle="1, 3, 2" left="5" top="6" width="3" height="2"/>'
    xml = (
        f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>"
        f'<track label="dog" task_id="7">{format_cvat_box(4, 10)}{format_cvat_box(8, 20)}</track>'
        f'<track label="cat" task_id="8">{mask}</track></annotations>'
    )
    dog, cat = target_project.import_labels(write_files(tmp_path, {"a.xml": xml}) / "a.xml").tracks
    assert (dog.video_id, cat.video_id) == (clip.id, second_video.id)
    assert get_square_columns(target_project, dog) == {2: None, 4: 10, 6: 15, 8: 20, 10: 20}
    assert np.argwhere(target_project.shapes(cat)[1].mask).tolist() == [[6, 6], [6, 7], [7, 5]]


def test_davis_first_mask_can_be_propagated(project, video, tracker, tmp_path):
    labels = np.zeros((video.height, video.width), np.uint8)
    labels[10:20, 30:40], labels[0, 0] = 2, 255
    image = PIL.Image.fromarray(labels)
    image.putpalette(list(range(256)) * 3)
    (tmp_path / "set/Annotations/480p/clip").mkdir(parents=True)
    image.save(tmp_path / "set/Annotations/480p/clip/00000.png")
    (track,) = project.import_labels(tmp_path / "set", category="dog").tracks

    project.propagate(track)
    assert track.category == "dog"
    assert get_square_columns(project, track) == dict.fromkeys(range(60), 30)
    assert project.shapes(track)[0].origin is Origin.IMPORTED


def test_mot_track_propagates_only_past_its_last_visible_row(project, video, tracker, tmp_path):
    rows = "1,1,21,11,10,10\n3,1,22,11,10,10\n2,2,-2,11,10,10\n"
    path = write_files(tmp_path, {"boxes.txt": rows}) / "boxes.txt"
    first, second = project.import_labels(path, "mot").tracks
    assert get_square_columns(project, second) == {0: None, 1: -3, 2: None}
    project.propagate(first)
    assert get_square_columns(project, first) == {0: 20, 1: None} | dict.fromkeys(range(2, 60), 21)


def test_davis_2016_masks_match_frames_by_number(target_project, shared_data):
    video = target_project.add_video(shared_data / "vos/dog/video.mp4")
    (track,) = target_project.import_labels(
        shared_data / "davis-short/Annotations/480p/dog", video=video
    ).tracks
    assert list(target_project.shapes(track)) == list(range(0, 50, 2))
    expected = cv2.imread(str(sorted((shared_data / "vos/dog/masks").iterdir())[48]), 0) > 0
    assert np.array_equal(target_project.shapes(track)[48].mask, expected)


def test_roboflow_splits_join_into_one_video(target_project, tmp_path):
    files = {"data.yaml": "train: ../train/images\nnames: [no, 007]\n"}
    for frame, split in enumerate(["train", "valid", "train"]):
        files[f"{split}/labels/cam_{frame}.txt"] = f"1 0.5 0.5 0.25 0.{5 + frame}\r\n"
        write_frames(tmp_path / "frames", 3, names="cam_{}.png")
        files[f"{split}/images/cam_{frame}.png"] = (
            tmp_path / f"frames/cam_{frame}.png"
        ).read_bytes()
    summary = target_project.import_labels(write_files(tmp_path / "set", files))
    (video,), (track,) = summary.videos, summary.tracks
    assert [decode_frame_index(video.frame(frame)) for frame in range(3)] == [0, 1, 2]
    assert (video.name, track.category, get_boxes(target_project, track)[0]) == (
        "cam",
        "007",
        (18, 8, 30, 24),
    )
    assert "Joined 2 shapes without an id" in summary.text


def test_empty_label_file_stays_true_negative(target_project, tmp_path):
    files = {
        "classes.txt": "dog",
        "a_0.txt": "0 .5 .5 .5 .5",
        "a_1.txt": "",
        "a_2.txt": "",
        "b_0.txt": "",
    }
    root = write_frames(write_files(tmp_path / "set", files), 3, names="a_{}.png")
    write_frames(root, 1, names="b_{}.png", tint=9)
    target_project.import_labels(root)
    summary = target_project.export("coco", tmp_path / "out")
    assert (summary.frames, summary.shapes) == (4, 1)
