"""Detection of conflicts between authors, in an edit, an undo or a redo.

Versions are layered by operation. Undoing or redoing an operation, the target, must not hide,
orphan or restore what another author has written on top of it.
"""

from functools import cache

import sqlalchemy as sa

from ..errors import ConflictError
from .operations import (
    ACTIVE,
    AUTHOR_PARAM,
    IS_ACTIVE,
    OPERATION_ID_PARAM,
    UNDONE,
    Operation,
    shares_history_with_target,
)
from .schema import (
    AnySelect,
    category_list_table,
    completion_table,
    operation_table,
    operation_track_table,
    overlaps_frames,
    shape_table,
    track_version_table,
    video_table,
)

_Condition = sa.ColumnElement[bool]

_IS_ACTIVE_AFTER_TARGET = (operation_table.c.id > OPERATION_ID_PARAM) & IS_ACTIVE

# The links of the target and of another operation to the same track.
_target_link = operation_track_table.alias("target_link")
_other_link = operation_track_table.alias("other_link")


@cache
def _select_unseen_edit() -> AnySelect:
    return (
        operation_table.select()
        .join(operation_track_table)
        .where(
            operation_track_table.c.track_id == sa.bindparam("track_id"),
            operation_table.c.author != AUTHOR_PARAM,
            operation_table.c.switched_at > sa.bindparam("seen_change_id"),
            operation_track_table.c.is_edit | ~IS_ACTIVE,
        )
        .order_by(operation_table.c.switched_at.desc())
        .limit(1)
    )


def check_track_unchanged(
    connection: sa.Connection, track_id: int, author: str, seen_change_id: int
) -> None:
    """Raise ConflictError if anyone but `author` has edited the track since `seen_change_id`.

    Queueing a job for the track is not an edit, but undoing that operation is.
    """
    params = {"track_id": track_id, "author_name": author, "seen_change_id": seen_change_id}
    if other := connection.execute(_select_unseen_edit(), params).first():
        raise ConflictError(
            f"{other.author} has just changed this object: "
            f"{_format_operation(other.label, other.state)}. Look at it, then try again."
        )


def check_undo_conflicts(connection: sa.Connection, operation: Operation, *, undo: bool) -> None:
    """Raise ConflictError if another operation blocks the undo, or the redo, of `operation`."""
    params = {"target_id": operation.id, "author_name": operation.author}
    action = "undo" if undo else "redo"
    if operation.video_id is None and (
        prerequisite := connection.execute(_select_prerequisite(undo=undo), params).first()
    ):
        video_name = connection.scalar(
            sa.select(video_table.c.name).where(video_table.c.id == prerequisite.video_id)
        )
        raise ConflictError(
            f'To {action} "{operation.label}", first {action} "{prerequisite.label}" '
            f"in {video_name or 'the project'}."
        )
    if undo:
        changes_identities = _may_change_identities(connection, operation)
        queries = _select_undo_conflicts(changes_identities=changes_identities)
    else:
        queries = _select_redo_conflicts()
    for query in queries:
        if other := connection.execute(query, params).first():
            raise ConflictError(
                f'Cannot {action} "{operation.label}": {other.author} has since worked on the same '
                f"labels, with {_format_operation(other.label, other.state)}."
            )


@cache
def _select_prerequisite(*, undo: bool) -> AnySelect:
    """Select the author's own operation that must be undone or redone before a project-wide one.

    The author's work in any of the target's videos can depend on the target.
    """
    operation = operation_table
    related = (
        operation.select()
        .where(
            shares_history_with_target() | _shares_versioned_list(),
            operation.c.author == AUTHOR_PARAM,
        )
        .limit(1)
    )
    if undo:
        return related.where(_IS_ACTIVE_AFTER_TARGET).order_by(operation.c.id.desc())
    is_undone_before_target = (operation.c.id < OPERATION_ID_PARAM) & (operation.c.state == UNDONE)
    return related.where(is_undone_before_target).order_by(operation.c.id)


@cache
def _select_undo_conflicts(*, changes_identities: bool) -> tuple[AnySelect, ...]:
    shares_track = _shares_track() if changes_identities else _shares_track(_depends_on_target())
    return (
        _select_other_author_operation(_IS_ACTIVE_AFTER_TARGET, _shares_versioned_list()),
        _select_other_author_operation(_IS_ACTIVE_AFTER_TARGET, shares_track),
    )


@cache
def _select_redo_conflicts() -> tuple[AnySelect, ...]:
    return (
        _select_other_author_operation(_switched_since_target_undone(), _shares_versioned_list()),
        _select_other_author_operation(_switched_since_target_undone(), _shares_track()),
        # A job that was already running at the undo may have reached the target's frames since.
        _select_other_author_operation(
            _IS_ACTIVE_AFTER_TARGET, _shares_track(_writes_target_frames())
        ),
    )


