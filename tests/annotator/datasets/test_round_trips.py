"""Importing an export restores the same frames and pixels."""

import shutil

import numpy as np
import pytest

from annotator import Project
from annotator.storage.records import Origin, Visibility
from tests.annotator.datasets.builders import (
    FORMATS,
    HEIGHT,
    MASK_FORMATS,
    WIDTH,
    add_stored_track,
    decode_frame_index,
    list_visible_shapes,
    make_ring_and_island_mask,
    write_frames,
)
from tests.support.postgres import on_both_backends


@pytest.mark.parametrize("format", FORMATS)
def test_import_without_images_detects_video_and_format(
    labelled_project, target_project, tmp_path, format
):
    (video,) = labelled_project.videos()
    target_project.add_video(write_frames(tmp_path / "decoy" / "my clip", 12, tint=9))
    renamed_video = target_project.add_video(
        shutil.copytree(video.source.path, tmp_path / "renamed")
    )
    labelled_project.export(format, tmp_path / "out", pictures=False)
    assert not list(tmp_path.glob("out/**/*.jpg")) + list(tmp_path.glob("out/**/frame_*"))

    summary = target_project.import_labels(tmp_path / "out")
    assert (summary.format, summary.videos, summary.shapes) == (format, (renamed_video,), 18)
    masks = format in MASK_FORMATS
    assert list_visible_shapes(target_project, renamed_video, masks=masks) == list_visible_shapes(
        labelled_project, video, masks=masks
    )
    assert len(summary.tracks) == (3 if format.startswith("yolo") else 2)


@pytest.mark.parametrize("format", FORMATS)
def test_zip_with_frame_step_imports_its_images(labelled_project, target_project, tmp_path, format):
    labelled_project.export(format, tmp_path / "out", step=3)
    zip_path = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "out")
    shutil.rmtree(tmp_path / "out")

    (video,) = target_project.import_labels(zip_path, format).videos
    actual = [
        (decode_frame_index(video.frame(frame)), *rest)
        for frame, *rest in list_visible_shapes(target_project, video)
    ]
    assert actual == [
        shape
        for shape in list_visible_shapes(labelled_project, labelled_project.videos()[0])
        if shape[0] % 3 == 0
    ]
    assert video.name == "my clip"
    assert not list((target_project.folder / "temporary").iterdir())


@pytest.mark.parametrize(
    ("format", "split"), [("yolo", None), ("yolo-seg", None), ("coco", (1, 1)), ("mot", (2, 1, 1))]
)
def test_video_cut_into_splits_imports_as_one_video(
    labelled_project, target_project, tmp_path, format, split
):
    assert (
        "of my clip in val" in labelled_project.export(format, tmp_path / "out", split=split).text
    )
    summary = target_project.import_labels(tmp_path / "out")
    (video,) = summary.videos
    assert (video.name, len(summary.tracks)) == ("my clip", 2 if split else 3)
    assert [
        (decode_frame_index(video.frame(frame)), *rest)
        for frame, *rest in list_visible_shapes(target_project, video)
    ] == list_visible_shapes(labelled_project, labelled_project.videos()[0])


def make_random_geometries(rng, band, frames, masks):
    """Return noisy masks in one band of rows, or fractional boxes, with random absences."""
    geometries = {}
    for frame in frames:
        mask = np.zeros((HEIGHT, WIDTH), bool)
        mask[band * 8 : band * 8 + 8] = rng.random((8, WIDTH)) < rng.choice([0.1, 0.5, 0.9])
        x, y = (rng.integers(0, 80, 2) / 4).tolist()
        geometries[frame] = mask if masks else (x, y, x + 7.25, y + 3.5)
        if rng.random() < 0.25:
            geometries[frame] = Visibility(rng.choice(["fully_occluded", "out_of_view"]))
    return geometries


