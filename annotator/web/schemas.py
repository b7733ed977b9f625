"""Response models of the HTTP API.

A field's serialisation alias, where it has one, is its JSON key. The keys are a released interface.
Request models are beside the routes that accept them.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypedDict

from pydantic import BaseModel, Field, with_config

from annotator.editing.prompts import Prompt
from annotator.review.uncertainty import is_low_confidence
from annotator.storage.masks import Box
from annotator.storage.records import (
    Attributes,
    JobState,
    ReviewStatus,
    Role,
    Shape,
    Video,
    Visibility,
)
from annotator.tracking.timeline import FrameStatus

_CONFIDENCE_DECIMALS = 3

# The first frame, status and partial occlusion of a span. It ends where the next span starts.
type TimelineSpan = tuple[int, FrameStatus, bool]


class ResponseModel(
    BaseModel,
    extra="forbid",
    from_attributes=True,
    use_attribute_docstrings=True,
    json_schema_serialization_defaults_required=True,
):
    """A JSON object that always has exactly its declared keys.

    A model whose fields are named after a record's is built with `model_validate(record)`.
    """

    @classmethod
    def from_records(cls, records: Iterable[object]) -> list[Self]:
        """Build one response from each record's attributes."""
        return [cls.model_validate(record) for record in records]


def _json_key(key: str) -> Any:
    return Field(serialization_alias=key)


class ErrorResponse(ResponseModel):
    """The body of every response with a 4xx or 503 status."""

    error: str
    """A one-line message for the user."""


class FrameRangeResponse(ResponseModel):
    """The frames from `start` up to, but not including, `stop`."""

    start: int
    stop: int

    @classmethod
    def from_range(cls, frames: range) -> Self:
        """Build the response from a range whose step is 1."""
        return cls(start=frames.start, stop=frames.stop)


# Videos and labels


class VideoResponse(ResponseModel):
    """A video's metadata."""

    id: int
    name: str
    frame_count: int = _json_key("frameCount")
    width: int
    height: int
    fps: float
    pixel_aspect: float = _json_key("pixelAspect")
    rendering_key: str = _json_key("renderingKey")
    """Changes whenever the video's pixels do."""

    @classmethod
    def from_video(cls, video: Video, **subclass_fields: Any) -> Self:
        """Build the response from a record."""
        return cls(
            id=video.id,
            name=video.name,
            frame_count=video.frame_count,
            width=video.width,
            height=video.height,
            fps=video.source.fps,
            pixel_aspect=video.source.pixel_aspect,
            rendering_key=video.source.rendering.key,
            **subclass_fields,
        )


class IntensityWindowResponse(ResponseModel):
    """The sample values that are displayed as black and as white."""

    low: float
    high: float


class RenderingResponse(ResponseModel):
    """How a video's samples become the pixels of its frames."""

    window: IntensityWindowResponse | None
    """Null unless the video has a high bit depth."""
    lacks_color_management: bool = _json_key("lacksColorManagement")
    """Whether the video needs colour management but was added without it. A reset turns it on."""


class TrackResponse(ResponseModel):
    """One object in one video."""

    id: int
    category: str
    has_masks: bool = _json_key("hasMasks")
    description: str
    attributes: Attributes
    locked: bool


# A TypedDict, because a response holds thousands of shapes: validating a model for each made the
# request a third slower.
@with_config(extra="forbid", use_attribute_docstrings=True)
class ShapeResponse(TypedDict):
    """One track on one frame."""

    track: int
    frame: int
    box: Box | None
    """x0, y0, x1, y1 in pixels. Null where the object is absent, or lost if `isDoubtful`."""
    counts: str | None
    """The mask as COCO's compressed run lengths. Null where there is no mask."""
    isKeyframe: bool
    isDoubtful: bool
    """Whether its confidence is low."""
    isAccepted: bool
    isOccluded: bool
    """Whether the object is partly occluded."""
    confidence: float
    attributes: Attributes


def make_shape_response(shape: Shape) -> ShapeResponse:
    """Build the response for a shape."""
    return {
        "track": shape.track_id,
        "frame": shape.frame,
        "box": shape.box,
        "counts": shape.rle.counts if shape.rle else None,
        "isKeyframe": shape.is_keyframe,
        "isDoubtful": is_low_confidence(shape),
        "isAccepted": shape.accepted,
        "isOccluded": shape.visibility is Visibility.PARTLY_OCCLUDED,
        "confidence": round(shape.confidence, _CONFIDENCE_DECIMALS),
        "attributes": shape.attributes,
    }


