"""`GcrModel`, which holds all trained weights of a configuration, and its safetensors format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..types import ModelError
from ..weights.checkpoints import Tensors, read_tensors, write_tensors
from ..weights.registry import CheckpointInfo
from .config import CONFIGURATION_TITLES, GCR_KIND, WORKING_SHORTER_SIDE, Configuration
from .features import PROJECTED_CHANNELS, make_shipped_config
from .mask_fusion import MaskFusion
from .modeling import FEATURE_CHANNELS, FeaturePyramid, Refiner, RefinerConfig

_FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class GcrMetadata:
    """What is needed to build a `GcrModel` and to choose its frozen networks."""

    configuration: Configuration
    text_dim: int
    encoder_fingerprint: str = ""  # of the frozen SAM that it was trained on, if any
    text_model: str = ""  # in the paper's configurations
    vocabulary: tuple[str, ...] = ()  # in the shipped configuration: the texts it was trained on
    shorter_side: int = WORKING_SHORTER_SIDE  # of the ResNet's input

    @classmethod
    def from_json(cls, header: Mapping[str, Any]) -> Self:
        """Parse the keys that `to_json` writes."""
        return cls(
            configuration=Configuration(header["configuration"]),
            text_dim=int(header["text_width"]),
            encoder_fingerprint=str(header["encoder"]),
            text_model=str(header["text_model"]),
            vocabulary=tuple(map(str, header["words"])),
            shorter_side=int(header["shorter_side"]),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields under their keys in the file format."""
        return {
            "configuration": self.configuration,
            "text_width": self.text_dim,
            "encoder": self.encoder_fingerprint,
            "text_model": self.text_model,
            "words": self.vocabulary,
            "shorter_side": self.shorter_side,
        }


class GcrModel(nn.Module):
    """The trained modules of one configuration. Attribute names are keys in weights files.

    Attributes:
        refiner: The box refiner, in every configuration.
        blender: The mask fusion network (shipped configuration).
        directions: The PCA projection of SAM's features (shipped configuration).
        texts: The embeddings of `metadata.vocabulary` (shipped configuration).
        pyramid: The image backbone (`resnet-50` configuration).
    """

    def __init__(self, metadata: GcrMetadata) -> None:
        super().__init__()
        self.metadata = metadata
        if metadata.configuration is Configuration.SHIPPED:
            self.refiner = Refiner(make_shipped_config(metadata.text_dim))
            self.blender = MaskFusion()
            self.directions = nn.Buffer(torch.zeros(PROJECTED_CHANNELS, FEATURE_CHANNELS + 1))
            self.texts = nn.Buffer(torch.zeros(len(metadata.vocabulary), metadata.text_dim))
        else:
            self.refiner = Refiner(
                RefinerConfig(input_channels=FEATURE_CHANNELS, text_dim=metadata.text_dim)
            )
        if metadata.configuration is Configuration.RESNET:
            self.pyramid = FeaturePyramid(metadata.shorter_side)

    def get_text_embedding(self, text: str | None) -> Tensor:
        """Return the stored embedding (text_dim,) of a training text, or zeros for any other.

        Eighty training texts are too few for the refiner to generalize to other embeddings.
        """
        if text in self.metadata.vocabulary:
            return self.texts[self.metadata.vocabulary.index(text)]
        return self.texts.new_zeros(self.metadata.text_dim)


def save_gcr_model(model: GcrModel, path: Path, name: str) -> None:
    """Write `model` atomically, with `name` as its default name for `annotator weights add`."""
    header = {"format": _FORMAT_VERSION, "name": name, **model.metadata.to_json()}
    write_tensors(path, model.state_dict(), {GCR_KIND: json.dumps(header)})


def load_gcr_model(path: Path) -> GcrModel:
    """Load a frozen model, raising `ModelError` unless the weights match the metadata."""
    try:
        _, model = _build_model(*read_tensors(path))
    except ModelError as error:
        raise ModelError(f"Cannot load {path}: {error}") from error
    return model.eval().requires_grad_(requires_grad=False)


def detect_gcr_checkpoint(tensors: Tensors, metadata: Mapping[str, str]) -> CheckpointInfo | None:
    """Describe a GCR weights file, or return None for another model's tensors."""
    if GCR_KIND not in metadata:
        return None
    name, model = _build_model(tensors, metadata)
    return CheckpointInfo(
        kind=GCR_KIND,
        name=name,
        title=CONFIGURATION_TITLES[model.metadata.configuration],
        metadata={GCR_KIND: metadata[GCR_KIND]},
    )


def _build_model(tensors: Tensors, metadata: Mapping[str, str]) -> tuple[str, GcrModel]:
    """Return the name and the model in a file's contents."""
    try:
        header = json.loads(metadata[GCR_KIND])
        if header["format"] != _FORMAT_VERSION:
            raise ModelError(
                "It is a refiner from another version of this program "
                f"(format {header['format']!r}, expected {_FORMAT_VERSION})."
            )
        with torch.device("meta"):
            model = GcrModel(GcrMetadata.from_json(header))
        model.load_state_dict({key: tensor.float() for key, tensor in tensors.items()}, assign=True)
        return str(header["name"]), model
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError("It is a refiner whose weights do not fit its metadata.") from error
