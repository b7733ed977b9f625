"""Escaping of control characters, so that no file name or label can command a terminal."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import TracebackType
from typing import Any, TextIO, cast

# C0 and C1 controls but tab and line feed, bidirectional overrides, and the surrogates that stand
# for a file name's invalid bytes.
_CONTROL_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class _EscapingStream:
    """A text stream that escapes control characters, and whatever its encoding lacks."""

    def __init__(self, stream: TextIO) -> None:
        self.unescaped_stream = stream

    def write(self, text: str) -> int:
        encoding = self.unescaped_stream.encoding or "utf-8"
        escaped_bytes = _escape_controls(text).encode(encoding, "backslashreplace")
        self.unescaped_stream.write(escaped_bytes.decode(encoding))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        return False  # so that libraries write no colours or progress bars

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped_stream, name)


def escape_line(text: str) -> str:
    """Return `text` as one line, with its control characters written as Python's escapes."""
    return _escape_controls(text).replace("\n", "\\n")


@contextmanager
def escape_output() -> Iterator[None]:
    """Escape the control characters in all that is written to `sys.stdout` and `sys.stderr`."""
    with (
        redirect_stdout(cast(TextIO, _EscapingStream(sys.stdout))),
        redirect_stderr(cast(TextIO, _EscapingStream(sys.stderr))),
    ):
        yield


def get_unescaped_stream(stream: TextIO) -> TextIO:
    """Return the stream beneath `escape_output`, for a writer that escapes its own text."""
    while isinstance(stream, _EscapingStream):
        stream = stream.unescaped_stream
    return stream


def print_escaped_traceback(
    error_type: type[BaseException], error: BaseException, error_traceback: TracebackType | None
) -> None:
    """Print an exception like `sys.excepthook`, with control characters escaped."""
    with escape_output():
        traceback.print_exception(error_type, error, error_traceback)


def _escape_controls(text: str) -> str:
    return _CONTROL_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
