"""Conversion of a click, box, mask or stroke to the geometry of a keyframe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import ArrayLike

from annotator.context import ProjectContext
from annotator.editing.strokes import Stroke, apply_stroke
from annotator.inference.engine import Engine
from annotator.inference.requests import PredictMaskRequest
from annotator.models.gcr.config import normalize_text
from annotator.models.sam.prompts import Click
from annotator.storage.db import shapes
from annotator.storage.errors import AnnotatorError, NoObjectFoundError
from annotator.storage.masks import Box, Rle
from annotator.storage.records import UNNAMED_CATEGORY, Origin, Shape, Track, Video, Visibility
from annotator.validation import validate_box, validate_mask, validate_point


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptInput:
    """What a person gave for one frame, not yet validated. Exactly one field must be set."""

    click: Sequence[float] | None = None
    exclude: Sequence[float] | None = None  # a negative click
    box: Sequence[float] | None = None
    mask: ArrayLike | None = None
    stroke: Stroke | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """The click model's input for a keyframe, and the mask candidate that was selected.

    It is stored with the keyframe, so that further clicks and candidates work after a restart.
    """

    clicks: tuple[Click, ...] = ()
    box: Box | None = None
    prior_counts: str | None = None  # RLE counts of the mask that the last click refined
    text_prompt: str | None = None
    candidate_index: int = 0
    candidate_count: int = 1
    uses_last_click_only: bool = False  # the candidate ignores the earlier clicks and the box
    is_user_selected: bool = False  # a person has cycled through the candidates

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Parse the result of `to_json`."""
        return cls(
            clicks=tuple(Click(*click) for click in stored["clicks"]),
            box=stored["box"] and tuple(stored["box"]),
            prior_counts=stored.get("prior"),
            text_prompt=stored.get("word"),
            candidate_index=stored.get("reading", 0),
            candidate_count=stored.get("reading_count", 1),
            uses_last_click_only=stored.get("starts_over", False),
            is_user_selected=stored.get("is_chosen", False),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Existing projects depend on these keys."""
        return {
            "clicks": self.clicks,
            "box": self.box,
            "prior": self.prior_counts,
            "word": self.text_prompt,
            "reading": self.candidate_index,
            "reading_count": self.candidate_count,
            "starts_over": self.uses_last_click_only,
            "is_chosen": self.is_user_selected,
        }

    @property
    def is_unguided_click(self) -> bool:
        """Whether the prompt is a single click, with nothing else to select among candidates."""
        is_guided = self.box or self.prior_counts or self.text_prompt or self.is_user_selected
        return len(self.clicks) == 1 and not is_guided

    def drop_ignored_inputs(self) -> Self:
        """Return the prompt without the clicks and box that the selected candidate ignores."""
        if self.uses_last_click_only:
            return replace(self, clicks=self.clicks[-1:], box=None)
        return self


@dataclass(frozen=True, slots=True)
class KeyframeGeometry:
    """The box and mask of a keyframe, with the prompt that produced them if a model did."""

    box: Box
    rle: Rle | None
    prompt: Prompt | None = None

    def to_keyframe(self, track: Track, frame: int) -> Shape:
        """Return the keyframe of `track` on `frame`. A track of boxes drops the mask."""
        rle = self.rle if track.has_masks else None
        return Shape(
            track_id=track.id,
            frame=frame,
            box=self.box,
            rle=rle,
            visibility=Visibility.VISIBLE,
            origin=Origin.PERSON,
        )


def build_geometry(
    engine: Engine,
    video: Video,
    frame: int,
    prompt_input: PromptInput,
    *,
    track: Track,
    current_shape: Shape | None = None,
    current_prompt: Prompt | None = None,
) -> KeyframeGeometry:
    """Validate `prompt_input` and return the geometry that it gives `track` on `frame`.

    A box or a mask replaces `current_shape`. A stroke edits it, and a click refines it by extending
    `current_prompt`. The click model runs for a click, and for a box on a track of masks.
    """
    click, exclude, box = prompt_input.click, prompt_input.exclude, prompt_input.box
    mask = prompt_input.mask
    if prompt_input.stroke is not None:
        if mask is not None:
            raise AnnotatorError("Give a mask or a stroke, not both.")
        current_mask = current_shape.mask if current_shape else None
        mask = apply_stroke(prompt_input.stroke, video, current_mask)
    if sum(value is not None for value in (click, exclude, box, mask)) != 1:
        raise AnnotatorError("Give exactly one of a click, a box and a mask.")
    if mask is not None:
        rle = Rle.encode(validate_mask(video, mask))
        return KeyframeGeometry(rle.box, rle)
    if box is not None:
        box = validate_box(video, box)
        if not track.has_masks:
            return KeyframeGeometry(box, None)
        return predict_geometry(engine, video, frame, Prompt(box=box))
    x, y = validate_point(video, exclude if click is None else click)
    prompt = _add_click(Click(x, y, include=click is not None), current_shape, current_prompt)
    prompt = replace(prompt, text_prompt=to_text_prompt(track.category))
    return predict_geometry(engine, video, frame, prompt)


def predict_geometry(engine: Engine, video: Video, frame: int, prompt: Prompt) -> KeyframeGeometry:
    """Run the click model, and take candidate `prompt.candidate_index` modulo their count."""
    prior_counts = prompt.prior_counts
    candidate = engine.execute(
        PredictMaskRequest(
            source=video.source,
            frame=frame,
            clicks=prompt.clicks,
            box=prompt.box,
            prior_mask=Rle(video.height, video.width, prior_counts) if prior_counts else None,
            text_prompt=to_text_prompt(prompt.text_prompt or ""),
            candidate_index=prompt.candidate_index,
        )
    )
    if candidate is None:
        raise NoObjectFoundError("No object was found there. Try another point, or a box.")
    prompt = replace(
        prompt,
        candidate_index=candidate.candidate_index,
        candidate_count=candidate.candidate_count,
        uses_last_click_only=candidate.resets_prompt,
    )
    return KeyframeGeometry(candidate.rle.box, candidate.rle, prompt)


def load_prompts(context: ProjectContext, track: Track, frames: range) -> dict[int, Prompt]:
    """Return the stored prompts of the track's keyframes on `frames`, by frame."""
    track = context.resolve_track(track)
    with context.database.read() as connection:
        stored_prompts = shapes.get_keyframe_prompts(connection, track.id, frames)
    return {frame: Prompt.from_json(stored) for frame, stored in stored_prompts.items()}


def to_text_prompt(category: str) -> str | None:
    """Return `category` in the form that the models take, or None for an unnamed object."""
    text_prompt = normalize_text(category)
    return None if text_prompt in ("", UNNAMED_CATEGORY) else text_prompt


def _add_click(click: Click, current_shape: Shape | None, current_prompt: Prompt | None) -> Prompt:
    if not click.include and not (current_shape and current_shape.box):
        raise AnnotatorError("There is nothing to exclude from here. Click the object first.")
    prompt = current_prompt.drop_ignored_inputs() if current_prompt else Prompt()
    if current_shape and not (click.include or current_shape.rle or current_prompt):
        prompt = Prompt(box=current_shape.box)  # a negative click alone would select nothing
    prior_counts = current_shape.rle.counts if current_shape and current_shape.rle else None
    return Prompt(clicks=(*prompt.clicks, click), box=prompt.box, prior_counts=prior_counts)