@pytest.mark.parametrize("seed", range(4))
def test_random_labels_round_trip_in_every_format(project, tmp_path, seed):
    rng = np.random.default_rng(seed)
    masks, step = seed % 2 == 0, 1 + seed // 2
    videos = [
        project.add_video(write_frames(tmp_path / f"v{index}", 14, tint=index))
        for index in range(2)
    ]
    for video in videos:
        frames = [frame for frame in range(14) if frame not in (4, 9)]
        for band, name in enumerate(rng.choice(["a b", "a-b", "A_B", "CON", "007", "é/…"], 3)):
            add_stored_track(
                project, video, str(name), make_random_geometries(rng, band, frames, masks)
            )
    expected = [
        [
            shape
            for shape in list_visible_shapes(project, video, masks=masks)
            if shape[0] % step == 0
        ]
        for video in videos
    ]
    exports = [(name, {}) for name in (MASK_FORMATS if masks else ["coco", "mot", "yolo", "cvat"])]
    for format, options in [*exports, ("coco", {"polygons": True, "split": (1, 1)})]:
        project.export(format, tmp_path / "out", step=step, pictures=False, **options)
        with Project.open(tmp_path / "other") as target_project:
            copies = [target_project.add_video(video.source.path) for video in videos]
            target_project.import_labels(tmp_path / "out")
            assert [
                list_visible_shapes(target_project, copy, masks=masks) for copy in copies
            ] == expected, format
            target_project.undo(None)


@pytest.mark.parametrize("format", ["coco", "cvat", "archive"])
def test_metadata_round_trips(project, target_project, clip, tmp_path, format):
    video = project.add_video(clip.source.path)
    shape_fields = {
        0: {"origin": Origin.PERSON, "attributes": {"pose": 'a <"b">\n&', "speed": 2.5}},
        1: {"confidence": 0.123456, "accepted": True, "visibility": Visibility.PARTLY_OCCLUDED},
        2: {"origin": Origin.INTERPOLATED, "attributes": {"origin": "mine", "seen": False}},
    }
    for fields in shape_fields.values():
        fields["direction"] = 0  # which no format stores
    track_fields = {"description": "the <red> one", "attributes": {"age": 3, "code": "007"}}
    geometries = {frame: make_ring_and_island_mask(3, frame) for frame in range(3)}
    track = add_stored_track(
        project, video, "dog", geometries, shape_fields=shape_fields, **track_fields
    )
    project.export(format, tmp_path / "out")

    (copy,) = target_project.import_labels(tmp_path / "out").tracks
    assert (copy.description, copy.attributes) == tuple(track_fields.values())
    assert list(target_project.shapes(copy).values()) == list(project.shapes(track).values())


@pytest.mark.parametrize("format", ["lasot", "got10k", "cvat"])
def test_absence_type_and_untracked_gap_round_trip(project, target_project, clip, tmp_path, format):
    box, occluded, out_of_view = (1, 2, 9, 8), Visibility.FULLY_OCCLUDED, Visibility.OUT_OF_VIEW
    geometries = {
        1: box,
        2: occluded,
        3: out_of_view,
        4: out_of_view,
        5: box,
        8: box,
        9: out_of_view,
    }
    track = add_stored_track(project, project.add_video(clip.source.path), "dog", geometries)
    project.export(format, tmp_path / "out")
    (copy,) = target_project.import_labels(tmp_path / "out").tracks
    visibilities = [
        {frame: shape.visibility for frame, shape in owner.shapes(owned_track).items()}
        for owner, owned_track in ((target_project, copy), (project, track))
    ]
    assert visibilities[0] == visibilities[1]


@on_both_backends
def test_multi_video_import_is_one_operation(project, target_project, tmp_path):
    for index in range(2):
        video = target_project.add_video(write_frames(tmp_path / f"v{index}", 3, tint=index))
        add_stored_track(target_project, video, "dog", dict.fromkeys(range(3), (1, 1, 5, 5)))
    target_project.export("mot", tmp_path / "out")
    videos = project.import_labels(tmp_path / "out").videos

    assert project.undo(videos[0]) == "Import out"
    assert [project.tracks(video) for video in videos] == [[], []]
    assert project.undo(None) is None
    project.redo(None)
    assert [len(list_visible_shapes(project, video)) for video in videos] == [3, 3]
