"""The videos of a project.

A video that an import added is *withdrawn* while it has no active operation, comment or assignment:
before the import completes, and after it is undone. It is then not listed, but keeps its row and
its files for redo.
"""

from collections.abc import Callable, Collection
from functools import cache
from itertools import count
from pathlib import Path

import sqlalchemy as sa

from ..errors import NotFoundError
from ..records import Video
from ..video.rendering import IntensityWindow, Rendering
from ..video.source import FrameReader, VideoSource
from .operations import IS_ACTIVE, PENDING, UNDONE, log_change
from .schema import (
    AnyRow,
    AnySelect,
    assignment_table,
    change_table,
    comment_table,
    completion_table,
    is_in,
    job_table,
    operation_table,
    operation_track_table,
    operation_video_table,
    segment_table,
    shape_table,
    timeline_cache_table,
    track_table,
    track_version_table,
    video_table,
    video_totals_table,
)

# The tables that refer to a track or to a video, in an order in which their rows can be deleted.
_TABLES_WITH_TRACK_ID = (
    shape_table,
    segment_table,
    track_version_table,
    timeline_cache_table,
    operation_track_table,
)
_TABLES_WITH_VIDEO_ID = (
    change_table,
    completion_table,
    video_totals_table,
    operation_video_table,
    track_table,
    operation_table,
)


