"""Operations, which are the units of undo, and the change log that pages follow."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import sqlalchemy as sa

from ..errors import ConflictError
from .frame_bins import get_frame_bin
from .schema import (
    ZERO,
    AnyRow,
    AnySelect,
    change_table,
    job_table,
    operation_table,
    operation_track_table,
    operation_video_table,
    overlaps_frames,
    segment_table,
    shape_table,
    track_table,
    track_version_table,
)

# The states of an operation.
PENDING = "pending"  # Still being written, in batches.
ACTIVE = "active"
UNDONE = "undone"
DISCARDED = "discarded"  # Undone and then followed by a new operation, so it cannot be redone.
ABANDONED = "abandoned"  # Pending for so long that its shapes have been garbage-collected.

IS_ACTIVE = operation_table.c.state == ACTIVE

# An INSERT or UPDATE reserves its table's column names, so these parameters have other names.
OPERATION_ID_PARAM = sa.bindparam("target_id", type_=sa.Integer)
AUTHOR_PARAM = sa.bindparam("author_name", type_=sa.Text)
_VIDEO_ID_PARAM = sa.bindparam("history_video_id", type_=sa.Integer)


@dataclass(frozen=True, slots=True)
class Operation:
    """One undoable edit. `video_id` is None if the operation is project-wide."""

    id: int
    video_id: int | None
    author: str
    label: str


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryEntry:
    """An operation as the history shows it.

    Attributes:
        id: The operation's id.
        author: The name of its author.
        label: Its description, such as "Correct frame 4".
        created_at: Seconds since the epoch.
        state: "active" or "undone".
    """

    id: int
    author: str
    label: str
    created_at: float
    state: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """A change of a track's shapes on `range(start, stop)`, or of other data if it has no track."""

    id: int
    video_id: int
    track_id: int | None
    start: int
    stop: int


# Conditions on operations


def in_video_history(video_ids: Sequence[int] | sa.Select[int]) -> sa.ColumnElement[bool]:
    """Build the condition that an operation is in the history of one of `video_ids`."""
    video_operation, link = operation_table.alias(), operation_video_table
    # With OR instead of UNION ALL, PostgreSQL would scan every operation.
    return operation_table.c.id.in_(
        sa.union_all(
            sa.select(video_operation.c.id).where(video_operation.c.video_id.in_(video_ids)),
            sa.select(link.c.operation_id).where(link.c.video_id.in_(video_ids)),
        )
    )


def shares_history_with_target() -> sa.ColumnElement[bool]:
    """Build the condition that an operation shares a video with the project-wide `target_id`."""
    link = operation_video_table.alias()
    return in_video_history(
        sa.select(link.c.video_id).where(link.c.operation_id == OPERATION_ID_PARAM)
    )


def _select_author_operation_ids(state: str, *, in_video: bool) -> sa.Subquery:
    """Select one author's operations in a video's or the project's history, by index only."""
    operation, link = operation_table.alias(), operation_video_table
    ids = sa.select(operation.c.id).where(
        operation.c.author == AUTHOR_PARAM, operation.c.state == state
    )
    project_wide_ids = ids.where(operation.c.video_id.is_(None))
    if not in_video:
        return project_wide_ids.subquery()
    linked_ids = project_wide_ids.where(
        link.c.operation_id == operation.c.id, link.c.video_id == _VIDEO_ID_PARAM
    )
    return sa.union_all(ids.where(operation.c.video_id == _VIDEO_ID_PARAM), linked_ids).subquery()


# Writing an operation


@cache
def _insert_operation() -> sa.Insert:
    return operation_table.insert().returning(operation_table.c.id)


def begin_operation(
    connection: sa.Connection, video_id: int | None, author: str, label: str
) -> Operation:
    """Create a pending operation, whose rows have no effect until `activate_operation`."""
    values = {
        "video_id": video_id,
        "author": author,
        "label": label,
        "state": PENDING,
        "created_at": time.time(),
    }
    operation_id = connection.execute(_insert_operation(), values).scalar_one()
    return Operation(operation_id, video_id, author, label)


