"""The review workflow: assignment, submission, approval, rejection and comments."""

from collections.abc import Iterable
from dataclasses import replace

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.storage.db import jobs, team
from annotator.storage.errors import AnnotatorError, ConflictError
from annotator.storage.records import Assignment, Comment, ReviewStatus, Role, Video
from annotator.team.accounts import get_account
from annotator.team.permissions import check_role, check_video_editable
from annotator.validation import validate_frame, validate_text

# For each status, those from which a video can reach it.
_SOURCE_STATUSES = {
    ReviewStatus.SUBMITTED: (ReviewStatus.OPEN, ReviewStatus.RETURNED),
    ReviewStatus.APPROVED: (ReviewStatus.SUBMITTED,),
    ReviewStatus.RETURNED: (ReviewStatus.SUBMITTED, ReviewStatus.APPROVED),
}


def get_assignments(context: ProjectContext, video: Video | None = None) -> dict[int, Assignment]:
    """Return the assignment of `video`, or of every video that has one, by video id."""
    video_id = context.resolve_video_id(video)
    with context.database.read() as connection:
        return team.get_assignments(connection, video_id)


def assign_videos(context: ProjectContext, videos: Iterable[Video], name: str | None) -> None:
    """Assign `videos` to the account `name`, or to nobody. Requires the reviewer role."""
    check_role(context, Role.REVIEWER)
    video_ids = [context.resolve_video(video).id for video in videos]
    with context.database.write() as connection:
        assignee = get_account(connection, name).name if name else None
        for video_id in video_ids:
            assignment = replace(team.get_assignment(connection, video_id), assignee=assignee)
            team.save_assignment(connection, video_id, assignment)


def submit_video(context: ProjectContext, video: Video) -> None:
    """Submit `video` for review. An unassigned video is assigned to the author."""
    video = context.resolve_video(video)
    with context.database.write() as connection:
        check_video_editable(connection, video.id, context.author)
        assignment = _prepare_transition(connection, video, ReviewStatus.SUBMITTED)
        assignment = replace(assignment, assignee=assignment.assignee or context.author)
        team.save_assignment(connection, video.id, assignment)


def approve_video(context: ProjectContext, video: Video) -> None:
    """Approve a submitted video, which makes it read-only. Requires the reviewer role."""
    check_role(context, Role.REVIEWER)
    video = context.resolve_video(video)
    with context.database.write() as connection:
        assignment = _prepare_transition(connection, video, ReviewStatus.APPROVED)
        team.save_assignment(connection, video.id, assignment)


def reject_video(context: ProjectContext, video: Video) -> None:
    """Return a video with an open comment to its assignee. Requires the reviewer role."""
    check_role(context, Role.REVIEWER)
    video = context.resolve_video(video)
    with context.database.write() as connection:
        assignment = _prepare_transition(connection, video, ReviewStatus.RETURNED)
        if all(comment.resolved for comment in team.list_comments(connection, video.id)):
            raise AnnotatorError("Comment on a frame first, to say what to change.")
        team.save_assignment(connection, video.id, assignment)


def list_comments(context: ProjectContext, video: Video) -> list[Comment]:
    """Return the comments on `video`, ordered by frame."""
    video = context.resolve_video(video)
    return context.database.query_autocommit(team.list_comments, video.id)


def add_comment(context: ProjectContext, video: Video, frame: int, text: str) -> Comment:
    """Add the author's comment on `frame`."""
    video = context.resolve_video(video)
    frame, text = validate_frame(video, frame), validate_text(text)
    if not text:
        raise AnnotatorError("The comment is empty.")
    with context.database.write() as connection:
        context.video_table.get_video(connection, video.id)  # raises if removed concurrently
        return team.add_comment(connection, video.id, frame, context.author, text)


def set_comment_resolved(
    context: ProjectContext, video: Video, comment_id: int, *, resolved: bool
) -> None:
    """Resolve or reopen a comment on a video that the author may edit."""
    video = context.resolve_video(video)
    with context.database.write() as connection:
        check_video_editable(connection, video.id, context.author)
        team.set_comment_resolved(connection, video.id, comment_id, resolved=resolved)


def _prepare_transition(
    connection: sa.Connection, video: Video, new_status: ReviewStatus
) -> Assignment:
    """Check that `video` can take `new_status`, and return the assignment to save."""
    assignment = team.get_assignment(connection, video.id)
    if assignment.status not in _SOURCE_STATUSES[new_status]:
        raise ConflictError(f"{video.name} is {assignment.status}, so it cannot be {new_status}.")
    if new_status is not ReviewStatus.RETURNED:
        for job in jobs.list_unfinished_jobs(connection, video.id):
            if not job.error:
                raise ConflictError(f"{video.name} is still being tracked. Wait, or cancel first.")
            jobs.cancel_job(connection, job.id)  # a restart would retry it on a read-only video
    return replace(assignment, status=new_status)
