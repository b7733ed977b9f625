"""Backing up a project, and moving it to another database."""

import shutil
from contextlib import closing
from pathlib import Path

from filelock import Timeout

from annotator.context import ProjectContext
from annotator.storage.db.database import Database
from annotator.storage.db.location import (
    DATABASE_FILE,
    copy_database_to_file,
    move_database,
    parse_location,
)
from annotator.storage.errors import AnnotatorError
from annotator.storage.files import lock_staging_directory
from annotator.storage.records import Video
from annotator.storage.video.integrity import get_checksum_path

_OWNER_ONLY_MODE = 0o700


def write_backup(context: ProjectContext, output_directory: Path) -> list[Video]:
    """Write a copy of the project atomically, and return the videos whose files it lacks."""
    parent = output_directory.parent
    try:
        if output_directory.exists() and any(output_directory.iterdir()):
            raise AnnotatorError(f"{output_directory} is not empty. Give a new directory.")
        parent.mkdir(parents=True, exist_ok=True)
        with lock_staging_directory(output_directory, parent) as temporary_directory:
            staging_directory = temporary_directory / "new"
            staging_directory.mkdir(mode=_OWNER_ONLY_MODE)  # the database holds password hashes
            external_videos = _copy_project(context, staging_directory)
            if output_directory.exists():
                output_directory.rmdir()  # Windows does not rename over an empty directory
            staging_directory.rename(output_directory)
    except Timeout:
        raise AnnotatorError(f"Another backup is writing to {output_directory}.") from None
    except OSError as error:
        raise AnnotatorError(
            f"Cannot write {output_directory}: {error.strerror or error}."
        ) from error
    return external_videos


def move_project(context: ProjectContext, database_url: str) -> None:
    """Move the project's data to an empty PostgreSQL database, or to SQLite."""
    context.progress("Moving the labels", None)
    location = parse_location(database_url, context.directory)
    move_database(context.database, context.directory, location)


def _copy_project(context: ProjectContext, target_directory: Path) -> list[Video]:
    context.progress("Copying the labels", None)
    database_path = target_directory / DATABASE_FILE
    copy_database_to_file(context.database, database_path)
    # Read from the copy, so that the files match its snapshot.
    with closing(Database(database_path)) as database_copy, database_copy.read() as connection:
        videos = context.video_table.list_videos(connection, include_withdrawn=True)
    external_videos = []
    for index, video in enumerate(videos):
        context.progress("Copying the uploads", index / len(videos))
        video_path = video.source.path
        if context.directory in video_path.parents and video_path.exists():
            _copy_path(video_path, context.directory, target_directory)
        else:
            external_videos.append(video)
        checksum_path = get_checksum_path(video.source)
        if checksum_path.exists():  # unlike a frame index, it cannot be recomputed
            _copy_path(checksum_path, context.directory, target_directory)
    return external_videos


def _copy_path(path: Path, source_root: Path, target_root: Path) -> None:
    target_path = target_root / path.relative_to(source_root)
    target_path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.copytree(path, target_path, dirs_exist_ok=True)
    else:
        shutil.copy2(path, target_path)
