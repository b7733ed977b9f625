"""Routes that poll and cancel a background task. Only the account that started it may."""

from concurrent.futures import wait
from typing import Annotated

from fastapi import Depends, Path, Request

from annotator.web.dependencies import get_account_name, get_app_state
from annotator.web.routing import create_router
from annotator.web.schemas import TaskFinishedResponse, TaskProgressResponse
from annotator.web.tasks import BackgroundTask

router = create_router("/errands")

_POLL_TIMEOUT_SECONDS = 0.25


async def _get_task(request: Request, task_id: Annotated[str, Path(alias="key")]) -> BackgroundTask:
    return get_app_state(request).tasks.get_task(get_account_name(request), task_id)


PathTask = Annotated[BackgroundTask, Depends(_get_task)]


@router.get("/{key}")
def poll_task(task: PathTask) -> TaskProgressResponse | TaskFinishedResponse:
    """Wait briefly for a task to finish. Return its progress, its result or its error."""
    if wait([task.future], _POLL_TIMEOUT_SECONDS).done:
        return TaskFinishedResponse(result=task.future.result())
    message, fraction = task.progress
    return TaskProgressResponse(message=message, fraction=fraction)


@router.delete("/{key}")
def cancel_task(task: PathTask) -> None:
    """Ask a task to stop. It may finish first, so poll it for the outcome."""
    task.cancel()
