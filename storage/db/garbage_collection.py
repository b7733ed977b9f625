"""Deletion of the shape versions that no undo or redo can restore."""

import time
from functools import cache

import sqlalchemy as sa

from .database import Database
from .operations import ABANDONED, DISCARDED, OPERATION_ID_PARAM, PENDING
from .schema import AnySelect, operation_table, shape_table

PENDING_TIMEOUT_SECONDS = 24 * 3600
_ROWS_PER_TRANSACTION = 500
_MAX_ROWS_PER_CALL = 10_000
_MAX_OPERATIONS_PER_CALL = 100

_IS_TARGET = operation_table.c.id == OPERATION_ID_PARAM
_IS_UNREACHABLE = operation_table.c.state.in_([DISCARDED, ABANDONED])
_HAS_TIMED_OUT = sa.and_(
    operation_table.c.state == PENDING, operation_table.c.created_at < sa.bindparam("cutoff_time")
)


@cache
def _select_collectable_operation_ids() -> AnySelect:
    any_shape_id = (
        sa.select(shape_table.c.id)
        .where(shape_table.c.operation_id == operation_table.c.id)
        .limit(1)
        .scalar_subquery()
    )
    return (
        sa.select(operation_table.c.id)
        .where(_IS_UNREACHABLE | _HAS_TIMED_OUT, any_shape_id.is_not(None))
        .limit(_MAX_OPERATIONS_PER_CALL)
    )


@cache
def _abandon_timed_out_operation() -> sa.Update:
    return operation_table.update().where(_IS_TARGET, _HAS_TIMED_OUT).values(state=ABANDONED)


@cache
def _delete_shape_batch(batch_size: int) -> sa.Delete:
    shape_ids = (
        sa.select(shape_table.c.id)
        .join(operation_table)
        .where(_IS_TARGET, _IS_UNREACHABLE)
        .limit(batch_size)
    )
    return shape_table.delete().where(shape_table.c.id.in_(shape_ids.correlate(None)))


def delete_unreachable_shapes(database: Database) -> bool:
    """Delete shapes of discarded operations, and of pending ones that a killed process left.

    One call deletes about `_MAX_ROWS_PER_CALL` rows at most, in short transactions.

    Returns:
        Whether any row was deleted, in which case more may remain.
    """
    cutoff = {"cutoff_time": time.time() - PENDING_TIMEOUT_SECONDS}
    with database.read() as connection:
        operation_ids = connection.scalars(_select_collectable_operation_ids(), cutoff).all()
    delete_batch = _delete_shape_batch(_ROWS_PER_TRANSACTION)
    deleted_count = 0
    for operation_id in operation_ids:
        target = {"target_id": operation_id}
        while deleted_count < _MAX_ROWS_PER_CALL:
            with database.write() as connection:
                connection.execute(_abandon_timed_out_operation(), {**target, **cutoff})
                row_count = connection.execute(delete_batch, target).rowcount
            deleted_count += row_count
            if row_count < _ROWS_PER_TRANSACTION:
                break
    return deleted_count > 0
