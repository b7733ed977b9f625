"""Engines, which execute requests in this process or in a subprocess."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from annotator.inference.registry import ModelLoader, ModelRegistry
from annotator.inference.requests import Request
from annotator.inference.worker_client import WorkerClient
from annotator.models.types import ModelError, Progress
from annotator.models.weights.hub import get_weights_directory
from annotator.models.weights.staging import delete_abandoned_directories
from annotator.storage.errors import AnnotatorError


class Engine(Protocol):
    """Executes requests on one set of loaded models. It is thread-safe."""

    @property
    def model_loader(self) -> ModelLoader:
        """The source of its models."""
        ...

    def is_ready(self) -> bool:
        """Return whether it has hardware to run on. It may block briefly."""
        ...

    def execute[Result](self, request: Request[Result]) -> Result:
        """Run `request` and return its result."""
        ...

    def close(self) -> None:
        """Release its resources."""
        ...


class LocalEngine:
    """Holds the models in the calling process."""

    def __init__(self, model_loader: ModelLoader, progress: Progress) -> None:
        self.model_loader = model_loader
        self._models = ModelRegistry(model_loader, progress)

    def is_ready(self) -> bool:
        """Return True."""
        return True

    def execute[Result](self, request: Request[Result]) -> Result:
        """Run `request` on the calling thread."""
        try:
            return request.run(self._models)
        except ModelError as error:
            raise AnnotatorError(str(error)) from error

    def close(self) -> None:
        """Close the video readers."""
        self._models.reader_pool.close()


class SubprocessEngine:
    """Holds the models in a subprocess, so the caller imports no torch and survives a crash."""

    def __init__(self, model_loader: ModelLoader, progress: Progress) -> None:
        self.model_loader = model_loader
        self._client = WorkerClient(partial(LocalEngine, model_loader), progress)

    def is_ready(self) -> bool:
        """Return True, since the subprocess starts on demand."""
        return True

    def execute[Result](self, request: Request[Result]) -> Result:
        """Run `request` in the subprocess. Raise `WorkerLostError` if that exits meanwhile."""
        return self._client.run_command(_ExecuteCommand(request))

    def close(self) -> None:
        """Kill the subprocess, and delete the download or conversion that it was writing."""
        self._client.close()
        delete_abandoned_directories(get_weights_directory())


@dataclass(frozen=True, slots=True)
class _ExecuteCommand[Result]:
    request: Request[Result]

    def run(self, engine: LocalEngine) -> Result:
        return engine.execute(self.request)
