"""A video with many short tracks, and the requests whose cost must not depend on their number."""

import numpy as np

from annotator.storage.db import operations, shapes, tracks
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.records import Origin, Shape, Track, Visibility
from annotator.tracking.timeline import refresh_timeline_cache
from tests.support.clips import write_video

TRACKS_PER_FRAME = 10  # that start on it
_TRAILING_FRAME_COUNT = 20


def add_crowded_video(
    project, directory, track_count, tracks_per_frame=TRACKS_PER_FRAME, *, cached=True
):
    """Add a video whose tracks are each absent, visible on two frames, and absent to the end.

    Only the last track has a low-confidence shape. Returns the video and its tracks.
    """
    frame_count = track_count // tracks_per_frame + _TRAILING_FRAME_COUNT
    images = np.full((frame_count, 48, 64, 3), 128, np.uint8)
    video = project.add_video(write_video(directory / f"{track_count}.mp4", images))
    database = project.context.database
    with database.write() as connection:
        operation = operations.begin_operation(connection, video.id, "importer", "Add objects")
        template = Track(0, video.id, "car", has_masks=False)
        new_tracks = tracks.add_tracks(connection, operation, [template] * track_count)
        entries = []
        for index, track in enumerate(new_tracks):
            frame, left = 1 + index // tracks_per_frame, 5 * (index % TRACKS_PER_FRAME)
            confidence = 0.5 if track is new_tracks[-1] else 0.9
            entries += _make_entries(track.id, range(frame, frame_count), left, confidence)
        shapes.overwrite_shapes(connection, operation, entries)
        operations.activate_operation(connection, operation)
    if cached:
        refresh_timeline_cache(database)
    return video, new_tracks


def list_page_requests(client, video, video_tracks):
    """Return a function for each request of a page, by name. Call them in order."""
    video_path, track = f"/api/videos/{video.id}", video_tracks[-2 * TRACKS_PER_FRAME]
    frame = len(video_tracks) // TRACKS_PER_FRAME - 1  # the keyframe of `track`
    change_id = client.get(f"{video_path}/sync").json()["change"]
    box = [1, 1, 9, 9]
    return {
        "Shapes of one frame": lambda: client.get(
            f"{video_path}/shapes?start={frame}&count=1&blank=false"
        ),
        "Correct a box": lambda: client.post(
            f"/api/tracks/{track.id}/frames/{frame}/correct", json={"box": box}
        ),
        "Add an object": lambda: client.post(
            f"{video_path}/tracks", json={"frame": frame, "box": box, "boxesOnly": True}
        ),
        "Undo": lambda: client.post(f"{video_path}/undo"),
        "Sync after those edits": lambda: client.get(
            f"{video_path}/sync?after={change_id}&incremental=true"
        ),
        "Home page": lambda: client.get("/api/videos"),
        "Next low-confidence range": lambda: client.get(f"{video_path}/doubt?frame=0"),
        "Next keyframe": lambda: client.get(f"{video_path}/next-keyframe?frame={frame}"),
        "Track one object": lambda: client.post(
            f"{video_path}/propagate", json={"tracks": [track.id]}
        ),
    }


def _make_entries(track_id, frames, left, confidence):
    box, visible, absent = (left, 8, left + 4, 24), Visibility.VISIBLE, Visibility.OUT_OF_VIEW
    keyframe = Shape(track_id, frames[0], box, None, visible, Origin.IMPORTED)
    tracked = Shape(track_id, frames[1], box, None, visible, Origin.MODEL, confidence, direction=1)
    return [
        *shapes.make_absent_entries(
            track_id, range(frames[0] - 1, frames[0]), absent, Origin.IMPORTED
        ),
        ShapeEntry.from_shape(keyframe),
        ShapeEntry.from_shape(tracked),
        *shapes.make_absent_entries(track_id, frames[2:], absent, Origin.IMPORTED),
    ]
