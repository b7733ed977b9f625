"""The archive format: one ZIP file with a snapshot of the database and the videos' files."""

import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.storage.db import categories, completion, shapes, tracks
from annotator.storage.db.database import Database
from annotator.storage.db.location import DATABASE_FILE, copy_database_to_file
from annotator.storage.db.videos import VideoTable
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import ExportSummary, Importer
from annotator.storage.formats.categories import CategoryEntry
from annotator.storage.formats.common.input_files import InputFiles
from annotator.storage.formats.common.output_files import stage_directory, stage_file
from annotator.storage.formats.common.parsers import SourceLocation
from annotator.storage.formats.common.track_builder import (
    MatchSequences,
    SequenceInfo,
    TrackBuilder,
    normalize_attributes,
)
from annotator.storage.formats.types import format_count
from annotator.storage.masks import string_to_rle
from annotator.storage.records import Video
from annotator.storage.video import Progress, open_reader
from annotator.storage.video.integrity import get_checksum_path, verify_source
from annotator.storage.video.rendering import validate_window
from annotator.storage.video.source import list_source_files
from annotator.videos import make_upload_path, sanitize_file_name

ARCHIVE_FILE = "project.zip"
_REQUIRED_TABLES = {"alembic_version", "video", "shape"}


def write_archive(
    context: ProjectContext,
    videos: Sequence[Video],
    output_path: Path,
    progress: Progress,
    *,
    include_files: bool,
) -> ExportSummary:
    """Write an archive as `output_path` if that ends in .zip, or else into that directory."""
    if not videos:
        raise AnnotatorError("There is nothing to export: the project has no videos.")
    with ExitStack() as stack:
        if output_path.suffix.lower() == ".zip":
            zip_path = stack.enter_context(stage_file(output_path))
        else:
            zip_path = stack.enter_context(stage_directory(output_path)) / ARCHIVE_FILE
        _write_zip(context.database, videos, zip_path, progress, include_files=include_files)
    if include_files:
        contents = "with their labels and history"
    else:
        contents = "as labels and history, without images"
    return ExportSummary(
        text=f"Archived {format_count(len(videos), 'video')} {contents}.",
        frames=sum(video.frame_count for video in videos) if include_files else 0,
        shapes=0,
        videos=tuple(videos),
    )


def _write_zip(
    database: Database,
    videos: Sequence[Video],
    zip_path: Path,
    progress: Progress,
    *,
    include_files: bool,
) -> None:
    # The archive is a project directory in which every video is an upload.
    upload_paths = {
        video.id: make_upload_path(sanitize_file_name(video.source.path.name)) for video in videos
    }
    files_by_member: dict[Path, Path] = {}
    for video in videos:
        source = video.source
        if include_files:
            verify_source(source, progress)
            for file in list_source_files(source.path):
                files_by_member[upload_paths[video.id] / file.relative_to(source.path)] = file
        if (checksum_path := get_checksum_path(source)).exists():
            files_by_member[Path(checksum_path.parent.name, checksum_path.name)] = checksum_path
    progress("Copying the labels", None)
    with (
        TemporaryDirectory(dir=zip_path.parent) as temporary_directory,
        ZipFile(zip_path, "w", strict_timestamps=False) as zip_file,
    ):
        database_path = _copy_database(database, Path(temporary_directory), upload_paths)
        zip_file.write(database_path, DATABASE_FILE, ZIP_DEFLATED, compresslevel=1)
        file_sizes = {member: file.stat().st_size for member, file in files_by_member.items()}
        total_bytes, written_bytes = sum(file_sizes.values()), 0
        for member, file in files_by_member.items():
            progress("Packing the videos", written_bytes / total_bytes)
            zip_file.write(file, member)
            written_bytes += file_sizes[member]


