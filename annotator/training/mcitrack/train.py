"""The entry point of MCITrack training, in one process or in each that `torchrun` starts."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from annotator.models.mcitrack.modeling.checkpoint import build_model_from_tensors
from annotator.models.mcitrack.modeling.model import MCITrack
from annotator.models.weights.checkpoints import read_tensors, write_tensors
from annotator.training.config import MCITrackTrainingConfig
from annotator.training.trainer import (
    CHECKPOINT_FILE_NAME,
    SILENT_REPORTER,
    ProcessGroup,
    Reporter,
    Schedule,
    Trainer,
    check_same_run,
    join_process_group,
    lock_run_directory,
    read_checkpoint,
    write_torch_file,
)

from .datasets import ObjectSequence, read_dataset
from .losses import SampleLoss
from .sampling import draw_sample

# The authors' values.
_WEIGHT_DECAY = 1e-4
_MAX_GRADIENT_NORM = 0.1
_FULL_RATE_EPOCH_FRACTION = 0.8  # 240 of 300 epochs, and 80 of 100
_LEARNING_RATE_DECAY = 0.1

_CHECKPOINT_INTERVAL_SECONDS = 600

type _Datasets = Sequence[Sequence[ObjectSequence]]


class MCITrackRun:
    """A run directory's model, optimizer and checkpoint. Its positions count samples."""

    def __init__(
        self,
        run_directory: Path,
        datasets: _Datasets,
        config: MCITrackTrainingConfig,
        process_group: ProcessGroup,
    ) -> None:
        """Build the model and load the checkpoint, which must match `datasets` and `config`."""
        self.weights_path = run_directory / f"{config.name}.safetensors"
        self._checkpoint_path = run_directory / CHECKPOINT_FILE_NAME
        self._datasets = datasets
        self._config = config
        self._process_group = process_group
        self._identity = {
            "variant": config.variant.name,
            "starting weights": config.initial_weights and config.initial_weights.stem,
            "samples an epoch": config.samples_per_epoch,
            "seed": config.seed,
            "objects in the data": [len(dataset) for dataset in datasets],
        }
        self._network = _build_network(config, process_group.device)
        parameter_groups = [
            {"params": list(self._network.encoder.parameters())},
            {"params": [*self._network.neck.parameters(), *self._network.decoder.parameters()]},
        ]
        self._optimizer = torch.optim.AdamW(
            parameter_groups, weight_decay=_WEIGHT_DECAY, fused=True
        )
        self._resumed_sample_count = (
            self._load_checkpoint() if self._checkpoint_path.exists() else 0
        )

    def fit_model(self, worker_count: int, reporter: Reporter) -> None:
        """Run the remaining epochs, writing the weights file with each checkpoint."""
        config, group = self._config, self._process_group
        if self._resumed_sample_count:
            reporter.log(f"Resuming after {self._resumed_sample_count:,} samples.")
        schedule = Schedule(
            epoch_count=config.epoch_count,
            epoch_length=config.samples_per_epoch,
            start_position=self._resumed_sample_count,
            step_length=config.batch_size * group.world_size,
            rank_offset=config.batch_size * group.rank,
        )
        model: nn.Module = SampleLoss(self._network)
        if group.world_size > 1:
            model = nn.parallel.DistributedDataParallel(model)

        def compute_loss(batch: dict[str, Tensor]) -> Tensor:
            loss: Tensor = model(**{name: value.to(group.device) for name, value in batch.items()})
            return loss

        Trainer(
            model=model,
            optimizer=self._optimizer,
            max_gradient_norm=_MAX_GRADIENT_NORM,
            seed=config.seed,
            worker_count=worker_count,
            checkpoint_interval_seconds=_CHECKPOINT_INTERVAL_SECONDS,
            make_batch=partial(_make_batch, self._datasets, config),
            compute_loss=compute_loss,
            get_learning_rates=partial(_get_learning_rates, config),
            save_checkpoint=self._save_checkpoint,
            on_step_start=lambda index, fraction: reporter.progress(
                f"Epoch {index + 1} of {config.epoch_count}", fraction
            ),
            on_epoch_end=lambda index, loss: reporter.log(f"Epoch {index + 1}: loss {loss:.3f}"),
        ).run_schedule(schedule)
        if not schedule.positions:
            # The run was complete, but its weights file may have been moved or have a new name.
            self._save_checkpoint(self._resumed_sample_count)

    def _save_checkpoint(self, sample_count: int) -> None:
        if not self._process_group.is_primary:
            return
        checkpoint = {
            "net": self._network.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "samples_seen": sample_count,
            "identity": self._identity,
        }
        write_torch_file(self._checkpoint_path, checkpoint)
        write_tensors(self.weights_path, self._network.state_dict(), {"name": self._config.name})

    def _load_checkpoint(self) -> int:
        """Restore the model and the optimizer, and return the number of samples trained on."""
        checkpoint = read_checkpoint(self._checkpoint_path, weights_key="net")
        check_same_run(self._checkpoint_path, checkpoint, self._identity)
        self._network.load_state_dict(checkpoint["net"])
        self._optimizer.load_state_dict(checkpoint["optimiser"])
        return int(checkpoint["samples_seen"])


def train_mcitrack(
    dataset_paths: Sequence[Path],
    run_directory: Path,
    config: MCITrackTrainingConfig,
    worker_count: int,
    reporter: Reporter,
) -> None:
    """Train to the last epoch, resuming any run in `run_directory`."""
    with join_process_group() as group, TemporaryDirectory(prefix="clicktrack-train-") as directory:
        if not group.is_primary:
            reporter = SILENT_REPORTER
        datasets = [
            read_dataset(path, Path(directory), reporter.progress) for path in dataset_paths
        ]
        with lock_run_directory(run_directory) if group.is_primary else nullcontext():
            run = MCITrackRun(run_directory, datasets, config, group)
            run.fit_model(worker_count, reporter)
        reporter.log(
            f"Trained. To track with {config.name}: annotator weights add {run.weights_path}"
        )


def _build_network(config: MCITrackTrainingConfig, device: torch.device) -> MCITrack:
    torch.manual_seed(config.seed)
    if config.initial_weights:
        tensors, _ = read_tensors(config.initial_weights)
        network = build_model_from_tensors(tensors)
    else:
        network = MCITrack(config.variant)
    # Without it, the default batch size exceeds any GPU's memory.
    network.backbone.gradient_checkpointing = device.type != "cpu"
    return network.to(device).train()


def _get_learning_rates(config: MCITrackTrainingConfig, sample_count: int) -> list[float]:
    """Return the rates of the backbone and of the other parameters after `sample_count`."""
    epoch_index = sample_count // config.samples_per_epoch
    is_decayed = epoch_index >= round(_FULL_RATE_EPOCH_FRACTION * config.epoch_count)
    factor = _LEARNING_RATE_DECAY if is_decayed else 1.0
    return [config.backbone_learning_rate * factor, config.learning_rate * factor]


def _make_batch(
    datasets: _Datasets, config: MCITrackTrainingConfig, first_sample_index: int
) -> dict[str, Tensor]:
    """Return the arguments of `SampleLoss`. A sample depends only on the seed and its index."""
    samples = [
        draw_sample(datasets, config.variant, np.random.default_rng([config.seed, index]))
        for index in range(first_sample_index, first_sample_index + config.batch_size)
    ]
    batch: dict[str, Tensor] = default_collate([asdict(sample) for sample in samples])
    return batch
