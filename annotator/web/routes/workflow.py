"""Routes that assign, submit, approve, reject and comment on videos."""

from typing import Annotated

from fastapi import Body

from annotator.web.dependencies import BodyInt, BodyList, CurrentProject, PathInt, PathVideo
from annotator.web.routing import create_router

router = create_router()


@router.post("/assign")
def assign_videos(
    project: CurrentProject,
    video_ids: Annotated[BodyList[BodyInt], Body(alias="videos")],
    name: Annotated[str | None, Body()] = None,
) -> None:
    """Assign videos to the account `name`, or to nobody. Needs the reviewer role."""
    project.assign(map(project.context.get_video, video_ids), name)


@router.post("/videos/{video_id}/submit")
def submit_video(project: CurrentProject, video: PathVideo) -> None:
    """Submit a video for review."""
    project.submit(video)


@router.post("/videos/{video_id}/approve")
def approve_video(project: CurrentProject, video: PathVideo) -> None:
    """Approve a submitted video. Needs the reviewer role."""
    project.approve(video)


@router.post("/videos/{video_id}/send-back")
def reject_video(project: CurrentProject, video: PathVideo) -> None:
    """Return a video to its annotator. Needs the reviewer role and an unresolved comment."""
    project.send_back(video)


@router.post("/videos/{video_id}/comments")
def add_comment(
    project: CurrentProject,
    video: PathVideo,
    frame: Annotated[BodyInt, Body()],
    text: Annotated[str, Body()],
) -> None:
    """Comment on a frame."""
    project.add_comment(video, frame, text)


@router.post("/videos/{video_id}/comments/{comment_id}/resolve")
def resolve_comment(
    project: CurrentProject,
    video: PathVideo,
    comment_id: PathInt,
    is_resolved: Annotated[bool, Body(alias="on", embed=True)],
) -> None:
    """Mark a comment as resolved, or reopen it."""
    project.resolve_comment(video, comment_id, is_resolved)
