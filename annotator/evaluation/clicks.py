"""Single-click accuracy on a COCO-format dataset, and the samplers that simulate clicks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

import numpy as np

from annotator.inference.registry import ModelConfig
from annotator.models.gcr.config import NO_ABLATION, AblationConfig, normalize_text
from annotator.models.sam.prompts import Click, ImageFeatureCache, MaskCandidate, find_deepest_pixel
from annotator.models.types import ModelError, Progress
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.coco import LabelledImage, LabelledObject, read_labelled_images
from annotator.storage.masks import Rle, box_iou
from annotator.storage.video.source import ignore_progress

if TYPE_CHECKING:
    from annotator.models.gcr.predictor import ClickPredictor

# Returns the top mask for an image, a click and the object's text prompt.
type ClickMethod = Callable[[ImageFeatureCache, Click, str], MaskCandidate | None]

DEFAULT_MODELS = ModelConfig()

_GROUPS = ("all", "small", "medium", "large", "other_words")
_MIN_MEDIUM_AREA, _MIN_LARGE_AREA = 32**2, 96**2  # COCO's size classes


@dataclass(frozen=True, slots=True)
class ClickScore:
    """Mean IoUs from 0 to 100.

    Attributes:
        clicks: The number of objects clicked.
        box_iou: The IoU of the predicted mask's tight box with the true box.
        mask_iou: The mask IoU over the objects that have a true mask; None if none has.
    """

    clicks: int
    box_iou: float
    mask_iou: float | None

    @classmethod
    def from_mean(cls, scores: Sequence[Self]) -> Self:
        """Average the scores of single clicks."""
        mask_ious = [score.mask_iou for score in scores if score.mask_iou is not None]
        mean_box_iou = fmean(score.box_iou for score in scores)
        return cls(len(scores), mean_box_iou, fmean(mask_ious) if mask_ious else None)

    def as_json(self) -> dict[str, object]:
        """Return `clicks`, `box_iou` and `mask_iou`."""
        return {"clicks": self.clicks, "box_iou": self.box_iou, "mask_iou": self.mask_iou}


@dataclass(frozen=True, slots=True)
class ClickReport:
    """The result of `evaluate_click`.

    Attributes:
        models: The models that were evaluated.
        scores: By method, such as `with_word` or `sam_alone`, and then by group of objects:
            `all`, a size class, or `other_words` for categories that are not COCO's.
    """

    models: ModelConfig
    scores: Mapping[str, Mapping[str, ClickScore]]

    def as_json(self) -> dict[str, object]:
        """Return what `annotator eval click --json` prints."""
        models = {
            "sam": self.models.sam_model,
            "word": self.models.text_model,
            "click": self.models.click_model,
        }
        scores = {
            method: {group: score.as_json() for group, score in groups.items()}
            for method, groups in self.scores.items()
        }
        return {"models": models, "scores": scores}


def evaluate_click(
    data: Path | str,
    models: ModelConfig = DEFAULT_MODELS,
    *,
    images: Path | None = None,
    ablations: bool = False,
    other_words: Sequence[str] = (),
    progress: Progress = ignore_progress,
) -> ClickReport:
    """Click each object once, and score the top mask with and without its text prompt.

    An annotation without a `click` gets a seeded one from `sample_central_click`.

    Args:
        data: A COCO JSON file, or an export's directory.
        models: The SAM, text and click models.
        images: The directory of the images, if it is not near `data`.
        ablations: Also score the refiner without selection, and without refinement.
        other_words: Also score each of these as the text prompt of every object.
        progress: Called with a message and a fraction, which may be None.

    Returns:
        The mean scores of each method, for each group of objects.

    Raises:
        AnnotatorError: The dataset is invalid, or a model cannot be loaded.
    """
    labelled_images = read_labelled_images(Path(data), images)
    from annotator.models.gcr.predictor import build_click_predictor

    try:
        predictor = build_click_predictor(
            models.sam_model, models.text_model, models.click_model, progress
        )
        methods = _build_methods(predictor, other_words, ablations=ablations)
        return ClickReport(models, _score_methods(predictor, methods, labelled_images, progress))
    except ModelError as error:
        raise AnnotatorError(str(error)) from error


def sample_central_click(target: LabelledObject, rng: np.random.Generator) -> Click:
    """Sample a mask pixel within the ellipse of half the box's size, or else take the deepest."""
    x0, y0, x1, y1 = target.box
    centre, semi_axes = np.array([x0 + x1, y0 + y1]) / 2, np.array([x1 - x0, y1 - y0]) / 4
    if target.rle is None:
        angle, radius = rng.uniform(0, 2 * np.pi), np.sqrt(rng.uniform())
        x, y = centre + semi_axes * radius * np.array([np.cos(angle), np.sin(angle)])
        return Click(int(x), int(y))
    mask = target.rle.decode()
    pixels = np.argwhere(mask)[:, ::-1]
    central_pixels = pixels[np.square((pixels + 0.5 - centre) / semi_axes).sum(axis=1) <= 1]
    if not len(central_pixels):
        return find_deepest_pixel(mask)
    return Click(*rng.choice(central_pixels).tolist())


