"""Which image is which frame of which video: found from evidence, or else an error."""

import cv2
import numpy as np
import pytest

from annotator import AnnotatorError
from annotator.storage.formats.common import thumbnails
from tests.annotator.datasets.builders import list_visible_shapes, write_files, write_frames
from tests.annotator.datasets.scenes import (
    format_coco,
    format_yolo_row,
    get_square_box,
    list_square_frames,
    make_scene,
    write_image,
    write_yolo_dataset,
)
from tests.support.clips import write_video

FRAME_COUNT = 60
TRANSFORMS = {
    "recompressed": lambda image: image,
    "stretched": lambda image: cv2.resize(image, (128, 128)),
    "darkened": lambda image: (image * 0.6 + 10).astype(np.uint8),
    "greyscale": lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2),
}


@pytest.fixture(scope="module")
def scene_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "street.mp4"
    return write_video(path, map(make_scene, range(FRAME_COUNT)))


@pytest.fixture
def scene(target_project, scene_path):
    return target_project.add_video(scene_path)


def format_cvat_task(size, mode="interpolation", source="", task_id=1):
    return (
        f"<task><id>{task_id}</id><size>{size}</size><mode>{mode}</mode>"
        f"<source>{source}</source></task>"
    )


def format_cvat(meta, indices_by_frame, track_fields=""):
    boxes = "".join(
        '<box frame="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(
            frame, *get_square_box(index)
        )
        for frame, index in indices_by_frame.items()
    )
    track = f'<track label="car" {track_fields}>{boxes}</track>'
    return f"<annotations><meta>{meta}</meta>{track}</annotations>"


# Images and a named video


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("frames", [[0, 20, 40], [7, 8, 19, 33, 58]])
def test_sampled_images_are_found_by_content(target_project, scene, tmp_path, transform, frames):
    stems = {f"s_{number}": frame for number, frame in enumerate(frames)}
    root = write_yolo_dataset(tmp_path / "set", stems, TRANSFORMS[transform])
    summary = target_project.import_labels(root, video=scene)
    assert list_square_frames(target_project, scene) == frames
    assert f"s_2.jpg is frame {frames[2]}" in summary.text


@pytest.mark.parametrize("first_number", [0, 1, 500])
def test_content_decides_the_first_number(target_project, scene, tmp_path, first_number):
    stems = {f"f{frame + first_number}": frame for frame in range(10, 16)}
    target_project.import_labels(write_yolo_dataset(tmp_path / "set", stems), video=scene)
    assert list_square_frames(target_project, scene) == list(range(10, 16))


def test_unnumbered_images_are_found_by_content(target_project, scene, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {"zebra": 5, "apple": 30, "other": 1})
    write_image(root / "images/other.jpg", make_scene(1, seed=1))
    summary = target_project.import_labels(root, video=scene)
    assert list_square_frames(target_project, scene) == [5, 30]
    assert "Left out the labels of 1 other video: other." in summary.text


def test_dropped_frame_between_sampled_images_is_noticed(
    target_project, scene, tmp_path, monkeypatch
):
    monkeypatch.setattr("annotator.storage.formats.common.frame_mapping._MAX_PROBES", 2)
    frames = [0, 1, 3, 4, 2, 5]
    stems = {f"f{number}": frame for number, frame in enumerate(frames)}
    target_project.import_labels(write_yolo_dataset(tmp_path / "set", stems), video=scene)
    assert list_square_frames(target_project, scene) == sorted(frames)


def test_pixel_coordinates_of_resized_images_are_scaled(target_project, scene, tmp_path):
    x0, y0, x1, y1 = (2 * value for value in get_square_box(9))
    annotations = [{"bbox": [x0, y0, 40, 40]}, {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]]}]
    annotations[1]["image_id"] = 0
    root = write_files(
        tmp_path / "set", {"a.json": format_coco(["0.jpg"], annotations, (320, 192))}
    )
    write_image(root / "0.jpg", cv2.resize(make_scene(9), (320, 192)))
    summary = target_project.import_labels(root, video=scene)
    assert list_square_frames(target_project, scene) == [9, 9]
    assert "Scaled the labels" in summary.text


def test_mot_images_are_found_in_longer_video(target_project, scene, tmp_path):
    rows = "".join(f"{number},1,{2 * number + 45},41,20,20\n" for number in (1, 2, 3))
    root = write_files(tmp_path / "set", {"gt/gt.txt": rows})
    for number in (1, 2, 3):
        write_image(root / f"img1/{number:06}.jpg", make_scene(20 + number))
    target_project.import_labels(root, video=scene)
    assert list_square_frames(target_project, scene) == [21, 22, 23]


@pytest.mark.parametrize("is_video_named", [False, True])
def test_augmented_copies_add_no_frames_or_shapes(target_project, scene, tmp_path, is_video_named):
    root = write_yolo_dataset(tmp_path / "set", {f"a-{n}.x.{n + 16:032x}": n for n in range(5)})
    write_yolo_dataset(root, {f"a-0.x.{0:032x}": 0}, np.fliplr)
    write_yolo_dataset(root, {f"a-3.x.{1:032x}": 3}, TRANSFORMS["darkened"])
    summary = target_project.import_labels(root, video=scene if is_video_named else None)
    assert list_square_frames(target_project, *summary.videos) == list(range(5))
    assert (len(summary.tracks), "Left out" in summary.text) == (1, True)


