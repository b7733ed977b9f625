"""Routes that locate the frames to review: timelines, low-confidence ranges and contact sheets."""

from typing import Annotated

from fastapi import Query, Response

from annotator.review import labels, queries
from annotator.review.thumbnails import make_contact_sheet
from annotator.storage.video import encode_jpeg
from annotator.web.dependencies import (
    MAX_INT32,
    CurrentProject,
    PathInt,
    PathTrack,
    PathVideo,
    QueryInt,
)
from annotator.web.routing import JPEG_MEDIA_TYPE, ModelResponse, create_router, describe_content
from annotator.web.schemas import (
    FrameRangeResponse,
    LowConfidenceRangeResponse,
    ShapeResponse,
    TimelineSpan,
    VideoProgressResponse,
    make_shape_response,
)

router = create_router()

_CONTACT_SHEET_JPEG_QUALITY = 88


@router.get("/tracks/{track_id}/timeline", response_model=list[TimelineSpan])
def get_timeline(project: CurrentProject, track: PathTrack) -> ModelResponse:
    """Return each span's first frame, status and partial occlusion. It ends at the next span."""
    spans = labels.get_timeline(project.context, track)
    return ModelResponse([(span.start, span.status.value, span.partly_occluded) for span in spans])


@router.get("/videos/{video_id}/standing")
def get_video_progress(project: CurrentProject, video: PathVideo) -> VideoProgressResponse:
    """Count a video's labelled, low-confidence and verified shapes."""
    progress = queries.get_video_progress(project.context, video)[video.id]
    return VideoProgressResponse.model_validate(progress)


@router.get("/videos/{video_id}/doubt")
def find_next_low_confidence_range(
    project: CurrentProject,
    video: PathVideo,
    frame: QueryInt,
    track_id: Annotated[int, Query(alias="track", ge=0, le=MAX_INT32)] = 0,
    backward: bool = False,
) -> LowConfidenceRangeResponse | None:
    """Return the next low-confidence range of a track, or else one of the next unlocked track."""
    track = project.context.get_track(track_id) if track_id else None
    next_range = project.next_doubt(video, frame, track, backward=backward)
    if next_range is None:
        return None
    return LowConfidenceRangeResponse(
        track_id=next_range.track.id,
        frame=next_range.frame,
        frames=FrameRangeResponse.from_range(next_range.frames),
    )


@router.get("/videos/{video_id}/next-keyframe")
def find_next_keyframe(
    project: CurrentProject, video: PathVideo, frame: QueryInt, backward: bool = False
) -> int | None:
    """Return the nearest frame after `frame`, or before it, on which any track has a keyframe."""
    return labels.find_next_keyframe(project.context, video, frame, backward=backward)


@router.get("/tracks/{track_id}/frame-to-correct")
def find_frame_to_correct(project: CurrentProject, track: PathTrack) -> int | None:
    """Return the frame where a correction should help most, or null if all are verified."""
    return project.frame_to_correct(track)


@router.get("/tracks/{track_id}/changed")
def list_changed_frames(project: CurrentProject, track: PathTrack) -> list[FrameRangeResponse]:
    """List the frames that re-propagation changed after the track's last correction."""
    return [FrameRangeResponse.from_range(frames) for frames in project.changed_frames(track)]


@router.get("/tracks/{track_id}/frames/{frame}/before")
def get_shape_before_correction(
    project: CurrentProject, track: PathTrack, frame: PathInt
) -> ShapeResponse | None:
    """Return the shape that the frame had before the track's last correction."""
    shape = queries.get_shape_before_correction(project.context, track, frame)
    return make_shape_response(shape) if shape else None


@router.get(
    "/tracks/{track_id}/sheet", response_class=Response, responses=describe_content(JPEG_MEDIA_TYPE)
)
def get_contact_sheet(
    project: CurrentProject,
    track: PathTrack,
    start: QueryInt,
    count: Annotated[int, Query(ge=1, le=32)],
    step: Annotated[int, Query(ge=1, le=1000)] = 1,
    side: Annotated[int, Query(ge=32, le=384)] = 112,
) -> Response:
    """Return `count` square crops around the object, `side` pixels each, in one row."""
    frames = range(start, start + count * step, step)
    image = make_contact_sheet(project.context, track, frames, side)
    return Response(encode_jpeg(image, _CONTACT_SHEET_JPEG_QUALITY), media_type=JPEG_MEDIA_TYPE)
