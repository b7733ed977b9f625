"""The job queue: jobs, their segments, their leases and their order.

A segment is *unfinished* if it has frames left and its job's operation is active. It is also
*scheduled* if its job is not cancelled, and also *live* if its job has not failed either. A job has
work while it has a live segment. Undo needs no code here: it deactivates the job's operation, and
resumes the segments that the operation superseded.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..errors import NotFoundError
from ..records import Job, JobState, MergeState, Segment, TrackerSettings
from .operations import ACTIVE, IS_ACTIVE, Operation, log_change, select_operations
from .schema import AnyRow, AnySelect, job_table, operation_table, segment_table
from .tracks import select_project_uid

LEASE_SECONDS = 6.0
_SPEED_SAMPLE_JOB_COUNT = 20

_IS_UNFINISHED = ~segment_table.c.finished & IS_ACTIVE
_IS_SCHEDULED = _IS_UNFINISHED & ~job_table.c.cancelled
_IS_LIVE = _IS_SCHEDULED & job_table.c.error.is_(None)

_IS_TARGET_JOB = job_table.c.id == sa.bindparam("job_id")
_IS_OF_TRACK = segment_table.c.track_id == sa.bindparam("track_id")
_IS_LEASED_BY_OWNER = job_table.c.lease_owner == sa.bindparam("owner")
_IS_LEASE_AVAILABLE = _IS_LEASED_BY_OWNER | (job_table.c.lease_until < sa.bindparam("now"))


class JobCandidate(NamedTuple):
    """An author's next job.

    Attributes:
        job_id: The id of the job.
        author: The author of the job's operation.
        is_new_correction: Whether the job is a correction that has not tracked any frame yet.
        running_job_count: The number of this author's jobs that other workers have leased.
    """

    job_id: int
    author: str
    is_new_correction: bool
    running_job_count: int


def _select_from_segments(*columns: sa.ColumnElement[Any]) -> AnySelect:
    """Select `columns` from the segments joined with their jobs and those jobs' operations."""
    return sa.select(*columns).select_from(
        segment_table.join(job_table).join(
            operation_table, operation_table.c.id == job_table.c.operation_id
        )
    )


# Adding and ending jobs


@cache
def _insert_job() -> sa.Insert:
    return job_table.insert().returning(job_table.c.id)


@cache
def _insert_segment() -> sa.Insert:
    return segment_table.insert()


def add_job(
    connection: sa.Connection,
    operation: Operation,
    settings: TrackerSettings,
    segments: Sequence[Segment],
    owner: str | None,
) -> int:
    """Queue a job and return its id. An `owner` leases it at once, before any other worker can."""
    values = {
        "operation_id": operation.id,
        "tracker": settings.tracker,
        "quality": settings.quality,
        "cancelled": False,
        "timed_shapes": 0,
        "timed_seconds": 0,
        **_make_lease_values(owner),
    }
    job_id: int = connection.execute(_insert_job(), values).scalar_one()
    rows = [
        {
            "job_id": job_id,
            "track_id": segment.track_id,
            "direction": segment.direction,
            "start": segment.start,
            "is_correction": segment.is_correction,
            "finished": False,
            **_make_progress_values(segment),
        }
        for segment in segments
    ]
    connection.execute(_insert_segment(), rows)
    return job_id


def cancel_job(connection: sa.Connection, job_id: int) -> None:
    """Cancel a job if it has work left. The shapes that it has written are kept."""
    if get_job(connection, job_id).remaining:
        statement = job_table.update().where(job_table.c.id == job_id)
        connection.execute(statement.values(cancelled=True, error=None))
        _log_job_change(connection, job_id)


def fail_job(connection: sa.Connection, job_id: int, owner: str, error: str) -> None:
    """Mark a job as failed with the message `error`, unless `owner` has lost its lease."""
    if list_leased_segments(connection, job_id, owner):
        # A database cannot store NUL characters or lone surrogates.
        message = "".join(character if character.isprintable() else " " for character in error)
        connection.execute(job_table.update().where(job_table.c.id == job_id).values(error=message))
        _log_job_change(connection, job_id)


def retry_failed_jobs(connection: sa.Connection) -> None:
    """Queue all failed jobs again."""
    connection.execute(job_table.update().where(job_table.c.error.is_not(None)).values(error=None))


def _log_job_change(connection: sa.Connection, job_id: int) -> None:
    log_change(connection, get_job_operation(connection, job_id).video_id)


# Reading jobs


@cache
def _select_job_operation() -> AnySelect:
    return select_operations().join(job_table).where(_IS_TARGET_JOB)


