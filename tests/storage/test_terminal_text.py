"""Control characters in file names and labels never reach the terminal."""

import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotator.cli import evaluate, main
from annotator.cli.terminal import show_progress
from annotator.storage.terminal_text import escape_line, escape_output
from tests.support.scripted_tracker import write_clip

NAME = "a\x1b]0;title\x07\x9b2J\r\u202eé"
ESCAPED_NAME = r"a\x1b]0;title\x07\x9b2J\r\u202eé"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _restore_excepthook(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


@settings(derandomize=True)
@given(st.text(st.characters(categories=["Cc", "Cs", "L"], exclude_characters="\t")))
def test_escaped_line_is_printable_and_loses_nothing(text):
    escaped = escape_line(text)
    assert escaped.isprintable()
    assert escaped.encode("ascii", "backslashreplace").decode("unicode_escape") == text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file names")
@pytest.mark.parametrize(
    "arguments",
    [
        ["add", f"{NAME}.mp4"],
        ["backup", f"{NAME}-backup"],
        ["export", "archive", NAME],
        ["import", f"{NAME}.json"],
        ["list", NAME],
        ["relink", f"{NAME}-missing"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_escapes_file_names(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / NAME, 2)
    for command in (["add", NAME], arguments):
        with pytest.raises(SystemExit):
            main(command)
    output = "".join(capsys.readouterr())
    assert output.replace("\n", "").isprintable()
    assert ESCAPED_NAME in output


def test_live_progress_bar_and_tables_escape_text_but_keep_their_styles(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setattr(sys, "stderr", terminal)
    with escape_output():
        with show_progress() as progress:
            progress(f"Indexing {NAME}", 0.5)
            print(f"Added {NAME}")
        evaluate._print_clip_table(["IoU"], [[(f"Clip {NAME}", 1.0, 1.0)]])
    output = terminal.getvalue()
    assert all(f"{prefix} {ESCAPED_NAME}" in output for prefix in ("Indexing", "Added", "Clip"))
    assert "\x1b[1m" in output and "\x1b]" not in output and r"\x1b[" not in output


def test_traceback_of_unexpected_error_is_escaped(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    sys.excepthook(ValueError, ValueError(NAME), None)
    assert capsys.readouterr().err == f"ValueError: {ESCAPED_NAME}\n"


def test_stream_with_windows_code_page_accepts_any_name(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with escape_output():
        print("é犬\udc9b", end="", flush=True)
    assert stream.buffer.getvalue() == b"\xe9\\u72ac\\udc9b"