@cache
def _insert_operation_tracks() -> sa.Insert:
    """Link an operation to each track for which it wrote shapes, a version or a segment."""
    is_edit, is_not_edit, null = sa.literal(1).label("is_edit"), sa.literal(0), sa.null()
    writes = sa.union_all(
        sa.select(change_table.c.track_id, is_edit, *change_table.c["start", "stop"]).where(
            change_table.c.operation_id == OPERATION_ID_PARAM
        ),
        sa.select(track_version_table.c.track_id, is_edit, null, null).where(
            track_version_table.c.operation_id == OPERATION_ID_PARAM
        ),
        sa.select(segment_table.c.track_id, is_not_edit, null, null)
        .join(job_table)
        .where(job_table.c.operation_id == OPERATION_ID_PARAM),
    ).subquery()
    links = sa.select(
        writes.c.track_id,
        OPERATION_ID_PARAM,
        sa.func.max(writes.c.is_edit) == 1,
        sa.func.min(writes.c.start),
        sa.func.max(writes.c.stop),
    ).group_by(writes.c.track_id)
    return operation_track_table.insert().from_select(operation_track_table.c.keys(), links)


@cache
def _discard_undone_operations(*, in_video: bool) -> sa.Update:
    """Clear the author's redo stack in every history to which the new operation belongs."""
    operation = operation_table
    in_same_history = (
        operation.c.id.in_(_select_author_operation_ids(UNDONE, in_video=True).select())
        if in_video
        else shares_history_with_target() | operation.c.video_id.is_(None)
    )
    return (
        operation.update()
        .where(operation.c.author == AUTHOR_PARAM, operation.c.state == UNDONE, in_same_history)
        .values(state=DISCARDED)
    )


def activate_operation(
    connection: sa.Connection, operation: Operation, video_ids: Iterable[int] = ()
) -> None:
    """Put a fully written `operation` into effect.

    For a project-wide operation, `video_ids` are the videos that it affects.
    """
    links = [{"operation_id": operation.id, "video_id": video_id} for video_id in set(video_ids)]
    if links:
        connection.execute(operation_video_table.insert(), links)
    connection.execute(_insert_operation_tracks(), {"target_id": operation.id})
    in_video = operation.video_id is not None
    history = {"history_video_id": operation.video_id} if in_video else {"target_id": operation.id}
    connection.execute(
        _discard_undone_operations(in_video=in_video), {"author_name": operation.author, **history}
    )
    _set_state(connection, operation, ACTIVE)


@cache
def _update_operation() -> sa.Update:
    return operation_table.update().where(
        operation_table.c.id == OPERATION_ID_PARAM, operation_table.c.state != ABANDONED
    )


@contextmanager
def preactivate_operation(connection: sa.Connection, operation: Operation) -> Iterator[None]:
    """Make the rows of `operation` visible inside the block, and activate it on exit.

    This is for final writes that depend on what the operation has already written.
    """
    connection.execute(_update_operation(), {"target_id": operation.id, "state": ACTIVE})
    yield
    activate_operation(connection, operation)


@cache
def _insert_state_changes() -> sa.Insert:
    """Log an operation's frame ranges again, its track versions, and a change for its video."""
    return change_table.insert().from_select(
        ["video_id", "track_id", "start", "stop"],
        sa.union_all(
            _select_changed_ranges().where(change_table.c.operation_id == OPERATION_ID_PARAM),
            sa.select(*track_table.c["video_id", "id"], ZERO, ZERO)
            .join(track_version_table)
            .where(track_version_table.c.operation_id == OPERATION_ID_PARAM),
            sa.select(operation_table.c.video_id, sa.null(), ZERO, ZERO).where(
                operation_table.c.id == OPERATION_ID_PARAM
            ),
        ),
    )


@cache
def _update_state_and_switch_time() -> sa.Update:
    return _update_operation().values(switched_at=select_last_change_id().scalar_subquery())


def _set_state(connection: sa.Connection, operation: Operation, state: str) -> None:
    params = {"target_id": operation.id}
    connection.execute(_insert_state_changes(), params)
    if not connection.execute(_update_state_and_switch_time(), {**params, "state": state}).rowcount:
        raise ConflictError(
            f'"{operation.label}" took more than a day, and was given up. Try again.'
        )


# Undo and redo


def find_operation_to_undo(
    connection: sa.Connection, video_id: int | None, author: str
) -> Operation | None:
    """Return the newest active operation of `author` in a video, or project-wide for None."""
    return _find_next_operation(connection, video_id, author, ACTIVE)


def find_operation_to_redo(
    connection: sa.Connection, video_id: int | None, author: str
) -> Operation | None:
    """Return the oldest undone operation of `author` in a video, or project-wide for None."""
    return _find_next_operation(connection, video_id, author, UNDONE)


