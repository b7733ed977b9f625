"""Validated hyperparameters of the training commands. Error messages name the CLI options."""

import math
from dataclasses import dataclass
from pathlib import Path

from annotator.models.gcr.config import DEFAULT_TEXT_MODEL, GCR_KIND, Configuration
from annotator.models.mcitrack.config import KIND as MCITRACK_KIND
from annotator.models.mcitrack.config import VARIANTS, Variant
from annotator.models.weights.registry import find_added_weights, get_added_weights_path
from annotator.storage.errors import AnnotatorError

DEFAULT_MCITRACK_VARIANT = "b224"
_MIN_SHORTER_SIDE = 64
_MAX_SHORTER_SIDE = 1600
_MAX_MCITRACK_SEED = 2**32 - 1


@dataclass(frozen=True, slots=True, kw_only=True)
class GcrTrainingConfig:
    """The options of `annotator train gcr`. None selects the configuration's default."""

    configuration: Configuration = Configuration.SHIPPED
    name: str = "gcr-trained"
    sam: str | None = None
    text_model: str | None = None
    epoch_count: int | None = None
    samples_per_epoch: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    shorter_side: int | None = None  # of the ResNet's input
    augment: bool = True
    holdout_fraction: float = 0.15
    seed: int = 0
    worker_count: int = 0

    def __post_init__(self) -> None:
        get_added_weights_path(self.name, GCR_KIND)  # validates the name
        _require_positive("--epochs", self.epoch_count)
        _require_positive("--samples", self.samples_per_epoch)
        _require_positive("--batch", self.batch_size)
        _require_positive("--rate", self.learning_rate)
        if not 0 <= self.holdout_fraction < 1:
            raise AnnotatorError(
                f"--holdout must be from 0 to under 1, got {self.holdout_fraction}."
            )
        if self.seed < 0:
            raise AnnotatorError(f"--seed must be 0 or more, got {self.seed}.")
        if self.configuration is Configuration.SHIPPED and (self.text_model or not self.augment):
            raise AnnotatorError("The shipped configuration takes no --text-model or --no-augment.")
        if self.shorter_side is not None:
            if self.configuration is not Configuration.RESNET:
                raise AnnotatorError("Only the resnet-50 configuration takes --size.")
            if not _MIN_SHORTER_SIDE <= self.shorter_side <= _MAX_SHORTER_SIDE:
                raise AnnotatorError(
                    f"--size must be from {_MIN_SHORTER_SIDE} to {_MAX_SHORTER_SIDE} pixels, "
                    f"got {self.shorter_side}."
                )
        if self.configuration is Configuration.RESNET and self.sam:
            raise AnnotatorError("The resnet-50 configuration takes no --sam.")
        if self.configuration is Configuration.SAM_VIT and not self.sam:
            raise AnnotatorError("Name an added SAM ViT with --sam, such as sam-vit-b.")

    @property
    def text_model_or_default(self) -> str:
        """The text encoder of the paper's configurations."""
        return self.text_model or DEFAULT_TEXT_MODEL


@dataclass(frozen=True, slots=True, kw_only=True)
class MCITrackTrainingConfig:
    """The options of `annotator train mcitrack`."""

    variant: Variant
    initial_weights: Path | None
    name: str  # the result's default name for `annotator weights add`
    batch_size: int  # per process
    epoch_count: int
    samples_per_epoch: int
    learning_rate: float
    backbone_learning_rate: float
    seed: int

    def __post_init__(self) -> None:
        get_added_weights_path(self.name, MCITRACK_KIND)  # validates the name
        _require_positive("--epochs", self.epoch_count)
        _require_positive("--samples", self.samples_per_epoch)
        _require_positive("--batch", self.batch_size)
        _require_positive("--rate", self.learning_rate)
        if not 0 <= self.backbone_learning_rate < math.inf:
            raise AnnotatorError(
                f"--backbone-rate must be 0 or more and finite, got {self.backbone_learning_rate}."
            )
        if not 0 <= self.seed <= _MAX_MCITRACK_SEED:
            raise AnnotatorError(f"--seed must be from 0 to {_MAX_MCITRACK_SEED}, got {self.seed}.")


def resolve_initial_weights(
    variant_name: str | None, weights_name: str | None
) -> tuple[Variant, Path | None]:
    """Return the MCITrack variant to train, and the path of the added weights to start from."""
    if variant_name is not None and variant_name not in VARIANTS:
        raise AnnotatorError(
            f"Unknown variant {variant_name!r}. Choose from: {', '.join(VARIANTS)}."
        )
    if weights_name is None:
        return VARIANTS[variant_name or DEFAULT_MCITRACK_VARIANT], None
    weights = find_added_weights(weights_name, MCITRACK_KIND)
    if weights is None:
        raise AnnotatorError(
            f"No MCITrack weights are added as {weights_name!r}. See `annotator weights list`."
        )
    if variant_name not in (None, weights.metadata["variant"]):
        raise AnnotatorError(
            f"{weights_name} is {weights.title}, not {variant_name}. Leave --variant out."
        )
    return VARIANTS[weights.metadata["variant"]], weights.path


def get_default_batch_size(variant: Variant) -> int:
    """Return the per-process batch size that MCITrack's authors use for `variant`."""
    return 16 if variant.name == "l384" else 64


def _require_positive(option: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise AnnotatorError(f"{option} must be above 0 and finite, got {value}.")