class EditedShapeResponse(ResponseModel):
    """The shape that an edit stored, so that the page can show it without another request."""

    shape: ShapeResponse | None


class NewTrackResponse(EditedShapeResponse):
    """A new track and its first keyframe."""

    track: TrackResponse


class AttributeSpecResponse(ResponseModel):
    """An attribute that the tracks of a category can have."""

    name: str
    type: Literal["text", "number", "checkbox", "choice"]
    choices: tuple[str, ...]
    per_frame: bool


class CategoryResponse(ResponseModel):
    """A category and its attributes."""

    id: int
    name: str
    colour: str
    attributes: tuple[AttributeSpecResponse, ...]


class HistoryEntryResponse(ResponseModel):
    """One undoable operation."""

    id: int
    author: str
    label: str
    created_at: float
    """Seconds since the epoch."""
    state: Literal["active", "undone"]


# Models and jobs


class MaskResponse(ResponseModel):
    """A mask that the click model proposes."""

    counts: str
    """COCO's compressed run lengths."""
    box: Box


class ClickResponse(ResponseModel):
    """A point that is inside the object or, if `include` is false, outside it."""

    x: float
    y: float
    include: bool


class PromptResponse(ResponseModel):
    """The clicks that produced a keyframe, and which of their candidate masks it shows."""

    clicks: list[ClickResponse]
    candidate_index: int = _json_key("reading")
    candidate_count: int = _json_key("readingCount")

    @classmethod
    def from_prompt(cls, prompt: Prompt) -> Self:
        """Build the response, without the clicks that the selected candidate ignores."""
        clicks = prompt.drop_ignored_inputs().clicks
        return cls(
            clicks=[ClickResponse(x=x, y=y, include=include) for x, y, include in clicks],
            candidate_index=prompt.candidate_index,
            candidate_count=prompt.candidate_count,
        )


class TrackerResponse(ResponseModel):
    """A tracker that can be selected."""

    name: str
    title: str
    missing_weights_message: str | None = _json_key("missing")
    """Where to get its weights. Null if it can run."""


class JobResponse(ResponseModel):
    """A tracking job. Its progress is counted in shapes."""

    id: int
    video_id: int = _json_key("video")
    state: JobState
    track_ids: tuple[int, ...] = _json_key("tracks")
    done: int
    remaining: int
    is_correction: bool = _json_key("mending")
    """Whether it re-propagates a correction. It may then stop before `remaining` is 0."""
    seconds_left: float | None = _json_key("secondsLeft")
    error: str | None


class QueuedTracksResponse(ResponseModel):
    """The tracks for which a job was queued. Empty if nothing was left to track."""

    track_ids: list[int] = _json_key("tracks")


# Review and accounts


class VideoProgressResponse(ResponseModel):
    """How much of a video is labelled and verified."""

    track_count: int = _json_key("tracks")
    labelled_count: int = _json_key("labelled")
    """Shapes, out of the track count times the frame count."""
    low_confidence_count: int = _json_key("doubtful")
    verified_count: int = _json_key("accepted")
    """Shapes that a person made or accepted."""
    complete_frame_count: int = _json_key("complete")


class LowConfidenceRangeResponse(ResponseModel):
    """Consecutive low-confidence frames of one track."""

    track_id: int = _json_key("track")
    frame: int
    """The frame to inspect first."""
    frames: FrameRangeResponse


class AssignmentResponse(ResponseModel):
    """A video's assignee and review status."""

    assignee: str | None
    status: ReviewStatus


class CommentResponse(ResponseModel):
    """A comment on a frame."""

    id: int
    video_id: int
    frame: int
    author: str
    text: str
    created_at: float
    """Seconds since the epoch."""
    resolved: bool


class AccountResponse(ResponseModel):
    """An account's name and role."""

    name: str
    role: Role


class AccountListResponse(ResponseModel):
    """Every account, and the caller's."""

    current_account: AccountResponse | None = _json_key("me")
    """Null in a project without accounts."""
    accounts: list[AccountResponse]


# The state that pages poll


class ProjectStateResponse(ResponseModel):
    """The state that both the home page and the editor show."""

    categories: list[CategoryResponse]
    are_categories_locked: bool = _json_key("areCategoriesLocked")
    undo_label: str | None = _json_key("undo")
    """The label of the operation that undo would revert."""
    redo_label: str | None = _json_key("redo")
    jobs: list[JobResponse]


