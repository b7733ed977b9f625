"""Shape versions, and the segments of jobs."""

import random
from collections import ChainMap
from dataclasses import replace
from itertools import batched

import numpy as np
import pytest
import sqlalchemy as sa

from annotator.storage.db import jobs, operations, shapes, tracks
from annotator.storage.db.videos import VideoTable
from annotator.storage.masks import Rle
from annotator.storage.records import (
    MergeState,
    Origin,
    Segment,
    Shape,
    Track,
    TrackerSettings,
    Visibility,
)
from annotator.storage.video import VideoSource, open_reader
from tests.support.postgres import on_both_backends

pytestmark = on_both_backends

TRACK_ID = 1


@pytest.fixture
def video(connection, tmp_path):
    """A video of 1,000 frames with one track, and without a file."""
    source = VideoSource(
        path=tmp_path / "clip.mp4",
        index_directory=tmp_path,
        fingerprint="fingerprint",
        frame_count=1000,
        width=64,
        height=48,
        fps=25.0,
        pixel_aspect=1.0,
        decord_exact=False,
    )
    video = VideoTable(tmp_path, open_reader).add_video(connection, "clip.mp4", source)
    track = Track(0, video.id, "dog", has_masks=False)
    tracks.add_track(connection, create_active_operation(connection, video), track)
    return video


def create_active_operation(connection, video):
    operation = operations.begin_operation(connection, video.id, "author", "label")
    operations.activate_operation(connection, operation)
    return operation


def write_in_new_operation(connection, video, new_shapes):
    shapes.write_shapes(connection, create_active_operation(connection, video), video, new_shapes)


def make_shape(origin, x0, frame=5, *, accepted=False):
    box = (x0, 0, 60, 9)
    return Shape(TRACK_ID, frame, box, None, Visibility.VISIBLE, origin, accepted=accepted)


@pytest.mark.parametrize("new_origin", [Origin.MODEL, Origin.INTERPOLATED])
@pytest.mark.parametrize(
    ("stored_shape", "is_verified"),
    [
        (make_shape(Origin.PERSON, 1), True),
        (make_shape(Origin.IMPORTED, 1), True),
        (make_shape(Origin.MODEL, 1, accepted=True), True),
        (make_shape(Origin.MODEL, 1), False),
        (make_shape(Origin.INTERPOLATED, 1), False),
    ],
)
def test_only_keyframe_replaces_verified_shape(
    connection, video, new_origin, stored_shape, is_verified
):
    write_in_new_operation(connection, video, [stored_shape])
    write_in_new_operation(
        connection, video, [make_shape(new_origin, 2, frame) for frame in (4, 5, 6)]
    )
    current_shapes = shapes.iter_shapes(connection, video, [TRACK_ID], range(10))
    assert [shape.box[0] for shape in current_shapes] == [2, 1 if is_verified else 2, 2]
    write_in_new_operation(connection, video, [make_shape(Origin.PERSON, 3)])
    assert shapes.find_shape(connection, video, TRACK_ID, 5).box[0] == 3


def test_redone_keyframe_takes_precedence_over_older_job(connection, video):
    job_operation = create_active_operation(connection, video)
    edit_operation = create_active_operation(connection, video)
    shapes.write_shapes(connection, edit_operation, video, [make_shape(Origin.PERSON, 1)])
    operations.switch_operation_state(connection, edit_operation, operations.UNDONE)
    shapes.write_shapes(connection, job_operation, video, [make_shape(Origin.MODEL, 2)])
    assert shapes.find_shape(connection, video, TRACK_ID, 5).origin is Origin.MODEL
    operations.switch_operation_state(connection, edit_operation, operations.ACTIVE)
    assert shapes.find_shape(connection, video, TRACK_ID, 5).origin is Origin.PERSON


