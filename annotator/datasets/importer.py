"""Import: parse and validate a whole dataset, then write it as one operation."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched, starmap
from pathlib import Path

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.datasets.archive import ARCHIVE_IMPORTER
from annotator.datasets.duplicates import remove_duplicate_tracks
from annotator.datasets.imported_categories import (
    ImportedCategories,
    resolve_categories,
    write_categories,
)
from annotator.datasets.staged_videos import stage_videos
from annotator.storage.db import completion, operations, shapes, tracks
from annotator.storage.db.operations import Operation
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import AnnotatorError, ConflictError
from annotator.storage.formats import (
    ARCHIVE,
    IMPORTERS,
    TITLES,
    ImportOptions,
    ImportSummary,
    ParsedDataset,
    detect_formats,
    get_extraction_directory,
    read_dataset,
)
from annotator.storage.formats.common.input_files import find_single_zip, scan_input_files
from annotator.storage.formats.common.track_builder import ImportStats, ParsedTrack
from annotator.storage.formats.common.video_matching import VideoMatcher
from annotator.storage.formats.types import format_count, join_sentences
from annotator.storage.records import UNNAMED_CATEGORY, Origin, Track, Video
from annotator.storage.video import Progress
from annotator.team.permissions import check_edit_permission, check_video_editable
from annotator.tracking.timeline import refresh_timeline_cache
from annotator.videos import list_videos, remove_unreachable_videos

_SHAPES_PER_TRANSACTION = 2000
_TRACKS_PER_TRANSACTION = 200
_IMPORTERS = {**IMPORTERS, ARCHIVE: ARCHIVE_IMPORTER}


def detect_label_formats(path: Path, root: Path | None) -> list[str]:
    """Return the names of the formats that `path` may be in, reading nothing outside `root`."""
    return list(detect_formats(scan_input_files(path, root or Path(path.anchor)), _IMPORTERS))


def import_labels(
    context: ProjectContext,
    path: Path,
    format_name: str | None,
    options: ImportOptions,
    progress: Progress,
) -> ImportSummary:
    """Add the tracks of the dataset at `path`, and its videos, all or none."""
    path, existing_videos = find_single_zip(path) or path, list_videos(context)
    with stage_videos(context, progress) as staged_videos:
        stats, temporary_directory = ImportStats(progress, options), staged_videos.directory
        matcher = VideoMatcher(existing_videos, staged_videos.stage_video, stats)
        try:
            dataset = read_dataset(format_name, path, temporary_directory, matcher, _IMPORTERS)
            with context.database.read() as connection:
                categories = resolve_categories(connection, dataset, stats)
            if dataset.format != ARCHIVE and not any(video.tracks for video in dataset.videos):
                message = f"{path} holds no box or mask to import."
                raise AnnotatorError(join_sentences(message, *stats.format_warnings()))
            if not options.again:
                dataset = remove_duplicate_tracks(context, dataset, stats)
        except AnnotatorError as error:
            # Name the ZIP file that was given, instead of the directory it was extracted to.
            extraction_directory = str(get_extraction_directory(path, temporary_directory))
            raise type(error)(str(error).replace(extraction_directory, path.name)) from error
        with context.database.write() as connection:
            label = f"Import {path.name}"
            operation = operations.begin_operation(connection, None, context.author, label)
        videos = [staged_videos.commit_video(parsed.video, operation) for parsed in dataset.videos]
        for video in videos:
            check_edit_permission(context, video)
        try:
            new_tracks = _write_dataset(context, dataset, videos, categories, stats, operation)
        except sa.exc.IntegrityError as error:
            raise ConflictError("A video was removed during the import. Try again.") from error
    refresh_timeline_cache(context.database)
    remove_unreachable_videos(context)
    if options.first_frame is not None and not stats.is_first_frame_used:
        stats.add_note("The first frame's number does not apply to these labels, and was not used.")
    existing_video_ids = {video.id for video in existing_videos}
    return _build_summary(dataset, videos, new_tracks, existing_video_ids, stats)


def _write_dataset(
    context: ProjectContext,
    dataset: ParsedDataset,
    videos: Sequence[Video],
    categories: ImportedCategories,
    stats: ImportStats,
    operation: Operation,
) -> list[Track]:
    """Write in short transactions, so that edits can continue. The last one activates them all."""
    parsed_tracks = [
        (video, parsed_track)
        for video, parsed_video in zip(videos, dataset.videos, strict=True)
        for parsed_track in parsed_video.tracks
    ]
    new_tracks: list[Track] = []
    for track_batch in batched(parsed_tracks, _TRACKS_PER_TRANSACTION, strict=False):
        with context.database.write() as connection:
            new_tracks += tracks.add_tracks(
                connection, operation, list(starmap(_make_track, track_batch))
            )
    entries = (
        ShapeEntry(track.id, frame, shape, frame_count=parsed_track.run_lengths.get(frame, 1))
        for track, (_, parsed_track) in zip(new_tracks, parsed_tracks, strict=True)
        for frame, shape in sorted(parsed_track.shapes.items())
    )
    written_count = 0
    for entry_batch in batched(entries, _SHAPES_PER_TRANSACTION, strict=False):
        stats.progress("Saving labels", written_count / stats.shape_count)
        with context.database.write() as connection:
            shapes.overwrite_shapes(connection, operation, entry_batch)
        written_count += len(entry_batch)
    stats.progress("Preparing timelines", None)  # the last point at which a callback can cancel
    with context.database.write() as connection:
        for video, parsed_video in zip(videos, dataset.videos, strict=True):
            check_video_editable(connection, video.id, context.author)  # it may have changed
            # The dataset's complete ranges say nothing about tracks that the video has already.
            if parsed_video.complete_ranges and not tracks.list_video_tracks(connection, video.id):
                old_ranges = completion.get_complete_ranges(connection, video.id)
                new_ranges = [*old_ranges, *parsed_video.complete_ranges]
                completion.write_complete_ranges(connection, operation, video.id, new_ranges)
        write_categories(connection, operation, categories, stats)
        operations.activate_operation(connection, operation, [video.id for video in videos])
    return new_tracks


def _make_track(video: Video, parsed_track: ParsedTrack) -> Track:
    return Track(
        id=0,
        video_id=video.id,
        category=parsed_track.category or UNNAMED_CATEGORY,
        has_masks=any(shape.rle for shape in parsed_track.shapes.values()),
        description=parsed_track.description,
        attributes=parsed_track.attributes,
    )


def _build_summary(
    dataset: ParsedDataset,
    videos: Sequence[Video],
    new_tracks: Sequence[Track],
    existing_video_ids: set[int],
    stats: ImportStats,
) -> ImportSummary:
    counts = Counter(
        shape.origin is Origin.MODEL and not shape.accepted
        for video in dataset.videos
        for track in video.tracks
        for shape in track.shapes.values()
        if shape.box
    )
    shape_count, prediction_count = counts.total(), counts[True]
    new_video_count = sum(video.id not in existing_video_ids for video in videos)
    target = videos[0].name if len(videos) == 1 else format_count(len(videos), "video")
    text = join_sentences(
        f"Imported {format_count(len(new_tracks), 'object')} with "
        f"{format_count(shape_count, 'shape')} as {TITLES[dataset.format]}, into {target}.",
        f"Added {format_count(new_video_count, 'video')} to the project."
        if new_video_count
        else "",
        f"Read {format_count(prediction_count, 'shape')} as a model's predictions, to be reviewed."
        if prediction_count
        else "",
        *stats.format_warnings(),
    )
    return ImportSummary(
        text=text,
        format=dataset.format,
        videos=tuple(videos),
        tracks=tuple(new_tracks),
        shapes=shape_count,
    )
