"""The timeline cache and each video's totals, whose stale parts are found from the change log.

A video's totals are always the sums over its cached timelines, and are updated together with them.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from .schema import (
    HAS_LOW_CONFIDENCE,
    AnyRow,
    AnySelect,
    change_table,
    is_in,
    track_table,
    track_version_table,
    video_table,
)
from .schema import timeline_cache_table as _cache
from .schema import video_totals_table as _totals
from .tracks import select_current_tracks

_COUNT_KEYS = ("labelled_count", "low_confidence_count", "accepted_count")
_VIDEO_ID_PARAM = sa.bindparam("video_id", type_=sa.Integer)
_IS_TRACK = track_table.c.id == sa.bindparam("track_id")
_IS_IN_TRACKS = track_table.c.id.in_(
    sa.bindparam("track_ids", expanding=True, literal_execute=True)
)
_IS_IN_VIDEO = track_table.c.video_id == _VIDEO_ID_PARAM


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedTimeline:
    """A track's timeline as of one change.

    Attributes:
        track_id: The id of the track.
        change_id: The id of the last change that the timeline includes.
        labelled_count: The number of frames that have a shape.
        low_confidence_count: The number of frames that need a review.
        accepted_count: The number of frames that a person has drawn or accepted.
        spans: For each run of frames, (first frame, frame status, is partly occluded).
    """

    track_id: int
    change_id: int
    labelled_count: int
    low_confidence_count: int
    accepted_count: int
    spans: Sequence[Any]


@dataclass(frozen=True, slots=True)
class TimelineTotals:
    """The number of a video's tracks, and the sums of their `CachedTimeline` counts."""

    track_count: int = 0
    labelled_count: int = 0
    low_confidence_count: int = 0
    accepted_count: int = 0


class StoredTimeline(NamedTuple):
    """A track's cached timeline, if it has one, and a range that covers its stale frames."""

    track_id: int
    cached: CachedTimeline | None
    stale_frames: range


# The timelines of tracks


@cache
def _select_stored_timelines(is_selected: sa.ColumnElement[bool]) -> AnySelect:
    """Select the input of `_build_stored_timeline`. The cache compares conditions by identity."""
    stale_bounds = (
        sa.select(bound)
        .where(
            change_table.c.track_id == track_table.c.id,
            change_table.c.id > sa.func.coalesce(_cache.c.change_id, 0),
            change_table.c.start < change_table.c.stop,
        )
        .scalar_subquery()
        for bound in (sa.func.min(change_table.c.start), sa.func.max(change_table.c.stop))
    )
    return (
        sa.select(track_table.c.id, *stale_bounds, *_cache.c["change_id", "spans", *_COUNT_KEYS])
        .select_from(track_table.outerjoin(_cache))
        .where(is_selected)
    )


def load_timeline(connection: sa.Connection, track_id: int) -> StoredTimeline:
    """Return the cache's state for one track."""
    row = connection.execute(_select_stored_timelines(_IS_TRACK), {"track_id": track_id}).first()
    return _build_stored_timeline(row) if row else StoredTimeline(track_id, None, range(0))


def load_video_timelines(connection: sa.Connection, video_id: int) -> dict[int, StoredTimeline]:
    """Return the cache's state for each track of a video, including deleted ones, by track id."""
    rows = connection.execute(_select_stored_timelines(_IS_IN_VIDEO), {"video_id": video_id})
    return {row.id: _build_stored_timeline(row) for row in rows}


def load_current_timelines(
    connection: sa.Connection, track_ids: Collection[int]
) -> list[StoredTimeline]:
    """Return the cache's state for those of `track_ids` that are not deleted, undone or pending."""
    params = {"track_ids": list(_get_current_video_ids(connection, track_ids))}
    rows = connection.execute(_select_stored_timelines(_IS_IN_TRACKS), params)
    return [_build_stored_timeline(row) for row in rows]


def save_timelines(
    connection: sa.Connection, track_ids: Collection[int], timelines: Iterable[CachedTimeline]
) -> None:
    """Store `timelines`, evict those of `track_ids` that are not current, and update the totals.

    `track_ids` include those of `timelines`. A timeline older than the stored one is ignored.
    """
    video_ids = _get_current_video_ids(connection, track_ids)
    query = sa.select(*_cache.c["track_id", "change_id", "video_id", *_COUNT_KEYS])
    query = query.where(is_in(_cache.c.track_id, track_ids))
    old_rows = {row.track_id: row for row in connection.execute(query)}
    new_rows = {
        timeline.track_id: {
            "video_id": video_ids[timeline.track_id],
            **{field.name: getattr(timeline, field.name) for field in fields(timeline)},
        }
        for timeline in timelines
        if timeline.track_id in video_ids
        and not ((old := old_rows.get(timeline.track_id)) and old.change_id > timeline.change_id)
    }
    removed_ids = [key for key in old_rows if key in new_rows or key not in video_ids]
    connection.execute(_cache.delete().where(is_in(_cache.c.track_id, removed_ids)))
    if new_rows:
        connection.execute(_cache.insert(), list(new_rows.values()))
    deltas: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for row in new_rows.values():
        deltas[row["video_id"]].update({key: row[key] for key in _COUNT_KEYS}, track_count=1)
    for old_row in map(old_rows.__getitem__, removed_ids):
        if old_row.video_id is not None:
            old_counts = {key: getattr(old_row, key) for key in _COUNT_KEYS}
            deltas[old_row.video_id].subtract({**old_counts, "track_count": 1})
    for video_id, delta in deltas.items():
        sums = {key: _totals.c[key] + value for key, value in delta.items()}
        _update_totals(connection, video_id, sums)


