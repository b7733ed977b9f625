"""The Ray driver and its actors: one actor for each GPU, scheduled and monitored by Ray."""

import logging
import re
import socket
import threading
import time
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from annotator.inference.engine import LocalEngine
from annotator.inference.errors import NoWorkerError, WorkerLostError
from annotator.inference.registry import ModelLoader
from annotator.inference.requests import CloseSessionRequest, Request
from annotator.storage.errors import AnnotatorError, UnavailableError
from annotator.storage.video.source import ignore_progress

_CONNECT_TIMEOUT_SECONDS = 5
_PING_TIMEOUT_SECONDS = 1.0
_SCHEDULING_TIMEOUT_SECONDS = 30
_WORKER_LOST_MESSAGE = "The Ray worker stopped unexpectedly. It may have run out of memory."


class TrackingActor:
    """The Ray actor that holds the models."""

    def __init__(self) -> None:
        self._engines: dict[ModelLoader, LocalEngine] = {}

    def ping(self) -> None:
        """Do nothing. The call completes once Ray has scheduled the actor."""

    def execute[Result](
        self, model_loader: ModelLoader, request: Request[Result]
    ) -> Result | AnnotatorError:
        """Run `request`. Errors are returned, so that a `RayError` always means a lost actor."""
        try:
            if model_loader not in self._engines:
                self._engines[model_loader] = LocalEngine(model_loader, ignore_progress)
            return self._engines[model_loader].execute(request)
        except WorkerLostError as error:
            return error
        except Exception as error:
            cause = error if isinstance(error, AnnotatorError) else f"The model failed: {error!r}"
            return AnnotatorError(f"On {socket.gethostname()}: {cause}")


@dataclass(slots=True)
class _ActorRecord:
    handle: Any
    resources: dict[str, float]
    has_started: bool = False
    pending_ping: Any = None  # the object reference of a ping that has not completed


class RayDriver:
    """Manages the actors, indexed from 0. A dead actor is recreated when it is next needed."""

    def __init__(self, address: str, model_loader: ModelLoader) -> None:
        self._address = address
        self._model_loader = model_loader
        self._lock = threading.RLock()
        self._actors: dict[int, _ActorRecord] = {}
        self._has_had_gpus = False
        self._actor_resources: dict[str, float] = {}

    def count_workers(self) -> int:
        """Return the number of GPUs or, in a cluster that has never had any, of CPU nodes."""
        with self._lock:
            if not ray.is_initialized():
                self._connect_to_cluster()
            nodes = ray.nodes()  # type: ignore[no-untyped-call]
            node_resources = [node["Resources"] for node in nodes if node["Alive"]]
            gpu_count = sum(int(resources.get("GPU", 0)) for resources in node_resources)
            cpu_counts = [resources["CPU"] for resources in node_resources if resources.get("CPU")]
            self._has_had_gpus |= gpu_count > 0
            if self._has_had_gpus:
                self._actor_resources = {"num_gpus": 1, "num_cpus": 0}
                return gpu_count
            self._actor_resources = {"num_cpus": min(cpu_counts, default=1)}
            return len(cpu_counts)

    def wait_for_worker(self, worker_index: int) -> bool:
        """Return whether the actor answers a ping within `_PING_TIMEOUT_SECONDS`."""
        actor = self._get_or_create_actor(worker_index)
        ping = actor.pending_ping = actor.pending_ping or actor.handle.ping.remote()
        try:
            ray.get(ping, timeout=_PING_TIMEOUT_SECONDS)
        except GetTimeoutError:
            return False
        except RayError as error:
            self._discard_actor(worker_index, actor)
            if not getattr(error, "actor_init_failed", False):
                return False
            cause = str(error).strip().rpartition("\n")[2]
            raise UnavailableError(
                f"A Ray worker cannot start. Is the product installed on every machine? {cause}"
            ) from error
        actor.has_started, actor.pending_ping = True, None
        return True

    def execute[Result](self, worker_index: int, request: Request[Result]) -> Result:
        """Run `request` in an actor, starting the actor if necessary.

        Raises:
            NoWorkerError: Ray did not schedule the actor in `_SCHEDULING_TIMEOUT_SECONDS`.
            WorkerLostError: The actor died.
        """
        deadline = time.monotonic() + _SCHEDULING_TIMEOUT_SECONDS
        while not ((actor := self._actors.get(worker_index)) and actor.has_started):
            if isinstance(request, CloseSessionRequest):  # the session died with the last actor
                raise WorkerLostError(_WORKER_LOST_MESSAGE)
            if not self.wait_for_worker(worker_index) and time.monotonic() > deadline:
                raise NoWorkerError("The Ray cluster has no free worker. Queue the job instead.")
        try:
            result: Result = ray.get(actor.handle.execute.remote(self._model_loader, request))
        except RayError as error:
            self._discard_actor(worker_index, actor)
            raise WorkerLostError(_WORKER_LOST_MESSAGE) from error
        if isinstance(result, AnnotatorError):
            raise result
        return result

    def _get_or_create_actor(self, worker_index: int) -> _ActorRecord:
        with self._lock:
            if not self._actor_resources:
                self.count_workers()
            resources = self._actor_resources
            if (actor := self._actors.get(worker_index)) and actor.resources != resources:
                self._discard_actor(worker_index, actor)
            if worker_index not in self._actors:
                actor_class: Any = ray.remote(TrackingActor)
                handle = actor_class.options(scheduling_strategy="SPREAD", **resources).remote()
                self._actors[worker_index] = _ActorRecord(handle, resources)
            return self._actors[worker_index]

    def _discard_actor(self, worker_index: int, actor: _ActorRecord) -> None:
        with self._lock:
            if self._actors.get(worker_index) is actor:
                ray.kill(self._actors.pop(worker_index).handle)

    def _connect_to_cluster(self) -> None:
        try:
            if self._address != "auto":  # ray.init would retry an unreachable address for minutes
                host, _, port = self._address.rpartition(":")
                socket_address = (host.strip("[]"), int(port))
                socket.create_connection(socket_address, _CONNECT_TIMEOUT_SECONDS).close()
            ray.init(self._address, logging_level=logging.ERROR)
        except (OSError, RayError, RuntimeError, ValueError) as error:
            first_sentence = re.split(r"\n|\. ", str(error).strip())[0]
            cause = getattr(error, "strerror", None) or first_sentence
            raise UnavailableError(
                f"Cannot reach the Ray cluster at {self._address}: {cause.rstrip('.')}."
            ) from error
