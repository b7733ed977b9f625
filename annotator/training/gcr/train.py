"""The entry point of GCR training, from labelled images to a weights file."""

from collections.abc import Sequence
from pathlib import Path

import torch

from annotator.models.gcr.checkpoint import save_gcr_model
from annotator.models.gcr.config import Configuration
from annotator.storage.formats.coco import LabelledImage
from annotator.training.config import GcrTrainingConfig
from annotator.training.trainer import Reporter, lock_run_directory

from .paper import train_paper
from .run import split_dataset
from .shipped import train_shipped


def train_gcr(
    images: Sequence[LabelledImage],
    run_directory: Path,
    config: GcrTrainingConfig,
    reporter: Reporter,
) -> Path:
    """Train to the last epoch, resuming any run in `run_directory`. Return the weights file."""
    train_model = train_shipped if config.configuration is Configuration.SHIPPED else train_paper
    if config.holdout_fraction and not split_dataset(images, config.holdout_fraction).validation:
        reporter.log("Too few videos or images to hold any out, so epochs get no score.")
    with lock_run_directory(run_directory):
        torch.manual_seed(config.seed)
        model = train_model(images, run_directory, config, reporter)
        weights_path = run_directory / f"{config.name}.safetensors"
        save_gcr_model(model, weights_path, config.name)
    return weights_path
