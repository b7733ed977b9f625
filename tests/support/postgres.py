"""A temporary PostgreSQL server for tests, listening on the loopback interface."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

PASSWORD = "correct-horse"

on_both_backends = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


def find_postgres_bin_directory():
    """Return the directory of the server's executables, which Debian does not add to PATH."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(initdb_path).resolve().parent if initdb_path else None


def find_free_port():
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class PostgresServer:
    """A server in a temporary directory. As a context manager, it is deleted on exit."""

    def __init__(self, *, durable=False):
        """Start the server. Unless `durable`, fsync is off, so data survives only its own crash."""
        self._os_user = "postgres" if os.geteuid() == 0 else None  # It does not run as root.
        self._directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._schema_names = []
        self.port = find_free_port()
        self.url = f"postgresql://labeller:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        if self._os_user:
            shutil.chown(self._directory, self._os_user)
        (self._directory / "password").write_text(PASSWORD)
        self._run_program(
            "initdb", "-U", "labeller", "--pwfile=password", "-A", "password", "--no-sync"
        )
        with (self._directory / "data/postgresql.conf").open("a") as config_file:
            config_file.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            config_file.write(f"unix_socket_directories = ''\nfsync = {durable}\n")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.crash()
        shutil.rmtree(self._directory)

    def start(self):
        """Start the server, and wait until it accepts connections."""
        self._run_program("pg_ctl", "start", "-l", "log")

    def crash(self):
        """Stop the server without a checkpoint, so that the next start runs crash recovery."""
        self._run_program("pg_ctl", "stop", "-m", "immediate")

    def create_database(self):
        """Return the URL of a new empty schema, which is much faster to create than a database."""
        name = f"labels{len(self._schema_names)}"
        self._schema_names.append(name)
        self.execute(self.url, f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def drop_databases(self):
        """Drop every schema that `create_database` has created."""
        while self._schema_names:
            self.execute(self.url, f"DROP SCHEMA {self._schema_names.pop()} CASCADE")

    def execute(self, url, statement):
        """Execute `statement` at `url`, and return its rows, or None if it has no result set."""
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _run_program(self, program, *arguments):
        subprocess.run(
            [find_postgres_bin_directory() / program, "-D", "data", *arguments],
            cwd=self._directory,
            user=self._os_user,
            check=True,
            stdout=subprocess.DEVNULL,
        )
