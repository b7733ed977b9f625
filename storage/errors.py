"""Exception types. Each carries a one-line message that can be shown to the user."""


class AnnotatorError(Exception):
    """A request failed and left the project unchanged. Base class of the errors below."""


class LimitError(AnnotatorError, ValueError):
    """The input exceeds a limit in `limits`. As a `ValueError`, an importer adds its location."""


class NotFoundError(AnnotatorError):
    """The requested video, track or job does not exist."""


class NoObjectFoundError(AnnotatorError):
    """The click model found no object at the click or in the box."""


class ConflictError(AnnotatorError):
    """The data was modified concurrently while the edit was being computed."""


class VideoError(AnnotatorError):
    """A video cannot be read, or exceeds a limit."""


class ForbiddenError(AnnotatorError):
    """The user's role, or the video's review state, does not permit the request."""


class AuthenticationError(AnnotatorError):
    """The name and password, or the token, match no account."""


class UnavailableError(AnnotatorError):
    """The database or a worker is temporarily unavailable. A retry may succeed."""
