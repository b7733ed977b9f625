"""Failures of the process that holds the models."""

from annotator.storage.errors import AnnotatorError, UnavailableError


class WorkerLostError(AnnotatorError):
    """The process that held the models has exited, and its tracking sessions are gone."""


class NoWorkerError(UnavailableError):
    """The Ray cluster has no free resources for a worker at present."""
