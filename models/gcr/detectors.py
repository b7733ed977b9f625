"""The frozen detectors that propose boxes: DETR for COCO's classes, OWL-ViT for any text."""

import functools
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoTokenizer, DetrForObjectDetection, OwlViTForObjectDetection

from ..geometry import Window
from ..runtime.export import UNQUANTIZED_OPS
from ..sam.backend import (
    ImageNormalizer,
    build_network,
    load_calibration_images,
    load_pretrained_strict,
    resize_image,
)
from ..types import Arrays, Image, ModelError, Progress
from ..vos.modeling.encoder import PIXEL_MEAN, PIXEL_STD
from .box_ops import denormalize_boxes

BASELINE_TEXT = "object"  # a box's score for this is the baseline of its score for other texts

# Width and height. Each size is compiled once, so an image is resized to the nearest aspect ratio.
_DETR_INPUT_SIZES = ((960, 544), (864, 608), (736, 736), (608, 864), (544, 960))
_DETR_CALIBRATION_SIZES = ((512, 384), (416, 480))  # two, which makes the exported axes dynamic
_DETR_STRIDE = 32
_DETR_UNQUANTIZED_OP_TYPES = ("MatMul", "MVN", "ScaledDotProductAttention")
# DETR has outputs with these labels, but COCO has no instances of them.
_DETR_UNTRAINED_CLASSES = {
    *("N/A", "blender", "desk", "door", "eye glasses", "hat"),
    *("mirror", "plate", "shoe", "street sign", "window"),
}

_CLIP_PIXEL_MEAN = (122.771, 116.746, 104.094)
_CLIP_PIXEL_STD = (68.501, 66.632, 70.323)
_OWL_CALIBRATION_IMAGE_COUNT = 4
_TEXT_CACHE_SIZE = 1024
_MIN_SUBWORD_LENGTH = 4  # letters; CLIP splits words of other languages into shorter tokens


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassPredictions:
    """DETR's output for its N object queries."""

    boxes: Tensor  # (N, 4) in image pixels
    probabilities: Tensor  # (N, class_count + 1); the last column is "no object"

    @property
    def class_probabilities(self) -> Tensor:
        """The probabilities without the "no object" column, shape (N, class_count)."""
        return self.probabilities[:, :-1]


@dataclass(frozen=True, slots=True, kw_only=True)
class RegionEmbeddings:
    """OWL-ViT's text-independent output for its N patches."""

    boxes: Tensor  # (N, 4) in image pixels
    weights: Tensor  # (N, D) in float16; with `biases`, maps a text embedding to logits
    biases: Tensor  # (N,)

    def compute_scores(self, text_embedding: Tensor) -> Tensor:
        """Return each box's score (N,) for `text_embedding` (D,)."""
        return (self.weights.float() @ text_embedding + self.biases).sigmoid()


