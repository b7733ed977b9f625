"""Routes that upload, describe, remove and relink videos, and set their rendering."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from anyio import from_thread
from fastapi import Body, Header, Request, Response

from annotator import videos
from annotator.review import thumbnails
from annotator.storage.records import Role
from annotator.storage.video import Progress
from annotator.storage.video.factory import lacks_color_management
from annotator.web.dependencies import (
    CurrentProject,
    CurrentStatus,
    CurrentTaskRunner,
    PathUpload,
    PathVideo,
    require_role,
)
from annotator.web.routing import JPEG_MEDIA_TYPE, create_router, describe_content
from annotator.web.schemas import (
    RelinkResponse,
    RenderingResponse,
    TaskStartedResponse,
    VideoResponse,
)

router = create_router()


@router.post("/videos", dependencies=require_role(Role.REVIEWER))
def upload_video(
    project: CurrentProject,
    status: CurrentStatus,
    request: Request,
    name: str,
    content_length: Annotated[int, Header()] = 0,
) -> VideoResponse:
    """Add the video file that is the request's body. It is written to disk as it arrives."""
    videos.check_upload_size(content_length)
    with status.clear_on_exit():
        video = videos.upload_video(project.context, name, _iter_chunks(request.stream()))
    return VideoResponse.from_video(video)


@router.get("/videos/{video_id}")
def get_video(video: PathVideo) -> VideoResponse:
    """Return a video's metadata."""
    return VideoResponse.from_video(video)


@router.delete("/videos/{video_id}", dependencies=require_role(Role.ADMIN))
def remove_video(project: CurrentProject, video: PathVideo) -> None:
    """Remove a video and its labels permanently."""
    project.remove_video(video)


@router.get(
    "/videos/{video_id}/thumbnail",
    response_class=Response,
    responses=describe_content(JPEG_MEDIA_TYPE),
)
def get_thumbnail(video: PathVideo) -> Response:
    """Return a video's thumbnail."""
    return Response(thumbnails.get_thumbnail(video), media_type=JPEG_MEDIA_TYPE)


@router.get("/videos/{video_id}/rendering")
def get_rendering(video: PathVideo) -> RenderingResponse:
    """Return a video's intensity window, and whether it lacks colour management."""
    return RenderingResponse.model_validate(
        {
            "window": video.source.rendering.window,
            "lacks_color_management": lacks_color_management(video.source),
        }
    )


@router.post("/videos/{video_id}/rendering/window", dependencies=require_role(Role.REVIEWER))
def set_intensity_window(
    project: CurrentProject,
    video: PathVideo,
    low: Annotated[float, Body()],
    high: Annotated[float, Body()],
) -> None:
    """Set the sample values that a high bit depth video displays as black and as white."""
    project.set_intensity_window(video, low, high)


@router.post("/videos/{video_id}/rendering/reset", dependencies=require_role(Role.REVIEWER))
def reset_rendering(project: CurrentProject, video: PathVideo) -> None:
    """Render a video as if it were added now, with a window chosen from its histogram."""
    project.reset_rendering(video)


@router.get("/videos/{video_id}/problem", dependencies=require_role(Role.REVIEWER))
def get_video_problem(
    project: CurrentProject, status: CurrentStatus, video: PathVideo
) -> str | None:
    """Return an error message if the video's file is missing or has changed, or else null."""
    with status.clear_on_exit():
        return project.video_problem(video)


@router.post("/uploads/{upload}/relink/{video_id}", dependencies=require_role(Role.REVIEWER))
def relink_to_upload(
    project: CurrentProject,
    status: CurrentStatus,
    upload: PathUpload,
    video: PathVideo,
    runner: CurrentTaskRunner,
) -> RelinkResponse | TaskStartedResponse:
    """Replace a video's file by an upload with the same content. The upload is consumed."""

    def run_relink(_: Progress) -> RelinkResponse:
        try:
            with status.clear_on_exit(), upload.translate_errors():
                project.relink(video, upload.get_content_path(), move=True)
        finally:
            upload.delete()
        return RelinkResponse(video_ids=[video.id])

    return runner.run(run_relink)


# `path` can name anything on the server's disk, so this needs the admin role.
@router.post("/relink", dependencies=require_role(Role.ADMIN))
def find_moved_videos(
    project: CurrentProject,
    status: CurrentStatus,
    runner: CurrentTaskRunner,
    path: Annotated[str, Body(embed=True, pattern=r"^[^\x00]+$")],
) -> RelinkResponse | TaskStartedResponse:
    """Relink the missing or changed videos that are at or under a path on the server."""

    def run_search(progress: Progress) -> RelinkResponse:
        with status.clear_on_exit():
            relinked_videos = project.find_moved(path, progress)
        return RelinkResponse(video_ids=[video.id for video in relinked_videos])

    return runner.run(run_search)


def _iter_chunks(body: AsyncIterator[bytes]) -> Iterator[bytes]:
    """Iterate over a request's body from a worker thread."""

    async def receive_chunk() -> bytes | None:
        return await anext(body, None)

    while (chunk := from_thread.run(receive_chunk)) is not None:
        yield chunk
