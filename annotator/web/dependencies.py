"""FastAPI dependencies: the app's state, the caller's view of the project, and path records."""

from dataclasses import dataclass
from typing import Annotated, cast

from fastapi import Depends, Header, Path, Query, Request, params
from pydantic import FailFast, Field

from annotator.context import LOCAL_AUTHOR
from annotator.project import Project
from annotator.storage.errors import ConflictError
from annotator.storage.records import Account, Role, Track, Video
from annotator.team.active_users import ActiveUsers
from annotator.team.permissions import check_edit_permission, check_role
from annotator.web.security import LoginRateLimiter, ServerAddress
from annotator.web.status import ChangeMonitor, ServerStatus
from annotator.web.tasks import TaskRegistry, TaskRunner
from annotator.web.transfers import TEMPORARY_NAME_PATTERN, Upload

# Ids and frame indices are validated against the range of the database's integer columns.
MAX_INT32 = 2**31 - 1
PathInt = Annotated[int, Path(ge=0, le=MAX_INT32)]
QueryInt = Annotated[int, Query(ge=0, le=MAX_INT32)]
BodyInt = Annotated[int, Field(ge=0, le=MAX_INT32)]
# Validation stops at the first invalid item, since an error takes far more memory than its item.
type BodyList[Item] = Annotated[list[Item], FailFast()]


@dataclass(frozen=True, slots=True, kw_only=True)
class AppState:
    """Everything that one server shares between requests."""

    project: Project
    address: ServerAddress
    status: ServerStatus
    change_monitor: ChangeMonitor
    active_users: ActiveUsers
    login_rate_limiter: LoginRateLimiter
    tasks: TaskRegistry


def get_app_state(request: Request) -> AppState:
    """Return the state of the app that received `request`."""
    return cast("AppState", request.app.state.shared)


def get_account(request: Request) -> Account | None:
    """Return the account that `SecurityMiddleware` authenticated, or None without accounts."""
    return cast("Account | None", request.state.account)


def get_account_name(request: Request) -> str | None:
    """Return the name of the authenticated account, or None without accounts."""
    account = get_account(request)
    return account.name if account else None


# Dependencies that do no I/O are coroutines, which FastAPI calls without the thread pool.


async def _get_server_status(request: Request) -> ServerStatus:
    return get_app_state(request).status


async def _get_task_runner(request: Request, wait: bool = True) -> TaskRunner:
    return TaskRunner(get_app_state(request).tasks, get_account_name(request), wait)


async def _get_project(
    request: Request,
    x_project: Annotated[str, Header()] = "",
    x_seen_change: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
) -> Project:
    """Return the project, acting as the caller.

    X-Project rejects requests from a page that was loaded when the address served another project.
    """
    state, account_name = get_app_state(request), get_account_name(request)
    if x_project not in ("", state.project.context.uid):
        raise ConflictError("The server now holds another project. Reload the page.")
    author = account_name or LOCAL_AUTHOR
    state.active_users.record_request(author)
    return state.project.acting_as(author, x_seen_change, bound=account_name is not None)


CurrentStatus = Annotated[ServerStatus, Depends(_get_server_status)]
CurrentTaskRunner = Annotated[TaskRunner, Depends(_get_task_runner)]
CurrentProject = Annotated[Project, Depends(_get_project)]


def _get_video(project: CurrentProject, video_id: PathInt) -> Video:
    return project.context.get_video(video_id)


def _get_track(project: CurrentProject, track_id: PathInt) -> Track:
    return project.context.get_track(track_id)


def _get_editable_video(project: CurrentProject, video_id: PathInt) -> Video:
    video = project.context.get_video(video_id)
    check_edit_permission(project.context, video)
    return video


def _get_editable_track(project: CurrentProject, track_id: PathInt) -> Track:
    track = project.context.get_track(track_id)
    check_edit_permission(project.context, track)
    return track


def _get_upload(
    project: CurrentProject,
    upload_id: Annotated[str, Path(alias="upload", pattern=TEMPORARY_NAME_PATTERN)],
) -> Upload:
    return Upload.open(project.folder, upload_id)


PathVideo = Annotated[Video, Depends(_get_video)]
PathTrack = Annotated[Track, Depends(_get_track)]
EditableVideo = Annotated[Video, Depends(_get_editable_video)]
EditableTrack = Annotated[Track, Depends(_get_editable_track)]
PathUpload = Annotated[Upload, Depends(_get_upload)]


def require_role(role: Role) -> list[params.Depends]:
    """Return the `dependencies` of a route or router that needs at least `role`."""

    def check_caller_role(project: CurrentProject) -> None:
        check_role(project.context, role)

    return [params.Depends(check_caller_role)]
