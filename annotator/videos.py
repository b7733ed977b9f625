"""Adding, uploading, relinking and removing a project's videos, and setting their rendering.

A video added by path stays where it is. An upload is stored inside the project's directory.
"""

import ntpath
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from annotator.context import ProjectContext
from annotator.storage.db import operations
from annotator.storage.db.garbage_collection import PENDING_TIMEOUT_SECONDS
from annotator.storage.db.videos import find_edited_video_ids
from annotator.storage.errors import AnnotatorError, VideoError
from annotator.storage.files import (
    create_temporary_directory,
    delete_marked_directories,
    delete_or_mark_directory,
)
from annotator.storage.records import Video
from annotator.storage.video import MAX_UPLOAD_BYTES, Progress, VideoSource, probe
from annotator.storage.video.factory import probe_rendering
from annotator.storage.video.frame_order import select_frame_files
from annotator.storage.video.integrity import compute_fingerprint, verify_source
from annotator.storage.video.proxy import PROXY_DIRECTORY_SUFFIX, remove_proxy_directory
from annotator.storage.video.rendering import Rendering, validate_window
from annotator.storage.video.source import (
    Image,
    list_source_files,
    natural_sort_key,
    translate_os_errors,
)

TEMPORARY_DIRECTORY = "temporary"
UPLOADS_DIRECTORY = "videos"
_UPLOAD_ID_LENGTH = 12  # hexadecimal digits
_MAX_FILE_NAME_BYTES = 120
_MAX_DISPLAY_NAME_LENGTH = 255


def list_videos(context: ProjectContext) -> list[Video]:
    """Return the project's videos in the order in which they were added."""
    with context.database.read() as connection:
        return context.video_table.list_videos(connection)


def find_video_by_fingerprint(context: ProjectContext, fingerprint: str) -> Video | None:
    """Return the project's video with this fingerprint, if there is one."""
    with context.database.read() as connection:
        return context.video_table.find_by_fingerprint(connection, fingerprint)


def get_proxy_frame(context: ProjectContext, video: Video, frame: int) -> Image | None:
    """Return a low-resolution image to show while a frame far from an I-frame is decoded.

    The first call starts writing the video's proxy frames in the background. The result is None
    until they exist, and for a frame that decodes quickly.
    """
    return context.proxy_frames.read_frame(context.resolve_video(video).source, frame)


def add_video(context: ProjectContext, path: Path) -> Video:
    """Add the video at `path` without copying it, or return the video with the same content.

    A directory whose file names do not sort as its frames is stored as a copy in which they do.
    """
    if path.is_dir() and not find_video_by_fingerprint(context, compute_fingerprint(path)):
        files = list_source_files(path)
        if (frame_files := select_frame_files(files)) != files:
            with use_temporary_directory(context) as temporary_directory:
                copy_path = copy_source_files(frame_files, temporary_directory, path.name)
                return _store_path(context, path.name, copy_path)
    existing_video, source = inspect_source(context, path, context.progress)
    if existing_video:
        return readd_video(context, existing_video, path.name)
    return _register_source(context, path.name, source)


def upload_video(context: ProjectContext, name: str, chunks: Iterable[bytes]) -> Video:
    """Store the file that consists of `chunks` in the project, and add it as a video."""
    try:
        with use_temporary_directory(context) as temporary_directory:
            path = temporary_directory / sanitize_file_name(name)
            _write_chunks(path, chunks)
            return _store_path(context, name, path)
    except OSError as error:
        raise AnnotatorError(f"Cannot store the upload: {error.strerror}.") from error


def inspect_source(
    context: ProjectContext, path: Path, progress: Progress
) -> tuple[Video | None, VideoSource]:
    """Return the project's video with the same content as `path`, and the source at `path`.

    The video is None if the content is new, or if that video's own file is missing or changed.
    """
    video = find_video_by_fingerprint(context, compute_fingerprint(path))
    if video is None:
        source = probe(path, context.video_table.index_directory, progress)
        # Another thread or process may have added it during the probe.
        if (video := find_video_by_fingerprint(context, source.fingerprint)) is None:
            return None, source
    source = replace(video.source, path=path)
    if _get_source_error(context, source):
        raise VideoError(
            f"{path.name} is {video.name} with small changes, and a project cannot hold both. "
            "Put the original back, or remove that video first."
        )
    return None if _get_source_error(context, video.source) else video, source


def store_source(
    context: ProjectContext, name: str, source: VideoSource, operation_id: int | None = None
) -> Video:
    """Move `source` from a temporary directory into the project's uploads, and register it."""
    stored_path = context.directory / make_upload_path(source.path.name)
    stored_path.parent.mkdir(parents=True)
    shutil.move(source.path, stored_path)
    try:
        return _register_source(context, name, replace(source, path=stored_path), operation_id)
    except AnnotatorError:
        shutil.move(stored_path, source.path)
        stored_path.parent.rmdir()
        raise