def get_job_operation(connection: sa.Connection, job_id: int) -> Operation:
    """Return the operation that queued a job, to which the job's shapes belong."""
    return Operation(*connection.execute(_select_job_operation(), {"job_id": job_id}).one())


def _select_job_rows() -> AnySelect:
    """Select one row for each segment, with the columns that `_build_job` reads."""
    return _select_from_segments(
        *job_table.c["tracker", "quality", "cancelled", "error", "lease_until"],
        *job_table.c["timed_shapes", "timed_seconds"],
        *operation_table.c["video_id", "state"],
        *segment_table.c["job_id", "track_id", "start", "position", "stop", "is_correction"],
        _IS_SCHEDULED.label("is_scheduled"),
        select_project_uid().scalar_subquery().label("project_uid"),
    )


@cache
def _select_job() -> AnySelect:
    return _select_job_rows().where(_IS_TARGET_JOB)


def get_job(connection: sa.Connection, job_id: int) -> Job:
    """Return a job in any state, or raise NotFoundError."""
    jobs = _build_jobs(connection, connection.execute(_select_job(), {"job_id": job_id}))
    if not jobs:
        raise NotFoundError(f"There is no job {job_id} in this project.")
    return jobs[0]


@cache
def _select_unfinished_jobs(*, all_videos: bool) -> AnySelect:
    job_ids = _select_from_segments(job_table.c.id).where(_IS_SCHEDULED).group_by(job_table.c.id)
    if not all_videos:
        job_ids = job_ids.where(operation_table.c.video_id == sa.bindparam("video_id"))
    return _select_job_rows().where(job_table.c.id.in_(job_ids.correlate(None)))


def list_unfinished_jobs(connection: sa.Connection, video_id: int | None = None) -> list[Job]:
    """Return the queued, running and failed jobs of one video or all: corrections first, by id."""
    query = _select_unfinished_jobs(all_videos=video_id is None)
    jobs = _build_jobs(connection, connection.execute(query, {"video_id": video_id}))
    return sorted(jobs, key=lambda job: (not job.is_correction, job.id))


@cache
def _select_recent_speeds() -> AnySelect:
    recent_jobs = (
        job_table.select()
        .where(job_table.c.timed_shapes > 0)
        .order_by(job_table.c.id.desc())
        .limit(_SPEED_SAMPLE_JOB_COUNT)
        .subquery()
    )
    settings = recent_jobs.c["tracker", "quality"]
    speed = sa.func.sum(recent_jobs.c.timed_seconds) / sa.func.sum(recent_jobs.c.timed_shapes)
    return sa.select(*settings, speed).group_by(*settings)


def _build_jobs(connection: sa.Connection, rows: Iterable[AnyRow]) -> list[Job]:
    rows_by_job_id = defaultdict(list)
    for row in rows:
        rows_by_job_id[row.job_id].append(row)
    if not rows_by_job_id:
        return []
    recent_speeds = {
        TrackerSettings(tracker, quality): float(seconds_per_shape)
        for tracker, quality, seconds_per_shape in connection.execute(_select_recent_speeds())
    }
    return [_build_job(job_rows, recent_speeds) for job_rows in rows_by_job_id.values()]


def _build_job(rows: Sequence[AnyRow], recent_speeds: Mapping[TrackerSettings, float]) -> Job:
    """Aggregate one job's rows. `recent_speeds`, in seconds per shape, apply until it has run."""
    job_row = rows[0]
    settings = TrackerSettings(job_row.tracker, job_row.quality)
    scheduled_rows = [row for row in rows if row.is_scheduled]
    remaining = sum(abs(row.stop - row.position) for row in scheduled_rows)
    if not scheduled_rows:
        is_cancelled = job_row.cancelled or job_row.state != ACTIVE
        state = JobState.CANCELLED if is_cancelled else JobState.DONE
    elif job_row.error is not None:
        state = JobState.FAILED
    else:
        state = JobState.RUNNING if job_row.lease_until > time.time() else JobState.QUEUED
    if job_row.timed_shapes:
        seconds_per_shape = job_row.timed_seconds / job_row.timed_shapes
    else:
        seconds_per_shape = recent_speeds.get(settings)
    return Job(
        id=job_row.job_id,
        video_id=job_row.video_id,
        settings=settings,
        state=state,
        track_ids=tuple(sorted({row.track_id for row in scheduled_rows})),
        done=sum(abs(row.position - row.start) for row in rows),
        remaining=remaining,
        is_correction=any(row.is_correction for row in scheduled_rows),
        seconds_left=None if seconds_per_shape is None else seconds_per_shape * remaining,
        error=job_row.error,
        project_uid=job_row.project_uid,
    )


