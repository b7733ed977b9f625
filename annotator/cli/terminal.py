"""Progress and error output. Both go to standard error, so that standard output can be piped."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from annotator.models.types import Progress
from annotator.storage.terminal_text import escape_line, escape_output, get_unescaped_stream

_LOG_INTERVAL_FRACTION = 0.25


def report_error(error: Exception) -> None:
    """Print `error` as one line."""
    print(f"Error: {escape_line(str(error))}", file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a thread-safe progress callback. An empty message clears the display.

    A terminal shows one live bar. A log gets a line for each stage and each quarter of a stage.
    """
    console = Console(file=get_unescaped_stream(sys.stderr))
    progress_bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=get_unescaped_stream(sys.stdout).isatty(),  # a pipe keeps its output
        disable=not console.is_terminal,
    )
    last_message, last_interval = "", 0
    lock = threading.Lock()

    def report_progress(message: str, fraction: float | None) -> None:
        nonlocal last_message, last_interval
        message = escape_line(message)
        with lock:
            if message != last_message:
                for task_id in progress_bar.task_ids:
                    progress_bar.remove_task(task_id)
                if message:
                    progress_bar.add_task(message, total=None)
            if message and fraction is not None:
                progress_bar.update(progress_bar.task_ids[0], total=1, completed=fraction)
            interval = int((fraction or 0) / _LOG_INTERVAL_FRACTION)
            has_advanced = (message, interval) != (last_message, last_interval)
            if message and has_advanced and not console.is_terminal:
                print(f"{message}: {fraction:.0%}" if interval else message, file=sys.stderr)
            last_message, last_interval = message, interval

    with progress_bar, escape_output():  # a live bar replaces the streams with its own
        yield report_progress
