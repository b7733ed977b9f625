"""Valid or nearly valid datasets that an importer could silently misread."""

import json

import cv2
import numpy as np
import pytest
import yaml

from annotator import AnnotatorError
from tests.annotator.datasets.builders import (
    HEIGHT,
    WIDTH,
    add_stored_track,
    decode_frame_index,
    get_boxes,
    list_visible_shapes,
    write_files,
    write_frames,
)

CENTRED_ROW, BOX = "0 .5 .5 .5 .5", (12, 8, 36, 24)


def make_coco_json(images, annotations):
    numbered = [{"id": image_id} | image for image_id, image in enumerate(images)]
    entries = [
        {"image_id": 0, "category_id": 1, "bbox": [1, 1, 4, 4]} | entry for entry in annotations
    ]
    lists = {"categories": [{"id": 1, "name": "a"}], "images": numbered, "annotations": entries}
    return json.dumps(lists)


def make_mask_png(*, alpha=False):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[8:24, 12:36] = 255
    white = np.full_like(mask, 255)
    return cv2.imencode(".png", np.dstack([white] * 3 + [mask]) if alpha else mask)[1].tobytes()


def test_yolo_images_without_label_file_remain_unlabelled_frames(target_project, tmp_path):
    root = write_files(
        tmp_path / "set", {f"labels/cam_{frame}.txt": CENTRED_ROW for frame in (1, 3)}
    )
    write_frames(root / "images", 5, names="cam_{}.png")
    write_frames(root / "images", 1, names="wall.png")
    summary = target_project.import_labels(root)
    (video,) = summary.videos
    assert [decode_frame_index(video.frame(frame)) for frame in range(video.frame_count)] == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert get_boxes(target_project, summary.tracks[0]) == {1: BOX, 3: BOX}
    assert "4 images without a file of labels" in summary.text


def test_yolo_train_txt_can_be_label_file(target_project, tmp_path):
    files = {
        "classes.txt": "a",
        "train.txt": CENTRED_ROW,
        "car.txt": CENTRED_ROW,
        "test.txt": "x/car.png",
    }
    for tint, name in enumerate(["train.png", "car.png"]):
        write_frames(write_files(tmp_path / "set", files), 1, names=name, tint=tint)
    assert target_project.import_labels(tmp_path / "set").shapes == 2


@pytest.mark.parametrize(
    ("suffixes", "expected"),
    [
        ([[".9 1"], [".8 1"]], [[0.9, 0.8]]),
        ([[".9 1", ".7 2"], [".6 2", ".8 1"]], [[0.9, 0.8], [0.7, 0.6]]),
        ([["1", "1"], [".5", "1"]], [[1, 0.5], [1, 1]]),
    ],
)
def test_yolo_rows_may_end_with_confidence_and_track_id(
    target_project, clip, tmp_path, suffixes, expected
):
    files = {
        f"labels/f_{frame}.txt": "".join(f"{CENTRED_ROW} {suffix}\n" for suffix in rows)
        for frame, rows in enumerate(suffixes)
    }
    summary = target_project.import_labels(write_files(tmp_path / "set", files))
    assert summary.format == "yolo"
    assert {box for *_, box in list_visible_shapes(target_project, clip)} == {BOX}
    assert [
        [shape.confidence for shape in target_project.shapes(track).values()]
        for track in summary.tracks
    ] == expected


def test_yolo_trailing_one_can_be_polygon_coordinate(target_project, clip, tmp_path):
    files = {"labels/f_0.txt": "0 0 0 .5 0 .5 1\n0 .6 0 .9 0 .9 .5"}
    tracks = target_project.import_labels(write_files(tmp_path / "set", files)).tracks
    assert [target_project.shapes(track)[0].box for track in tracks] == [
        (0, 0, 25, 32),
        (28, 0, 44, 17),
    ]


@pytest.mark.parametrize(("second_class_id", "names"), [(0, ["dog"]), (1, ["class 0", "class 1"])])
def test_category_option_applies_only_to_single_unnamed_class(
    target_project, clip, tmp_path, second_class_id, names
):
    files = {"labels/f_0.txt": f"{CENTRED_ROW}\n{second_class_id} .1 .1 .1 .1"}
    target_project.import_labels(write_files(tmp_path / "set", files), category="dog")
    assert target_project.categories() == names


