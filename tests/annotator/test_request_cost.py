"""The cost of a request follows the objects on its frame, not those in the video."""

import random
import re
import sqlite3
from collections import Counter
from contextlib import contextmanager, suppress
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from annotator import AnnotatorError, Project
from annotator.cli.videos import list_videos
from annotator.review import labels, queries
from annotator.storage.db import frame_bins, shapes
from annotator.storage.limits import MAX_FRAMES
from annotator.tracking import timeline
from tests.support.app_client import create_client
from tests.support.crowded_video import add_crowded_video, list_page_requests
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import make_square_mask

SQLITE_MAX_VARIABLES = 32_766  # its default, which some distributions raise
INSTRUCTIONS_PER_CALLBACK = 10


@contextmanager
def count_database_work():
    """Count SQLite's statements and virtual machine instructions, and the shapes that are built."""
    counts = Counter()

    def count_instructions():
        counts["instructions"] += INSTRUCTIONS_PER_CALLBACK

    def count_shape(*args, build_shape=shapes._build_shape):
        counts["shapes"] += 1
        return build_shape(*args)

    def count_statement(_connection, cursor, *_):
        counts["statements"] += 1
        cursor.connection.set_progress_handler(count_instructions, INSTRUCTIONS_PER_CALLBACK)
        cursor.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, SQLITE_MAX_VARIABLES)

    sa.event.listen(sa.Engine, "before_cursor_execute", count_statement)
    try:
        with patch.object(shapes, "_build_shape", count_shape):
            yield counts
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", count_statement)


def measure_request_costs(directory, track_count):
    """Return the counts of each page request, by the request's name and the unit."""
    costs = {}
    with Project.open(directory / str(track_count)) as project:
        video, tracks = add_crowded_video(project, directory, track_count)
        for name, send_request in list_page_requests(create_client(project), video, tracks).items():
            with count_database_work() as counts:
                response = send_request()
            assert response.status_code == 200 and response.json(), name
            counts["bytes"] = len(re.sub(rb"\d+", b"0", response.content))  # ids have more digits
            costs |= {(name, unit): count for unit, count in counts.items()}
    return costs


def measure_command_costs(directory, track_count):
    """Return the counts of each command that reads every track, by its name and the unit."""
    costs = {}
    with Project.open(directory / str(track_count)) as project:
        add_crowded_video(project, directory, track_count)
        for name in ("list", "mot", "cvat"):
            with count_database_work() as counts:
                if name == "list":
                    list_videos(project.folder)
                else:
                    project.export(name, directory / f"{name}{track_count}", pictures=False)
            costs |= {(name, unit): count for unit, count in counts.items()}
    return costs


def find_excesses(small_costs, large_costs, max_ratio):
    return {
        key: (small_costs[key], count)
        for key, count in large_costs.items()
        if count > max_ratio * small_costs[key]
    }


