"""Requests for tracking: queueing, listing, cancelling and running jobs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import shorten

from annotator.context import ProjectContext
from annotator.editing.transaction import EditTransaction, TrackSnapshot, load_snapshot
from annotator.inference.registry import validate_tracker_settings
from annotator.inference.requests import LoadTrackerRequest
from annotator.storage.db import jobs, tracks
from annotator.storage.records import Job, Segment, Track, TrackerSettings, Video
from annotator.tracking import planner
from annotator.tracking.runner import create_lease_owner

_MAX_LABEL_LENGTH = 200  # every sync sends the last operation's label


@dataclass(frozen=True, slots=True)
class _JobPlan:
    """The segments that a job on tracks of one video is to process."""

    snapshots: Sequence[TrackSnapshot]
    segments: Sequence[Segment]


def propagate_tracks(
    context: ProjectContext,
    selected_tracks: Track | Iterable[Track],
    *,
    tracker: str,
    quality: str | None,
    frames: range | None,
    again: bool,
    wait: bool,
) -> list[Job]:
    """Queue one job for each video with frames to track and, with `wait`, run the jobs."""
    settings = validate_tracker_settings(tracker, quality)
    plans = [
        _plan_job(context, video_tracks, settings, frames, again=again)
        for video_tracks in context.resolve_track_groups(selected_tracks)
    ]
    plans = [plan for plan in plans if plan.segments]
    if wait and plans:
        load_tracker(context, tracker, quality)  # first, so that missing weights change nothing
    job_ids = []
    for plan in plans:
        lease_owner = create_lease_owner() if wait else None
        job_ids.append(_enqueue_job(context, plan, settings, lease_owner))
        dispatch_job(context, job_ids[-1], lease_owner)
    return [context.get_job(job_id) for job_id in job_ids]


def dispatch_job(context: ProjectContext, job_id: int | None, lease_owner: str | None) -> None:
    """Run a new job in this thread if it is leased to `lease_owner`, and wake the queue's runner.

    `job_id` is None after an edit that queued no job.
    """
    if job_id is not None and lease_owner is not None:
        context.job_runner.run_job(job_id, lease_owner, partial(_report_progress, context))
    context.job_runner.wake()


def run_queue(context: ProjectContext, *, forever: bool) -> None:
    """Run queued and failed jobs until none is left or, with `forever`, until closed."""
    on_progress = None if forever else partial(_report_progress, context)
    context.job_runner.run_queue(on_progress, until_empty=not forever)


def load_tracker(context: ProjectContext, tracker: str, quality: str | None) -> None:
    """Load a tracker on the engine that runs this project's jobs."""
    settings = validate_tracker_settings(tracker, quality)
    context.job_runner.engine.execute(LoadTrackerRequest(settings))


def list_jobs(context: ProjectContext, video: Video | None) -> list[Job]:
    """Return the unfinished and failed jobs of `video`, or of all videos, in queue order."""
    video_id = context.resolve_video_id(video)
    with context.database.read() as connection:
        return jobs.list_unfinished_jobs(connection, video_id)


def cancel_job(context: ProjectContext, job: Job) -> None:
    """Cancel `job`. The shapes that it has committed stay."""
    job = context.resolve_job(job)
    with context.database.write() as connection:
        jobs.cancel_job(connection, job.id)


def list_unfinished_tracks(
    context: ProjectContext,
    video: Video,
    frames: range | None = None,
    among: Sequence[Track] | None = None,
) -> list[Track]:
    """Return the tracks of `video`, or those of `among`, with work left on `frames`."""
    video = context.resolve_video(video)
    with context.database.read() as connection:
        candidates = tracks.list_video_tracks(connection, video.id) if among is None else among
        return [
            track
            for track in map(context.resolve_track, candidates)
            if planner.has_unfinished_segments(connection, video, track, frames)
        ]


def _plan_job(
    context: ProjectContext,
    video_tracks: Sequence[Track],
    settings: TrackerSettings,
    frames: range | None,
    *,
    again: bool,
) -> _JobPlan:
    snapshots = [load_snapshot(context, track) for track in video_tracks]
    with context.database.read() as connection:
        segments = [
            segment
            for snapshot in snapshots
            for segment in planner.plan_propagation(
                connection, snapshot.video, snapshot.track, settings, frames, again=again
            )
        ]
    return _JobPlan(snapshots, segments)


def _enqueue_job(
    context: ProjectContext, plan: _JobPlan, settings: TrackerSettings, lease_owner: str | None
) -> int:
    """Replace the tracks' existing segments by one job, which also finishes the live ones."""
    category_names = ", ".join(sorted({snapshot.track.category for snapshot in plan.snapshots}))
    edit = EditTransaction(
        context,
        shorten(f"Track {category_names}", _MAX_LABEL_LENGTH, placeholder=" …"),
        *plan.snapshots,
    )
    with edit.commit() as (connection, operation):
        live_segments = []
        for snapshot in plan.snapshots:
            # The plan already resumes the cancelled segments.
            jobs.supersede_segments(connection, operation, snapshot.track.id, cancelled=True)
            live_segments += jobs.supersede_segments(connection, operation, snapshot.track.id)
        remaining_segments = planner.subtract_range(live_segments, range(0))
        segments = planner.combine_segments(plan.segments, remaining_segments)
        return jobs.add_job(connection, operation, settings, segments, lease_owner)


def _report_progress(context: ProjectContext, job: Job) -> None:
    video_name = context.get_video(job.video_id).name
    context.progress(f"Tracking in {video_name}", job.done / max(1, job.done + job.remaining))
