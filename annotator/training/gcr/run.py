"""What GCR's configurations share: the dataset split, and stages with one common checkpoint."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from annotator.models.gcr.checkpoint import GcrModel
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.coco import LabelledImage, LabelledObject
from annotator.training.config import GcrTrainingConfig
from annotator.training.trainer import (
    CHECKPOINT_FILE_NAME,
    Reporter,
    Schedule,
    Trainer,
    check_same_run,
    read_checkpoint,
    write_torch_file,
)

_CHECKPOINT_INTERVAL_SECONDS = 300
_MAX_GRADIENT_NORM = 1.0
_SCHEDULE_IDENTITY_KEYS = ("epochs", "samples")  # these may change until a step has been saved


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetSplit:
    """The indices of the training images and of the held-out images."""

    training: list[int]
    validation: list[int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Stage[Batch]:
    """The training of one module of a `GcrModel`, with its own optimizer and schedule."""

    name: str  # a key in the checkpoint
    module: nn.Module
    epoch_count: int
    steps_per_epoch: int
    get_learning_rate: Callable[[float], float]  # by the completed fraction of the stage
    weight_decay: float
    sample_batch: Callable[[np.random.Generator], Batch]  # may run in a worker process
    compute_loss: Callable[[Batch], Tensor]
    validate: Callable[[], str] | None  # returns the metrics on the held-out images, as text


class GcrRun:
    """A run directory's checkpoint, which holds the model and the progress of every stage."""

    def __init__(
        self,
        run_directory: Path,
        model: GcrModel,
        images: Sequence[LabelledImage],
        config: GcrTrainingConfig,
        reporter: Reporter,
    ) -> None:
        """Load the checkpoint into `model`, or create it. It must match `images` and `config`."""
        self._path = run_directory / CHECKPOINT_FILE_NAME
        self._model = model
        self._config = config
        self._reporter = reporter
        self._identity = {
            "configuration": str(config.configuration),
            "checksum of the labels": compute_label_checksum(images),
            "SAM": model.metadata.encoder_fingerprint,
            "text model": model.metadata.text_model,
            "epochs": config.epoch_count,
            "samples": config.samples_per_epoch,
            "size": config.shorter_side,
            "holdout": config.holdout_fraction,
            "seed": config.seed,
        }
        # Each of these is by stage name.
        self._step_counts: dict[str, int] = {}
        self._epoch_lengths: dict[str, int] = {}
        self._optimizer_states: dict[str, dict[str, Any]] = {}
        if self._path.exists():
            self._load_checkpoint()
        elif any(run_directory.glob("*/*.pt")):
            raise AnnotatorError(
                f"{run_directory} holds cached features of another run, but no "
                f"{CHECKPOINT_FILE_NAME}. Give another --out."
            )
        else:
            self._save_checkpoint()

    def fit_stage[Batch](self, stage: Stage[Batch]) -> None:
        """Run the remaining steps of `stage`, and leave its module in evaluation mode."""
        name, reporter = stage.name, self._reporter
        parameters = [tensor for tensor in stage.module.parameters() if tensor.requires_grad]
        optimizer = torch.optim.AdamW(parameters, weight_decay=stage.weight_decay, fused=True)
        start_step = 0
        if name in self._step_counts:
            optimizer.load_state_dict(self._optimizer_states[name])
            # Rescaled, since another batch size changes the number of steps in an epoch.
            start_step = (
                self._step_counts[name] * stage.steps_per_epoch // self._epoch_lengths[name]
            )
        if start_step:
            reporter.log(f"{name}: resuming after {start_step:,} steps.")
        total_steps = stage.epoch_count * stage.steps_per_epoch

        def save_checkpoint(step_count: int) -> None:
            self._step_counts[name] = step_count
            self._epoch_lengths[name] = stage.steps_per_epoch
            self._optimizer_states[name] = optimizer.state_dict()
            self._save_checkpoint()

        def format_epoch(epoch_index: int) -> str:
            return f"{name}, epoch {epoch_index + 1} of {stage.epoch_count}"

        @torch.no_grad()
        def log_epoch(epoch_index: int, loss: float) -> None:
            stage.module.eval()
            metrics = f"; held out, {stage.validate()}" if stage.validate else ""
            reporter.log(f"{format_epoch(epoch_index)}: loss {loss:.3f}{metrics}")

        trainer = Trainer(
            model=stage.module,
            optimizer=optimizer,
            max_gradient_norm=_MAX_GRADIENT_NORM,
            seed=self._config.seed,
            worker_count=self._config.worker_count,
            checkpoint_interval_seconds=_CHECKPOINT_INTERVAL_SECONDS,
            make_batch=partial(_make_seeded_batch, stage.sample_batch, self._config.seed),
            compute_loss=stage.compute_loss,
            get_learning_rates=lambda step: [stage.get_learning_rate(step / total_steps)],
            save_checkpoint=save_checkpoint,
            on_step_start=lambda index, fraction: reporter.progress(format_epoch(index), fraction),
            on_epoch_end=log_epoch,
        )
        trainer.run_schedule(
            Schedule(
                epoch_count=stage.epoch_count,
                epoch_length=stage.steps_per_epoch,
                start_position=start_step,
            )
        )
        stage.module.eval()

    def _save_checkpoint(self) -> None:
        checkpoint = {
            "identity": self._identity,
            "steps": self._step_counts,
            "epoch lengths": self._epoch_lengths,
            "optimisers": self._optimizer_states,
            "head": self._model.state_dict(),
        }
        write_torch_file(self._path, checkpoint)

    def _load_checkpoint(self) -> None:
        checkpoint = read_checkpoint(self._path, weights_key="head")
        identity = {
            key: value
            for key, value in self._identity.items()
            if checkpoint["steps"] or key not in _SCHEDULE_IDENTITY_KEYS
        }
        check_same_run(self._path, checkpoint, identity)
        self._model.load_state_dict(checkpoint["head"])
        self._step_counts = checkpoint["steps"]
        self._epoch_lengths = checkpoint["epoch lengths"]
        self._optimizer_states = checkpoint["optimisers"]


