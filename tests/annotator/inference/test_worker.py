"""Calls to a worker subprocess: results, errors, progress, concurrency and crashes."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pytest

from annotator.inference.errors import WorkerLostError
from annotator.inference.worker_client import WorkerClient
from annotator.storage.errors import AnnotatorError, NotFoundError

CONCURRENT_CALL_COUNT = 100


class Service:
    """The object in the worker."""

    def __init__(self, progress):
        self.progress = progress
        self.barrier = threading.Barrier(CONCURRENT_CALL_COUNT)

    def echo_value(self, value):
        print("output that must not corrupt the pipe", flush=True)
        return value

    def raise_error(self, error):
        raise error

    def return_unpicklable(self):
        return threading.Lock()

    def report_progress(self, message, fraction):
        self.progress(message, fraction)

    def wait_for_all_calls(self, value):
        self.barrier.wait(60)
        return value

    def block_forever(self):
        self.progress("blocked", None)
        threading.Event().wait()

    def get_process_id(self):
        return os.getpid()

    def crash_process(self):
        os._exit(1)


@dataclass(frozen=True)
class MethodCommand:
    method: object
    arguments: tuple

    def run(self, service):
        return self.method(service, *self.arguments)


def call_method(client, method, *arguments):
    return client.run_command(MethodCommand(method, arguments))


@pytest.fixture(scope="module")
def progress_events():
    return []


@pytest.fixture(scope="module")
def client(progress_events):
    with closing(WorkerClient(Service, lambda *event: progress_events.append(event))) as client:
        yield client


@pytest.mark.parametrize(
    "value", [None, range(3), bytes(8 * 2**20)], ids=["none", "range", "larger than the pipe"]
)
def test_value_round_trips(client, value):
    assert call_method(client, Service.echo_value, value) == value


def test_returned_exception_is_not_raised(client):
    assert isinstance(call_method(client, Service.echo_value, ValueError()), ValueError)


def test_annotator_error_keeps_its_type(client):
    with pytest.raises(NotFoundError, match=r"^No such video\.$"):
        call_method(client, Service.raise_error, NotFoundError("No such video."))


@pytest.mark.parametrize(
    ("method", "arguments", "expected_cause"),
    [(Service.raise_error, [KeyError(1)], "KeyError"), (Service.return_unpicklable, [], "pickle")],
)
def test_other_errors_are_wrapped_and_worker_survives(client, method, arguments, expected_cause):
    process_id = call_method(client, Service.get_process_id)
    with pytest.raises(AnnotatorError, match=f"The model failed: .*{expected_cause}"):
        call_method(client, method, *arguments)
    assert call_method(client, Service.get_process_id) == process_id != os.getpid()


def test_progress_arrives_before_result(client, progress_events):
    call_method(client, Service.report_progress, "Loading", 0.5)
    assert progress_events == [("Loading", 0.5)]


def test_calls_run_concurrently_and_get_their_own_results(client):
    def call_with_index(index):
        return call_method(client, Service.wait_for_all_calls, index)

    indices = list(range(CONCURRENT_CALL_COUNT))
    with ThreadPoolExecutor(CONCURRENT_CALL_COUNT) as executor:
        assert list(executor.map(call_with_index, indices)) == indices


def test_crash_raises_and_next_call_restarts_worker(client):
    process_id = call_method(client, Service.get_process_id)
    with pytest.raises(WorkerLostError, match="stopped unexpectedly"):
        call_method(client, Service.crash_process)
    assert call_method(client, Service.get_process_id) != process_id


def test_close_fails_pending_and_later_calls():
    is_blocked = threading.Event()
    with (
        ThreadPoolExecutor() as executor,
        closing(WorkerClient(Service, lambda *_: is_blocked.set())) as client,
    ):
        future = executor.submit(call_method, client, Service.block_forever)
        assert is_blocked.wait(60)
    assert isinstance(future.exception(), WorkerLostError)
    with pytest.raises(WorkerLostError, match="closed"):
        call_method(client, Service.get_process_id)
