"""Connections and transactions on SQLite and PostgreSQL, with the same semantics on both.

Both allow one writer at a time. Whatever a write transaction has checked therefore still holds when
it commits, and ids are committed in the order in which they were generated.
"""

import json
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, override

import sqlalchemy as sa

from ..errors import AnnotatorError, UnavailableError
from ..file_modes import create_private_file
from .schema import AnyResult

DatabaseLocation = Path | sa.URL  # The path of an SQLite file, or the URL of a PostgreSQL database.

_LOCK_TIMEOUT_SECONDS = 30
_IDLE_WRITER_TIMEOUT_SECONDS = _LOCK_TIMEOUT_SECONDS - 10
_POOL_SIZE = 20
_WAL_SIZE_LIMIT_BYTES = 64 * 2**20  # SQLite truncates its WAL to this after a long read.
_ADVISORY_LOCK_KEY = 0x436C6963  # Arbitrary, and unlikely to be used by another program.
_TCP_TIMEOUT_OPTIONS = {
    "connect_timeout": "10",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "10",
}

_LOCK_TIMEOUT_CAUSE = (
    "something else has been writing to it for a long time, as `annotator move` does"
)
# Maps a substring of a driver's error message to the cause that the user is shown.
_DRIVER_ERROR_CAUSES = {
    "database is locked": _LOCK_TIMEOUT_CAUSE,
    "due to lock timeout": _LOCK_TIMEOUT_CAUSE,
    "permission denied for schema": "its user must own it, as after `createdb --owner USER`",
    "no schema has been selected": "the schema that the URL names does not exist",
    "no password supplied": "it needs a password, in the URL, in PGPASSWORD or in ~/.pgpass",
    "disk I/O error": "the disk is full or failing",
}