def readd_video(
    context: ProjectContext, video: Video, name: str, operation_id: int | None = None
) -> Video:
    """Return `video`, whose content has been added again, after restoring it if it is withdrawn."""
    with context.database.write() as connection:
        name = _sanitize_display_name(name)
        return context.video_table.readd_video(connection, video.id, name, operation_id)


def copy_source_files(files: Sequence[Path], directory: Path, name: str) -> Path:
    """Return the copy of a single file, or a directory whose names sort in the order of `files`.

    They are never linked: saving an image in place would change the project's video.
    """
    file_names = [sanitize_file_name(file.name) for file in files]
    is_sequence = len(files) > 1
    if is_sequence:
        directory /= sanitize_file_name(name)
        directory.mkdir()
        if file_names != sorted(set(file_names), key=natural_sort_key):
            file_names = [f"{index:06}-{file_name}" for index, file_name in enumerate(file_names)]
    for file, file_name in zip(files, file_names, strict=True):
        with translate_os_errors(file):
            shutil.copyfile(file, directory / file_name)
    if not is_sequence:
        return directory / file_names[0]
    if len(list_source_files(directory)) < len(files):
        raise VideoError("Some of its frames are not images of a kind that can be read.")
    return directory


def remove_video(context: ProjectContext, video: Video) -> None:
    """Remove `video` with its labels, history and index, and its file if it is an upload."""
    video = context.resolve_video(video)
    with context.database.write() as connection:
        context.video_table.remove_videos(connection, [video.id])
    _delete_video_files(context, video)


def remove_unedited_videos(context: ProjectContext, videos: Sequence[Video]) -> None:
    """Remove those of `videos` that have no operation in their history and no comment."""
    with context.database.write() as connection:
        edited_ids = find_edited_video_ids(connection, [video.id for video in videos])
        unedited_videos = [video for video in videos if video.id not in edited_ids]
        context.video_table.remove_videos(connection, [video.id for video in unedited_videos])
    for video in unedited_videos:
        _delete_video_files(context, video)


def delete_removed_uploads(context: ProjectContext) -> None:
    """Delete the uploads that another process still had open when their videos were removed."""
    delete_marked_directories(context.directory / UPLOADS_DIRECTORY)


def remove_unreachable_videos(context: ProjectContext) -> None:
    """Remove the videos of imports that were killed, or undone and can no longer be redone."""
    cutoff_time = time.time() - PENDING_TIMEOUT_SECONDS
    with context.database.write() as connection:
        if videos := context.video_table.list_unreachable_videos(connection, cutoff_time):
            context.video_table.remove_videos(connection, [video.id for video in videos])
    for video in videos:
        _delete_video_files(context, video)


def delete_index_files(context: ProjectContext, source: VideoSource) -> None:
    """Delete the frame index, checksum, thumbnail and proxy frames of `source`."""
    _delete_pixel_caches(source)
    for path in context.video_table.index_directory.glob(f"{source.fingerprint}.*"):
        path.unlink(missing_ok=True)


def get_video_error(context: ProjectContext, video: Video) -> str | None:
    """Return an error message if the file of `video` is missing or has changed."""
    return _get_source_error(context, context.resolve_video(video).source)


def set_intensity_window(context: ProjectContext, video: Video, low: float, high: float) -> Video:
    """Store the window from `low` to `high` for `video`, which must have a high bit depth."""
    video, window = context.resolve_video(video), validate_window(low, high)
    source = video.source if video.intensity_window else probe_rendering(video.source)
    if source.rendering.window is None:
        raise AnnotatorError(
            f"{video.name} has no intensity window: only high bit depth and floating-point images "
            "and high bit depth grey video have one."
        )
    return _store_rendering(context, video, replace(source, rendering=Rendering(window=window)))


def reset_rendering(context: ProjectContext, video: Video) -> Video:
    """Give `video` the rendering that it would get if it were added now."""
    video = context.resolve_video(video)
    return _store_rendering(context, video, probe_rendering(video.source))


def relink_video(context: ProjectContext, video: Video, path: Path, *, move: bool) -> Video:
    """Point `video` at `path`, which must have its content. `move` stores it in the project."""
    video = context.resolve_video(video)
    source = replace(video.source, path=path)
    if compute_fingerprint(path) != source.fingerprint or _get_source_error(context, source):
        raise VideoError(
            f"{path} is not the video that was added as {video.name}, so the labels might "
            "not fit it. Add it as a new video."
        )
    return (store_source if move else _register_source)(context, video.name, source)


def relink_moved_videos(context: ProjectContext, path: Path, progress: Progress) -> list[Video]:
    """Relink the missing or changed videos that are at `path`, or under it by their names."""
    if not os.path.lexists(path):
        raise AnnotatorError(f"There is no file or directory {path}.")
    missing_videos = {
        video.source.fingerprint: video
        for video in list_videos(context)
        if _get_source_error(context, video.source)
    }
    names = {
        name for video in missing_videos.values() for name in (video.name, video.source.path.name)
    }
    relinked_videos = []
    for candidate in chain([path], _iter_paths_named(path, names, progress)):
        with suppress(VideoError):
            if video := missing_videos.get(compute_fingerprint(candidate)):
                relinked_videos.append(relink_video(context, video, candidate, move=False))
                del missing_videos[video.source.fingerprint]
        if not missing_videos:
            break
    return relinked_videos