def _select_other_author_operation(*conditions: _Condition) -> AnySelect:
    return (
        operation_table.select()
        .where(*conditions, operation_table.c.author != AUTHOR_PARAM)
        .order_by(operation_table.c.id.desc())
        .limit(1)
    )


@cache
def _select_linked_track_counts() -> AnySelect:
    link = operation_track_table
    return sa.select(sa.func.count(), sa.func.count(link.c.start)).where(
        link.c.operation_id == OPERATION_ID_PARAM
    )


def _may_change_identities(connection: sa.Connection, operation: Operation) -> bool:
    """Return whether `operation` may have moved shapes between tracks, as a split or swap does."""
    result = connection.execute(_select_linked_track_counts(), {"target_id": operation.id})
    track_count, written_track_count = result.one()
    return bool(track_count > 1 and written_track_count)


def _shares_track(condition: _Condition | None = None) -> _Condition:
    """Match the operations linked to a track of the target; with `condition`, later ones only."""
    operation_ids = (
        sa.select(_other_link.c.operation_id)
        .select_from(
            _target_link.join(_other_link, _other_link.c.track_id == _target_link.c.track_id)
        )
        .where(_target_link.c.operation_id == OPERATION_ID_PARAM)
    )
    if condition is not None:
        operation_ids = operation_ids.where(
            _other_link.c.operation_id > OPERATION_ID_PARAM, condition
        )
    return operation_table.c.id.in_(operation_ids)


def _shares_versioned_list() -> _Condition:
    """Match the operations that wrote the same category list or complete ranges as the target.

    Each version of these lists is a modified copy of the previous one, and so depends on it.
    """
    target_categories, target_ranges = category_list_table.alias(), completion_table.alias()
    category_operation_ids = sa.select(category_list_table.c.operation_id).where(
        sa.exists().where(target_categories.c.operation_id == OPERATION_ID_PARAM)
    )
    video_ids = sa.select(target_ranges.c.video_id).where(
        target_ranges.c.operation_id == OPERATION_ID_PARAM
    )
    completion_operation_ids = sa.select(completion_table.c.operation_id).where(
        completion_table.c.video_id.in_(video_ids)
    )
    return operation_table.c.id.in_(sa.union_all(category_operation_ids, completion_operation_ids))


def _writes_target_frames() -> _Condition:
    """Match if the other operation wrote a shape inside the range that the target edited."""
    first_frame, last_frame = _target_link.c.start, _target_link.c.stop - 1
    has_written = sa.exists().where(
        shape_table.c.track_id == _target_link.c.track_id,
        shape_table.c.operation_id == _other_link.c.operation_id,
    )
    return sa.or_(
        has_written.where(shape_table.c.frame.between(first_frame, last_frame)),
        has_written.where(overlaps_frames(shape_table, first_frame, last_frame)),
    )


def _depends_on_target() -> _Condition:
    """Match if the other operation's work on the shared track depends on the target."""
    target_version, other_version, earlier_version = (track_version_table.alias() for _ in range(3))
    earlier_operation = operation_table.alias()
    target_wrote_version = sa.exists().where(
        target_version.c.track_id == _target_link.c.track_id,
        target_version.c.operation_id == OPERATION_ID_PARAM,
    )
    other_wrote_version = sa.exists().where(
        other_version.c.track_id == _other_link.c.track_id,
        other_version.c.operation_id == _other_link.c.operation_id,
    )
    track_existed = sa.exists().where(
        earlier_version.c.track_id == target_version.c.track_id,
        earlier_version.c.has_masks == target_version.c.has_masks,
        earlier_version.c.operation_id < OPERATION_ID_PARAM,
        earlier_operation.c.id == earlier_version.c.operation_id,
        earlier_operation.c.state == ACTIVE,
    )
    return sa.or_(
        target_wrote_version.where(~track_existed),  # It created the track, or gave it masks.
        target_wrote_version & other_wrote_version,
        other_wrote_version.where(other_version.c.locked | other_version.c.deleted),
        _writes_target_frames(),
    )


def _switched_since_target_undone() -> _Condition:
    """Match the operations that were activated, undone or redone after the target was undone."""
    target = operation_table.alias()
    undone_at = sa.select(target.c.switched_at).where(target.c.id == OPERATION_ID_PARAM)
    # A later operation that has itself been undone has no net effect.
    has_net_effect = IS_ACTIVE | (operation_table.c.id < OPERATION_ID_PARAM)
    return (operation_table.c.switched_at > undone_at.scalar_subquery()) & has_net_effect


def _format_operation(label: str, state: str) -> str:
    return f'"{label}"' if state == ACTIVE else f'undoing "{label}"'
