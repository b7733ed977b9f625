"""Checks of an author's role, and of whether the author may edit a video.

The local author, who opened the project, has the admin role.
"""

import sqlalchemy as sa

from annotator.context import LOCAL_AUTHOR, ProjectContext
from annotator.storage.db import team
from annotator.storage.errors import ForbiddenError
from annotator.storage.records import Assignment, Job, ReviewStatus, Role, Track, Video


def check_role(context: ProjectContext, required_role: Role) -> None:
    """Raise ForbiddenError unless the author's role includes `required_role`."""
    with context.database.read() as connection:
        account = team.find_account(connection, context.author)
        has_accounts = team.has_accounts(connection)
    stored_role = account.role if account else None
    role = _get_effective_role(context.author, stored_role, has_accounts=has_accounts)
    if not role.includes_role(required_role):
        raise ForbiddenError(f"This needs the role of {required_role}.")


def get_read_only_reason(context: ProjectContext, video: Video) -> str | None:
    """Return why the author may not edit `video`, or None if the author may."""
    video = context.resolve_video(video)
    return context.database.query_autocommit(_find_read_only_reason, video.id, context.author)


def check_edit_permission(context: ProjectContext, record: Video | Track | Job) -> None:
    """Raise ForbiddenError if the author may not edit the video that `record` belongs to."""
    match record:
        case Video():
            video_id = context.resolve_video(record).id
        case Track():
            video_id = context.resolve_track(record).video_id
        case Job():
            video_id = context.resolve_job(record).video_id
    context.database.query_autocommit(check_video_editable, video_id, context.author)


def check_video_editable(connection: sa.Connection, video_id: int, author: str) -> None:
    """Raise ForbiddenError if `author` may not edit the video, inside the caller's transaction.

    An edit calls this as it commits, because the video may be reassigned while a model runs.
    """
    if reason := _find_read_only_reason(connection, video_id, author):
        raise ForbiddenError(reason)


def _find_read_only_reason(connection: sa.Connection, video_id: int, author: str) -> str | None:
    video_name, assignment, role, has_accounts = team.get_video_access(connection, video_id, author)
    if assignment == Assignment():
        return None
    if assignment.status is ReviewStatus.APPROVED and has_accounts:
        return f"{video_name} is approved. A reviewer can send it back."
    if _get_effective_role(author, role, has_accounts=has_accounts).includes_role(Role.REVIEWER):
        return None
    if assignment.status is ReviewStatus.SUBMITTED:
        return f"{video_name} is being reviewed."
    if assignment.assignee not in (None, author):
        return f"{video_name} is assigned to {assignment.assignee}."
    return None


def _get_effective_role(author: str, stored_role: Role | None, *, has_accounts: bool) -> Role:
    if stored_role is None and has_accounts and author != LOCAL_AUTHOR:
        raise ForbiddenError(f"{author} has no account.")
    return stored_role or Role.ADMIN
