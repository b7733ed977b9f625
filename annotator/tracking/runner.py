"""The job queue's consumers: one `JobWorker` for each engine.

A worker holds a lease on the job that it runs. That keeps other workers off the job, in any
process, and frees the job if the worker dies.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Protocol, Self

from annotator.inference.cluster import Cluster
from annotator.inference.engine import Engine
from annotator.inference.errors import NoWorkerError
from annotator.storage.db import garbage_collection, jobs, operations
from annotator.storage.db.database import Database
from annotator.storage.db.jobs import JobCandidate
from annotator.storage.db.videos import VideoTable
from annotator.storage.errors import AnnotatorError, NotFoundError, UnavailableError
from annotator.storage.records import Job
from annotator.storage.terminal_text import escape_line
from annotator.tracking.propagation import Propagation, PropagationCache
from annotator.tracking.scheduler import select_next_job, should_preempt

TIME_SLICE_SECONDS = 2.0
# Longer, because a preempted job may resume on another worker, which must initialise its tracker.
CLUSTER_TIME_SLICE_SECONDS = 10.0
POLL_INTERVAL_SECONDS = 0.5  # for jobs that other processes enqueue
_GARBAGE_COLLECTION_INTERVAL_SECONDS = 3600
_RENEWALS_PER_LEASE = 3

type ProgressCallback = Callable[[Job], None]

logger = logging.getLogger(__name__)


def create_lease_owner() -> str:
    """Return a new, globally unique name under which to lease jobs."""
    return uuid.uuid4().hex


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueContext:
    """What the workers of one `run_queue` or `run_job` call share."""

    database: Database
    videos: VideoTable
    on_progress: ProgressCallback | None
    until_empty: bool  # return when no job has work, and raise `UnavailableError`, not wait
    time_slice_seconds: float
    wake_event: threading.Event  # interrupts the wait between polls
    stop_events: tuple[threading.Event, ...]

    @property
    def is_stopped(self) -> bool:
        """Whether any of `stop_events` is set."""
        return any(event.is_set() for event in self.stop_events)


class QueueTask(Protocol):
    """Work that `poll_queue` repeats."""

    def run_once(self) -> bool:
        """Do a bounded amount of work. Return whether there was any."""
        ...


class JobRunner:
    """Runs a project's jobs on its own engine, or on every engine of its cluster."""

    def __init__(
        self, database: Database, videos: VideoTable, engine: Engine, cluster: Cluster | None
    ) -> None:
        self.engine = cluster.get_engine(0) if cluster else engine
        self.cluster = cluster
        self._database = database
        self._videos = videos
        self._wake_event = threading.Event()
        self._stop_event = threading.Event()
        self._garbage_collector = _GarbageCollector(database)

    def run_job(self, job_id: int, lease_owner: str, on_progress: ProgressCallback) -> None:
        """Run one job to completion on this thread. If that is interrupted, it stays queued."""
        context = self._create_context(on_progress, until_empty=True)
        JobWorker(context, self.engine, lease_owner).run_job(job_id, deadline=None)

    def run_queue(self, on_progress: ProgressCallback | None, *, until_empty: bool) -> None:
        """Run queued jobs, and those that had failed. A job that fails now waits for the next call.

        Args:
            on_progress: Called after each batch, on the thread of the worker that ran it.
            until_empty: Return when no job has work left. Otherwise run until `stop`, and wait for
                an unavailable database or cluster instead of raising `UnavailableError`.
        """
        context = self._create_context(on_progress, until_empty=until_empty)
        # A local worker runs on this thread, so that Ctrl+C interrupts even model loading.
        with (
            WorkerPool(context, self.cluster)
            if self.cluster
            else JobWorker(context, self.engine, create_lease_owner())
        ) as workers:
            poll_queue(context, [_FailedJobRetry(self._database), workers, self._garbage_collector])

    def wake(self) -> None:
        """Make idle workers check the queue now."""
        self._wake_event.set()

    def stop(self) -> None:
        """Make the workers release their jobs after the current batch, for the next runner."""
        self._stop_event.set()
        self._wake_event.set()
        if self.cluster:
            self.cluster.close()

    def _create_context(
        self, on_progress: ProgressCallback | None, *, until_empty: bool
    ) -> QueueContext:
        return QueueContext(
            database=self._database,
            videos=self._videos,
            on_progress=on_progress,
            until_empty=until_empty,
            time_slice_seconds=CLUSTER_TIME_SLICE_SECONDS if self.cluster else TIME_SLICE_SECONDS,
            wake_event=self._wake_event,
            stop_events=(self._stop_event,),
        )


