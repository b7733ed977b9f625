"""The worker subprocess: it holds one service object and runs calls on it until its parent exits.

`python -m annotator.inference.worker HANDLE`, where HANDLE is an inherited duplex pipe.
"""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from annotator.inference.messages import Call, Failure, ProgressEvent, Result, Start, WorkerMessage
from annotator.storage.errors import AnnotatorError
from annotator.storage.terminal_text import escape_output

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

if TYPE_CHECKING:
    type ParentConnection = Connection[WorkerMessage, Start | Call]

_NICENESS = 5  # so that the server decodes the frame that a user is waiting for first


class CallServer:
    """Runs each call from the parent on a thread, so that no call waits for another.

    Idle threads are reused, because torch keeps its thread team and its cuDNN plans per thread.
    """

    def __init__(self, connection: ParentConnection) -> None:
        self._connection = connection
        self._service: object = None
        self._send_lock = threading.Lock()
        self._calls: SimpleQueue[Call] = SimpleQueue()
        self._idle_threads = threading.Semaphore(0)

    def serve_until_disconnected(self) -> None:
        """Receive and dispatch messages until the parent closes the pipe."""
        while True:
            try:
                message = self._connection.recv()
            except EOFError, OSError:
                return
            if isinstance(message, Start):
                self._service = message.create_service(self._send_progress)
                continue
            self._calls.put(message)
            if not self._idle_threads.acquire(blocking=False):
                threading.Thread(target=self._run_calls, daemon=True).start()

    def _run_calls(self) -> None:
        while True:
            self._run_call(self._calls.get())
            self._idle_threads.release()

    def _run_call(self, call: Call) -> None:
        try:
            self._send_message(Result(call.call_id, call.command.run(self._service)))
        except AnnotatorError as error:
            self._send_message(Failure(call.call_id, error))
        except Exception as error:
            traceback.print_exc()
            failure = AnnotatorError(f"The model failed: {error!r}")
            self._send_message(Failure(call.call_id, failure))

    def _send_progress(self, message: str, fraction: float | None) -> None:
        self._send_message(ProgressEvent(message, fraction))

    def _send_message(self, message: WorkerMessage) -> None:
        # If the parent has exited, the receiving thread is about to end this process.
        with self._send_lock, suppress(ConnectionError):
            self._connection.send(message)


def main() -> None:
    """Serve the pipe whose handle is the first command-line argument, then exit."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C and kills its worker
    handle = int(sys.argv[1])
    # A subprocess that inherited the pipe would keep it open, and hide this process's exit.
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)  # noqa: FBT003
    else:
        os.set_inheritable(handle, False)  # noqa: FBT003
        os.nice(_NICENESS)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keeps libraries out of the parent's output
    connection: ParentConnection = Connection(handle)
    with escape_output():
        CallServer(connection).serve_until_disconnected()
        os._exit(0)  # without waiting for calls whose results nobody will read


if __name__ == "__main__":
    main()
