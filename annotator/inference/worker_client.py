"""The parent's side of a worker subprocess: starting it, calling it and detecting its exit."""

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from typing import Any

from annotator.inference.errors import WorkerLostError
from annotator.inference.messages import (
    Call,
    Command,
    Failure,
    ProgressEvent,
    Result,
    Start,
    WorkerMessage,
)
from annotator.models.types import Progress

_WORKER_LOST_MESSAGE = "The model worker stopped unexpectedly. It may have run out of memory."


class WorkerClient[Service]:
    """Calls a service in a subprocess, which starts on the first call and restarts after a crash.

    It is thread-safe, and calls from different threads run concurrently.
    """

    def __init__(self, create_service: Callable[[Progress], Service], progress: Progress) -> None:
        self._start_message = Start(create_service)
        self._progress = progress
        self._process: _WorkerProcess | None = None
        self._process_lock = threading.Lock()
        self._is_closed = False

    def run_command[Value](self, command: Command[Service, Value]) -> Value:
        """Run `command` in the subprocess and return its result.

        Raises:
            WorkerLostError: The subprocess exited before it replied, or the client is closed.
            AnnotatorError: The command raised an exception.
        """
        with self._process_lock:
            if self._is_closed:
                raise WorkerLostError("The project is closed.")
            if self._process is None or self._process.has_exited:
                self._process = _WorkerProcess(self._start_message, self._progress)
            process = self._process
        return process.submit_command(command).result()

    def close(self) -> None:
        """Kill the subprocess. Pending and later calls raise `WorkerLostError`."""
        with self._process_lock:
            self._is_closed = True
            if self._process:
                self._process.kill()


class _WorkerProcess:
    """One subprocess, its pipe, and the thread that receives its messages."""

    def __init__(self, start_message: Start, progress: Progress) -> None:
        self.has_exited = False
        self._progress = progress
        self._pending_calls: dict[int, Future[Any]] = {}
        self._call_ids = count()
        self._send_lock = threading.Lock()
        self._connection, worker_connection = multiprocessing.Pipe()
        with worker_connection:
            self._popen = _spawn_worker(worker_connection.fileno())
        self._send_message(start_message)
        threading.Thread(target=self._receive_messages, daemon=True).start()

    def submit_command[Value](self, command: Command[Any, Value]) -> Future[Value]:
        future: Future[Value] = Future()
        with self._send_lock:
            if self.has_exited:
                raise WorkerLostError(_WORKER_LOST_MESSAGE)
            call_id = next(self._call_ids)
            self._pending_calls[call_id] = future
            self._send_message(Call(call_id, command))
        return future

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()

    def _send_message(self, message: Start | Call) -> None:
        with suppress(OSError):  # `_receive_messages` reports a dead worker to every caller
            self._connection.send(message)

    def _receive_messages(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self._dispatch_message(self._connection.recv())
        finally:
            self.kill()
            with self._send_lock:
                self.has_exited = True
                self._connection.close()
            for future in self._pending_calls.values():
                future.set_exception(WorkerLostError(_WORKER_LOST_MESSAGE))

    def _dispatch_message(self, message: WorkerMessage) -> None:
        match message:
            case Result(call_id, value):
                self._pending_calls.pop(call_id).set_result(value)
            case Failure(call_id, error):
                self._pending_calls.pop(call_id).set_exception(error)
            case ProgressEvent(text, fraction):
                self._progress(text, fraction)


def _spawn_worker(pipe_handle: int) -> subprocess.Popen[bytes]:
    """Start `annotator.inference.worker`, which inherits `pipe_handle` and nothing else.

    `multiprocessing.Process` is unsuitable: it would run the caller's main script again.
    """
    inheritance: dict[str, Any]
    if sys.platform == "win32":
        os.set_handle_inheritable(pipe_handle, True)  # noqa: FBT003
        startup_info = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [pipe_handle]})
        inheritance = {"startupinfo": startup_info}
    else:
        inheritance = {"pass_fds": [pipe_handle]}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "annotator.inference.worker", str(pipe_handle)],
        stdin=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # the same modules as here
        **inheritance,
    )