class JobWorker:
    """Runs jobs on one engine, one at a time: claim a job, run a time slice, release the job."""

    def __init__(self, context: QueueContext, engine: Engine, lease_owner: str) -> None:
        self._context = context
        self._database = context.database
        self._engine = engine
        self._lease_owner = lease_owner
        self._slice_start_times: dict[str, float] = {}  # by author
        self._preempting_job: JobCandidate | None = None  # leased, and next to run
        self._propagations = PropagationCache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._propagations.close_all()

    def run_once(self) -> bool:
        """Run one time slice of the next job. Return False if there is none, or no ready engine."""
        candidate = self._preempting_job or self._select_job(current_job_id=None)
        self._preempting_job = None
        if candidate is None or not self._engine.is_ready():
            self._propagations.close_all()
            return False
        start_time = self._slice_start_times[candidate.author] = time.monotonic()
        self.run_job(candidate.job_id, deadline=start_time + self._context.time_slice_seconds)
        return True

    def run_job(self, job_id: int, deadline: float | None) -> None:
        """Run a job, unless another worker has it. Without a `deadline` it is never preempted."""
        if propagation := self._claim_job(job_id):
            try:
                with self._keep_lease_alive(job_id):
                    self._run_time_slice(propagation, deadline)
            finally:
                self._release_job(job_id)

    def _claim_job(self, job_id: int) -> Propagation | None:
        with self._database.write() as db:
            if not jobs.acquire_lease(db, job_id, self._lease_owner):
                return None
            job = jobs.get_job(db, job_id)
            operations.log_change(db, job.video_id)
        return self._propagations.pop_propagation(job) or Propagation(
            self._database, self._engine, self._context.videos, job, self._lease_owner
        )

    def _run_time_slice(self, propagation: Propagation, deadline: float | None) -> None:
        """Run batches until the job ends, is preempted or fails, or the worker is stopped."""
        job_id, is_preempted = propagation.job.id, False
        try:
            while not is_preempted and not self._context.is_stopped and propagation.run_batch():
                self._report_progress(job_id)
                is_preempted = deadline is not None and self._lease_preempting_job(job_id, deadline)
        except Exception as error:
            # An unavailable database or worker is not the job's fault, so the job stays queued.
            if not (self._context.is_stopped or isinstance(error, UnavailableError)):
                with self._database.write() as db:
                    jobs.fail_job(db, job_id, self._lease_owner, str(error) or repr(error))
            raise
        finally:
            if is_preempted:
                self._propagations.add_propagation(propagation)
            else:
                propagation.close()

    def _release_job(self, job_id: int) -> None:
        with self._database.write() as db:
            jobs.release_lease(db, job_id, self._lease_owner)

    def _select_job(self, current_job_id: int | None) -> JobCandidate | None:
        with self._database.read() as db:
            candidates = jobs.list_job_candidates(db, self._lease_owner)
        return select_next_job(candidates, self._slice_start_times, current_job_id)

    def _lease_preempting_job(self, current_job_id: int, deadline: float) -> bool:
        """Lease the job that should replace the current one. Return whether there is one."""
        candidate = self._select_job(current_job_id)
        if candidate is None or not should_preempt(
            current_job_id, candidate, is_time_slice_over=time.monotonic() >= deadline
        ):
            return False
        # Leased first, so that only one of the workers that see it releases its own job.
        with self._database.write() as db:
            is_leased = jobs.acquire_lease(db, candidate.job_id, self._lease_owner)
        self._preempting_job = candidate if is_leased else None
        return is_leased

    def _report_progress(self, job_id: int) -> None:
        if on_progress := self._context.on_progress:
            with suppress(NotFoundError):  # the job's video has been removed
                with self._database.read() as db:
                    job = jobs.get_job(db, job_id)
                on_progress(job)

    @contextmanager
    def _keep_lease_alive(self, job_id: int) -> Iterator[None]:
        """Renew the lease from a thread, because loading a model can take longer than a lease."""
        done_event = threading.Event()
        thread = threading.Thread(target=self._renew_lease, args=(job_id, done_event), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done_event.set()
            thread.join()

    def _renew_lease(self, job_id: int, done_event: threading.Event) -> None:
        while not done_event.wait(jobs.LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(AnnotatorError), self._database.write() as db:
                jobs.renew_lease(db, job_id, self._lease_owner)


class WorkerPool:
    """A thread with a `JobWorker` for each engine of a cluster."""

    def __init__(self, context: QueueContext, cluster: Cluster) -> None:
        self._stop_event = threading.Event()
        self._context = replace(context, stop_events=(*context.stop_events, self._stop_event))
        self._cluster = cluster
        self._threads: dict[int, threading.Thread] = {}  # by worker index
        self._errors: SimpleQueue[UnavailableError] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._stop_event.set()
        if exception_type is None:  # an error or Ctrl+C reaches the caller without waiting
            for thread in self._threads.values():
                thread.join()

    def run_once(self) -> bool:
        """Start threads for engines that have none, and raise any error that has ended a thread."""
        if not self._errors.empty():
            raise self._errors.get()
        if not (worker_count := self._cluster.count_workers()):
            raise UnavailableError("The Ray cluster has no machine to track on.")
        for index in range(worker_count):
            if index not in self._threads or not self._threads[index].is_alive():
                thread = threading.Thread(target=self._run_worker, args=(index,), daemon=True)
                self._threads[index] = thread
                thread.start()
        return False

    def _run_worker(self, worker_index: int) -> None:
        engine = self._cluster.get_engine(worker_index)
        try:
            with JobWorker(self._context, engine, create_lease_owner()) as worker:
                poll_queue(self._context, [worker])
        except UnavailableError as error:
            self._errors.put(error)


def poll_queue(context: QueueContext, tasks: Sequence[QueueTask]) -> None:
    """Repeatedly run the first of `tasks` that has work, and wait when none has, until stopped."""
    logged_outage = ""
    while not context.is_stopped:
        context.wake_event.clear()
        try:
            with suppress(NoWorkerError):  # the job has been released for the other workers
                if any(task.run_once() for task in tasks):
                    logged_outage = ""
                    continue
            if context.until_empty:
                with context.database.read() as db:
                    if not jobs.has_live_segments(db):
                        return
        except UnavailableError as error:
            if context.until_empty:
                raise
            if str(error) != logged_outage and not context.is_stopped:
                logger.error("Tracking is waiting: %s", escape_line(str(error)))
            logged_outage = str(error)
        except Exception as error:
            if not context.is_stopped:
                is_unexpected = not isinstance(error, AnnotatorError)
                logger.error(
                    "A tracking job failed: %s", escape_line(str(error)), exc_info=is_unexpected
                )
        context.wake_event.wait(POLL_INTERVAL_SECONDS)


class _FailedJobRetry:
    """Requeues the failed jobs once, as soon as the database is available."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_done = False

    def run_once(self) -> bool:
        if not self._is_done:
            with self._database.write() as db:
                jobs.retry_failed_jobs(db)
            self._is_done = True
        return False


class _GarbageCollector:
    """Deletes unreachable shapes in small transactions, then waits for an interval."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_run_time = 0.0

    def run_once(self) -> bool:
        if time.monotonic() < self._next_run_time:
            return False
        has_deleted = garbage_collection.delete_unreachable_shapes(self._database)
        if not has_deleted:
            self._next_run_time = time.monotonic() + _GARBAGE_COLLECTION_INTERVAL_SECONDS
        return has_deleted
