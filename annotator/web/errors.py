"""Translation of exceptions to HTTP error responses."""

from collections.abc import Mapping
from functools import partial
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from annotator.storage.errors import (
    AnnotatorError,
    AuthenticationError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    UnavailableError,
)
from annotator.web.routing import ModelResponse
from annotator.web.schemas import ErrorResponse


class RateLimitError(AnnotatorError):
    """Too many sign-in attempts have failed."""


# An exception gets the status of its nearest base class in this table.
_STATUS_BY_ERROR_TYPE: dict[type[Exception], HTTPStatus] = {
    AnnotatorError: HTTPStatus.BAD_REQUEST,
    ClientDisconnect: HTTPStatus.BAD_REQUEST,
    AuthenticationError: HTTPStatus.UNAUTHORIZED,
    ForbiddenError: HTTPStatus.FORBIDDEN,
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    RateLimitError: HTTPStatus.TOO_MANY_REQUESTS,
    UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def add_exception_handlers(app: FastAPI) -> None:
    """Make `app` answer every expected exception with an `ErrorResponse`."""
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        app.add_exception_handler(error_type, partial(_handle_error, status))
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(HTTPException)(_handle_http_exception)


def make_error_response(
    message: str, status: int, headers: Mapping[str, str] | None = None
) -> ModelResponse:
    """Build the JSON response for an error."""
    return ModelResponse(ErrorResponse(error=message), status, headers)


async def _handle_error(status: HTTPStatus, _: Request, error: Exception) -> ModelResponse:
    return make_error_response(str(error), status)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> ModelResponse:
    first_error = error.errors()[0]
    message = f"{first_error['loc'][-1]}: {first_error['msg']}."
    return make_error_response(message, HTTPStatus.UNPROCESSABLE_CONTENT)


async def _handle_http_exception(_: Request, error: HTTPException) -> ModelResponse:
    return make_error_response(error.detail, error.status_code, error.headers)
