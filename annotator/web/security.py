"""Host, origin and authentication checks for every request, and the sign-in rate limit."""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from anyio import to_thread
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from annotator.context import ProjectContext
from annotator.storage.errors import AnnotatorError, AuthenticationError
from annotator.team.accounts import authenticate_secret
from annotator.web.errors import RateLimitError, make_error_response

LOGIN_WINDOW_SECONDS = 300
MAX_FAILURES_PER_ACCOUNT_AND_CLIENT = 5
MAX_FAILURES_PER_ACCOUNT = 25  # higher, so that one client cannot lock an account out
MAX_FAILURES_PER_CLIENT = 50

# The only paths that need no authentication.
SIGN_IN_PATHS = {
    "/sign-in",
    "/api/sign-in",
    "/editor/sign-in.js",
    "/editor/theme.css",
    "/editor/icon.svg",
}
# Gradio's other routes serve its temporary directory, fetch URLs and run functions. None is needed.
_ALLOWED_PATHS = re.compile(
    r"/(|sign-in|config|theme\.css|favicon\.ico|(api|editor|assets|static|svelte)/.*)"
)
_RESPONSE_HEADERS = {
    # Gradio compiles its templates in the page, which needs 'unsafe-inline' and 'unsafe-eval'.
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}
_PUBLIC_URL_PATTERN = re.compile(r"(https?)://([\w.:\[\]-]+)((?:/[\w.~-]+)*)/?", re.ASCII)
_DEFAULT_PORT_SUFFIXES = {"http": ":80", "https": ":443"}


class Certificate(NamedTuple):
    """The PEM files with which the server itself provides TLS."""

    chain_path: Path
    key_path: Path | None  # None if the key is in `chain_path`


@dataclass(frozen=True, slots=True)
class ServerAddress:
    """Where the server is reached: directly, or through a reverse proxy.

    Attributes:
        host: The address that the server listens on.
        origin: The public URL's origin, such as https://example.org, or empty.
        prefix: The path under which the proxy serves it, such as /labels.
        certificate: With one, the server itself accepts HTTPS instead of HTTP.
        allow_http: Whether passwords may cross the network unencrypted.
    """

    host: str
    origin: str = ""
    prefix: str = ""
    certificate: Certificate | None = None
    allow_http: bool = False

    @classmethod
    def parse(
        cls,
        host: str,
        public_url: str | None,
        *,
        certificate_path: Path | None = None,
        key_path: Path | None = None,
        allow_http: bool = False,
    ) -> Self:
        """Build the address from the options of `annotator serve`."""
        if key_path and not certificate_path:
            raise AnnotatorError("--ssl-keyfile needs --ssl-certfile.")
        certificate = Certificate(certificate_path, key_path) if certificate_path else None
        if not public_url:
            return cls(host.lower(), certificate=certificate, allow_http=allow_http)
        match = _PUBLIC_URL_PATTERN.fullmatch(public_url)
        if match is None:
            raise AnnotatorError(
                f"--public-url takes a URL like https://example.org/labels, not {public_url!r}."
            )
        scheme, authority, prefix = match.groups()
        origin = f"{scheme}://{authority.lower().removesuffix(_DEFAULT_PORT_SUFFIXES[scheme])}"
        return cls(host.lower(), origin, prefix, certificate, allow_http)

    @property
    def is_public(self) -> bool:
        """Whether other machines can reach the server."""
        return bool(self.origin) or not _is_loopback(self.host)

    @property
    def scheme(self) -> str:
        """The protocol that the server itself accepts."""
        return "https" if self.certificate else "http"

    @property
    def uses_tls(self) -> bool:
        """Whether clients connect by HTTPS, to a proxy or to the server itself."""
        return (self.origin or self.scheme).startswith("https")

    @property
    def is_exposed_without_tls(self) -> bool:
        """Whether clients on other machines connect by plain HTTP."""
        if self.uses_tls:
            return False
        public_hosts = [urlsplit(self.origin).hostname or ""] if self.origin else []
        return not all(map(_is_loopback, [self.host, *public_hosts]))

    @property
    def can_bypass_tls(self) -> bool:
        """Whether other machines can reach the server's plain HTTP port past an HTTPS proxy."""
        return self.uses_tls and not self.certificate and not _is_loopback(self.host)

    def is_allowed_host(self, host_header: str) -> bool:
        """Return whether a Host header names this server. This prevents DNS rebinding."""
        try:
            hostname = urlsplit(f"//{host_header}").hostname or ""
            if hostname in (self.host, urlsplit(self.origin).hostname) or _is_loopback(hostname):
                return True
            ip_address(hostname)  # unlike a name, an IP address cannot be rebound by another site
        except ValueError:
            return False
        return not _is_loopback(self.host)