def select_operations() -> AnySelect:
    """Select the fields of `Operation`, in order."""
    return sa.select(*operation_table.c["id", "video_id", "author", "label"])


@cache
def _select_next_operation(state: str, *, in_video: bool) -> AnySelect:
    # Without "+ 0", PostgreSQL would scan the primary key in order until it found a match.
    ids = _select_author_operation_ids(state, in_video=in_video).c.id + ZERO
    next_id = sa.select(sa.func.max(ids) if state == ACTIVE else sa.func.min(ids))
    return select_operations().where(operation_table.c.id == next_id.scalar_subquery())


def _find_next_operation(
    connection: sa.Connection, video_id: int | None, author: str, state: str
) -> Operation | None:
    query = _select_next_operation(state, in_video=video_id is not None)
    row = connection.execute(query, {"author_name": author, "history_video_id": video_id}).first()
    return Operation(*row) if row else None


@cache
def _advance_linked_track_revisions() -> sa.Update:
    track_ids = sa.select(operation_track_table.c.track_id).where(
        operation_track_table.c.operation_id == OPERATION_ID_PARAM
    )
    return (
        track_table.update()
        .where(track_table.c.id.in_(track_ids))
        .values(revision=track_table.c.revision + 1)
    )


@cache
def _update_superseded_segments(*, resume: bool) -> sa.Update:
    finished = segment_table.c.position == segment_table.c.stop if resume else True
    return (
        segment_table.update()
        .where(segment_table.c.superseded_by == OPERATION_ID_PARAM)
        .values(finished=finished)
    )


def switch_operation_state(connection: sa.Connection, operation: Operation, state: str) -> None:
    """Undo (`state` is `UNDONE`) or redo (`ACTIVE`) `operation`, without rewriting any shape."""
    params = {"target_id": operation.id}
    connection.execute(_advance_linked_track_revisions(), params)
    connection.execute(_update_superseded_segments(resume=state == UNDONE), params)
    _set_state(connection, operation, state)


def list_video_ids_with_shapes(connection: sa.Connection, operation: Operation) -> Sequence[int]:
    """Return the ids of the videos in which `operation` wrote shapes."""
    link = operation_track_table
    query = (
        sa.select(track_table.c.video_id)
        .join(link)
        .where(link.c.operation_id == operation.id, link.c.start.is_not(None))
        .distinct()
    )
    return connection.scalars(query).all()


# History


@cache
def _select_history_entries() -> AnySelect:
    return sa.select(
        *operation_table.c["id", "author", "label", "created_at"],
        sa.case((IS_ACTIVE, ACTIVE), else_=UNDONE).label("state"),
    ).order_by(operation_table.c.id.desc())


def list_video_history(connection: sa.Connection, video_id: int, limit: int) -> list[HistoryEntry]:
    """Return up to `limit` operations of a video by all authors, newest first."""
    query = _select_history_entries().where(
        in_video_history([video_id]), operation_table.c.state.not_in([PENDING, ABANDONED])
    )
    return [_build_history_entry(row) for row in connection.execute(query.limit(limit))]


@cache
def _select_shape_operation() -> AnySelect:
    frame = sa.bindparam("frame", type_=sa.Integer)
    writers = sa.select(shape_table.c.operation_id).where(
        shape_table.c.track_id == sa.bindparam("track_id")
    )
    writer_ids = sa.union_all(
        writers.where(shape_table.c.frame == frame),
        writers.where(overlaps_frames(shape_table, frame, frame)),
    )
    return _select_history_entries().where(operation_table.c.id.in_(writer_ids), IS_ACTIVE).limit(1)


def find_shape_operation(
    connection: sa.Connection, track_id: int, frame: int
) -> HistoryEntry | None:
    """Return the newest active operation that wrote or erased the track's shape on `frame`."""
    params = {"track_id": track_id, "frame": frame}
    row = connection.execute(_select_shape_operation(), params).first()
    return _build_history_entry(row) if row else None


def _build_history_entry(row: AnyRow) -> HistoryEntry:
    return HistoryEntry(
        id=row.id, author=row.author, label=row.label, created_at=row.created_at, state=row.state
    )


# The change log


@cache
def _insert_change() -> sa.Insert:
    return change_table.insert().inline()


