"""Reading tracks, shapes, timelines and complete ranges."""

from collections.abc import Collection, Iterator

from annotator.context import ProjectContext
from annotator.storage.db import completion, shapes, tracks
from annotator.storage.records import Shape, Track, Video
from annotator.tracking.timeline import (
    Span,
    clip_spans,
    iter_video_timelines,
    read_and_cache_timeline,
    refresh_timeline_cache,
)
from annotator.validation import clip_frame_range

_MAX_SEARCH_WINDOW_FRAMES = 4096


def list_tracks(context: ProjectContext, video: Video) -> list[Track]:
    """Return the current tracks of `video`, ordered by id."""
    video = context.resolve_video(video)
    return context.database.query_autocommit(tracks.list_video_tracks, video.id)


def list_tracks_by_id(
    context: ProjectContext, video: Video, track_ids: Collection[int]
) -> list[Track]:
    """Return those of `track_ids` that are current tracks of `video`, ordered by id."""
    video = context.resolve_video(video)
    found_tracks = context.database.query_autocommit(tracks.list_tracks_by_id, track_ids)
    return [track for track in found_tracks if track.video_id == video.id]


def get_shape(context: ProjectContext, track: Track, frame: int) -> Shape | None:
    """Return the shape of `track` on `frame`, or None if the frame is untracked."""
    track = context.resolve_track(track)
    return context.database.query_autocommit(shapes.get_shape_entry, track.id, frame).shape


def get_track_shapes(
    context: ProjectContext, track: Track, frames: range | None = None
) -> dict[int, Shape]:
    """Return the shapes of `track` by frame. An untracked frame has no entry."""
    with context.database.read_snapshot(), context.database.read() as connection:
        video = _get_existing_track_video(context, track)
        frames = clip_frame_range(video, frames)
        return {
            shape.frame: shape
            for shape in shapes.iter_shapes(connection, video, [track.id], frames)
        }


def list_video_shapes(
    context: ProjectContext, video: Video, frames: range, *, include_blank: bool = True
) -> list[Shape]:
    """Return the shapes of every track on `frames`, ordered by frame and then by track.

    Without `include_blank`, the absences and losses that `shapes.is_blank` matches are omitted.
    """
    with context.database.read_snapshot(), context.database.read() as connection:
        video = context.resolve_video(video)
        frames = clip_frame_range(video, frames)
        track_ids = tracks.find_track_ids_on_frames(
            connection, video.id, frames, include_blank=include_blank
        )
        return [
            shape
            for shape in shapes.iter_shapes(connection, video, track_ids, frames)
            if include_blank or not shapes.is_blank(shape)
        ]


def find_next_keyframe(
    context: ProjectContext, video: Video, frame: int, *, backward: bool
) -> int | None:
    """Return the nearest frame after `frame`, or before it, on which any track has a keyframe."""
    video = context.resolve_video(video)
    all_frames = range(video.frame_count)
    remaining_frames = all_frames[:frame][::-1] if backward else all_frames[frame + 1 :]
    nearest_frame, window_length = None, 1
    searched_ids: set[int] = set()
    with context.database.read() as connection:
        # Each track is searched once, and a keyframe that it has ends the range for the others.
        while window := remaining_frames[:window_length]:
            track_ids = tracks.find_track_ids_on_frames(
                connection, video.id, window[:: window.step], include_blank=False
            )
            for track_id in set(track_ids) - searched_ids:
                for keyframe in shapes.find_nearest_keyframes(
                    connection, video, track_id, remaining_frames, 1, visible_only=False
                ):
                    nearest_frame = keyframe.frame
                    remaining_frames = remaining_frames[: remaining_frames.index(nearest_frame)]
            searched_ids.update(track_ids)
            remaining_frames = remaining_frames[window_length:]
            window_length = min(2 * window_length, _MAX_SEARCH_WINDOW_FRAMES)
    return nearest_frame


def iter_timelines(context: ProjectContext, video: Video) -> Iterator[tuple[Track, list[Span]]]:
    """Yield each track of `video` with its timeline, ordered by id."""
    video = context.resolve_video(video)
    refresh_timeline_cache(context.database, video.id)
    with context.database.read() as connection:
        yield from iter_video_timelines(connection, video)


def get_timeline(context: ProjectContext, track: Track, frames: range | None = None) -> list[Span]:
    """Return the status of `track` on each of `frames`, as maximal spans."""
    video = _get_existing_track_video(context, track)
    spans = read_and_cache_timeline(context.database, track.id, video.frame_count)
    return spans if frames is None else clip_spans(spans, clip_frame_range(video, frames))


def list_complete_ranges(context: ProjectContext, video: Video) -> list[range]:
    """Return the frame ranges of `video` that are marked complete."""
    video = context.resolve_video(video)
    with context.database.read() as connection:
        return completion.get_complete_ranges(connection, video.id)


def _get_existing_track_video(context: ProjectContext, track: Track) -> Video:
    """Return the video of `track`, or raise NotFoundError if the track has been deleted."""
    return context.get_video(context.get_track(context.resolve_track(track).id).video_id)