@pytest.mark.parametrize("track_count", [1000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_request_cost_is_independent_of_the_objects_in_the_video(tmp_path, track_count):
    small_costs, large_costs = (measure_request_costs(tmp_path, n) for n in (200, track_count))
    assert find_excesses(small_costs, large_costs, max_ratio=1.5) == {}


def test_list_and_export_are_linear_in_the_objects(tmp_path, capsys):
    small_costs, large_costs = (measure_command_costs(tmp_path, n) for n in (100, 600))
    assert capsys.readouterr().out.count("car (object") == 700
    assert find_excesses(small_costs, large_costs, max_ratio=1.2 * 6) == {}
    assert large_costs["list", "statements"] == small_costs["list", "statements"]


@pytest.mark.slow
def test_more_objects_on_a_frame_than_sql_variables(tmp_path):
    track_count = SQLITE_MAX_VARIABLES + 1
    with Project.open(tmp_path / "project") as project:
        video, tracks = add_crowded_video(project, tmp_path, track_count, track_count, cached=False)
        with count_database_work():
            assert len(labels.list_video_shapes(project.context, video, range(1, 2))) == track_count
            track_ids = [track.id for track in tracks]
            assert labels.list_tracks_by_id(project.context, video, track_ids) == tracks
            project.rename_category("car", "van")
            project.remove_video(video)


def test_overlapping_bins_hold_every_overlapping_range():
    generator = random.Random(0)
    for _ in range(2000):
        start = generator.randrange(MAX_FRAMES)
        frames = range(start, MAX_FRAMES)[: 1 + int(2 ** generator.uniform(0, 23))]
        frame = generator.choice([frames[0], frames[-1], generator.choice(frames)])
        window = range(max(frame - generator.randrange(9), 0), frame + generator.randrange(1, 9))
        assert frame_bins.get_frame_bin(frames) in frame_bins.list_overlapping_bins(window)


def apply_random_edit(project, video, generator):
    tracks, frame = project.tracks(video), generator.randrange(video.frame_count)
    frames = range(frame, frame + generator.randint(1, 12))
    edits = [lambda: project.add_track(video, frame, "dog", mask=make_square_mask(5))]
    if tracks:
        track = generator.choice(tracks)
        edits += [
            lambda: project.propagate(track, frames=frames),
            lambda: project.mark_absent(track, frames, onward=generator.random() < 0.5),
            lambda: project.set_attribute(track, "size", 1, frames),
            lambda: project.erase(track, frames),
            lambda: project.split(track, frame),
            lambda: project.lock(track, not track.locked),
            lambda: project.delete(track),
            lambda: project.undo(video),
            lambda: project.undo(video),
        ]
    with suppress(AnnotatorError):
        generator.choice([*edits, lambda: project.redo(video)])()


@on_both_backends
def test_indexes_and_totals_match_the_shapes(project, video, tracker, monkeypatch):
    monkeypatch.setattr(timeline, "_TRACKS_PER_CACHE_WRITE", 2)
    monkeypatch.setattr(timeline, "_MIN_FRAMES_TO_CACHE", 5)
    monkeypatch.setattr(shapes, "_TRACKS_PER_QUERY", 2)
    generator, context, client = random.Random(0), project.context, create_client(project)
    synced_tracks, change_id = {}, 0
    for _ in range(30):
        for _ in range(generator.randint(1, 4)):
            apply_random_edit(project, video, generator)
        tracks, frame = project.tracks(video), generator.randrange(video.frame_count)
        all_shapes = [shape for track in tracks for shape in project.shapes(track).values()]
        all_shapes.sort(key=lambda shape: (shape.frame, shape.track_id))

        frames = range(frame, frame + 3)
        expected = [shape for shape in all_shapes if shape.frame in frames]
        assert labels.list_video_shapes(context, video, frames) == expected
        expected = [shape for shape in expected if not shapes.is_blank(shape)]
        assert labels.list_video_shapes(context, video, frames, include_blank=False) == expected

        keyframes = [shape.frame for shape in all_shapes if shape.is_keyframe]
        assert [
            labels.find_next_keyframe(context, video, frame, backward=backward)
            for backward in (False, True)
        ] == [
            min((index for index in keyframes if index > frame), default=None),
            max((index for index in keyframes if index < frame), default=None),
        ]

        uncertain = [track for track in tracks if project.doubtful_stretches(track)]
        next_range = project.next_doubt(video, 0)
        first_unlocked = next((track for track in uncertain if not track.locked), None)
        assert (next_range and next_range.track) == first_unlocked
        progress = queries.get_video_progress(context)[video.id]
        assert (progress.track_count, progress.labelled_count) == (len(tracks), len(all_shapes))

        state = client.get(f"/api/videos/{video.id}/sync?after={change_id}&incremental=true").json()
        synced_tracks |= {track["id"]: track for track in state["tracks"]}
        synced_tracks = {
            key: synced_tracks[key] for key in synced_tracks.keys() - {*state["removed"]}
        }
        change_id = state["change"]
        full_state = client.get(f"/api/videos/{video.id}/sync").json()
        assert synced_tracks == {track["id"]: track for track in full_state["tracks"]}
