"""The limits on the size of request bodies, which are enforced before a body is parsed."""

import re
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from annotator.storage import limits
from annotator.web.errors import make_error_response

# The first pattern that matches a path applies. Uploads stream to disk, and check their own size.
_MAX_BYTES_BY_PATH = (
    (re.compile(r"/api/(videos|uploads/[^/]+)"), None),
    (re.compile(r"/api/categories/(load|define)"), limits.MAX_CATEGORY_FILE_BYTES),
    (re.compile(r"/api/sign-in"), limits.MAX_SIGN_IN_BODY_BYTES),
    (re.compile(r".*", re.DOTALL), limits.MAX_JSON_BODY_BYTES),
)


class BodyLimitMiddleware:
    """Answers 413 to a declared length past the limit, and once a chunked body passes it.

    Starlette's own middleware answers in plain text, without the limit or the length.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if scope["type"] != "http" or (max_bytes := _get_max_bytes(scope["path"])) is None:
            return await self.app(scope, receive, send)
        status, received_bytes = HTTPStatus.CONTENT_TOO_LARGE, 0
        limit_text = f"The request's body can have at most {max_bytes:,} bytes"

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > max_bytes:
                # FastAPI reports any other exception from here as a malformed body.
                raise HTTPException(status, f"{limit_text}, not {received_bytes:,} or more.")
            return message

        if (declared_bytes := int(Headers(scope=scope).get("content-length", 0))) > max_bytes:
            response = make_error_response(f"{limit_text}, not {declared_bytes:,}.", status)
            return await response(scope, receive, send)
        return await self.app(scope, receive_within_limit, send)


def _get_max_bytes(path: str) -> int | None:
    return next(max_bytes for pattern, max_bytes in _MAX_BYTES_BY_PATH if pattern.fullmatch(path))
