"""Background tasks: exports, imports and searches, which can outlast a proxy's request timeout."""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from annotator.storage.errors import AnnotatorError, NotFoundError
from annotator.storage.video import Progress
from annotator.web.schemas import TaskResult, TaskStartedResponse

type TaskFunction[Result: TaskResult] = Callable[[Progress], Result]

MAX_FINISHED_TASKS = 50
# NumPy releases the GIL too briefly for a request thread to acquire it, yet so often that Python
# never forces a switch. Without these sleeps in the progress callback, a request waited 0.5 s.
_GIL_RELEASE_INTERVAL_SECONDS = 0.001
_GIL_RELEASE_SECONDS = 0.0001


class _TaskCancelledError(Exception):
    """Raised by a cancelled task's progress callback.

    It is no `AnnotatorError`, so that code which skips or explains a bad file does not catch it.
    """


class BackgroundTask:
    """One call of a task function, with its progress and outcome."""

    def __init__(self, owner: str | None) -> None:
        self.owner = owner
        self.future: Future[TaskResult] = Future()
        self.progress: tuple[str, float | None] = ("Starting", None)
        self._is_cancelled = False
        self._gil_released_at = 0.0

    def run(self, function: TaskFunction[TaskResult]) -> None:
        """Call `function` in this thread and store its result or exception in `future`."""
        try:
            self.future.set_result(function(self.report_progress))
        except _TaskCancelledError:
            self.future.set_exception(AnnotatorError("Cancelled. Nothing was changed."))
        except BaseException as error:  # such as an extension's panic; `future` must always finish
            self.future.set_exception(error)

    def cancel(self) -> None:
        """Stop the task at its next progress report. It may finish first."""
        self._is_cancelled = True

    def report_progress(self, message: str, fraction: float | None) -> None:
        """Record the progress and briefly release the GIL, or raise if the task is cancelled."""
        if self._is_cancelled:
            raise _TaskCancelledError
        self.progress = message, fraction
        if time.perf_counter() - self._gil_released_at > _GIL_RELEASE_INTERVAL_SECONDS:
            time.sleep(_GIL_RELEASE_SECONDS)
            self._gil_released_at = time.perf_counter()


class TaskRegistry:
    """One server's running tasks, and its last `MAX_FINISHED_TASKS` finished ones."""

    def __init__(self) -> None:
        self._tasks: dict[str, BackgroundTask] = {}
        self._lock = threading.Lock()

    def start_task(self, owner: str | None, function: TaskFunction[TaskResult]) -> str:
        """Run `function` in a new thread and return the task's id."""
        task_id, task = uuid.uuid4().hex, BackgroundTask(owner)
        with self._lock:
            finished_ids = [key for key, other in self._tasks.items() if other.future.done()]
            for finished_id in finished_ids[:-MAX_FINISHED_TASKS]:
                del self._tasks[finished_id]
            self._tasks[task_id] = task
        threading.Thread(target=task.run, args=(function,), daemon=True).start()
        return task_id

    def get_task(self, owner: str | None, task_id: str) -> BackgroundTask:
        """Return the task with this id. Raise `NotFoundError` unless `owner` started it."""
        task = self._tasks.get(task_id)
        if task is None or task.owner != owner:
            raise NotFoundError("The server was restarted before this was finished. Try again.")
        return task


@dataclass(frozen=True, slots=True)
class TaskRunner:
    """Runs a request's task within the request or, if `wait` is false, in the background."""

    registry: TaskRegistry
    owner: str | None
    wait: bool

    def run[Result: TaskResult](
        self, function: TaskFunction[Result]
    ) -> Result | TaskStartedResponse:
        """Return the result of `function`, or the id of the background task that runs it."""
        if self.wait:
            return function(BackgroundTask(self.owner).report_progress)
        return TaskStartedResponse(task_id=self.registry.start_task(self.owner, function))
