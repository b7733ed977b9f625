"""Export: from a snapshot of the database to the `Dataset` that the format writers take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.datasets.archive import write_archive
from annotator.storage.db import attribute_search, categories, completion, shapes, tracks
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import ARCHIVE, ExportOptions, ExportSummary, export_dataset
from annotator.storage.formats.types import Dataset, LabelledVideo, TrackSpan, add_review_counts
from annotator.storage.ignore_flags import is_ignored
from annotator.storage.records import Shape, ShapeState, Track, Video
from annotator.storage.video import Progress
from annotator.tracking.timeline import (
    ABSENT_STATUSES,
    VERIFIED_STATUSES,
    FrameStatus,
    is_imported_prediction,
    iter_effective_spans,
    iter_video_timelines,
)
from annotator.validation import AnyPath, resolve_path
from annotator.videos import list_videos


def export_labels(
    context: ProjectContext,
    format_name: str,
    output_path: AnyPath,
    videos: Iterable[Video] | Video | None,
    options: ExportOptions,
    progress: Progress,
) -> ExportSummary:
    """Write the labels of `videos`, or of all videos, from one snapshot of the database."""
    selected_videos = all_videos = list_videos(context)
    if videos is not None:
        videos = [videos] if isinstance(videos, Video) else videos
        selected_videos = list(dict.fromkeys(map(context.resolve_video, videos)))
    output_path = resolve_path(output_path)
    _check_contains_no_video(output_path, all_videos)
    if format_name == ARCHIVE:
        if options != ExportOptions(pictures=options.pictures):
            raise AnnotatorError("An archive holds whole videos: it takes no filter or split.")
        summary = write_archive(
            context, selected_videos, output_path, progress, include_files=options.pictures
        )
        return add_review_counts(summary, *_count_unreviewed_shapes(context, selected_videos))
    with context.database.read() as connection:
        dataset = Dataset(
            categories.list_all_categories(connection).categories,
            [_load_labelled_video(connection, video) for video in selected_videos],
        )
        return export_dataset(format_name, dataset, output_path, progress, options)


def resolve_groups(
    context: ProjectContext, groups: Mapping[str, Iterable[Video | str] | Video]
) -> dict[str, list[str]]:
    """Return each group's members as name patterns. A video is resolved and gives its name."""
    return {
        group_name: [
            context.resolve_video(member).name if isinstance(member, Video) else member
            for member in ([members] if isinstance(members, Video | str) else members)
        ]
        for group_name, members in groups.items()
    }


def _check_contains_no_video(output_path: Path, videos: Sequence[Video]) -> None:
    """Protect an earlier export whose images have been added to the project as a video."""
    for video in videos:
        if video.source.path.resolve().is_relative_to(output_path) and video.source.path.exists():
            raise AnnotatorError(
                f"Cannot export to {output_path}: it holds the project's video {video.name}. "
                "Choose a new or empty directory."
            )


def _count_unreviewed_shapes(context: ProjectContext, videos: Sequence[Video]) -> tuple[int, int]:
    """Count the visible shapes that no person made or accepted, and those of low confidence."""
    unreviewed_count = low_confidence_count = 0
    with context.database.read() as connection:
        for video in videos:
            for span in _load_labelled_video(connection, video).iter_spans():
                if span.state is ShapeState.VISIBLE and not span.is_verified:
                    unreviewed_count += span.stop - span.start
                    low_confidence_count += (span.stop - span.start) * span.is_low_confidence
    return unreviewed_count, low_confidence_count


def _load_labelled_video(connection: sa.Connection, video: Video) -> LabelledVideo:
    """Return the video's labels. Shapes and spans are read lazily through `connection`."""

    def iter_shapes(
        selected_tracks: Sequence[Track], frames: range, *, visible_only: bool = False
    ) -> Iterator[Shape]:
        track_ids = [track.id for track in selected_tracks]
        return shapes.iter_shapes(connection, video, track_ids, frames, visible_only=visible_only)

    def iter_track_runs(track: Track) -> Iterator[tuple[Shape, range]]:
        entries = shapes.iter_entries(connection, video, track.id, range(video.frame_count))
        return ((entry.shape, entry.frames) for entry in entries if entry.shape)

    return LabelledVideo(
        video=video,
        tracks=tracks.list_video_tracks(connection, video.id),
        iter_shapes=iter_shapes,
        iter_visible_shapes=partial(iter_shapes, visible_only=True),
        iter_track_runs=iter_track_runs,
        iter_spans=partial(_iter_track_spans, connection, video),
        complete_ranges=completion.get_complete_ranges(connection, video.id),
        predicted_track_ids={
            track.id
            for track, timeline in iter_video_timelines(connection, video)
            if is_imported_prediction(connection, video, track.id, timeline)
        },
        find_flagged_frames=partial(
            attribute_search.find_video_frames, connection, video.id, is_ignored
        ),
    )


def _iter_track_spans(connection: sa.Connection, video: Video) -> Iterator[TrackSpan]:
    for track, timeline in iter_video_timelines(connection, video):
        for span in iter_effective_spans(timeline):
            if span.status is not FrameStatus.UNTRACKED:
                yield TrackSpan(
                    track_id=track.id,
                    start=span.start,
                    stop=span.stop,
                    state=_get_state(span.status),
                    is_verified=span.status in VERIFIED_STATUSES,
                    is_low_confidence=span.status is FrameStatus.LOW_CONFIDENCE,
                )


def _get_state(status: FrameStatus) -> ShapeState:
    if status is FrameStatus.LOST:
        return ShapeState.UNKNOWN
    return ShapeState.ABSENT if status in ABSENT_STATUSES else ShapeState.VISIBLE
