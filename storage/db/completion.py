"""Complete ranges: the frames of a video that a person has marked as fully annotated."""

from collections.abc import Iterable
from functools import cache

import sqlalchemy as sa

from .operations import IS_ACTIVE, Operation
from .schema import AnySelect, completion_table, operation_table, video_table


@cache
def _select_complete_ranges(*, all_videos: bool) -> AnySelect:
    current_ranges = (
        sa.select(completion_table.c.ranges)
        .select_from(completion_table.join(operation_table))
        .where(IS_ACTIVE, completion_table.c.video_id == video_table.c.id)
        .order_by(completion_table.c.operation_id.desc())
        .limit(1)
    )
    query = sa.select(video_table.c.id, current_ranges.scalar_subquery().label("ranges"))
    return query if all_videos else query.where(video_table.c.id == sa.bindparam("video_id"))


def get_complete_ranges(connection: sa.Connection, video_id: int) -> list[range]:
    """Return the video's complete ranges, which are ascending, disjoint and not adjacent."""
    query = _select_complete_ranges(all_videos=False)
    row = connection.execute(query, {"video_id": video_id}).first()
    return [range(start, stop) for start, stop in row.ranges or ()] if row else []


def count_complete_frames(connection: sa.Connection, video_id: int | None) -> dict[int, int]:
    """Return the number of complete frames by video id, for one video or, with None, for all."""
    query = _select_complete_ranges(all_videos=video_id is None)
    rows = connection.execute(query, {"video_id": video_id})
    return {row.id: sum(stop - start for start, stop in row.ranges or ()) for row in rows}


def write_complete_ranges(
    connection: sa.Connection, operation: Operation, video_id: int, ranges: Iterable[range]
) -> None:
    """Replace the video's complete ranges with `ranges`, which may overlap."""
    bounds = [(frames.start, frames.stop) for frames in merge_ranges(ranges)]
    connection.execute(
        completion_table.insert().values(
            video_id=video_id, operation_id=operation.id, ranges=bounds
        )
    )


def merge_ranges(ranges: Iterable[range], max_gap: int = 0) -> list[range]:
    """Sort the non-empty `ranges`, and merge those that are at most `max_gap` frames apart."""
    merged: list[range] = []
    for frames in sorted(filter(None, ranges), key=lambda frames: frames.start):
        if merged and frames.start - merged[-1].stop <= max_gap:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, frames.stop))
        else:
            merged.append(frames)
    return merged