# The totals of a video


def get_video_totals(connection: sa.Connection, video_id: int | None) -> dict[int, TimelineTotals]:
    """Return the stored totals by video id, for one video or all. A video may have none."""
    query = sa.select(*_totals.c["video_id", "track_count", *_COUNT_KEYS])
    if video_id is not None:
        query = query.where(_totals.c.video_id == video_id)
    return {row.video_id: TimelineTotals(*row[1:]) for row in connection.execute(query)}


def advance_totals(connection: sa.Connection, video_id: int, change_id: int) -> None:
    """Record that the video's timelines have been saved for all changes up to `change_id`."""
    newest_id = sa.case((_totals.c.change_id > change_id, _totals.c.change_id), else_=change_id)
    _update_totals(connection, video_id, {"change_id": newest_id})


def _select_stale_track_ids(video_id: sa.ColumnElement[int]) -> sa.Select[int]:
    """Select the video's tracks that have changed since `advance_totals`, with duplicates."""
    totals_change_id = sa.select(_totals.c.change_id).where(_totals.c.video_id == video_id)
    return sa.select(change_table.c.track_id).where(
        change_table.c.video_id == video_id,
        change_table.c.id
        > sa.func.coalesce(totals_change_id.correlate(video_table).label(None), 0),
        change_table.c.track_id.is_not(None),
    )


@cache
def _select_stale_videos(*, all_videos: bool) -> AnySelect:
    any_track_id = _select_stale_track_ids(video_table.c.id).limit(1).scalar_subquery()
    query = sa.select(*video_table.c["id", "frame_count"]).where(any_track_id.is_not(None))
    return query if all_videos else query.where(video_table.c.id == _VIDEO_ID_PARAM)


def list_stale_videos(connection: sa.Connection, video_id: int | None) -> list[tuple[int, int]]:
    """Return the id and frame count of each video with stale totals, among one video or all."""
    query = _select_stale_videos(all_videos=video_id is None)
    return [(row.id, row.frame_count) for row in connection.execute(query, {"video_id": video_id})]


def list_stale_track_ids(connection: sa.Connection, video_id: int) -> list[int]:
    """Return the ids of the video's tracks that have changed since `advance_totals`."""
    query = _select_stale_track_ids(_VIDEO_ID_PARAM)
    return sorted(set(connection.scalars(query, {"video_id": video_id})))


@cache
def _select_review_candidates(*, backward: bool) -> tuple[AnySelect, ...]:
    track_ids = select_current_tracks().with_only_columns(track_table.c.id)
    track_ids = track_ids.where(~track_version_table.c.locked)
    uncertain_ids = track_ids.join(_cache, _cache.c.track_id == track_table.c.id).where(
        _cache.c.video_id == _VIDEO_ID_PARAM, HAS_LOW_CONFIDENCE
    )
    stale_ids = track_ids.where(track_table.c.id.in_(_select_stale_track_ids(_VIDEO_ID_PARAM)))
    bound = sa.bindparam("track_id", type_=sa.Integer)
    return tuple(
        query.where(column < bound if backward else column > bound)
        .order_by(column.desc() if backward else column)
        .limit(1)
        for query, column in ((uncertain_ids, _cache.c.track_id), (stale_ids, track_table.c.id))
    )


def find_next_review_candidate(
    connection: sa.Connection, video_id: int, track_id: int, *, backward: bool
) -> int | None:
    """Return the next id after `track_id` of an unlocked track that may have frames to review."""
    params = {"video_id": video_id, "track_id": track_id}
    queries = _select_review_candidates(backward=backward)
    track_ids = filter(None, (connection.scalar(query, params) for query in queries))
    return max(track_ids, default=None) if backward else min(track_ids, default=None)


def _get_current_video_ids(connection: sa.Connection, track_ids: Collection[int]) -> dict[int, int]:
    """Map each of `track_ids` that is current to its video's id."""
    query = select_current_tracks().with_only_columns(*track_table.c["id", "video_id"])
    rows = connection.execute(query.where(is_in(track_table.c.id, track_ids)))
    return {row.id: row.video_id for row in rows}


def _update_totals(connection: sa.Connection, video_id: int, values: Mapping[str, Any]) -> None:
    """Update the video's totals, which start at zero. Does nothing if it has been removed."""
    update = _totals.update().where(_totals.c.video_id == video_id).values(values)
    if not connection.execute(update).rowcount:
        existing_id = sa.select(video_table.c.id).where(video_table.c.id == video_id)
        connection.execute(_totals.insert().from_select(["video_id"], existing_id))
        connection.execute(update)


def _build_stored_timeline(row: AnyRow) -> StoredTimeline:
    track_id, start, stop, change_id, spans, *counts = row
    timeline = None
    if change_id is not None:
        count_fields = dict(zip(_COUNT_KEYS, counts, strict=True))
        timeline = CachedTimeline(
            track_id=track_id, change_id=change_id, spans=spans, **count_fields
        )
    return StoredTimeline(track_id, timeline, range(start or 0, stop or 0))
