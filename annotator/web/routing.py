"""The router factory and response class with which routes describe themselves in OpenAPI."""

from collections.abc import Callable, Sequence
from http import HTTPStatus
from inspect import get_annotations
from typing import Any

from fastapi import APIRouter, Response, params
from fastapi.routing import APIRoute
from pydantic_core import to_json

from annotator.web.schemas import ErrorResponse

type OpenApiResponses = dict[int | str, dict[str, Any]]

JPEG_MEDIA_TYPE = "image/jpeg"

_ERROR_DESCRIPTIONS = {
    HTTPStatus.BAD_REQUEST: "The request cannot be met. Nothing was changed.",
    HTTPStatus.UNAUTHORIZED: "The project has accounts, and the credentials are missing or wrong.",
    HTTPStatus.FORBIDDEN: "The role, review status, host name or origin does not permit it.",
    HTTPStatus.NOT_FOUND: "A record that the request names does not exist.",
    HTTPStatus.CONFLICT: "The data changed after the client read it.",
    HTTPStatus.CONTENT_TOO_LARGE: "The body exceeds the route's size limit.",
    HTTPStatus.UNPROCESSABLE_CONTENT: "A parameter or the body does not match its schema.",
    HTTPStatus.TOO_MANY_REQUESTS: "Too many sign-in attempts have failed.",
    HTTPStatus.SERVICE_UNAVAILABLE: "The database or a worker is unavailable. A retry may succeed.",
}
# Only the routes that check a password return this, and declare it.
_PASSWORD_ERRORS = {HTTPStatus.TOO_MANY_REQUESTS}


class ModelResponse(Response):
    """JSON that is serialised directly from response models, or from lists and tuples of them.

    FastAPI validates a synchronous route's return value in a second thread pool call. A frequently
    polled route avoids that by returning this class, and declares its `response_model` itself.
    """

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        """Serialise `content` with the fields' aliases as keys."""
        return to_json(content, by_alias=True)


class _DocumentedRoute(APIRoute):
    """A route that documents a `None` return value as JSON null, which FastAPI leaves untyped."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if get_annotations(endpoint)["return"] is None:
            null_response = describe_content("application/json", {"type": "null"})
            options["responses"] = null_response | (options.get("responses") or {})
        super().__init__(path, endpoint, **options)


def create_router(prefix: str = "", dependencies: Sequence[params.Depends] = ()) -> APIRouter:
    """Create a router under `/api` + `prefix` whose routes declare the common error responses."""
    return APIRouter(
        prefix=f"/api{prefix}",
        dependencies=dependencies,
        responses=describe_errors(*sorted(_ERROR_DESCRIPTIONS.keys() - _PASSWORD_ERRORS)),
        route_class=_DocumentedRoute,
    )


def describe_errors(*statuses: HTTPStatus) -> OpenApiResponses:
    """Return the OpenAPI responses of these error statuses."""
    return {
        status.value: {"model": ErrorResponse, "description": _ERROR_DESCRIPTIONS[status]}
        for status in statuses
    }


def describe_content(media_type: str, schema: dict[str, Any] | None = None) -> OpenApiResponses:
    """Return the OpenAPI response of status 200 with this media type, by default as raw bytes."""
    schema = schema or {"type": "string", "contentMediaType": media_type}
    return {HTTPStatus.OK.value: {"content": {media_type: {"schema": schema}}}}