def test_yolo_class_ids_survive_round_trip(target_project, clip, tmp_path):
    files = {
        "data.yaml": "names: [hen, cat, dog]",
        "labels/f_0.txt": f"2 .2 .2 .1 .1\n{CENTRED_ROW}",
    }
    target_project.import_labels(write_files(tmp_path / "set", files))
    target_project.export("yolo", tmp_path / "out", pictures=False)
    names = yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"]
    assert names == {0: "hen", 1: "cat", 2: "dog"}
    target_project.undo(None)
    assert target_project.categories() == []


def test_mot_class_ids_survive_round_trip(target_project, clip, tmp_path):
    rows = "1,1,5,5,4,4,1,7,1\n1,2,5,5,4,4,1,1,1\n"
    target_project.import_labels(write_files(tmp_path / "set", {"gt.txt": rows}))
    target_project.export("mot", tmp_path / "out", pictures=False)
    assert (tmp_path / "out/clip/gt/gt.txt").read_text() == rows


def test_mot_results_do_not_use_standard_class_names(target_project, clip, tmp_path):
    rows = "1,1,5,5,4,4,0.9,2,0\n1,2,9,9,4,4,1,0,1\n"
    tracks = target_project.import_labels(
        write_files(tmp_path, {"a.txt": rows}) / "a.txt", "mot"
    ).tracks
    actual = [(track.category, target_project.shapes(track)[0].visibility) for track in tracks]
    assert actual == [("class 2", "visible"), ("class 0", "visible")]


def test_mask_file_gives_frame_by_number_and_object_by_alpha(target_project, clip, tmp_path):
    files = {
        "masks/00005_mask.png": make_mask_png(),
        "masks/00009_mask.png": make_mask_png(alpha=True),
    }
    (track,) = target_project.import_labels(write_files(tmp_path / "set", files)).tracks
    assert get_boxes(target_project, track) == {5: BOX, 9: BOX}


def test_unnumbered_mask_matches_image_with_same_stem(target_project, tmp_path):
    root = write_files(tmp_path / "set", {"Annotations/480p/a/z.png": make_mask_png()})
    for tint, name in enumerate(["x.png", "y.png", "z.png"]):
        write_frames(root / "JPEGImages/480p/a", 1, names=name, tint=tint)
    assert get_boxes(target_project, target_project.import_labels(root).tracks[0]) == {2: BOX}


ONE_BASED_IMAGES = [
    {"file_name": f"{frame}.jpg", "video_id": 1, "frame_id": frame} for frame in (1, 2)
]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/snapshot.txt": CENTRED_ROW}, "'snapshot' do not show which"),
        (
            {"masks/first.png": make_mask_png(), "masks/last.png": make_mask_png()},
            "do not show which",
        ),
        ({"a.json": make_coco_json([{"file_name": "f_a.jpg"}], [{}])}, "do not show which"),
        (
            {
                "a.json": make_coco_json(
                    [entry | {"file_name": "x.jpg"} for entry in ONE_BASED_IMAGES], [{}]
                )
            },
            "from 0 or",
        ),
        ({"gt.txt": "1;1;5,5;5,5;4,5;4,5"}, "line 1: .*'5,5'"),
        ({"gt.txt": "1,1,5,5,4,4\n#REF!,1,5,5,4,4"}, "line 2: .*'#REF!'"),
        ({"labels/f_0.txt": "0 0,1 0,1 0,1 0,1"}, "line 1: .*'0,1'"),
        ({"gt.txt": "frame no,id,x min,y min,x max,y max\n1,1,5,5,9,9"}, "line 1"),
        ({"gt.txt": "frame,id,x,y,w,h,class\n1,1,5,5,9,9,0"}, "line 1"),
        (
            {"a.json": make_coco_json([{"file_name": "0.jpg"}], [{"attributes": {"a": "\ud800"}}])},
            "not text",
        ),
    ],
)
def test_import_rejects_ambiguous_input(target_project, clip, tmp_path, files, message):
    with pytest.raises(AnnotatorError, match=message):
        target_project.import_labels(write_files(tmp_path / "set", files))