def log_change(
    connection: sa.Connection,
    video_id: int | None,
    track_id: int | None = None,
    frames: range = range(0),
) -> None:
    """Append to the change log. A `video_id` of None is a project-wide change."""
    values = {
        "video_id": video_id,
        "track_id": track_id,
        "start": frames.start,
        "stop": frames.stop,
    }
    connection.execute(_insert_change(), values)


@cache
def _insert_shape_change() -> sa.Insert:
    video_id = sa.select(track_table.c.video_id).where(
        track_table.c.id == sa.bindparam("changed_track_id")
    )
    return _insert_change().values(video_id=video_id.scalar_subquery())


def log_shape_changes(
    connection: sa.Connection,
    operation: Operation,
    frames_by_track_id: Mapping[int, range],
    *,
    is_blank: bool,
) -> None:
    """Log the frames that `operation` wrote, which indexes them and lets undo log them again."""
    rows = [
        {
            "changed_track_id": track_id,
            "track_id": track_id,
            "start": frames.start,
            "stop": frames.stop,
            "operation_id": operation.id,
            "frame_bin": get_frame_bin(frames),
            "is_blank": is_blank,
        }
        for track_id, frames in frames_by_track_id.items()
    ]
    connection.execute(_insert_shape_change(), rows)


def get_written_frames(connection: sa.Connection, operation_id: int, track_id: int) -> range:
    """Return the smallest range that covers the shapes that an operation wrote for a track."""
    query = sa.select(sa.func.min(change_table.c.start), sa.func.max(change_table.c.stop)).where(
        change_table.c.operation_id == operation_id, change_table.c.track_id == track_id
    )
    start, stop = connection.execute(query).one()
    return range(start or 0, stop or 0)


@cache
def select_last_change_id() -> AnySelect:
    """Select the id of the newest change, which is NULL if the log is empty."""
    return sa.select(sa.func.max(change_table.c.id))


def get_last_change_id(connection: sa.Connection) -> int:
    """Return the id of the newest change, or 0 if the log is empty."""
    return connection.scalar(select_last_change_id()) or 0


def _select_changed_ranges() -> AnySelect:
    """Select, for each track, the smallest frame range that covers its changes."""
    return sa.select(
        *change_table.c["video_id", "track_id"],
        sa.func.min(change_table.c.start),
        sa.func.max(change_table.c.stop),
    ).group_by(*change_table.c["video_id", "track_id"])


@cache
def _select_changes_after() -> AnySelect:
    return (
        _select_changed_ranges()
        .add_columns(sa.func.max(change_table.c.id))
        .where(
            change_table.c.id > sa.bindparam("change_id"),
            change_table.c.video_id == sa.bindparam("video_id"),
            change_table.c.start < change_table.c.stop,
        )
    )


def list_changes_after(connection: sa.Connection, change_id: int, video_id: int) -> list[Change]:
    """Return one merged change for each track whose shapes changed after `change_id`."""
    rows = connection.execute(
        _select_changes_after(), {"change_id": change_id, "video_id": video_id}
    )
    return [
        Change(id=last_id, video_id=video_id, track_id=track_id, start=start, stop=stop)
        for _, track_id, start, stop, last_id in rows
    ]


@cache
def _select_updated_track_ids() -> sa.Select[int]:
    return sa.select(change_table.c.track_id).where(
        change_table.c.id > sa.bindparam("change_id"),
        change_table.c.video_id == sa.bindparam("video_id"),
        change_table.c.track_id.is_not(None),
        change_table.c.start == change_table.c.stop,
    )


def find_updated_track_ids(connection: sa.Connection, change_id: int, video_id: int) -> set[int]:
    """Return the video's tracks that were added, updated or deleted after `change_id`."""
    params = {"change_id": change_id, "video_id": video_id}
    return set(connection.scalars(_select_updated_track_ids(), params))


@cache
def _select_changed_videos() -> AnySelect:
    return (
        sa.select(change_table.c.video_id, sa.func.max(change_table.c.id))
        .where(change_table.c.id > sa.bindparam("change_id"))
        .group_by(change_table.c.video_id)
    )


def find_changed_videos(connection: sa.Connection, change_id: int) -> dict[int | None, int]:
    """Map each video that changed after `change_id` to its last change id. None is the project."""
    rows = connection.execute(_select_changed_videos(), {"change_id": change_id})
    return {row[0]: row[1] for row in rows}
