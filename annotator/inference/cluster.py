"""The client of a Ray cluster, which presents each of its workers as an engine.

Ray terminates a process that loses the cluster's head node, so the Ray driver runs in a subprocess
and this module does not import Ray.
"""

import re
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from annotator.inference.errors import WorkerLostError
from annotator.inference.registry import ModelLoader
from annotator.inference.requests import Request
from annotator.inference.worker_client import WorkerClient
from annotator.models.types import Progress
from annotator.storage.errors import AnnotatorError, UnavailableError

if TYPE_CHECKING:
    from annotator.inference.ray_driver import RayDriver

_ADDRESS_PATTERN = re.compile(r"auto|[\w.:\[\]-]+:\d{1,5}")


class Cluster:
    """A Ray cluster. It connects on first use, and again after the connection is lost."""

    def __init__(self, address: str, model_loader: ModelLoader, progress: Progress) -> None:
        if not _ADDRESS_PATTERN.fullmatch(address):
            raise AnnotatorError(f"The Ray address must be HOST:PORT or auto, got {address!r}.")
        if find_spec("ray") is None:
            raise AnnotatorError(
                'Ray is not installed. In the source directory, run: pip install ".[ray]"'
            )
        self._model_loader = model_loader
        self._client = WorkerClient(partial(_create_driver, address, model_loader), progress)

    def count_workers(self) -> int:
        """Return the number of workers that the cluster has resources for."""
        try:
            return self._client.run_command(_CountWorkersCommand())
        except WorkerLostError:
            raise UnavailableError("The connection to the Ray cluster was lost.") from None

    def get_engine(self, worker_index: int) -> ClusterEngine:
        """Return the engine of a worker. The worker starts when the engine is first used."""
        return ClusterEngine(self._client, worker_index, self._model_loader)

    def close(self) -> None:
        """Disconnect, which stops the workers."""
        self._client.close()


@dataclass(frozen=True, slots=True)
class ClusterEngine:
    """An `Engine` whose models are in one Ray actor."""

    client: WorkerClient[RayDriver]
    worker_index: int
    model_loader: ModelLoader

    def is_ready(self) -> bool:
        """Return whether Ray has scheduled the actor, waiting briefly for that."""
        try:
            return self.client.run_command(_WaitForWorkerCommand(self.worker_index))
        except WorkerLostError:
            return False

    def execute[Result](self, request: Request[Result]) -> Result:
        """Run `request` in the actor."""
        return self.client.run_command(_ExecuteOnWorkerCommand(self.worker_index, request))

    def close(self) -> None:
        """Do nothing: `Cluster.close` stops the actor."""


@dataclass(frozen=True, slots=True)
class _CountWorkersCommand:
    def run(self, driver: RayDriver) -> int:
        return driver.count_workers()


@dataclass(frozen=True, slots=True)
class _WaitForWorkerCommand:
    worker_index: int

    def run(self, driver: RayDriver) -> bool:
        return driver.wait_for_worker(self.worker_index)


@dataclass(frozen=True, slots=True)
class _ExecuteOnWorkerCommand[Result]:
    worker_index: int
    request: Request[Result]

    def run(self, driver: RayDriver) -> Result:
        return driver.execute(self.worker_index, self.request)


def _create_driver(address: str, model_loader: ModelLoader, _: Progress) -> RayDriver:
    from annotator.inference.ray_driver import RayDriver

    return RayDriver(address, model_loader)