def test_coco_import_skips_captions_and_reports_dropped_data(target_project, clip, tmp_path):
    polygon = {"segmentation": [[1, 1, 5, 1, 5, 5, 1, 5]], "track_id": 1}
    files = {
        "instances.json": make_coco_json(
            [{"file_name": "0.jpg"}], [polygon | {"keypoints": [2, 2, 2]}]
        ),
        "more.json": make_coco_json([{"file_name": "1.jpg"}], [{"track_id": 1}]),
        "captions_val.json": make_coco_json(
            [{"file_name": "2.jpg"}], [{"bbox": None, "caption": "A dog"}]
        ),
    }
    summary = target_project.import_labels(write_files(tmp_path / "set", files))
    assert [frame for frame, *_ in list_visible_shapes(target_project, clip)] == [0, 1]
    assert "keypoints of 1 shape" in summary.text
    assert "Split 1 object" in summary.text


@pytest.mark.parametrize("flag", ["absent.txt", "absence.label"])
def test_sequence_without_flags_takes_format_of_siblings(target_project, tmp_path, flag):
    files = {f"{name}/groundtruth.txt": "2,2,4,4\n" * 2 for name in "ab"} | {f"a/{flag}": "0\n0"}
    for tint, name in enumerate("ab"):
        target_project.add_video(write_frames(tmp_path / name, 2, tint=tint))
    assert target_project.import_labels(write_files(tmp_path / "set", files)).shapes == 4


@pytest.mark.parametrize("tint", [1, 200])
@pytest.mark.parametrize(
    ("files", "image_directory", "names"),
    [
        ({"clip/gt/gt.txt": "1,1,5,5,4,4"}, "clip/img1", "{}.jpg"),
        ({"labels/clip_0.txt": CENTRED_ROW}, "images", "clip_{}.jpg"),
    ],
)
def test_images_match_same_named_video_only_if_similar(
    target_project, clip, tmp_path, files, image_directory, names, tint
):
    root = write_files(tmp_path / "set", files)
    write_frames(root / image_directory, 12, names=names, tint=tint)
    assert (target_project.import_labels(root).videos == (clip,)) == (tint == 1)


def test_roboflow_file_names_keep_frame_order(target_project, tmp_path):
    stems = [f"cam_mp4-{frame}_jpg.rf.{'7ac'[frame] * 32}" for frame in range(3)]
    root = write_files(
        tmp_path / "set", {f"train/labels/{stem}.txt": CENTRED_ROW for stem in stems}
    )
    for tint, stem in enumerate(stems):
        write_frames(root / "train/images", 1, names=f"{stem}.png", tint=tint)
    (video,) = target_project.import_labels(root).videos
    assert [video.frame(frame)[0, 0, 2] for frame in range(3)] == [0, 1, 2]


def test_export_does_not_overwrite_project_video(target_project, clip, tmp_path):
    add_stored_track(target_project, clip, "dog", {0: BOX, 1: BOX})
    target_project.export("coco", tmp_path / "out", videos=clip)
    added = target_project.add_video(tmp_path / "out/images")
    for format in ("csv", "archive"):
        with pytest.raises(AnnotatorError, match="holds the project's video images"):
            target_project.export(format, tmp_path / "out")
    assert target_project.video_problem(added) is None


def test_subset_of_frames_matches_existing_video(target_project, clip, tmp_path):
    images = [
        {
            "file_name": f"{frame}.jpg",
            "video_id": 1,
            "frame_id": frame,
            "width": WIDTH,
            "height": HEIGHT,
        }
        for frame in (0, 5, 10)
    ]
    labels = json.loads(make_coco_json(images, [{"image_id": 1}]))
    labels["videos"] = [{"id": 1, "name": clip.name, "length": 12}]
    root = write_files(tmp_path / "set", {"annotations.json": json.dumps(labels)})
    write_frames(root / "images", 12, names="{}.jpg", tint=1)
    assert target_project.import_labels(root).videos == (clip,)
    assert [
        frame
        for frame, shape in target_project.shapes(target_project.tracks(clip)[0]).items()
        if shape.box
    ] == [5]