def sample_random_click(target: LabelledObject, rng: np.random.Generator) -> Click:
    """Sample uniformly from the mask, or centrally if the object has only a box."""
    if target.rle is None:
        return sample_central_click(target, rng)
    pixels = np.argwhere(target.rle.decode())[:, ::-1]
    return Click(*pixels[rng.integers(len(pixels))].tolist())


def _build_methods(
    predictor: ClickPredictor, other_words: Sequence[str], *, ablations: bool
) -> dict[str, ClickMethod]:
    def predict_candidate(
        image: ImageFeatureCache,
        click: Click,
        text_prompt: str | None,
        ablation: AblationConfig = NO_ABLATION,
    ) -> MaskCandidate | None:
        candidates = predictor.predict_candidates(image, [click], None, None, text_prompt, ablation)
        return next(iter(candidates), None)

    def fix_text_prompt(text_prompt: str | None) -> ClickMethod:
        return lambda image, click, _: predict_candidate(image, click, text_prompt)

    methods: dict[str, ClickMethod] = {
        "with_word": predict_candidate,
        "without_word": fix_text_prompt(None),
    }
    if ablations:
        methods |= {
            "without_selection": partial(
                predict_candidate, ablation=AblationConfig(use_selection=False)
            ),
            "without_refinement": partial(
                predict_candidate, ablation=AblationConfig(use_refinement=False)
            ),
        }
    methods |= {f"told {word!r}": fix_text_prompt(word) for word in other_words}
    methods["sam_alone"] = lambda image, click, _: predictor.predict_unguided(image, click)
    return methods


def _score_methods(
    predictor: ClickPredictor,
    methods: Mapping[str, ClickMethod],
    labelled_images: Sequence[LabelledImage],
    progress: Progress,
) -> dict[str, dict[str, ClickScore]]:
    rng = np.random.default_rng(0)
    coco_classes = predictor.detectors.object_detector().class_indices
    scores: dict[str, dict[str, list[ClickScore]]] = {
        name: {group: [] for group in _GROUPS} for name in methods
    }
    for index, labelled_image in enumerate(labelled_images):
        progress("Clicking", index / len(labelled_images))
        image = ImageFeatureCache(labelled_image.load_pixels())
        for target in labelled_image.objects:
            click = Click(*target.click) if target.click else sample_central_click(target, rng)
            groups = ["all", _get_size_class(target.area)]
            if normalize_text(target.text_prompt) not in coco_classes:
                groups.append("other_words")
            for name, predict_candidate in methods.items():
                score = _score_candidate(
                    predict_candidate(image, click, target.text_prompt), target, image
                )
                for group in groups:
                    scores[name][group].append(score)
    return {
        name: {group: ClickScore.from_mean(values) for group, values in by_group.items() if values}
        for name, by_group in scores.items()
    }


def _get_size_class(area: float) -> str:
    if area < _MIN_MEDIUM_AREA:
        return "small"
    return "medium" if area < _MIN_LARGE_AREA else "large"


def _score_candidate(
    candidate: MaskCandidate | None, target: LabelledObject, image: ImageFeatureCache
) -> ClickScore:
    if candidate is None:
        return ClickScore(1, 0.0, 0.0 if target.rle else None)
    rle = Rle.encode(candidate.to_mask(image.image_bounds))
    mask_iou = 100 * rle.iou(target.rle) if target.rle else None
    return ClickScore(1, 100 * box_iou(rle.box, target.box), mask_iou)