def test_images_of_another_video_are_rejected(target_project, scene, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {"street_0": 0, "street_1": 1}, np.flipud)
    with pytest.raises(AnnotatorError, match=r"street_0\.jpg look like no frame of street\.mp4"):
        target_project.import_labels(root, video=scene)
    assert target_project.import_labels(root).videos != (scene,)


def test_first_frame_that_content_contradicts_is_rejected(target_project, scene, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {"f5": 5, "f6": 6})
    with pytest.raises(AnnotatorError, match=r"f5\.jpg shows frame 5 .* contradicts"):
        target_project.import_labels(root, video=scene, first_frame=1)


def test_static_footage_needs_conclusive_names(target_project, tmp_path):
    video = target_project.add_video(write_video(tmp_path / "still.mp4", [make_scene(0)] * 30))
    counted = write_yolo_dataset(tmp_path / "counted", {f"s{number}": 0 for number in range(3)})
    with pytest.raises(AnnotatorError, match=r"ambiguous which frame s1\.jpg .* 30 frames"):
        target_project.import_labels(counted, video=video)
    assert target_project.tracks(video) == []

    target_project.import_labels(counted, video=video, first_frame=0)
    assert list_square_frames(target_project, video) == [0, 1, 2]
    target_project.undo(None)
    spaced = write_yolo_dataset(tmp_path / "spaced", {f"s{frame}": 0 for frame in (0, 10, 25)})
    target_project.import_labels(spaced, video=video)
    assert list_square_frames(target_project, video) == [0, 10, 25]


def test_stride_places_images_within_a_pause(target_project, tmp_path):
    indices = [*range(15), *[15] * 10, *range(16, 36)]
    video = target_project.add_video(write_video(tmp_path / "a.mp4", map(make_scene, indices)))
    stems = {f"s{number}": indices[10 * number] for number in range(5)}
    target_project.import_labels(write_yolo_dataset(tmp_path / "set", stems), video=video)
    assert list_square_frames(target_project, video) == [0, 10, 20, 30, 40]