def split_dataset(images: Sequence[LabelledImage], holdout_fraction: float) -> DatasetSplit:
    """Split by a hash of each image's video, or else its file name, so no video is in both."""
    groups = [image.video_id or image.path.name for image in images]
    ordered_groups = sorted(set(groups), key=lambda group: (zlib.crc32(group.encode()), group))
    held_out_groups = set(ordered_groups[: int(holdout_fraction * len(ordered_groups))])
    return DatasetSplit(
        training=[index for index, group in enumerate(groups) if group not in held_out_groups],
        validation=[index for index, group in enumerate(groups) if group in held_out_groups],
    )


def compute_label_checksum(images: Sequence[LabelledImage]) -> int:
    """Return the CRC-32 of the labels that identifies a run's dataset.

    The hashed text is part of the checkpoint format: any change to it rejects existing runs.
    """
    entries = []
    for image in images:
        objects = ", ".join(map(_format_object, image.objects))
        trailing_comma = "," if len(image.objects) == 1 else ""
        entries.append(f"({image.path.name!r}, ({objects}{trailing_comma}))")
    return zlib.crc32(f"[{', '.join(entries)}]".encode())


def _format_object(target: LabelledObject) -> str:
    rle = target.rle
    mask = rle and f"Rle(height={rle.height}, width={rle.width}, counts={rle.counts!r})"
    return (
        f"LabelledObject(word={target.text_prompt!r}, box={target.box!r}, rle={mask}, "
        f"area={target.area!r}, click={target.click!r})"
    )


def _make_seeded_batch[Batch](
    sample_batch: Callable[[np.random.Generator], Batch], seed: int, step: int
) -> Batch:
    return sample_batch(np.random.default_rng([seed, step]))