@cache
def _select_last_job_of_track() -> AnySelect:
    return (
        _select_from_segments(
            operation_table.c.id.label("operation_id"),
            segment_table.c.is_correction,
            *job_table.c["tracker", "quality"],
        )
        .where(_IS_OF_TRACK, IS_ACTIVE)
        .order_by(segment_table.c.job_id.desc(), segment_table.c.is_correction.desc())
        .limit(1)
    )


def find_last_correction_id(connection: sa.Connection, track_id: int) -> int | None:
    """Return the operation id of the track's newest job, if that job is a correction."""
    row = connection.execute(_select_last_job_of_track(), {"track_id": track_id}).first()
    return row.operation_id if row and row.is_correction else None


def find_last_tracker_settings(connection: sa.Connection, track_id: int) -> TrackerSettings | None:
    """Return the settings of the track's newest job, if it has had one."""
    row = connection.execute(_select_last_job_of_track(), {"track_id": track_id}).first()
    return TrackerSettings(row.tracker, row.quality) if row else None


# Queue order


def _to_integer(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.case((condition, sa.literal_column("1")), else_=sa.literal_column("0"))


def _any_segment_matches(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return sa.func.max(_to_integer(condition)) == 1


@cache
def _select_job_candidates() -> AnySelect:
    segment, author = segment_table, operation_table.c.author
    is_correction = _any_segment_matches(segment.c.is_correction)
    is_new_correction = is_correction & ~_any_segment_matches(
        segment.c.is_correction & (segment.c.position != segment.c.start)
    )
    is_leased_by_other = 1 - _to_integer(_IS_LEASE_AVAILABLE)
    # Corrections run first, because a person is waiting to see their effect.
    job_order = (
        is_leased_by_other,
        is_new_correction.desc(),
        is_correction.desc(),
        _to_integer(_IS_LEASED_BY_OWNER).desc(),
        job_table.c.id,
    )
    ranked_jobs = (
        _select_from_segments(
            job_table.c.id,
            author,
            is_new_correction.label("is_new_correction"),
            sa.func.row_number().over(partition_by=author, order_by=job_order).label("job_rank"),
            sa.func.sum(is_leased_by_other).over(partition_by=author).label("running_job_count"),
            is_leased_by_other.label("is_leased_by_other"),
        )
        .where(_IS_LIVE)
        .group_by(job_table.c.id, author)
        .subquery()
    )
    return sa.select(
        *ranked_jobs.c["id", "author", "is_new_correction", "running_job_count"]
    ).where(ranked_jobs.c.job_rank == 1, ranked_jobs.c.is_leased_by_other == 0)


def list_job_candidates(connection: sa.Connection, owner: str) -> list[JobCandidate]:
    """Return each author's next job among those that `owner` could lease."""
    rows = connection.execute(_select_job_candidates(), {"owner": owner, "now": time.time()})
    return [JobCandidate(*row) for row in rows]


# Leases


@cache
def _update_job_if_lease_available() -> sa.Update:
    return job_table.update().where(_IS_TARGET_JOB, _IS_LEASE_AVAILABLE)


def acquire_lease(connection: sa.Connection, job_id: int, owner: str) -> bool:
    """Lease a job to `owner` for `LEASE_SECONDS`. Return False if another owner holds it."""
    params = {"job_id": job_id, "owner": owner, "now": time.time(), **_make_lease_values(owner)}
    return bool(connection.execute(_update_job_if_lease_available(), params).rowcount)


@cache
def _update_job_if_leased_by_owner() -> sa.Update:
    return job_table.update().where(_IS_TARGET_JOB, _IS_LEASED_BY_OWNER)


def renew_lease(connection: sa.Connection, job_id: int, owner: str) -> None:
    """Extend the lease only if `owner` holds it, since a removed video's job ids can be reused."""
    params = {"job_id": job_id, "owner": owner, **_make_lease_values(owner)}
    connection.execute(_update_job_if_leased_by_owner(), params)


def release_lease(connection: sa.Connection, job_id: int, owner: str) -> None:
    """End the lease if `owner` holds it."""
    params = {"job_id": job_id, "owner": owner, **_make_lease_values(None)}
    if connection.execute(_update_job_if_leased_by_owner(), params).rowcount:
        _log_job_change(connection, job_id)


def _make_lease_values(owner: str | None) -> dict[str, str | float | None]:
    return {"lease_owner": owner, "lease_until": time.time() + LEASE_SECONDS if owner else 0.0}


# Segments


def _select_segments() -> AnySelect:
    """Select the columns that `_build_segment` reads."""
    return _select_from_segments(
        *segment_table.c["id", "track_id", "direction", "start", "position", "stop"],
        *segment_table.c["is_correction", "merge_state", "consecutive_match_count"],
    )


@cache
def _select_unfinished_segments() -> AnySelect:
    return _select_segments().where(_IS_UNFINISHED, _IS_OF_TRACK)


def list_unfinished_segments(connection: sa.Connection, track_id: int) -> list[Segment]:
    """Return the track's unfinished segments, including those of cancelled and failed jobs."""
    rows = connection.execute(_select_unfinished_segments(), {"track_id": track_id})
    return [_build_segment(row) for row in rows]


@cache
def _select_leased_segments() -> AnySelect:
    return (
        _select_segments()
        .where(_IS_LIVE, _IS_TARGET_JOB, _IS_LEASED_BY_OWNER)
        .order_by(segment_table.c.id)
    )


def list_leased_segments(connection: sa.Connection, job_id: int, owner: str) -> list[Segment]:
    """Return the job's live segments, or none if `owner` does not hold its lease."""
    rows = connection.execute(_select_leased_segments(), {"job_id": job_id, "owner": owner})
    return [_build_segment(row) for row in rows]


@cache
def _select_any_live_segment(*, all_tracks: bool) -> AnySelect:
    query = _select_from_segments(segment_table.c.id).where(_IS_LIVE).limit(1)
    return query if all_tracks else query.where(_IS_OF_TRACK)


def has_live_segments(connection: sa.Connection) -> bool:
    """Return whether any job is queued or running."""
    return connection.scalar(_select_any_live_segment(all_tracks=True)) is not None


def is_being_tracked(connection: sa.Connection, track_id: int) -> bool:
    """Return whether a queued or running job has work left on the track."""
    query = _select_any_live_segment(all_tracks=False)
    return connection.scalar(query, {"track_id": track_id}) is not None


@cache
def _update_segment() -> sa.Update:
    return segment_table.update().where(segment_table.c.id == sa.bindparam("segment_id"))


def save_segment(connection: sa.Connection, segment: Segment) -> None:
    """Save the progress and the merge state of `segment`."""
    params = {
        "segment_id": segment.id,
        "finished": not segment.remaining_frames,
        **_make_progress_values(segment),
    }
    connection.execute(_update_segment(), params)


@cache
def _select_segments_to_supersede() -> AnySelect:
    return _select_unfinished_segments().where(job_table.c.cancelled == sa.bindparam("cancelled"))


def supersede_segments(
    connection: sa.Connection, operation: Operation, track_id: int, *, cancelled: bool = False
) -> list[Segment]:
    """End the track's unfinished segments until `operation` is undone, and return them.

    This applies to the jobs that are not cancelled or, with `cancelled`, to those that are.
    """
    params = {"track_id": track_id, "cancelled": cancelled}
    rows = connection.execute(_select_segments_to_supersede(), params)
    segments = [_build_segment(row) for row in rows]
    if segments:
        updates = [
            {"segment_id": segment.id, "finished": True, "superseded_by": operation.id}
            for segment in segments
        ]
        connection.execute(_update_segment(), updates)
    return segments


@cache
def _add_job_timing() -> sa.Update:
    return (
        job_table.update()
        .where(_IS_TARGET_JOB)
        .values(
            timed_shapes=job_table.c.timed_shapes + sa.bindparam("shape_count"),
            timed_seconds=job_table.c.timed_seconds + sa.bindparam("seconds"),
        )
    )


def record_speed(connection: sa.Connection, job_id: int, shape_count: int, seconds: float) -> None:
    """Add a batch's size and duration to the totals from which `Job.seconds_left` is estimated."""
    params = {"job_id": job_id, "shape_count": shape_count, "seconds": seconds}
    connection.execute(_add_job_timing(), params)


def _make_progress_values(segment: Segment) -> dict[str, int]:
    return {
        "position": segment.position,
        "stop": segment.stop,
        "merge_state": segment.merge_state.to_bits(),
        "consecutive_match_count": segment.consecutive_match_count,
    }


def _build_segment(row: AnyRow) -> Segment:
    return Segment(
        id=row.id,
        track_id=row.track_id,
        direction=row.direction,
        start=row.start,
        position=row.position,
        stop=row.stop,
        is_correction=row.is_correction,
        merge_state=MergeState.from_bits(row.merge_state),
        consecutive_match_count=row.consecutive_match_count,
    )
