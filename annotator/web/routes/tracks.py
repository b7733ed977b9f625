"""Routes that edit a track or one of its frames. Each responds after its edit is committed."""

from typing import Annotated, Literal

from fastapi import Body
from pydantic import BaseModel, Field

from annotator.editing.prompts import load_prompts
from annotator.editing.strokes import Stroke
from annotator.project import Project
from annotator.storage.errors import AnnotatorError
from annotator.storage.masks import Mask, string_to_rle
from annotator.storage.records import UNNAMED_CATEGORY, Track, Video
from annotator.web.dependencies import (
    BodyInt,
    BodyList,
    CurrentProject,
    EditableTrack,
    EditableVideo,
    PathInt,
    PathTrack,
)
from annotator.web.routing import create_router
from annotator.web.schemas import (
    EditedShapeResponse,
    NewTrackResponse,
    PromptResponse,
    ShapeResponse,
    TrackResponse,
    make_shape_response,
)

router = create_router()

Point = tuple[float, float]
BodyFlag = Annotated[bool, Body(alias="on", embed=True)]
BodyText = Annotated[str, Body(embed=True)]
OtherTrackId = Annotated[BodyInt, Body(alias="other", embed=True)]


class StrokeRequest(BaseModel):
    """The path of a round brush or, without a radius, the vertices of a polygon."""

    points: BodyList[Point]
    radius: float | None = None
    mode: Literal["add", "subtract", "replace"] = "add"

    def to_stroke(self) -> Stroke:
        """Convert the request to the editing API's type."""
        return Stroke(self.points, self.radius, self.mode)


class PromptRequest(BaseModel):
    """A prompt in frame pixels. Exactly one kind must be given."""

    click: Point | None = None
    box: tuple[float, float, float, float] | None = None
    stroke: StrokeRequest | None = None


class NewTrackRequest(PromptRequest):
    """A track's first keyframe. The prompt may be `counts`, a mask as COCO's compressed RLE."""

    frame: int
    category: str = ""
    counts: str | None = None
    boxes_only: bool = Field(default=False, alias="boxesOnly")


class CorrectionRequest(PromptRequest):
    """A correction. The prompt may be `exclude`, a point outside the object."""

    exclude: Point | None = None


@router.post("/videos/{video_id}/tracks")
def add_track(
    project: CurrentProject, video: EditableVideo, body: NewTrackRequest
) -> NewTrackResponse:
    """Add a track with one keyframe."""
    track = project.add_track(
        video,
        body.frame,
        body.category.strip() or UNNAMED_CATEGORY,
        click=body.click,
        box=body.box,
        mask=None if body.counts is None else _decode_mask(body.counts, video),
        stroke=body.stroke.to_stroke() if body.stroke else None,
        boxes_only=body.boxes_only,
    )
    return NewTrackResponse(
        track=TrackResponse.model_validate(track), shape=_read_shape(project, track, body.frame)
    )


@router.post("/tracks/{track_id}/frames/{frame}/correct")
def correct_frame(
    project: CurrentProject, track: EditableTrack, frame: PathInt, body: CorrectionRequest
) -> EditedShapeResponse:
    """Store a corrected keyframe, and queue re-propagation from it."""
    project.correct(
        track,
        frame,
        click=body.click,
        exclude=body.exclude,
        box=body.box,
        stroke=body.stroke.to_stroke() if body.stroke else None,
        wait=False,
    )
    return EditedShapeResponse(shape=_read_shape(project, track, frame))


@router.get("/tracks/{track_id}/frames/{frame}/prompt")
def get_prompt(project: CurrentProject, track: PathTrack, frame: PathInt) -> PromptResponse | None:
    """Return the prompt of a keyframe that the click model produced."""
    prompt = load_prompts(project.context, track, range(frame, frame + 1)).get(frame)
    return PromptResponse.from_prompt(prompt) if prompt else None


@router.post("/tracks/{track_id}/frames/{frame}/next-reading")
def select_next_candidate(project: CurrentProject, track: EditableTrack, frame: PathInt) -> None:
    """Replace a keyframe's mask by the next candidate for its prompt."""
    project.next_reading(track, frame, wait=False)


@router.post("/tracks/{track_id}/frames/{frame}/keyframe")
def set_keyframe(
    project: CurrentProject, track: EditableTrack, frame: PathInt, is_keyframe: BodyFlag
) -> None:
    """Make a shape a keyframe, or stop it being one."""
    project.set_keyframe(track, frame, is_keyframe)


@router.post("/tracks/{track_id}/frames/{frame}/split")
def split_track(project: CurrentProject, track: EditableTrack, frame: PathInt) -> int:
    """Move the shapes from this frame onward to a new track, and return its id."""
    return project.split(track, frame).id


@router.post("/tracks/{track_id}/frames/{frame}/merge")
def merge_tracks(
    project: CurrentProject, track: EditableTrack, frame: PathInt, other_track_id: OtherTrackId
) -> None:
    """Merge the track `other` into this one."""
    project.merge(track, project.context.get_track(other_track_id), frame)


@router.post("/tracks/{track_id}/frames/{frame}/swap")
def swap_tracks(
    project: CurrentProject, track: EditableTrack, frame: PathInt, other_track_id: OtherTrackId
) -> None:
    """Exchange this track's shapes with those of `other`, from this frame onward."""
    project.swap(track, project.context.get_track(other_track_id), frame)


@router.patch("/tracks/{track_id}")
def set_category(project: CurrentProject, track: EditableTrack, category: BodyText) -> None:
    """Set a track's category."""
    project.rename(track, category)


@router.post("/tracks/{track_id}/describe")
def set_description(project: CurrentProject, track: EditableTrack, description: BodyText) -> None:
    """Set a track's description."""
    project.describe(track, description)


@router.post("/tracks/{track_id}/lock")
def lock_track(project: CurrentProject, track: EditableTrack, is_locked: BodyFlag) -> None:
    """Lock a track against edits, or unlock it."""
    project.lock(track, is_locked)


@router.delete("/tracks/{track_id}")
def delete_track(project: CurrentProject, track: EditableTrack) -> None:
    """Delete a track. This can be undone."""
    project.delete(track)


def _read_shape(project: Project, track: Track, frame: int) -> ShapeResponse | None:
    shape = project.shape(track, frame)
    return make_shape_response(shape) if shape else None


def _decode_mask(counts: str, video: Video) -> Mask:
    try:
        rle = string_to_rle(counts, (video.width, video.height))
    except ValueError as error:
        raise AnnotatorError(f"Cannot use the mask: {error}.") from error
    if rle is None:
        raise AnnotatorError("The mask is empty.")
    return rle.decode()
