"""Undo, redo, the history of operations and the change log."""

from annotator.context import ProjectContext
from annotator.storage.db import conflicts, operations
from annotator.storage.db.operations import Change, HistoryEntry
from annotator.storage.errors import AnnotatorError
from annotator.storage.records import Track, Video
from annotator.team.permissions import check_video_editable
from annotator.validation import validate_frame

MAX_HISTORY_LIMIT = 100_000


def undo_operation(context: ProjectContext, video: Video | None) -> str | None:
    """Undo the author's last operation in `video` or on the project, and return its label."""
    return _switch_operation(context, video, undo=True)


def redo_operation(context: ProjectContext, video: Video | None) -> str | None:
    """Redo the author's last undone operation in `video` or on the project; return its label."""
    return _switch_operation(context, video, undo=False)


def get_undo_redo_labels(
    context: ProjectContext, video: Video | None
) -> tuple[str | None, str | None]:
    """Return the labels of the operations that undo and redo would switch next."""
    video_id = context.resolve_video_id(video)
    with context.database.read() as connection:
        to_undo = operations.find_operation_to_undo(connection, video_id, context.author)
        to_redo = operations.find_operation_to_redo(connection, video_id, context.author)
    return to_undo.label if to_undo else None, to_redo.label if to_redo else None


def list_history(context: ProjectContext, video: Video, limit: int) -> list[HistoryEntry]:
    """Return the last `limit` operations of all authors in `video`, newest first."""
    if not 0 <= limit <= MAX_HISTORY_LIMIT:
        raise AnnotatorError(f"limit must be from 0 to {MAX_HISTORY_LIMIT}, got {limit}.")
    video = context.resolve_video(video)
    with context.database.read() as connection:
        return operations.list_video_history(connection, video.id, limit)


def find_last_operation(context: ProjectContext, track: Track, frame: int) -> HistoryEntry | None:
    """Return the edit or tracking job that last changed `track` on `frame`."""
    frame = validate_frame(context.resolve_track_video(track), frame)
    with context.database.read() as connection:
        return operations.find_shape_operation(connection, track.id, frame)


def get_last_change_id(context: ProjectContext) -> int:
    """Return the id of the newest entry in the change log."""
    return context.database.query_autocommit(operations.get_last_change_id)


def get_changed_videos(context: ProjectContext, change_id: int) -> dict[int | None, int]:
    """Return the last change id of each video that changed after `change_id`, by video id.

    The key None stands for a change that affects every video.
    """
    return context.database.query_autocommit(operations.find_changed_videos, change_id)


def list_changes_after(context: ProjectContext, change_id: int, video: Video) -> list[Change]:
    """Return the frame ranges of `video` whose shapes changed after `change_id`."""
    video = context.resolve_video(video)
    with context.database.read() as connection:
        return operations.list_changes_after(connection, change_id, video.id)


def find_updated_track_ids(context: ProjectContext, change_id: int, video: Video) -> set[int]:
    """Return the tracks of `video` that were added, updated or deleted after `change_id`."""
    video = context.resolve_video(video)
    return context.database.query_autocommit(operations.find_updated_track_ids, change_id, video.id)


def _switch_operation(context: ProjectContext, video: Video | None, *, undo: bool) -> str | None:
    video_id = context.resolve_video_id(video)
    find_next = operations.find_operation_to_undo if undo else operations.find_operation_to_redo
    with context.database.write() as connection:
        operation = find_next(connection, video_id, context.author)
        if operation is None:
            return None
        if operation.video_id is None:
            # An import has written to videos that may have become read-only since.
            for imported_id in operations.list_video_ids_with_shapes(connection, operation):
                check_video_editable(connection, imported_id, context.author)
        elif context.is_bound:
            check_video_editable(connection, operation.video_id, context.author)
        conflicts.check_undo_conflicts(connection, operation, undo=undo)
        new_state = operations.UNDONE if undo else operations.ACTIVE
        operations.switch_operation_state(connection, operation, new_state)
    return operation.label