def test_pending_operation_is_invisible_until_activated(connection, video):
    operation = operations.begin_operation(connection, video.id, "author", "label")
    new_shapes = [make_shape(Origin.IMPORTED, 1, frame) for frame in range(1000)]
    shapes.write_shapes(connection, operation, video, new_shapes)
    assert list(shapes.iter_shapes(connection, video, [TRACK_ID], range(1000))) == []
    operations.activate_operation(connection, operation)
    frames = range(1, 1000, 3)
    assert list(shapes.iter_shapes(connection, video, [TRACK_ID], frames)) == new_shapes[1::3]


@pytest.mark.parametrize("shape_count", [1, 2], ids=["insert", "bulk-insert"])
def test_every_shape_field_round_trips(connection, video, shape_count):
    rle = Rle.encode(np.eye(video.height, video.width, dtype=bool))
    expected = [
        Shape(
            track_id=TRACK_ID,
            frame=frame,
            box=rle.box,
            rle=rle,
            visibility=Visibility.PARTLY_OCCLUDED,
            origin=Origin.MODEL,
            confidence=0.6,
            accepted=True,
            direction=-1,
            has_priority=frame == 1,
            attributes={"pose": "sitting"},
            shape_consistency=0.25,
            disputed=frame == 0,
        )
        for frame in range(shape_count)
    ]
    write_in_new_operation(connection, video, expected)
    assert list(shapes.iter_shapes(connection, video, [TRACK_ID], range(10))) == expected


def test_segment_round_trips_with_fixed_merge_state_bits(connection, video):
    segment = Segment(
        track_id=TRACK_ID, direction=-1, start=9, position=8, stop=2, is_correction=True
    )
    operation = create_active_operation(connection, video)
    job_id = jobs.add_job(connection, operation, TrackerSettings(), [segment], "owner")
    (stored_segment,) = jobs.list_leased_segments(connection, job_id, "owner")
    assert stored_segment == replace(segment, id=stored_segment.id)
    assert connection.scalar(sa.text("SELECT breaks FROM leg")) == 3

    cleared_state = MergeState(tracker_interrupted=False, stored_interrupted=False)
    for field_name, expected_bits in [
        ("tracker_interrupted", 1),
        ("stored_interrupted", 2),
        ("stored_matches_keyframe", 4),
        ("low_confidence_start", 8),
    ]:
        merge_state = replace(cleared_state, **{field_name: True})
        segment = replace(stored_segment, merge_state=merge_state, consecutive_match_count=7)
        jobs.save_segment(connection, segment)
        assert connection.scalar(sa.text("SELECT breaks FROM leg")) == expected_bits
        assert jobs.list_unfinished_segments(connection, TRACK_ID) == [segment]


def test_job_has_project_uid(connection, video):
    segment = Segment(track_id=TRACK_ID, direction=1, start=1, position=1, stop=9)
    operation = create_active_operation(connection, video)
    job = jobs.get_job(
        connection, jobs.add_job(connection, operation, TrackerSettings(), [segment], None)
    )
    assert job.project_uid == tracks.get_project_uid(connection) != ""
    assert jobs.list_unfinished_jobs(connection) == [job]


def count_shape_rows(connection):
    return connection.scalar(sa.text("SELECT count(*) FROM shape"))


def make_lost_shape(frame, direction=1):
    visibility = Visibility.FULLY_OCCLUDED
    return Shape(TRACK_ID, frame, None, None, visibility, Origin.MODEL, 0, direction=direction)


def make_random_entries(rng, frames):
    """Return one write on `frames`: boxes, a marked absence, a loss or an erasure."""
    accepted, origin = rng.random() < 0.3, rng.choice([Origin.PERSON, Origin.MODEL])
    boxes = [make_shape(origin, rng.randrange(50), frame, accepted=accepted) for frame in frames]
    lost_entry = shapes.ShapeEntry.from_shape(replace(make_lost_shape(0), accepted=accepted))
    return rng.choice(
        [
            list(map(shapes.ShapeEntry.from_shape, boxes)),
            shapes.make_absent_entries(TRACK_ID, frames, Visibility.OUT_OF_VIEW, Origin.PERSON),
            [lost_entry.with_frames(frames)],
            [shapes.ShapeEntry(TRACK_ID, frames.start, None, frame_count=len(frames))],
        ]
    )


