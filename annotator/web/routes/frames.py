"""Routes that return a video's frames and the shapes on them.

Playback requests these continuously. They look the video up themselves, because a dependency would
cost a second thread pool call.
"""

from http import HTTPStatus
from typing import Annotated

from fastapi import Query, Request, Response

from annotator.review.labels import list_video_shapes
from annotator.storage.errors import VideoError
from annotator.storage.records import Role
from annotator.storage.video import encode_jpeg
from annotator.videos import get_proxy_frame
from annotator.web.dependencies import CurrentProject, PathInt, QueryInt, get_account
from annotator.web.routing import JPEG_MEDIA_TYPE, ModelResponse, create_router, describe_content
from annotator.web.schemas import ShapeResponse, make_shape_response

router = create_router("/videos/{video_id}")

_JPEG_QUALITY = 90
_MAX_FRAMES_PER_SHAPE_REQUEST = 256


@router.get("/frames/{frame}", response_class=Response, responses=describe_content(JPEG_MEDIA_TYPE))
def get_frame(
    project: CurrentProject,
    request: Request,
    video_id: PathInt,
    frame: PathInt,
    max_side: Annotated[int | None, Query(alias="side", ge=16)] = None,
) -> Response:
    """Return a frame, scaled down so that its longer side is at most `side` pixels."""
    video = project.context.get_video(video_id)
    try:
        jpeg = encode_jpeg(video.frame(frame), _JPEG_QUALITY, max_side)
    except VideoError as error:
        account = get_account(request)
        if account and account.role is Role.ANNOTATOR and project.video_problem(video):
            advice = "Its labels are safe. Ask a reviewer to open it and relink it."
            raise VideoError(f"{error} {advice}") from error
        raise
    return Response(jpeg, media_type=JPEG_MEDIA_TYPE)


@router.get(
    "/drafts/{frame}",
    response_class=Response,
    responses=describe_content(JPEG_MEDIA_TYPE)
    | {HTTPStatus.NO_CONTENT.value: {"description": "The frame has no proxy."}},
)
def get_frame_proxy(project: CurrentProject, video_id: PathInt, frame: PathInt) -> Response:
    """Return a low-resolution proxy of a frame that is slow to decode."""
    image = get_proxy_frame(project.context, project.context.get_video(video_id), frame)
    if image is None:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    return Response(encode_jpeg(image, _JPEG_QUALITY), media_type=JPEG_MEDIA_TYPE)


@router.get("/shapes", response_model=list[ShapeResponse])
def list_shapes(
    project: CurrentProject,
    video_id: PathInt,
    start: QueryInt,
    count: Annotated[int, Query(ge=1, le=_MAX_FRAMES_PER_SHAPE_REQUEST)],
    include_blank: Annotated[bool, Query(alias="blank")] = True,
) -> ModelResponse:
    """List every track's shapes on `count` frames from `start`.

    `blank=false` omits the absences and losses that are not keyframes and have no attributes.
    """
    context, video = project.context.pin_video(video_id)
    shapes = list_video_shapes(
        context, video, range(start, start + count), include_blank=include_blank
    )
    return ModelResponse([make_shape_response(shape) for shape in shapes])