class VideoSummaryResponse(AssignmentResponse, VideoProgressResponse, VideoResponse):
    """A video with its progress and assignment."""


class VideoListResponse(ProjectStateResponse):
    """The home page's state."""

    videos: list[VideoSummaryResponse]


class ChangedFramesResponse(FrameRangeResponse):
    """The frames on which one change altered a track's shapes."""

    track_id: int | None = _json_key("track")
    """Null if the change altered no shape."""


class VideoStateResponse(ProjectStateResponse):
    """The editor's state for one video."""

    last_change_id: int = _json_key("change")
    """The value to send as `after` in the next request."""
    changed_frames: list[ChangedFramesResponse] = _json_key("changed")
    tracks: list[TrackResponse]
    removed_track_ids: list[int] = _json_key("removed")
    """The tracks that were deleted or undone since `after`. Empty unless `incremental` is set."""
    complete_ranges: list[FrameRangeResponse] = _json_key("complete")
    assignment: AssignmentResponse
    read_only_reason: str | None = _json_key("readOnly")
    """Why the caller may not edit the video. Null if they may."""
    rendering_key: str = _json_key("renderingKey")
    """Changes whenever the video's pixels do."""
    comments: list[CommentResponse]


class ServerEvent(ResponseModel):
    """The data of one server-sent event."""

    last_change_id: int = _json_key("change")
    progress_message: str = _json_key("activity")
    """What the server is doing. Empty when it is idle."""
    progress_fraction: float | None = _json_key("fraction")
    model_error: str | None = _json_key("problem")
    """Why the models could not be loaded."""
    project_uid: str = _json_key("project")
    changed_video_ids: list[int] | None = _json_key("videos")
    """The videos that changed after the previous event. Null if any may have."""


# Datasets and background tasks


class UploadResponse(ResponseModel):
    """A new upload, to which files can be added."""

    upload_id: str = _json_key("upload")


class ExportChoicesResponse(ResponseModel):
    """The videos and categories that an export can be limited to."""

    videos: list[tuple[int, str]]
    """The id and name of each video."""
    categories: list[str]


class ExportResponse(ResponseModel):
    """A finished export."""

    url: str
    """The download's URL, relative to the page."""
    summary: str
    is_complete: bool = _json_key("isWhole")
    """False if lost or untracked objects or skipped frames cost the export some labels."""
    unreviewed_shapes: int = _json_key("unreviewedShapes")
    """The boxes or masks written that no person made or accepted."""
    low_confidence_shapes: int = _json_key("lowConfidenceShapes")
    unknown_frames: int = _json_key("unknownFrames")
    """The frames on which an object is lost or not tracked yet, and is therefore left out."""


class DetectedFormatsResponse(ResponseModel):
    """The formats that an upload is in, and the choices for importing it."""

    detected_formats: list[str] = _json_key("found")
    formats: list[tuple[str, str]]
    """The name and title of each format that can be selected."""
    videos: list[tuple[str, str]]
    """The id, as a string, and the name of each video."""


class ImportedVideoResponse(ResponseModel):
    """The imported tracks of one video that need more work."""

    id: int
    box_track_ids: list[int] = _json_key("boxed")
    """Those without masks."""
    unfinished_track_ids: list[int] = _json_key("unfinished")
    """Those with frames left to track."""


class ImportResponse(ResponseModel):
    """A finished import."""

    summary: str
    videos: list[ImportedVideoResponse]


class RelinkResponse(ResponseModel):
    """The videos whose files were found."""

    video_ids: list[int] = _json_key("found")


class EmptyResponse(ResponseModel):
    """The result of a task that has nothing to report."""


type TaskResult = (
    ExportResponse | DetectedFormatsResponse | ImportResponse | RelinkResponse | EmptyResponse
)


class TaskStartedResponse(ResponseModel):
    """A background task that was started with `wait=false`."""

    task_id: str = _json_key("errand")
    """The `key` with which to poll or cancel it."""


class TaskProgressResponse(ResponseModel):
    """The progress of a running task."""

    message: str
    fraction: float | None


class TaskFinishedResponse(ResponseModel):
    """A task that has succeeded."""

    result: TaskResult = _json_key("answer")
    """What its route returns with `wait=true`."""