def test_overlapping_ranges_read_as_one_version_per_frame(connection, video, monkeypatch):
    monkeypatch.setattr(shapes, "_FRAMES_PER_QUERY", 7)
    rng, layers, undone = random.Random(0), {}, set()
    for _ in range(80):
        if not layers or rng.random() < 0.4:
            layers[create_active_operation(connection, video)] = {}
        operation, start = rng.choice(list(layers)[-4:]), rng.randrange(30)
        if rng.random() < 0.2:
            undone ^= {operation}
            state = operations.UNDONE if operation in undone else operations.ACTIVE
            operations.switch_operation_state(connection, operation, state)
        entries = make_random_entries(rng, range(start, start + rng.randint(1, 12)))
        shapes.overwrite_shapes(connection, operation, entries)
        layers[operation] |= expand_entries(entries)
        current = ChainMap(*(layer for key, layer in reversed(layers.items()) if key not in undone))
        frames = range(start := rng.randrange(20), start + rng.randint(1, 30))
        expected = [current[frame] for frame in frames if current.get(frame)]

        assert list(shapes.iter_shapes(connection, video, [TRACK_ID], frames)) == expected
        entries = shapes.iter_entries(connection, video, TRACK_ID, frames)
        assert list(expand_entries(entries).values()) == expected
        assert shapes.get_shape_entry(connection, TRACK_ID, start).shape == current.get(start)
        has_keyframe = any(shape and shape.is_anchor for shape in current.values())
        first_keyframe = shapes.find_first_keyframe(connection, video, TRACK_ID)
        assert bool(first_keyframe and first_keyframe.is_anchor) == has_keyframe
        for step in (1, -1):
            ordered, search = expected[::step], (connection, video, TRACK_ID, frames[::step])
            anchors = [shape for shape in ordered if shape.is_anchor]
            assert shapes.find_nearest_anchors(*search, 2) == anchors[:2]
            verified = (shape.frame for shape in ordered if shape.is_keyframe or shape.accepted)
            assert shapes.find_next_verified_frame(*search) == next(verified, None)


def expand_entries(entries):
    return {
        frame: entry.shape and replace(entry.shape, frame=frame)
        for entry in entries
        for frame in entry.frames
    }


@pytest.mark.parametrize("direction", [1, -1])
def test_loss_written_in_batches_is_one_row(connection, video, direction):
    operation = create_active_operation(connection, video)
    lost_shapes = [make_lost_shape(frame, direction) for frame in range(10, 40)]
    for batch in batched(lost_shapes[::direction], 4, strict=False):
        shapes.write_shapes(connection, operation, video, batch)
    assert list(shapes.iter_shapes(connection, video, [TRACK_ID], range(50))) == lost_shapes
    assert count_shape_rows(connection) == 1


def test_model_replaces_marked_absence_only_after_visible_keyframe(connection, video):
    entries = shapes.make_absent_entries(TRACK_ID, range(9), Visibility.OUT_OF_VIEW, Origin.PERSON)
    shapes.overwrite_shapes(connection, create_active_operation(connection, video), entries)
    write_in_new_operation(connection, video, [make_shape(Origin.PERSON, 1, frame=5)])
    write_in_new_operation(
        connection, video, [make_shape(Origin.MODEL, 2, frame) for frame in range(9)]
    )
    current_shapes = shapes.iter_shapes(connection, video, [TRACK_ID], range(9))
    assert [shape.box and shape.box[0] for shape in current_shapes] == [*[None] * 5, 1, 2, 2, 2]
