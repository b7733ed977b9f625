"""Requests to the click model that store nothing: preparation, previews and proposals."""

from collections.abc import Sequence

from annotator.context import ProjectContext
from annotator.editing.prompts import to_text_prompt
from annotator.inference.requests import (
    FindAllRequest,
    LoadClickModelsRequest,
    PrepareClickRequest,
    PreviewClickRequest,
    Proposal,
)
from annotator.models.sam.prompts import Click
from annotator.review.labels import list_video_shapes
from annotator.storage.errors import AnnotatorError
from annotator.storage.limits import MAX_NAME_LENGTH, check_limit
from annotator.storage.masks import Rle, box_iou
from annotator.storage.records import Shape, Video
from annotator.validation import validate_frame, validate_point

_DUPLICATE_IOU = 0.5


def load_click_models(context: ProjectContext) -> None:
    """Load and warm up the click models."""
    context.engine.execute(LoadClickModelsRequest())


def prepare_click(context: ProjectContext, video: Video, frame: int) -> None:
    """Run the image encoder and the detectors on `frame`, ahead of a click on it."""
    video = context.resolve_video(video)
    context.engine.execute(PrepareClickRequest(video.source, validate_frame(video, frame)))


def preview_click(
    context: ProjectContext, video: Video, frame: int, click: Sequence[float], category: str
) -> Rle | None:
    """Return the mask that `click` would give, or None if that requires waiting for a model."""
    video = context.resolve_video(video)
    frame, (x, y) = validate_frame(video, frame), validate_point(video, click)
    request = PreviewClickRequest(video.source, frame, Click(x, y), _parse_category(category))
    return context.engine.execute(request)


def propose_objects(
    context: ProjectContext, video: Video, frame: int, category: str
) -> list[Proposal]:
    """Return the instances of `category` that have no shape on `frame`, by descending score."""
    video = context.resolve_video(video)
    frame, text_prompt = validate_frame(video, frame), _parse_category(category)
    if text_prompt is None:
        raise AnnotatorError("Type a category to look for.")
    shapes = list_video_shapes(context, video, range(frame, frame + 1))
    return [
        proposal
        for proposal in context.engine.execute(FindAllRequest(video.source, frame, text_prompt))
        if not any(_is_duplicate(proposal, shape) for shape in shapes)
    ]


def _parse_category(category: str) -> str | None:
    check_limit(len(category.strip()), MAX_NAME_LENGTH, "The category", "characters")
    return to_text_prompt(category)


def _is_duplicate(proposal: Proposal, shape: Shape) -> bool:
    if shape.rle:
        return proposal.rle.iou(shape.rle) >= _DUPLICATE_IOU
    return shape.box is not None and box_iou(proposal.box, shape.box) >= _DUPLICATE_IOU
