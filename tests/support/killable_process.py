"""`annotator` commands that start in milliseconds and are killed, from outside or at a kill point.

They are forked from a server that has done the slow imports, and they use the fake models.
"""

import multiprocessing
import os
import re
import signal
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import sqlalchemy as sa

from annotator.cli import main
from annotator.storage.db import jobs
from tests.support.fake_models import FakeModelLoader

START_TIMEOUT_SECONDS = 120
LEASE_SECONDS = 0.6  # the next process must wait for the killed one's lease to expire

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # Gradio is preloaded before the server sets this
_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(
    [
        *(__name__, "pytest", "psycopg", "alembic.command", "alembic.config", "av"),
        *("sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
        *("annotator.project", "annotator.web.app", "annotator.web.page"),
    ]
)


@dataclass(frozen=True)
class SqlKillPoint:
    """Just after the nth statement that matches `pattern`, while its transaction is open."""

    pattern: str
    occurrence: int = 1

    def install_hook(self, kill):
        occurrences = count(1)

        @sa.event.listens_for(sa.Engine, "after_cursor_execute")
        def check_statement(connection, cursor, statement, *_):
            is_match = re.match(self.pattern, statement.strip()) and connection.in_transaction()
            if is_match and next(occurrences) == self.occurrence:
                kill()


@dataclass(frozen=True)
class FileKillPoint:
    """Just before the nth audit `event` ("open" or "os.rename") whose path matches `pattern`."""

    event: str
    pattern: str
    occurrence: int = 1

    def install_hook(self, kill):
        occurrences = count(1)

        def check_event(event, arguments):
            is_match = event == self.event and re.search(self.pattern, str(arguments[0]))
            if is_match and next(occurrences) == self.occurrence:
                kill()

        sys.addaudithook(check_event)


def start_command(*arguments, kill_point=None):
    """Start the command in a new process, and return that as the command begins."""
    has_started, has_reached_kill_point = _forkserver.Event(), _forkserver.Event()
    process = _forkserver.Process(
        target=_run_command,
        args=([*map(str, arguments)], kill_point, has_started, has_reached_kill_point),
        daemon=True,
    )
    process.start()
    process.has_reached_kill_point = has_reached_kill_point.is_set
    assert has_started.wait(START_TIMEOUT_SECONDS)
    return process


def kill_process(process):
    """Send SIGKILL. Return True if the process died of that signal, and False if it succeeded."""
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def assert_killed_at_kill_point(process):
    process.join(START_TIMEOUT_SECONDS)
    assert kill_process(process) and process.has_reached_kill_point(), "missed the kill point"


def _run_command(arguments, kill_point, has_started, has_reached_kill_point):
    def kill():
        has_reached_kill_point.set()
        os.kill(os.getpid(), signal.SIGKILL)

    jobs.LEASE_SECONDS = LEASE_SECONDS
    if kill_point:
        kill_point.install_hook(kill)
    with Path(os.devnull).open("w") as null_output, redirect_stdout(null_output):
        has_started.set()
        main(arguments, model_loader=FakeModelLoader())
