"""Fair-share job selection: authors share the workers, so nobody waits for another's long job."""

from collections.abc import Iterable, Mapping

from annotator.storage.db.jobs import JobCandidate


def select_next_job(
    candidates: Iterable[JobCandidate],
    slice_start_times: Mapping[str, float],
    current_job_id: int | None = None,
) -> JobCandidate | None:
    """Return the job that a worker should run next, or None if there are no candidates.

    In order of precedence:

    1. The oldest correction that has not started, since a user is waiting to see it.
    2. A job of the author with the fewest jobs running on other workers.
    3. Among authors with none, the one whose last time slice on this worker began earliest.
    4. The current job, whose tracker states are loaded.
    5. The oldest job.

    Args:
        candidates: Each author's first available job.
        slice_start_times: By author, when their last time slice on this worker began.
        current_job_id: The job that this worker is running.
    """

    def rank_candidate(candidate: JobCandidate) -> tuple[float, ...]:
        if candidate.is_new_correction:
            return -1, candidate.job_id
        running_count = candidate.running_job_count
        waiting_since = 0 if running_count else slice_start_times.get(candidate.author, 0)
        return running_count, waiting_since, candidate.job_id != current_job_id, candidate.job_id

    return min(candidates, key=rank_candidate, default=None)


def should_preempt(
    current_job_id: int, next_job: JobCandidate, *, is_time_slice_over: bool
) -> bool:
    """Return whether `next_job` replaces the current job now. A new correction does not wait."""
    return next_job.job_id != current_job_id and (next_job.is_new_correction or is_time_slice_over)