def test_comparisons_are_limited(target_project, scene, tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_COMPARISONS", FRAME_COUNT)
    root = write_yolo_dataset(tmp_path / "set", {"f0": 0, "f1": 1})
    with pytest.raises(AnnotatorError, match="limit of 60 comparisons"):
        target_project.import_labels(root, video=scene)


# New videos


def test_unrelated_numbered_photos_form_no_video(target_project, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {f"IMG_{number}": 5 for number in range(4)})
    for number in range(4):
        write_image(root / f"images/IMG_{number}.jpg", make_scene(5, seed=number))
    summary = target_project.import_labels(root)
    assert [video.frame_count for video in summary.videos] == [1] * 4
    assert len(summary.tracks) == 4
    assert "4 numbered images as separate photos" in summary.text


def test_shapes_are_not_linked_across_a_cut(target_project, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {f"f{frame}": frame for frame in range(6)})
    for frame in (4, 5):
        write_image(root / f"images/f{frame}.jpg", make_scene(frame, seed=1))
    tracks = target_project.import_labels(root).tracks
    visible_frames = [
        [frame for frame, shape in target_project.shapes(track).items() if shape.box]
        for track in tracks
    ]
    assert visible_frames == [[0, 1, 2, 3], [4, 5]]


def test_identical_images_share_their_objects(target_project, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {"left": 0, "right": 0})
    write_files(root, {"labels/right.txt": format_yolo_row(0) + format_yolo_row(30)})
    (video,) = target_project.import_labels(root).videos
    boxes = [box for *_, box in list_visible_shapes(target_project, video)]
    assert boxes == [get_square_box(0), get_square_box(30)]


def test_labels_without_image_are_left_out(target_project, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {f"f{frame}": frame for frame in (0, 1, 3)})
    write_files(root, {"labels/f2.txt": format_yolo_row(2), "labels/old.txt": format_yolo_row(9)})
    summary = target_project.import_labels(root)
    assert list_square_frames(target_project, *summary.videos) == [0, 1, 2]
    assert "2 missing images: f2 and old." in summary.text


def test_label_file_far_past_the_end_is_left_out(target_project, scene, tmp_path):
    files = {f"labels/f{frame}.txt": format_yolo_row(frame % 100) for frame in (0, 1, 2, 900)}
    summary = target_project.import_labels(write_files(tmp_path / "set", files))
    assert list_square_frames(target_project, scene) == [0, 1, 2]
    assert "1 frame past the video's end: f900." in summary.text


@pytest.mark.parametrize("settings", [{}, {"seqinfo.ini": "seqLength=5"}])
def test_deleted_mot_image_shifts_no_rows(target_project, tmp_path, settings):
    rows = "".join(f"{number},1,{2 * number + 5},41,20,20\n" for number in range(1, 5))
    root = write_files(tmp_path / "set", {"gt/gt.txt": rows} | settings)
    for number in (1, 2, 4, 5):
        write_image(root / f"img1/{number:06}.jpg", make_scene(number))
    assert list_square_frames(target_project, *target_project.import_labels(root).videos) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("template", ["frame_{:06}.png", "img{}.png"])
def test_cvat_image_task_numbers_images_in_text_order(target_project, tmp_path, template):
    indices = sorted(range(1, 12), key=template.format)
    xml = format_cvat(format_cvat_task(11, "annotation"), dict(enumerate(indices)))
    root = write_files(tmp_path / "set", {"annotations.xml": xml})
    for index in indices:
        write_image(root / "images" / template.format(index), make_scene(index))
    summary = target_project.import_labels(root)
    assert list_square_frames(target_project, *summary.videos) == list(range(11))
    assert ("CVAT's default order" in summary.text) == (indices != sorted(indices))

    target_project.undo(None)
    video = target_project.add_video((root / "images").rename(tmp_path / "frames"))
    target_project.import_labels(root, video=video)
    assert list_square_frames(target_project, video) == list(range(11))


def test_cvat_deleted_frame_shifts_no_shapes(target_project, tmp_path):
    xml = format_cvat(format_cvat_task(5), {0: 0, 4: 4})
    root = write_files(tmp_path / "set", {"annotations.xml": xml})
    for frame in (0, 1, 3, 4):
        write_image(root / f"images/frame_{frame:06}.png", make_scene(frame))
    (video,) = target_project.import_labels(root).videos
    assert list_square_frames(target_project, video) == [0, 1, 2, 3]


def test_cvat_project_shape_of_one_frame_does_not_persist(target_project, clip, scene, tmp_path):
    tasks = format_cvat_task(12, source="clip") + format_cvat_task(60, source=scene.name, task_id=2)
    xml = format_cvat(f"<project><tasks>{tasks}</tasks></project>", {62: 50}, 'task_id="2"')
    target_project.import_labels(write_files(tmp_path / "set", {"a.xml": xml}))
    assert list_square_frames(target_project, scene) == [50]


def test_imported_images_are_copies(target_project, tmp_path):
    root = write_yolo_dataset(tmp_path / "set", {"f0": 0, "f1": 1})
    (video,) = target_project.import_labels(root).videos
    write_image(root / "images/f0.jpg", make_scene(30))
    assert list_square_frames(target_project, video) == [0, 1]


# Videos of similar names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.mp4", "a.mp4"], r"'a\.mp4' may mean a\.mp4 or a\.mp4 \(2\)"),
        (["a_mp4"], r"no video named a\.mp4"),
        (["a.avi"], r"no video named a\.mp4"),
    ],
)
def test_labels_do_not_land_on_video_of_similar_name(target_project, tmp_path, names, message):
    for tint, name in enumerate(names):
        video = target_project.add_video(write_frames(tmp_path / str(tint) / name, 2, tint=tint))
    xml = format_cvat(format_cvat_task(2, source="a.mp4"), {0: 0}).replace('"40"', '"9"')
    root = write_files(tmp_path / "set", {"a.xml": xml})
    with pytest.raises(AnnotatorError, match=message):
        target_project.import_labels(root)
    assert target_project.import_labels(root, video=video).videos == (video,)


def test_export_does_not_land_on_other_video_of_its_name(
    labelled_project, target_project, tmp_path
):
    labelled_project.export("coco", tmp_path / "out", pictures=False)
    target_project.add_video(write_frames(tmp_path / "my clip", 12, tint=9))
    with pytest.raises(AnnotatorError, match="my clip, is not in the project"):
        target_project.import_labels(tmp_path / "out")


def test_two_sequences_of_one_name_are_rejected(target_project, scene, tmp_path):
    files = {f"labels/{day}/street_0.txt": format_yolo_row(0) for day in ("monday", "tuesday")}
    with pytest.raises(AnnotatorError, match="as does another sequence named 'street'"):
        target_project.import_labels(write_files(tmp_path / "set", files))


# Directories of frames


@pytest.mark.parametrize(
    "stems", [["0.0", "0.25", "0.5", "0.75", "1.0"], ["1.1", "1.2", "1.9", "1.10", "2.1"]]
)
def test_directory_is_added_in_temporal_order(target_project, tmp_path, stems):
    for index, stem in enumerate(stems):
        write_image(tmp_path / f"frames/{stem}.png", make_scene(index))
    video = target_project.add_video(tmp_path / "frames")
    assert all(np.array_equal(video.frame(index), make_scene(index)) for index in range(5))
    assert target_project.add_video(tmp_path / "frames") == video


def test_masks_beside_frames_are_no_frames(target_project, tmp_path):
    directory = write_frames(tmp_path / "frames", 3, names="{}.jpg")
    for index in range(3):
        cv2.imwrite(str(directory / f"{index}.png"), np.zeros((32, 48), np.uint8))
    assert target_project.add_video(directory).frame_count == 3
    with pytest.raises(AnnotatorError, match=r"names of its images repeat, as in '0\.jpg'"):
        target_project.add_video(write_frames(directory, 3))
