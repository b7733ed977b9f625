"""The messages between a process and its worker subprocess.

The parent sends one `Start`, then any number of `Call`s. The worker sends one `Result` or `Failure`
for each call, in any order, and a `ProgressEvent` at any time. `multiprocessing.connection` pickles
and frames them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from annotator.storage.errors import AnnotatorError


class Command[Service, Value](Protocol):
    """A picklable operation on the object that a worker holds."""

    def run(self, service: Service, /) -> Value:
        """Do the operation, in the worker."""
        ...


@dataclass(frozen=True, slots=True)
class Start:
    """Creates the worker's service. The factory's argument is a progress callback."""

    create_service: Callable[[Callable[[str, float | None], None]], object]


@dataclass(frozen=True, slots=True)
class Call:
    """Runs a command on the worker's service."""

    call_id: int
    command: Command[Any, Any]


@dataclass(frozen=True, slots=True)
class Result:
    """The return value of a call."""

    call_id: int
    value: object


@dataclass(frozen=True, slots=True)
class Failure:
    """The exception of a call."""

    call_id: int
    error: AnnotatorError


@dataclass(frozen=True, slots=True)
class ProgressEvent:
    """The arguments of a call to the service's progress callback."""

    message: str
    fraction: float | None


type WorkerMessage = Result | Failure | ProgressEvent