def _has_operation(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Build the condition that a video's history has an operation that meets `condition`."""
    link, video_id = operation_video_table, video_table.c.id
    is_linked = (link.c.video_id == video_id) & (link.c.operation_id == operation_table.c.id)
    return sa.exists().where(is_linked, condition) | sa.exists().where(
        operation_table.c.video_id == video_id, condition
    )


_IS_LISTED = sa.or_(
    video_table.c.operation_id.is_(None),
    _has_operation(IS_ACTIVE),
    sa.exists().where(comment_table.c.video_id == video_table.c.id),
    sa.exists().where(assignment_table.c.video_id == video_table.c.id),
)


@cache
def _select_video() -> AnySelect:
    return video_table.select().where(video_table.c.id == sa.bindparam("video_id"))


class VideoTable:
    """Reads and writes `Video` records.

    Paths inside the project directory are stored relative to it, so the directory can be moved.
    """

    def __init__(
        self, project_directory: Path, get_reader: Callable[[VideoSource], FrameReader]
    ) -> None:
        """Resolve paths against `project_directory`, and give `get_reader` to each record."""
        self.index_directory = project_directory / "indexes"
        self._project_directory = project_directory
        self._get_reader = get_reader

    def get_video(self, connection: sa.Connection, video_id: int) -> Video:
        """Return a video, or raise NotFoundError."""
        row = connection.execute(_select_video(), {"video_id": video_id}).first()
        if row is None:
            raise make_video_not_found_error(video_id)
        return self._build_video(row)

    def list_videos(
        self, connection: sa.Connection, *, include_withdrawn: bool = False
    ) -> list[Video]:
        """Return the videos, ordered by id."""
        query = video_table.select().order_by(video_table.c.id)
        rows = connection.execute(query if include_withdrawn else query.where(_IS_LISTED))
        return [self._build_video(row) for row in rows]

    def list_unreachable_videos(self, connection: sa.Connection, cutoff_time: float) -> list[Video]:
        """Return the withdrawn videos that neither a redo nor a running import can bring back.

        An import that began before `cutoff_time` and is still pending has been killed.
        """
        is_being_imported = sa.exists().where(
            operation_table.c.id == video_table.c.operation_id,
            operation_table.c.state == PENDING,
            operation_table.c.created_at >= cutoff_time,
        )
        can_be_redone = _has_operation(operation_table.c.state == UNDONE)
        query = video_table.select().where(~_IS_LISTED, ~is_being_imported, ~can_be_redone)
        return [self._build_video(row) for row in connection.execute(query)]

    def find_by_fingerprint(self, connection: sa.Connection, fingerprint: str) -> Video | None:
        """Return the video whose content has `fingerprint`, even if it is withdrawn."""
        query = video_table.select().where(video_table.c.fingerprint == fingerprint)
        row = connection.execute(query).first()
        return self._build_video(row) if row else None

    def add_video(
        self,
        connection: sa.Connection,
        name: str,
        source: VideoSource,
        operation_id: int | None = None,
    ) -> Video:
        """Insert a video, for the import `operation_id` if one is given.

        If `name` is in use, a suffix such as " (2)" is appended.
        """
        values = {
            "name": _reserve_name(connection, name),
            "path": self._encode_path(source.path),
            "fingerprint": source.fingerprint,
            "frame_count": source.frame_count,
            "width": source.width,
            "height": source.height,
            "fps": source.fps,
            "pixel_aspect": source.pixel_aspect,
            "operation_id": operation_id,
            **_encode_rendering(source),
        }
        statement = video_table.insert().returning(video_table.c.id)
        return self.get_video(connection, connection.execute(statement, values).scalar_one())

    def readd_video(
        self, connection: sa.Connection, video_id: int, name: str, operation_id: int | None
    ) -> Video:
        """Record that a stored video has been added again, by the import `operation_id` or by hand.

        A withdrawn video takes `name`. One that is added by hand is never withdrawn afterwards.
        """
        is_target = video_table.c.id == video_id
        query = sa.select(video_table.c.name).where(is_target, ~_IS_LISTED)
        withdrawn_name, statement = connection.scalar(query), video_table.update().where(is_target)
        if withdrawn_name not in (None, name):
            connection.execute(statement.values(name=_reserve_name(connection, name)))
        if withdrawn_name or operation_id is None:
            connection.execute(statement.values(operation_id=operation_id))
        if withdrawn_name:
            log_change(connection, video_id)
        return self.get_video(connection, video_id)

    def update_path(self, connection: sa.Connection, video_id: int, path: Path) -> Video:
        """Point a video at `path`, and return the updated record."""
        statement = video_table.update().where(video_table.c.id == video_id)
        connection.execute(statement.values(path=self._encode_path(path)))
        return self.get_video(connection, video_id)

    def update_rendering(
        self, connection: sa.Connection, video_id: int, source: VideoSource
    ) -> Video:
        """Give a video the rendering of `source`, and return the updated record."""
        statement = video_table.update().where(video_table.c.id == video_id)
        connection.execute(statement.values(_encode_rendering(source)))
        return self.get_video(connection, video_id)

    def remove_videos(self, connection: sa.Connection, video_ids: Collection[int]) -> None:
        """Delete videos with all their annotations, jobs and history."""
        track_ids = select_track_ids(video_ids)
        operation_ids = sa.select(operation_table.c.id).where(
            is_in(operation_table.c.video_id, video_ids)
        )
        for table in _TABLES_WITH_TRACK_ID:
            connection.execute(table.delete().where(table.c.track_id.in_(track_ids)))
        connection.execute(job_table.delete().where(job_table.c.operation_id.in_(operation_ids)))
        for table in _TABLES_WITH_VIDEO_ID:
            connection.execute(table.delete().where(is_in(table.c.video_id, video_ids)))
        connection.execute(video_table.delete().where(is_in(video_table.c.id, video_ids)))
        log_change(connection, None)

    def _encode_path(self, path: Path) -> str:
        if path.is_relative_to(self._project_directory):
            return path.relative_to(self._project_directory).as_posix()
        return str(path)

    def _build_video(self, row: AnyRow) -> Video:
        has_window = row.window_low is not None
        window = IntensityWindow(row.window_low, row.window_high) if has_window else None
        source = VideoSource(
            path=self._project_directory / row.path,
            index_directory=self.index_directory,
            fingerprint=row.fingerprint,
            frame_count=row.frame_count,
            width=row.width,
            height=row.height,
            fps=row.fps,
            pixel_aspect=row.pixel_aspect,
            decord_exact=row.decord_exact,
            rendering=Rendering(window=window, is_color_managed=row.color_managed),
        )
        return Video(row.id, row.name, source, self._get_reader)


def make_video_not_found_error(video_id: int) -> NotFoundError:
    """Create the error for a `video_id` that does not exist."""
    return NotFoundError(f"There is no video {video_id} in this project.")


def select_track_ids(video_ids: Collection[int]) -> sa.Select[int]:
    """Select the ids of all tracks of `video_ids`, including deleted and undone ones."""
    return sa.select(track_table.c.id).where(is_in(track_table.c.video_id, video_ids))


def find_edited_video_ids(connection: sa.Connection, video_ids: Collection[int]) -> set[int]:
    """Return those of `video_ids` that have an operation in their history, or a comment."""
    queries = (
        sa.select(table.c.video_id).where(is_in(table.c.video_id, video_ids))
        for table in (operation_table, operation_video_table, comment_table)
    )
    return set(connection.scalars(sa.union(*queries)))


def _encode_rendering(source: VideoSource) -> dict[str, float | None]:
    """Return the columns of the rendering, including `decord_exact`, which depends on it."""
    window_low, window_high = source.rendering.window or (None, None)
    return {
        "decord_exact": source.decord_exact,
        "color_managed": source.rendering.is_color_managed,
        "window_low": window_low,
        "window_high": window_high,
    }


def _reserve_name(connection: sa.Connection, name: str) -> str:
    """Return a free name: `name` itself, unless a listed video has it."""
    if (unique_name := _make_unique_name(connection, name)) == name:
        return name
    statement = video_table.update().where(video_table.c.name == name, ~_IS_LISTED)
    return name if connection.execute(statement.values(name=unique_name)).rowcount else unique_name


def _make_unique_name(connection: sa.Connection, name: str) -> str:
    # The exact lookup uses an index, whereas the prefix search reads every name.
    if not connection.scalar(sa.select(video_table.c.id).where(video_table.c.name == name)):
        return name
    has_prefix = video_table.c.name.startswith(name, autoescape=True)
    used_names = set(connection.scalars(sa.select(video_table.c.name).where(has_prefix)))
    candidates = (f"{name} ({suffix})" for suffix in count(2))
    return next(candidate for candidate in candidates if candidate not in used_names)
