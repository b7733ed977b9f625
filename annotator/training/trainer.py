"""The resumable training loop, its checkpoint files, and the process group under `torchrun`."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset

from annotator.models.runtime import get_torch_device
from annotator.models.types import Progress
from annotator.storage.errors import AnnotatorError
from annotator.storage.files import atomic_write

CHECKPOINT_FILE_NAME = "checkpoint.pt"
_DROPOUT_STREAM = 1  # separates torch's seed from the data's, which is [seed, position]


@dataclass(frozen=True, slots=True)
class Reporter:
    """Where a run sends its transient progress and its permanent log lines."""

    progress: Progress
    log: Callable[[str], None]


SILENT_REPORTER = Reporter(progress=lambda message, fraction: None, log=lambda line: None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    """The steps that remain. Positions count optimizer steps or samples, as the caller chooses."""

    epoch_count: int
    epoch_length: int
    start_position: int = 0
    step_length: int = 1  # how far one optimizer step of all processes advances the position
    rank_offset: int = 0  # where this process's batch starts within a step

    @property
    def positions(self) -> range:
        """The position before each remaining step."""
        return range(self.start_position, self.epoch_count * self.epoch_length, self.step_length)


@dataclass(frozen=True, slots=True, kw_only=True)
class Trainer[Batch]:
    """The training loop.

    A step's batch, dropout and learning rates depend only on the seed and the position, so a run
    that resumes from a checkpoint ends with the weights of an uninterrupted run.

    Attributes:
        make_batch: Returns the batch at a position. It may run in a worker process, on the CPU.
        get_learning_rates: Returns each parameter group's rate at a position.
        save_checkpoint: Saves the state, given the position to resume from. It is called after
            each epoch, and whenever `checkpoint_interval_seconds` have passed.
        on_step_start: Called with the epoch index and the completed fraction of that epoch.
        on_epoch_end: Called with the epoch index and its mean loss, after the checkpoint is saved.
    """

    model: nn.Module
    optimizer: torch.optim.Optimizer
    max_gradient_norm: float
    seed: int
    worker_count: int
    checkpoint_interval_seconds: float
    make_batch: Callable[[int], Batch]
    compute_loss: Callable[[Batch], Tensor]
    get_learning_rates: Callable[[int], Sequence[float]]
    save_checkpoint: Callable[[int], None]
    on_step_start: Callable[[int, float], None]
    on_epoch_end: Callable[[int, float], None]

    def run_schedule(self, schedule: Schedule) -> None:
        """Run the remaining steps of `schedule`."""
        positions, offset = schedule.positions, schedule.rank_offset
        batch_positions = range(positions.start + offset, positions.stop + offset, positions.step)
        batches = load_batches(self.make_batch, batch_positions, self.worker_count)
        epoch_losses: list[float] = []
        last_save_time = time.monotonic()
        for position, batch in zip(positions, batches, strict=True):
            epoch_index, epoch_position = divmod(position, schedule.epoch_length)
            self.on_step_start(epoch_index, epoch_position / schedule.epoch_length)
            rng = np.random.default_rng([self.seed, position + offset, _DROPOUT_STREAM])
            torch.manual_seed(rng.integers(2**63))
            epoch_losses.append(self._run_optimizer_step(batch, self.get_learning_rates(position)))
            is_epoch_end = epoch_position + schedule.step_length >= schedule.epoch_length
            if is_epoch_end or time.monotonic() > last_save_time + self.checkpoint_interval_seconds:
                self.save_checkpoint(position + schedule.step_length)
                last_save_time = time.monotonic()
            if is_epoch_end:
                self.on_epoch_end(epoch_index, float(np.mean(epoch_losses)))
                epoch_losses.clear()

    def _run_optimizer_step(self, batch: Batch, learning_rates: Sequence[float]) -> float:
        """Run the backward pass, clip the gradient and update the weights. Return the loss."""
        for group, learning_rate in zip(self.optimizer.param_groups, learning_rates, strict=True):
            group["lr"] = learning_rate
        self.model.train()  # `on_epoch_end` may have validated in evaluation mode
        self.optimizer.zero_grad()
        try:
            loss = self.compute_loss(batch)
            torch.autograd.backward(loss)
        except torch.OutOfMemoryError as error:
            raise AnnotatorError("The GPU is out of memory. Give a smaller --batch.") from error
        gradient_norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.max_gradient_norm)
        if not gradient_norm.isfinite():
            raise AnnotatorError(
                f"Training has diverged: the gradient norm is {float(gradient_norm)}. "
                "Resume it with a lower --rate."
            )
        self.optimizer.step()
        return float(loss.detach())


@dataclass(frozen=True, slots=True, kw_only=True)
class ProcessGroup:
    """This process's position among those that train together."""

    rank: int
    world_size: int
    device: torch.device

    @property
    def is_primary(self) -> bool:
        """Whether this is the one process that logs and writes files."""
        return self.rank == 0


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Join the processes that `torchrun` started, or form a group of one without it."""
    device = get_torch_device()
    if not distributed.is_torchelastic_launched():
        yield ProcessGroup(rank=0, world_size=1, device=device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(
            rank=distributed.get_rank(), world_size=distributed.get_world_size(), device=device
        )
    finally:
        distributed.destroy_process_group()


def lock_run_directory(run_directory: Path) -> AbstractContextManager[object]:
    """Create `run_directory` and lock it against other runs."""
    try:
        run_directory.mkdir(parents=True, exist_ok=True)
        return FileLock(run_directory / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise AnnotatorError(f"Another run is training in {run_directory}.") from error
    except OSError as error:
        raise AnnotatorError(f"Cannot write to {run_directory}: {error.strerror}.") from error


def write_torch_file(path: Path, content: object) -> None:
    """Save `content` atomically, inside a locked run directory."""
    # With a fixed name, killed runs leave at most one partial file.
    partial_path = path.with_name(f"{path.name}.partial")
    try:
        with atomic_write(path, temporary_path=partial_path):
            torch.save(content, partial_path)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        cause = str(error).partition("\n")[0]
        raise AnnotatorError(f"Cannot write {path}: {cause}") from error


def read_checkpoint(path: Path, weights_key: str) -> dict[str, Any]:
    """Load a checkpoint, which must hold the keys "identity" and `weights_key`."""
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        identity, weights = dict(checkpoint["identity"]), checkpoint[weights_key]
        return {**checkpoint, "identity": identity, weights_key: weights}
    except Exception as error:  # each file parser has its own exception types
        raise AnnotatorError(
            f"{path} is damaged, or is not from this command. Give another --out."
        ) from error


def check_same_run(
    path: Path, checkpoint: Mapping[str, Any], identity: Mapping[str, object]
) -> None:
    """Raise unless `checkpoint`, which was read from `path`, has every value of `identity`."""
    for key, value in identity.items():
        if (saved_value := checkpoint["identity"].get(key)) != value:
            raise AnnotatorError(
                f"{path.parent} holds another run ({key}: {saved_value}, not {value}). "
                "Give another --out."
            )


def load_batches[Batch](
    make_batch: Callable[[int], Batch], positions: range, worker_count: int
) -> Iterator[Batch]:
    """Yield `make_batch(position)` for each position, from `worker_count` processes if not 0."""
    loader = DataLoader(
        _BatchDataset(make_batch),
        batch_size=None,
        sampler=positions,
        num_workers=worker_count,
        # The other start methods pickle all of the dataset's labels for each worker.
        multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
        worker_init_fn=_disable_opencv_threads,
        generator=torch.Generator(),  # the default would advance the generator that dropout uses
    )
    for batch in loader:
        if isinstance(batch, AnnotatorError):
            raise batch
        yield batch


@dataclass
class _BatchDataset(Dataset[Any]):
    make_batch: Callable[[int], Any]

    def __getitem__(self, position: int) -> Any:
        try:
            return self.make_batch(position)
        except AnnotatorError as error:
            # If a worker raised it, DataLoader would put the traceback in its message.
            return AnnotatorError(str(error))


def _disable_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(0)
