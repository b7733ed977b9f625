"""Routes that edit a range of frames, and that start and cancel tracking."""

from typing import Annotated

from fastapi import Body
from pydantic import BaseModel, Field, StrictBool, StrictFloat, StrictInt

from annotator.editing.job_requests import list_unfinished_tracks
from annotator.review.labels import list_tracks_by_id
from annotator.storage.video import Progress
from annotator.team.permissions import check_edit_permission
from annotator.web.dependencies import (
    BodyInt,
    BodyList,
    CurrentProject,
    CurrentTaskRunner,
    EditableTrack,
    EditableVideo,
    PathInt,
)
from annotator.web.routing import create_router
from annotator.web.schemas import EmptyResponse, QueuedTracksResponse, TaskStartedResponse

router = create_router()


class FrameRangeRequest(BaseModel):
    """The frames from `start` up to, but not including, `stop`."""

    start: BodyInt
    stop: BodyInt

    def to_range(self) -> range:
        """Convert the request to a range."""
        return range(self.start, self.stop)


class RangeFlagRequest(FrameRangeRequest):
    """Frames on which to set a flag or, if `on` is false, to clear it."""

    is_set: bool = Field(default=True, alias="on")


class AbsenceRequest(FrameRangeRequest):
    """The arguments of `Project.mark_absent`."""

    onward: bool = False
    occluded: bool = False


class AttributeValueRequest(BaseModel):
    """An attribute's value for a whole track, or for some of its frames. Null clears it."""

    name: str
    value: StrictBool | StrictInt | StrictFloat | str | None
    frames: FrameRangeRequest | None = None


class PropagationRequest(BaseModel):
    """The arguments of `Project.propagate`.

    Null `tracks` selects every unfinished track. `frames` is a start and an exclusive stop.
    """

    track_ids: BodyList[BodyInt] | None = Field(default=None, alias="tracks")
    tracker: str = "sam2"
    quality: str | None = None
    frames: tuple[BodyInt, BodyInt] | None = None
    again: bool = False


@router.post("/tracks/{track_id}/accept")
def accept_shapes(project: CurrentProject, track: EditableTrack, body: RangeFlagRequest) -> None:
    """Mark a track's shapes as verified, or remove the mark."""
    project.accept(track, body.to_range(), body.is_set)


@router.post("/tracks/{track_id}/partly-occluded")
def mark_partly_occluded(
    project: CurrentProject, track: EditableTrack, body: RangeFlagRequest
) -> None:
    """Mark a track's shapes as partly occluded, or remove the mark."""
    project.mark_partly_occluded(track, body.to_range(), body.is_set)


@router.post("/tracks/{track_id}/absent")
def mark_absent(project: CurrentProject, track: EditableTrack, body: AbsenceRequest) -> None:
    """Mark an object as out of view or fully occluded."""
    project.mark_absent(track, body.to_range(), onward=body.onward, occluded=body.occluded)


@router.post("/tracks/{track_id}/erase")
def erase_shapes(project: CurrentProject, track: EditableTrack, body: FrameRangeRequest) -> None:
    """Delete a track's shapes, which leaves the frames untracked."""
    project.erase(track, body.to_range())


@router.post("/tracks/{track_id}/interpolate")
def interpolate_boxes(
    project: CurrentProject, track: EditableTrack, body: FrameRangeRequest
) -> None:
    """Interpolate a track's boxes linearly between its keyframes."""
    project.interpolate(track, body.to_range())


@router.post("/tracks/{track_id}/attribute")
def set_attribute(
    project: CurrentProject, track: EditableTrack, body: AttributeValueRequest
) -> None:
    """Set an attribute of a track, or of its shapes on some frames."""
    frames = body.frames.to_range() if body.frames else None
    project.set_attribute(track, body.name, body.value, frames)


@router.post("/videos/{video_id}/complete")
def mark_complete(project: CurrentProject, video: EditableVideo, body: RangeFlagRequest) -> None:
    """Mark frames as completely labelled, or remove the mark."""
    project.mark_complete(video, body.to_range(), body.is_set)


@router.post("/videos/{video_id}/masks")
def convert_boxes_to_masks(
    project: CurrentProject,
    runner: CurrentTaskRunner,
    video: EditableVideo,
    track_ids: Annotated[BodyList[BodyInt], Body()],
) -> EmptyResponse | TaskStartedResponse:
    """Segment every box of the tracks whose ids are the request's body."""
    tracks = list_tracks_by_id(project.context, video, track_ids)

    def run_conversion(progress: Progress) -> EmptyResponse:
        project.boxes_to_masks(tracks, progress=progress)
        return EmptyResponse()

    return runner.run(run_conversion)


@router.post("/videos/{video_id}/propagate")
def propagate_tracks(
    project: CurrentProject, video: EditableVideo, body: PropagationRequest
) -> QueuedTracksResponse:
    """Queue a tracking job."""
    frames = range(*body.frames) if body.frames else None
    if body.track_ids is None:
        tracks = list_unfinished_tracks(project.context, video, frames)
    else:
        tracks = list_tracks_by_id(project.context, video, body.track_ids)
    queued_jobs = project.propagate(
        tracks,
        tracker=body.tracker,
        quality=body.quality,
        frames=frames,
        again=body.again,
        wait=False,
    )
    return QueuedTracksResponse(track_ids=[track.id for track in tracks] if queued_jobs else [])


@router.post("/jobs/{job_id}/cancel")
def cancel_job(project: CurrentProject, job_id: PathInt) -> None:
    """Stop a job and keep the shapes that it has stored."""
    job = project.context.get_job(job_id)
    check_edit_permission(project.context, job)
    project.cancel(job)