class ObjectDetector:
    """DETR, which proposes boxes for COCO's 80 classes and for clicks without a text prompt."""

    def __init__(self, checkpoint_directory: Path, progress: Progress) -> None:
        detr = load_pretrained_strict(
            DetrForObjectDetection, checkpoint_directory, "is not a DETR detector"
        ).eval()
        self.class_indices: dict[str, int] = {
            name: int(index)
            for index, name in detr.config.id2label.items()
            if name not in _DETR_UNTRAINED_CLASSES
        }
        self._position_embedding = detr.model.position_embedding
        # The heads stay in float32: 16 bits would shift a corner by several pixels.
        self._class_head = detr.class_labels_classifier
        self._box_head = detr.bbox_predictor
        self._body = build_network(
            "detr",
            _DetrBody(detr.model),
            checkpoint_directory,
            self._make_calibration_samples,
            progress,
            unquantized_op_types=_DETR_UNQUANTIZED_OP_TYPES,
        )

    @torch.no_grad()
    def detect_objects(self, image: Image, window: Window) -> ClassPredictions:
        """Run DETR on the part of `image` in `window`."""
        aspect_ratio = window.width / window.height
        input_size = min(
            _DETR_INPUT_SIZES, key=lambda size: abs(math.log(size[0] / size[1] / aspect_ratio))
        )
        ((output,),) = self._body([self._make_input(image[window.slices], *input_size)])
        queries = torch.from_numpy(output)
        return ClassPredictions(
            boxes=denormalize_boxes(self._box_head(queries).sigmoid(), window),
            probabilities=self._class_head(queries).softmax(dim=1),
        )

    def _make_input(self, image: Image, width: int, height: int) -> Arrays:
        """Return pixels (height, width, 3) and position embeddings (token_count, 256)."""
        grid_shape = torch.Size([1, 1, height // _DETR_STRIDE, width // _DETR_STRIDE])
        positions = self._position_embedding(grid_shape, "cpu", torch.float32)[0].flatten(1).T
        return resize_image(image, width, height), positions.contiguous().numpy()

    def _make_calibration_samples(self) -> list[Arrays]:
        sizes = itertools.cycle(_DETR_CALIBRATION_SIZES)
        return [self._make_input(image, *next(sizes)) for image in load_calibration_images()]


class OpenVocabularyDetector:
    """OWL-ViT, which proposes boxes for English text. Its CLIP embeddings guide the refiner."""

    def __init__(self, checkpoint_directory: Path, progress: Progress) -> None:
        self._owl = load_pretrained_strict(
            OwlViTForObjectDetection,
            checkpoint_directory,
            "is not an OWL-ViT detector: weights are missing",
        ).eval()
        vocabulary_files = ("vocab.json", "tokenizer.json")
        if not any((checkpoint_directory / name).is_file() for name in vocabulary_files):
            # transformers would build an empty vocabulary, giving every text the same tokens.
            raise ModelError(f"The model directory {checkpoint_directory} has no vocab.json.")
        self._tokenizer: Any = AutoTokenizer.from_pretrained(
            checkpoint_directory, local_files_only=True
        )
        self._input_size: int = self._owl.config.vision_config.image_size
        self._body = build_network(
            "owlvit",
            _OwlVitBody(self._owl),
            checkpoint_directory,
            self._make_calibration_samples,
            progress,
            unquantized_op_types=UNQUANTIZED_OPS,
        )
        self.encode_text = functools.lru_cache(_TEXT_CACHE_SIZE)(self._encode_text)

    @torch.no_grad()
    def embed_regions(self, image: Image, window: Window) -> RegionEmbeddings:
        """Run OWL-ViT's image encoder on the part of `image` in `window`."""
        (outputs,) = self._body([self._make_input(image[window.slices])])
        box_features, class_features, tokens = map(torch.from_numpy, outputs)
        # The last layers stay in float32: 16 bits would shift a corner by several pixels.
        owl, class_head = self._owl, self._owl.class_head
        boxes = (owl.box_head.dense2(box_features) + owl.box_bias).sigmoid()
        logit_scales = functional.elu(class_head.logit_scale(tokens)) + 1
        return RegionEmbeddings(
            boxes=denormalize_boxes(boxes, window),
            weights=(functional.normalize(class_features, dim=1) * logit_scales).half(),
            biases=(class_head.logit_shift(tokens) * logit_scales)[:, 0],
        )

    def is_common_text(self, text: str) -> bool:
        """Return whether each word is one CLIP token, or a compound such as door + knob."""
        tokenized_words = [self._tokenizer.tokenize(word) for word in text.split()]
        return all(
            len(token.removesuffix("</w>")) >= _MIN_SUBWORD_LENGTH
            for tokens in tokenized_words
            if len(tokens) > 1
            for token in tokens
        )

    @torch.no_grad()
    def _encode_text(self, text: str) -> Tensor:
        """Return the unit-length CLIP embedding of `text`, shape (D,)."""
        max_length = self._owl.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            [f"a photo of a {text}"], return_tensors="pt", truncation=True, max_length=max_length
        )
        embedding = self._owl.owlvit.get_text_features(**tokens).pooler_output[0]
        return functional.normalize(embedding, dim=0)

    def _make_input(self, image: Image) -> Arrays:
        return (resize_image(image, self._input_size, self._input_size),)

    def _make_calibration_samples(self) -> list[Arrays]:
        images = load_calibration_images()[:_OWL_CALIBRATION_IMAGE_COUNT]
        return [self._make_input(image) for image in images]


class _DetrBody(nn.Module):
    """DETR without its heads, in a form that can be exported."""

    def __init__(self, detr: Any) -> None:
        super().__init__()
        self.normalizer = ImageNormalizer(PIXEL_MEAN, PIXEL_STD)
        self.detr = detr

    def forward(self, pixels: Tensor, positions: Tensor) -> Tensor:
        """Map `pixels` (B, H, W, 3) and `positions` (B, H/32 * W/32, 256) to (B, N, 256)."""
        detr = self.detr
        feature_map = detr.input_projection(detr.backbone.model(self.normalizer(pixels))[-1])
        tokens = feature_map.flatten(2).transpose(1, 2)
        for layer in detr.encoder.layers:
            tokens = layer(tokens, None, spatial_position_embeddings=positions)
        query_positions = detr.query_position_embeddings.weight.expand(pixels.shape[0], -1, -1)
        queries = torch.zeros_like(query_positions)
        for layer in detr.decoder.layers:
            queries = layer(
                queries,
                spatial_position_embeddings=positions,
                object_queries_position_embeddings=query_positions,
                encoder_hidden_states=tokens,
            )
        output: Tensor = detr.decoder.layernorm(queries)
        return output


class _OwlVitBody(nn.Module):
    """OWL-ViT's image encoder without the last layer of each head."""

    def __init__(self, owl: Any) -> None:
        super().__init__()
        self.normalizer = ImageNormalizer(_CLIP_PIXEL_MEAN, _CLIP_PIXEL_STD)
        self.vision = owl.owlvit.vision_model
        self.norm = owl.layer_norm
        box_head = owl.box_head
        self.box_mlp = nn.Sequential(box_head.dense0, box_head.gelu, box_head.dense1, box_head.gelu)
        self.class_projection = owl.class_head.dense0

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode `pixels` (B, S, S, 3).

        Returns:
            Box features (B, N, C), class features (B, N, D) and patch tokens (B, N, C).
        """
        tokens = self.vision.post_layernorm(self.vision(self.normalizer(pixels))[0])
        patch_tokens = self.norm(tokens[:, 1:] * tokens[:, :1])  # scaled by the class token
        return self.box_mlp(patch_tokens), self.class_projection(patch_tokens), patch_tokens