class SecurityMiddleware:
    """Rejects cross-site requests and, in a project with accounts, unauthenticated ones.

    It wraps the whole application, including Gradio's routes. It sets `request.state.secret` to the
    bearer token or session cookie, and `request.state.account` to its account or None.
    """

    def __init__(self, app: ASGIApp, context: ProjectContext, address: ServerAddress) -> None:
        self.app = app
        self._context = context
        self._address = address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_RESPONSE_HEADERS)
                if scope["path"].startswith("/api/"):  # a proxy must not cache it for other users
                    headers.setdefault("Cache-Control", "no-store")
            await send(message)

        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        # Each step returns a response if the request ends there.
        early_response = (
            self._strip_prefix(scope)
            or self._check_request(scope)
            or await self._authenticate_request(scope)
        )
        return await (early_response or self.app)(scope, receive, send_with_headers)

    def _strip_prefix(self, scope: Scope) -> Response | None:
        """Remove the public URL's path prefix, unless the proxy has removed it."""
        prefix = self._address.prefix
        if prefix and scope["path"] == prefix:
            return RedirectResponse(f"{prefix}/")
        if scope["path"].startswith(f"{prefix}/"):
            scope["path"] = scope["path"].removeprefix(prefix)
        return None

    def _check_request(self, scope: Scope) -> Response | None:
        """Check the host, the encryption, the origin and the path."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._address.is_allowed_host(host):
            message = "This server does not answer to that host name. See --public-url."
            return make_error_response(message, HTTPStatus.FORBIDDEN)
        if self._is_bypassing_tls(scope, headers):
            message = (
                f"Use {self._address.origin}{self._address.prefix}/, since this connection is not "
                "encrypted. Its proxy must send the header X-Forwarded-Proto: https."
            )
            return make_error_response(message, HTTPStatus.FORBIDDEN)
        direct_origin = f"{self._address.scheme}://{host}"
        allowed_origins = (direct_origin, self._address.origin or direct_origin)
        is_allowed_origin = headers.get("origin", direct_origin) in allowed_origins
        # Images and forms on other sites send no Origin header. Links to a page are allowed.
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_page = scope["path"] in ("/", "/sign-in")
        if not is_allowed_origin or (is_cross_site and not is_page):
            message = "Requests from other sites are refused."
            return make_error_response(message, HTTPStatus.FORBIDDEN)
        if not _ALLOWED_PATHS.fullmatch(scope["path"]):
            return make_error_response("There is no such page.", HTTPStatus.NOT_FOUND)
        if scope["path"] == "/":
            scope["query_string"] = b""  # Gradio would look up `deep_link` in its own directory
        return None

    def _is_bypassing_tls(self, scope: Scope, headers: Headers) -> bool:
        """Return whether another machine has connected directly, so it gets no sign-in page."""
        if self._address.allow_http or not self._address.can_bypass_tls:
            return False
        client_host, _ = scope.get("client") or ("", 0)
        is_from_proxy = headers.get("x-forwarded-proto", "").startswith("https")
        return not is_from_proxy and not _is_loopback(client_host)

    async def _authenticate_request(self, scope: Scope) -> Response | None:
        request = HTTPConnection(scope)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        cookie = request.cookies.get(get_cookie_name(self._context), "")
        secret = token if scheme.lower() == "bearer" else cookie
        request.state.secret = secret
        request.state.account = None
        if scope["path"] in SIGN_IN_PATHS:
            return None
        try:
            account = await to_thread.run_sync(authenticate_secret, self._context, secret)
            if account is None and self._address.is_public:
                raise AuthenticationError("This server has no accounts left.")
        except AuthenticationError as error:
            if scope["path"] == "/":
                return RedirectResponse("sign-in", HTTPStatus.SEE_OTHER)
            return make_error_response(str(error), HTTPStatus.UNAUTHORIZED)
        except AnnotatorError:
            message = "The project's database cannot be reached."
            return make_error_response(message, HTTPStatus.SERVICE_UNAVAILABLE)
        request.state.account = account
        return None


class _LoginAttempt(NamedTuple):
    started_at: float
    account_name: str
    client_host: str


class LoginRateLimiter:
    """Limits the failed sign-ins of each account and client within `LOGIN_WINDOW_SECONDS`."""

    def __init__(self) -> None:
        self._failures: deque[_LoginAttempt] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def record_attempt(self, account_name: str, client_host: str) -> Iterator[None]:
        """Count the block as a failure if it raises `AuthenticationError`.

        It also counts while it runs, so that parallel guesses are limited too.

        Raises:
            RateLimitError: A limit has been reached. The block does not run.
        """
        attempt = _LoginAttempt(time.monotonic(), account_name, client_host)
        with self._lock:
            window_start = attempt.started_at - LOGIN_WINDOW_SECONDS
            while self._failures and self._failures[0].started_at < window_start:
                self._failures.popleft()
            if self._is_limit_reached(attempt):
                raise RateLimitError("Too many wrong passwords. Try again in five minutes.")
            self._failures.append(attempt)
        has_failed = False
        try:
            yield
        except AuthenticationError:
            has_failed = True
            raise
        finally:
            if not has_failed:
                with self._lock, suppress(ValueError):  # it may have left the window
                    self._failures.remove(attempt)

    def _is_limit_reached(self, attempt: _LoginAttempt) -> bool:
        account_failure_hosts = [
            failure.client_host
            for failure in self._failures
            if failure.account_name == attempt.account_name
        ]
        client_failure_count = sum(
            failure.client_host == attempt.client_host for failure in self._failures
        )
        return (
            account_failure_hosts.count(attempt.client_host) >= MAX_FAILURES_PER_ACCOUNT_AND_CLIENT
            or len(account_failure_hosts) >= MAX_FAILURES_PER_ACCOUNT
            or client_failure_count >= MAX_FAILURES_PER_CLIENT
        )


def get_cookie_name(context: ProjectContext) -> str:
    """Return the session cookie's name. It is per project, as a host's ports share cookies."""
    return f"clicktrack-{context.uid[:12]}"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