def _copy_database(database: Database, directory: Path, upload_paths: Mapping[int, Path]) -> Path:
    """Copy the database with only the videos in `upload_paths`, pointed at those paths."""
    database_path, video_table = directory / DATABASE_FILE, VideoTable(directory, open_reader)
    copy_database_to_file(database, database_path, upload_paths.keys())
    with closing(Database(database_path)) as database_copy, database_copy.write() as connection:
        copied_videos = video_table.list_videos(connection, include_withdrawn=True)
        copied_ids = {video.id for video in copied_videos}
        for video_id in copied_ids & upload_paths.keys():
            video_table.update_path(connection, video_id, directory / upload_paths[video_id])
        if excluded_ids := copied_ids - upload_paths.keys():
            video_table.remove_videos(connection, excluded_ids)
    with closing(sqlite3.connect(database_path)) as sqlite_connection:
        sqlite_connection.execute("VACUUM")  # free pages would still hold the removed labels
    return database_path


def _detect_archive(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    return input_files.find_by_name(DATABASE_FILE)[:1]


def _read_archive(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    (database_path,) = paths
    location = SourceLocation(database_path)
    with TemporaryDirectory() as temporary_directory, location:
        # Opening a database may migrate it, so a copy is opened.
        copy_path = Path(temporary_directory, DATABASE_FILE)
        _copy_untrusted_database(database_path, copy_path)
        with closing(Database(copy_path)) as database, database.read() as connection:
            videos = VideoTable(database_path.parent, open_reader).list_videos(connection)
            videos_by_sequence = {_make_sequence_info(video, location): video for video in videos}
            archive_categories = categories.list_all_categories(connection).categories
            for category in archive_categories:
                if not re.fullmatch("#[0-9a-f]{6}", category.colour):
                    raise ValueError("a category's colour is damaged")
            entries = list(map(CategoryEntry.from_category, archive_categories))
            for sequence, builder in match_sequences(list(videos_by_sequence)).items():
                builder.stats.declare_categories(entries)
                _read_video_labels(connection, videos_by_sequence[sequence], builder, location)


def _copy_untrusted_database(source_path: Path, target_path: Path) -> None:
    """Copy a database unless it has a view or a trigger, whose SQL might never terminate."""
    try:
        with (
            closing(sqlite3.connect(f"{source_path.as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(target_path)) as target,
        ):
            query = "SELECT name, type IN ('view', 'trigger') FROM sqlite_master"
            is_code_by_name = dict(source.execute(query).fetchall())
            if any(is_code_by_name.values()) or not _REQUIRED_TABLES.issubset(is_code_by_name):
                raise ValueError("it is not a project's database")
            source.backup(target)
    except sqlite3.Error as error:
        raise ValueError(f"it is not a project's database ({error})") from error


def _make_sequence_info(video: Video, location: SourceLocation) -> SequenceInfo:
    source = video.source
    if source.rendering.window:
        validate_window(*source.rendering.window)
    is_in_archive = source.path.resolve().is_relative_to(location.file.parent.resolve())
    return SequenceInfo(
        name=video.name,
        location=location,
        size=(video.width, video.height),
        frame_count=source.frame_count,
        fingerprint=source.fingerprint,
        video_file=source.path if is_in_archive and source.path.exists() else None,
        rendering=source.rendering,
        fps=source.fps,
    )


def _read_video_labels(
    connection: sa.Connection, video: Video, builder: TrackBuilder, location: SourceLocation
) -> None:
    builder.complete_ranges += completion.get_complete_ranges(connection, video.id)
    for track in tracks.list_video_tracks(connection, video.id):
        parsed_track = builder.get_or_create_track(object(), track.category, location)
        parsed_track.description = track.description
        parsed_track.attributes = normalize_attributes(track.attributes)
        for entry in shapes.iter_entries(connection, video, track.id, range(video.frame_count)):
            shape = entry.shape
            assert shape, "a current entry has a shape"
            if entry.frame_count > 1:
                if shape.box or shape.is_keyframe:
                    raise ValueError("a shape's frame range is damaged")
                parsed_track.run_lengths[shape.frame] = entry.frame_count
            rle = shape.rle and string_to_rle(shape.rle.counts, builder.size)
            builder.add_shape(
                parsed_track,
                shape.frame,
                rle or shape.box,
                visibility=shape.visibility,
                origin=shape.origin,
                confidence=shape.confidence,
                accepted=shape.accepted,
                disputed=shape.disputed,
                absence_source=shape.absence_source,
                boundary=shape.boundary,
                attributes=normalize_attributes(shape.attributes),
            )


ARCHIVE_IMPORTER = Importer(_detect_archive, _read_archive, DATABASE_FILE)
