"""Which of the overlapping versions in the shape table is current on each frame.

A *range* row has a `stop` and covers `range(frame, stop)`: an absence, a loss or a tombstone. A
*point* row covers one frame: a visible shape or a keyframe. On each frame, the current row is the
last one of the newest active operation.
"""

import heapq
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from .operations import IS_ACTIVE
from .schema import ZERO, AnyRow, operation_table, overlaps_frames, shape_table

VERSION_COLUMNS = tuple(
    shape_table.c[key].label(f"version_{key}")
    for key in ("frame", "stop", "operation_id", "id", "erased")
)

type _OperationLimit = sa.BindParameter[int] | None


def is_newest_point(before_operation_id: _OperationLimit = None) -> sa.ColumnElement[bool]:
    """Match a point row that is the newest of the active rows that start on its frame."""
    version = shape_table.alias("version")
    newest_id = (
        sa.select(version.c.id)
        .select_from(version.join(operation_table))
        .where(version.c.track_id == shape_table.c.track_id, version.c.frame == shape_table.c.frame)
        .where(IS_ACTIVE)
        .order_by(version.c.operation_id.desc(), version.c.id.desc())
        .limit(1)
        .correlate(shape_table)
    )
    if before_operation_id is not None:
        newest_id = newest_id.where(version.c.operation_id < before_operation_id)
    return shape_table.c.stop.is_(None) & (shape_table.c.id == newest_id.scalar_subquery())


def is_active_range(before_operation_id: _OperationLimit = None) -> sa.ColumnElement[bool]:
    """Match an active range row that overlaps the parameters `first_frame` to `last_frame`."""
    is_active = sa.exists().where(operation_table.c.id == shape_table.c.operation_id, IS_ACTIVE)
    if before_operation_id is not None:
        is_active = is_active.where(operation_table.c.id < before_operation_id)
    overlaps = overlaps_frames(shape_table, sa.bindparam("first_frame"), sa.bindparam("last_frame"))
    return overlaps & is_active


def is_current_point() -> sa.ColumnElement[bool]:
    """Match a current point row.

    Each candidate scans the ranges of its track, so this is for selective searches. Use
    `iter_current_runs` to read many rows.
    """
    cover = shape_table.alias("cover")
    is_covered = (
        sa.select(cover.c.id)
        .select_from(cover.join(operation_table))
        .where(
            cover.c.track_id == shape_table.c.track_id,
            overlaps_frames(cover, shape_table.c.frame, shape_table.c.frame),
            sa.tuple_(cover.c.operation_id + ZERO, cover.c.id)
            > sa.tuple_(shape_table.c.operation_id, shape_table.c.id),
            IS_ACTIVE,
        )
        .correlate(shape_table)
        .exists()
    )
    return is_newest_point() & ~is_covered


def iter_current_runs(rows: Iterable[AnyRow], frames: range) -> Iterator[tuple[range, AnyRow]]:
    """Yield each run of frames with its current row, in ascending order, except tombstones.

    Args:
        rows: One track's rows that match `is_newest_point` or `is_active_range`, in ascending
            order of `frame`. Their last columns are `VERSION_COLUMNS`.
        frames: The runs are clipped to this range, whose step is ignored.
    """
    # The range rows that have started, newest first: (negated version, stop, row).
    heap: list[tuple[tuple[int, int], int, AnyRow]] = []
    position = frames.start

    def advance_to(limit: int) -> Iterator[tuple[range, AnyRow]]:
        nonlocal position
        while heap and (position < limit or heap[0][1] <= position):
            _, stop, row = heap[0]
            if run := range(position, min(stop, limit)):
                position = run.stop
                if not row[-1]:
                    yield run, row
            if stop <= position:
                heapq.heappop(heap)
        position = max(position, limit)

    for row in rows:
        start, stop, operation_id, row_id = row[-5:-1]
        version = -operation_id, -row_id
        if heap and heap[0][0] < version and heap[0][1] > start and not stop:
            continue  # Skipping a hidden point before advancing keeps its range in one run.
        yield from advance_to(start)
        if stop:
            heapq.heappush(heap, (version, stop, row))
        elif not heap or version < heap[0][0]:
            position = start + 1
            yield range(start, position), row
    yield from advance_to(frames.stop)
