"""The ASGI application: routes, static files, the Gradio page and the middleware."""

import mimetypes
import os

from fastapi import FastAPI
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from annotator.project import Project
from annotator.team.active_users import ActiveUsers
from annotator.web.body_limits import BodyLimitMiddleware
from annotator.web.dependencies import AppState
from annotator.web.errors import add_exception_handlers
from annotator.web.priority import WritePriorityMiddleware
from annotator.web.routes import (
    accounts,
    categories,
    datasets,
    frames,
    history,
    inference,
    ranges,
    review,
    state,
    tasks,
    tracks,
    videos,
    workflow,
)
from annotator.web.security import LoginRateLimiter, SecurityMiddleware, ServerAddress
from annotator.web.status import ChangeMonitor, ServerStatus
from annotator.web.tasks import TaskRegistry

# Routes are matched in this order, so the most frequently requested come first.
_ROUTE_MODULES = (
    frames,
    state,
    review,
    tracks,
    ranges,
    inference,
    history,
    videos,
    workflow,
    accounts,
    tasks,
    categories,
    datasets,
)

# Browsers ignore a script or stylesheet of another type.
_PAGE_FILE_SUFFIXES = (".css", ".html", ".js", ".json", ".mjs", ".svg", ".wasm")


class _RevalidatedStaticFiles(StaticFiles):
    """Static files that browsers revalidate, so that no cached script outlives a server upgrade."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def create_app(
    project: Project, status: ServerStatus, address: ServerAddress
) -> SecurityMiddleware:
    """Create the application that serves `project`, wrapped in its security checks."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # Gradio reads it on import
    from annotator.web.page import STATIC_DIRECTORY, mount_page

    _reset_media_types()  # after importing Gradio, which loads the system's table
    app = FastAPI(
        title="ClickTrack Annotator",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.shared = AppState(
        project=project,
        address=address,
        status=status,
        change_monitor=ChangeMonitor(project.context),
        active_users=ActiveUsers(project.context.reader_pool),
        login_rate_limiter=LoginRateLimiter(),
        tasks=TaskRegistry(),
    )
    app.add_middleware(WritePriorityMiddleware)
    app.add_middleware(BodyLimitMiddleware)
    add_exception_handlers(app)
    for module in _ROUTE_MODULES:
        app.include_router(module.router)

    @app.get("/sign-in", include_in_schema=False)
    def get_sign_in_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "sign-in.html")

    app.mount("/editor", _RevalidatedStaticFiles(directory=STATIC_DIRECTORY))
    mount_page(app, address)
    return SecurityMiddleware(app, project.context, address)


def _reset_media_types() -> None:
    """Use Python's own media types for the page's files: the Windows registry's are often wrong."""
    default_types = mimetypes.MimeTypes().types_map[True]
    for suffix in _PAGE_FILE_SUFFIXES:
        mimetypes.add_type(default_types[suffix], suffix)