class Backend(ABC):
    """The connection pools of one database. Driver errors are raised as `AnnotatorError`."""

    _begin_read_sql: str
    _begin_write_sql: str

    def __init__(self, name: str, url: sa.URL, **engine_options: Any) -> None:
        """Create the pools without connecting. `name` identifies the database in messages."""
        self.name = name
        engine_options |= {"max_overflow": -1, "pool_use_lifo": True, "hide_parameters": True}
        self._engine = sa.create_engine(url, pool_size=_POOL_SIZE, **engine_options)
        # Writes reuse one connection, so their statements stay prepared even under load.
        self._write_engine = sa.create_engine(url, pool_size=1, **engine_options)
        for engine in (self._engine, self._write_engine):
            sa.event.listen(
                engine, "connect", lambda connection, _: self._configure_connection(connection)
            )
        # SQLite's busy handler polls with growing sleeps, so this process's threads queue here.
        self._write_lock = threading.Lock()

    def begin_read(self) -> AbstractContextManager[sa.Connection]:
        """Begin a read transaction."""
        return self._begin_transaction(self._engine, self._begin_read_sql)

    @contextmanager
    def begin_write(self) -> Iterator[sa.Connection]:
        """Begin a write transaction, once every other writer has finished."""
        if not self._write_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
            raise UnavailableError(f"Cannot use the database {self.name}: {_LOCK_TIMEOUT_CAUSE}.")
        try:
            with self._begin_transaction(self._write_engine, self._begin_write_sql) as connection:
                yield connection
        except UnicodeEncodeError as error:  # A file name can contain arbitrary bytes.
            raise AnnotatorError(f"Rename {error.object!r}: its name is not UTF-8.") from error
        finally:
            self._write_lock.release()

    @abstractmethod
    def begin_maintenance(self) -> AbstractContextManager[sa.Connection]:
        """Begin a write transaction that can alter tables and has no idle timeout."""

    def query_autocommit[Result](self, query: Callable[[sa.Connection], Result]) -> Result:
        """Run `query` outside a transaction."""
        with self._open_connection(self._engine) as connection:
            return _run_with_reconnect(connection, query)

    @abstractmethod
    def enable_concurrent_reads(self) -> None:
        """Configure the database so that readers and the writer do not block each other."""

    @abstractmethod
    def load_table(self, connection: sa.Connection, table: sa.Table, rows: AnyResult) -> None:
        """Insert `rows` from another database, including their ids, into the empty `table`."""

    def close(self) -> None:
        """Close the pooled connections."""
        self._engine.dispose()
        self._write_engine.dispose()

    @abstractmethod
    def _configure_connection(self, driver_connection: Any) -> None:
        """Apply the session settings to a new DBAPI connection."""

    @contextmanager
    def _begin_transaction(self, engine: sa.Engine, first_sql: str) -> Iterator[sa.Connection]:
        with self._open_connection(engine) as connection:
            _run_with_reconnect(connection, lambda _: connection.exec_driver_sql(first_sql))
            yield connection
            connection.commit()

    @contextmanager
    def _open_connection(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        try:
            with engine.connect() as connection:
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            is_transient = (
                isinstance(error, sa.exc.OperationalError) or error.connection_invalidated
            )
            error_type = UnavailableError if is_transient else AnnotatorError
            cause = _describe_driver_error(error)
            raise error_type(f"Cannot use the database {self.name}: {cause}.") from error


class SqliteBackend(Backend):
    """An SQLite file that is synced at every commit."""

    _begin_read_sql = "BEGIN"
    _begin_write_sql = "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        """Create the pools, and a private file at `path` if it is missing.

        SQLite gives its -wal and -shm files the mode of that file.
        """
        with suppress(OSError):  # The first connection reports it.
            create_private_file(path)
        url = sa.URL.create("sqlite", database=str(path))
        super().__init__(str(path), url, connect_args={"timeout": _LOCK_TIMEOUT_SECONDS})

    @override
    @contextmanager
    def begin_maintenance(self) -> Iterator[sa.Connection]:
        # SQLite alters a table by dropping and recreating it, which foreign keys would prevent.
        try:
            with self._begin_transaction(self._engine, "PRAGMA foreign_keys=OFF") as connection:
                connection.exec_driver_sql(self._begin_write_sql)
                yield connection
        finally:
            self._engine.dispose()

    @override
    def enable_concurrent_reads(self) -> None:
        def enable_wal(connection: sa.Connection) -> None:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL").all()

        try:
            self.query_autocommit(enable_wal)
        except UnavailableError:
            # This pragma ignores the busy timeout, so wait for the other process's write to end.
            with self.begin_write():
                pass
            self.query_autocommit(enable_wal)

    @override
    def load_table(self, connection: sa.Connection, table: sa.Table, rows: AnyResult) -> None:
        keys = table.c.keys()
        for batch in rows.partitions():
            connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in batch])

    @override
    def _configure_connection(self, driver_connection: sqlite3.Connection) -> None:
        # The driver's implicit BEGIN would come too late for reads and for DDL.
        driver_connection.isolation_level = None
        driver_connection.execute("PRAGMA synchronous=FULL")
        # On macOS, a plain fsync leaves the data in the drive's cache.
        driver_connection.execute("PRAGMA fullfsync=ON")
        driver_connection.execute("PRAGMA foreign_keys=ON")
        driver_connection.execute(f"PRAGMA journal_size_limit={_WAL_SIZE_LIMIT_BYTES}")


class PostgresqlBackend(Backend):
    """A PostgreSQL schema, whose writers are serialized by an advisory lock."""

    def __init__(self, url: sa.URL) -> None:
        """Create the pools. Query options in `url` override the default timeouts."""
        # Behind a pooler, each transaction may get another session, so it repeats the settings.
        settings = self._format_settings("LOCAL")
        self._begin_read_sql = f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {settings}"
        # READ COMMITTED makes the previous lock holder's writes visible.
        self._begin_locked_sql = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; "
            f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_KEY}, hashtext(current_schema()))"
        )
        # A writer that hangs or loses its network is disconnected before waiting writers time out.
        self._begin_write_sql = (
            f"{self._begin_locked_sql}, set_config("
            f"'idle_in_transaction_session_timeout', '{_IDLE_WRITER_TIMEOUT_SECONDS}s', true)"
        )
        name = strip_password(url).set(query={}).render_as_string()
        options = {**_TCP_TIMEOUT_OPTIONS, **url.query}
        try:
            super().__init__(
                name,
                url.set(drivername="postgresql+psycopg", query=options),
                client_encoding="utf8",
            )
        except ImportError as error:
            raise AnnotatorError(
                'PostgreSQL needs an extra. In the source directory: pip install ".[postgres]"'
            ) from error
        except sa.exc.ArgumentError:
            raise AnnotatorError(f"The options in the URL of {name} are not valid.") from None

    @override
    def begin_maintenance(self) -> AbstractContextManager[sa.Connection]:
        return self._begin_transaction(self._engine, self._begin_locked_sql)

    @override
    def enable_concurrent_reads(self) -> None:
        pass  # MVCC always provides them.

    @override
    def load_table(self, connection: sa.Connection, table: sa.Table, rows: AnyResult) -> None:
        _copy_rows(connection, table, table.c.keys(), rows, freeze=True)
        if (id_column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, id_column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(id_column))))
        connection.exec_driver_sql(f'ANALYZE "{table.name}"')

    @override
    def _configure_connection(self, driver_connection: Any) -> None:
        driver_connection.autocommit = True  # As on SQLite, each transaction has an explicit BEGIN.
        driver_connection.prepare_threshold = None
        # A pooler announces a process id of its own. In transaction mode it would pass prepared
        # statements and session settings on to other clients, and its mode cannot be queried.
        (server_process_id,) = driver_connection.execute("SELECT pg_backend_pid()").fetchone()
        if server_process_id == driver_connection.info.backend_pid:
            driver_connection.execute(self._format_settings("SESSION"))
            driver_connection.prepare_threshold = 1

    @staticmethod
    def _format_settings(scope: Literal["LOCAL", "SESSION"]) -> str:
        # JIT compilation takes longer than any of these queries. Each query has an index, which
        # the planner would ignore on a table that was small when it was last analyzed.
        return (
            f"SET {scope} jit = off; SET {scope} enable_seqscan = off; "
            f"SET {scope} lock_timeout = '{_LOCK_TIMEOUT_SECONDS}s'"
        )


def create_backend(location: DatabaseLocation) -> Backend:
    """Create the backend for `location`, without connecting."""
    return SqliteBackend(location) if isinstance(location, Path) else PostgresqlBackend(location)


def strip_password(url: sa.URL) -> sa.URL:
    """Return `url` without the passwords in its user information and its query."""
    return url._replace(password=None).difference_update_query(["password", "sslpassword"])


def insert_rows(
    connection: sa.Connection, statement: sa.Insert, rows: Sequence[Mapping[str, Any]]
) -> None:
    """Insert `rows`, which must have the same column keys in the same order.

    On PostgreSQL this uses COPY, because the driver would send each row as a separate statement.
    """
    if connection.dialect.name == "postgresql" and len(rows) > 1:
        values = (row.values() for row in rows)
        _copy_rows(connection, statement.table, rows[0].keys(), values, freeze=False)
    else:
        connection.execute(statement, rows)


def _copy_rows(
    connection: sa.Connection,
    table: sa.TableClause,
    column_keys: Iterable[str],
    rows: Iterable[Iterable[Any]],
    *,
    freeze: bool,
) -> None:
    """Insert `rows` with PostgreSQL's COPY. `freeze` requires a table new in this transaction."""
    import psycopg

    column_names = ", ".join(f'"{table.c[key].name}"' for key in column_keys)
    sql = f'COPY "{table.name}" ({column_names}) FROM STDIN (FREEZE {freeze})'
    cursor: Any = connection.connection.cursor()
    try:
        with cursor.copy(sql) as copy:
            for row in rows:
                copy.write_row(
                    [json.dumps(value) if type(value) in (dict, list) else value for value in row]
                )
    except psycopg.Error as error:
        raise sa.exc.DBAPIError.instance(None, None, error, psycopg.Error) from error


def _run_with_reconnect[Result](
    connection: sa.Connection, query: Callable[[sa.Connection], Result]
) -> Result:
    """Run the first `query` on a pooled connection, retrying once if the server has restarted."""
    try:
        return query(connection)
    except sa.exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
        connection.rollback()  # The next statement then opens a new DBAPI connection.
        return query(connection)


def _describe_driver_error(error: sa.exc.DBAPIError) -> str:
    message = str(error.orig).partition("\n")[0].rpartition("failed: ")[2].rstrip(".")
    message = message.removeprefix("FATAL:").strip()
    return next((cause for key, cause in _DRIVER_ERROR_CAUSES.items() if key in message), message)
