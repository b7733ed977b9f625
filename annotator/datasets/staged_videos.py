"""The videos that an imported dataset holds. They stay in the project only if it succeeds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from annotator import videos
from annotator.context import ProjectContext
from annotator.storage.db.operations import Operation
from annotator.storage.errors import AnnotatorError, VideoError
from annotator.storage.formats.common.track_builder import SequenceInfo
from annotator.storage.records import Video
from annotator.storage.video import Progress, open_reader
from annotator.storage.video.source import is_image_source, list_source_files

_STAGED_VIDEO_ID = 0  # of a video that is not in the database yet
_MAX_FPS = 1000


class StagedVideos:
    """Copies of a dataset's videos in a temporary directory, to commit or roll back."""

    def __init__(self, context: ProjectContext, directory: Path, progress: Progress) -> None:
        self.directory = directory
        self._context = context
        self._progress = progress
        self._directory_numbers = count(1)
        self._staged_videos: list[Video] = []
        self._added_videos: list[Video] = []
        self._names_by_stored_id: dict[int, str] = {}  # of the videos that the project has already

    def stage_video(self, sequence: SequenceInfo, content: Path | Sequence[Path]) -> Video:
        """Copy a video file or its frames, or return the project's video with that content.

        The project needs its own copy, because a dataset's directory is often replaced or deleted.
        """
        name, fps = sequence.name, sequence.fps
        directory = self.directory / str(next(self._directory_numbers))
        directory.mkdir()
        files = list_source_files(content) if isinstance(content, Path) else content
        self._progress("Copying images", None)
        try:
            path = videos.copy_source_files(files, directory, name)
            existing_video, source = videos.inspect_source(self._context, path, self._progress)
        except VideoError as error:
            raise VideoError(f"{files[0].parent}: {error}") from error
        if existing_video:
            self._names_by_stored_id.setdefault(existing_video.id, name)
            return existing_video
        if fps and 0 < fps <= _MAX_FPS and is_image_source(path):
            source = replace(source, fps=fps)
        if sequence.rendering:
            source = replace(source, rendering=sequence.rendering)
        video = Video(_STAGED_VIDEO_ID, name, source, open_reader)
        self._staged_videos.append(video)
        return video

    def commit_video(self, video: Video, operation: Operation) -> Video:
        """Move a staged video into the project and return its record; pass any other through.

        It is listed once `operation` is active.
        """
        if name := self._names_by_stored_id.get(video.id):
            return videos.readd_video(self._context, video, name, operation.id)
        if video.id != _STAGED_VIDEO_ID:
            return video
        is_new = not self._is_in_project(video)
        stored_video = videos.store_source(self._context, video.name, video.source, operation.id)
        if is_new:
            self._added_videos.append(stored_video)
        return stored_video

    def rollback(self) -> None:
        """Remove the committed videos that nobody has edited, and the staged videos' indexes."""
        if self._added_videos:
            videos.remove_unedited_videos(self._context, self._added_videos)
        for video in self._staged_videos:
            if not self._is_in_project(video):
                videos.delete_index_files(self._context, video.source)

    def _is_in_project(self, video: Video) -> bool:
        return videos.find_video_by_fingerprint(self._context, video.source.fingerprint) is not None


@contextmanager
def stage_videos(context: ProjectContext, progress: Progress) -> Iterator[StagedVideos]:
    """Yield an empty `StagedVideos`, and roll it back on any exception."""
    try:
        with videos.use_temporary_directory(context) as directory:
            staged_videos = StagedVideos(context, directory, progress)
            try:
                yield staged_videos
            except BaseException:
                staged_videos.rollback()
                raise
    except OSError as error:
        raise AnnotatorError(f"Cannot store the dataset: {error.strerror}.") from error