@contextmanager
def use_temporary_directory(context: ProjectContext) -> Iterator[Path]:
    """Yield a new directory on the project's file system, and delete it afterwards."""
    directory = create_temporary_directory(context.directory / TEMPORARY_DIRECTORY)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def check_upload_size(byte_count: int) -> None:
    """Raise VideoError if an upload of `byte_count` bytes exceeds `MAX_UPLOAD_BYTES`."""
    if byte_count > MAX_UPLOAD_BYTES:
        raise VideoError(
            f"The upload is past the limit of {MAX_UPLOAD_BYTES / 2**30:g} GiB. "
            "Add the file with `annotator add` instead."
        )


def make_upload_path(file_name: str) -> Path:
    """Return a new, unique path for an upload, relative to the project's directory."""
    return Path(UPLOADS_DIRECTORY, uuid.uuid4().hex[:_UPLOAD_ID_LENGTH], file_name)


def sanitize_file_name(name: str) -> str:
    """Return a safe file name. Truncation keeps the suffix, which tells images from videos."""
    encoded_name = re.sub(r"[^\w.() -]", "_", name).encode()[-_MAX_FILE_NAME_BYTES:]
    safe_name = encoded_name.decode(errors="ignore").strip(". ") or "video"
    return f"_{safe_name}" if ntpath.isreserved(safe_name) else safe_name  # such as aux.mp4


def _sanitize_display_name(name: str) -> str:
    printable_name = "".join(character if character.isprintable() else " " for character in name)
    return printable_name[:_MAX_DISPLAY_NAME_LENGTH].strip() or "video"


def _get_source_error(context: ProjectContext, source: VideoSource) -> str | None:
    try:
        verify_source(source, context.progress)
    except VideoError as error:
        return str(error)
    return None


def _store_path(context: ProjectContext, name: str, path: Path) -> Video:
    """Move a temporary file or directory into the project, unless that has its content."""
    existing_video, source = inspect_source(context, path, context.progress)
    if existing_video:
        return readd_video(context, existing_video, name)
    return store_source(context, name, source)


def _register_source(
    context: ProjectContext, name: str, source: VideoSource, operation_id: int | None = None
) -> Video:
    """Add a video, or point the video with the same fingerprint at `source`, labels intact."""
    video_table, name = context.video_table, _sanitize_display_name(name)
    with context.database.write() as connection:
        if existing_video := video_table.find_by_fingerprint(connection, source.fingerprint):
            video_table.update_path(connection, existing_video.id, source.path)
            video = video_table.readd_video(connection, existing_video.id, name, operation_id)
        else:
            video = video_table.add_video(connection, name, source, operation_id)
        operations.log_change(connection, video.id)
    return video


def _store_rendering(context: ProjectContext, video: Video, source: VideoSource) -> Video:
    """Every cache is keyed by the rendering, so the old entries are deleted only to free space."""
    with context.database.write() as connection:
        updated_video = context.video_table.update_rendering(connection, video.id, source)
        operations.log_change(connection, video.id)
    if source.rendering != video.source.rendering:
        context.reader_pool.close_readers(source.fingerprint)
        _delete_pixel_caches(source)
    return updated_video


def _delete_pixel_caches(source: VideoSource) -> None:
    """Delete the proxy frames and thumbnails of every rendering of `source`."""
    for directory in source.index_directory.glob(f"{source.fingerprint}*{PROXY_DIRECTORY_SUFFIX}"):
        remove_proxy_directory(directory)
    for path in source.index_directory.glob(f"{source.fingerprint}*.jpg"):
        path.unlink(missing_ok=True)


def _delete_video_files(context: ProjectContext, video: Video) -> None:
    context.reader_pool.close_readers(video.source.fingerprint)
    # Only a directory that `store_source` created: the user may keep own files in the project.
    directory = video.source.path.parent
    is_upload_id = re.fullmatch(f"[0-9a-f]{{{_UPLOAD_ID_LENGTH}}}", directory.name)
    if is_upload_id and directory.parent == context.directory / UPLOADS_DIRECTORY:
        delete_or_mark_directory(directory)
    delete_index_files(context, video.source)


def _iter_paths_named(root: Path, names: set[str], progress: Progress) -> Iterator[Path]:
    for directory, directory_names, file_names in os.walk(root):
        progress(f"Searching {root.name or root}", None)
        for name in names.intersection(directory_names + file_names):
            yield Path(directory, name)


def _write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        for chunk in chunks:
            check_upload_size(file.tell() + len(chunk))
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
