"""Background tasks: cancellation, retention and isolation between apps."""

import threading

import pytest

from annotator.storage.errors import NotFoundError
from annotator.web import tasks
from annotator.web.schemas import EmptyResponse
from tests.annotator.datasets.builders import add_stored_track
from tests.support.app_client import create_client
from tests.support.server import wait_until


@pytest.mark.parametrize(("format_name", "stage"), [("mp4", "Drawing"), ("coco", "Packing")])
def test_cancelled_export_leaves_no_files(project, client, video, monkeypatch, format_name, stage):
    add_stored_track(project, video, "dog", dict.fromkeys(range(video.frame_count), (1, 1, 5, 5)))
    has_reached_stage, is_cancelled = threading.Event(), threading.Event()
    report_progress = tasks.BackgroundTask.report_progress

    def pause_at_stage(task, message, fraction):
        if message.startswith(stage):
            has_reached_stage.set()
            is_cancelled.wait(60)
        report_progress(task, message, fraction)

    monkeypatch.setattr(tasks.BackgroundTask, "report_progress", pause_at_stage)
    response = client.post("/api/exports?wait=false", json={"format": format_name})
    task_path = f"/api/errands/{response.json()['errand']}"
    assert has_reached_stage.wait(60)
    assert list(project.folder.glob("temporary/*"))
    client.delete(task_path)
    is_cancelled.set()
    error = wait_until(lambda: client.get(task_path).json().get("error"), timeout=60)
    assert error == "Cancelled. Nothing was changed."
    assert not list(project.folder.glob("temporary/*"))


def test_task_is_unknown_to_another_app(project, client):
    response = client.post("/api/exports?wait=false", json={"format": "no"})
    task_path = f"/api/errands/{response.json()['errand']}"
    assert create_client(project).delete(task_path).status_code == 404
    assert client.delete(task_path).status_code == 200


def test_registry_evicts_oldest_finished_task_but_no_running_one(monkeypatch):
    monkeypatch.setattr(tasks, "MAX_FINISHED_TASKS", 1)
    registry, may_finish = tasks.TaskRegistry(), threading.Event()
    running_id = registry.start_task(None, lambda progress: may_finish.wait(60))
    finished_ids = []
    for _ in range(3):
        finished_ids.append(registry.start_task(None, lambda progress: EmptyResponse()))
        registry.get_task(None, finished_ids[-1]).future.result(60)
    assert not registry.get_task(None, running_id).future.done()
    assert registry.get_task(None, finished_ids[1]).future.done()
    with pytest.raises(NotFoundError):
        registry.get_task(None, finished_ids[0])
    may_finish.set()


def test_task_finishes_when_function_raises_base_exception():
    class PanicError(BaseException):
        pass

    def raise_panic(progress):
        raise PanicError

    registry = tasks.TaskRegistry()
    task = registry.get_task(None, registry.start_task(None, raise_panic))
    assert isinstance(task.future.exception(timeout=10), PanicError)
