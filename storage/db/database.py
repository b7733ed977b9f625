"""An open project database: its transactions and its schema version."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from ..errors import AnnotatorError, UnavailableError
from .backends import DatabaseLocation, create_backend
from .schema import AnySelect, metadata, project_table

SCHEMA_VERSION = "0004"
MOVED_MARKER = (
    "moved"  # Replaces the schema version once the project has moved to another database.
)
MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")

VERSION_TABLE_NAME = "alembic_version"

_version_table = sa.Table(VERSION_TABLE_NAME, sa.MetaData(), sa.Column("version_num", sa.Text))
_migration_lock = threading.Lock()  # Alembic keeps its connection in a global.


class ProjectHeader(NamedTuple):
    """The project that a database holds, and its schema version or `MOVED_MARKER`."""

    uid: str
    version: str


class _ThreadSnapshot(threading.local):
    """The connection of the current thread's `Database.read_snapshot` block, if it is in one."""

    connection: sa.Connection | None = None


class Database:
    """A project's database, at the current schema version. Thread-safe."""

    def __init__(
        self,
        location: DatabaseLocation,
        *,
        create: bool = True,
        uid: str | None = None,
        before_migration: Callable[[sa.Connection, str], None] | None = None,
    ) -> None:
        """Open the database and migrate it. A database that is rejected is not modified.

        Args:
            location: The SQLite file or PostgreSQL URL.
            create: Whether to create a project in an empty database. Ignored if `uid` is given.
            uid: The uid of the project that the database must hold.
            before_migration: Called under the write lock with the schema version of an existing
                project, before it is migrated. An exception prevents the migration.

        Raises:
            AnnotatorError: The database is unreachable, is empty and may not be initialized, or
                holds another project, a moved project, a newer schema or another program's tables.
        """
        self.location = location
        self._backend = create_backend(location)
        self._snapshot = _ThreadSnapshot()
        self._before_migration = before_migration
        try:
            self._validate_and_migrate(create=create and uid is None, expected_uid=uid)
        except BaseException:
            self.close()
            raise

    def read(self) -> AbstractContextManager[sa.Connection]:
        """Begin a read transaction, which sees one consistent state and blocks no writer."""
        connection = self._snapshot.connection
        return nullcontext(connection) if connection else self._backend.begin_read()

    def query_autocommit[*Args, Result](
        self, query: Callable[[sa.Connection, *Args], Result], *args: *Args
    ) -> Result:
        """Run the single-statement `query(connection, *args)` without BEGIN and COMMIT.

        Inside `read_snapshot()`, it uses that snapshot's connection.
        """
        if snapshot_connection := self._snapshot.connection:
            return query(snapshot_connection, *args)
        return self._backend.query_autocommit(lambda connection: query(connection, *args))

    @contextmanager
    def read_snapshot(self) -> Iterator[None]:
        """Make this thread's reads share one transaction, which does not see later writes."""
        outer_connection = self._snapshot.connection
        with self.read() as self._snapshot.connection:
            try:
                yield
            finally:
                self._snapshot.connection = outer_connection

    @contextmanager
    def write(self, *, long_running: bool = False) -> Iterator[sa.Connection]:
        """Begin an exclusive write transaction, which is durable once the block exits normally.

        With `long_running`, PostgreSQL does not disconnect the transaction for being idle.
        """
        begin = self._backend.begin_maintenance if long_running else self._backend.begin_write
        with begin() as connection:
            # Another process may have moved or upgraded the project since it was opened.
            if (version := get_schema_version(connection)) != SCHEMA_VERSION:
                raise UnavailableError(format_version_error(version, self._backend.name))
            yield connection

    def close(self) -> None:
        """Close all connections."""
        self._backend.close()

    def _validate_and_migrate(self, *, create: bool, expected_uid: str | None) -> None:
        name = self._backend.name
        with self.read() as connection:
            header = read_project_header(connection, name)
        if header is None and not create:
            raise AnnotatorError(f"There is no project in the database {name}.")
        if header and expected_uid not in (None, header.uid):
            raise AnnotatorError(f"The database {name} holds another project than this directory.")
        if header and header.version == MOVED_MARKER:
            raise AnnotatorError(format_version_error(MOVED_MARKER, name))
        self._backend.enable_concurrent_reads()
        if header is None or header.version != SCHEMA_VERSION:
            with self._backend.begin_maintenance() as connection:
                # Another process may have migrated the project while this one waited for the lock.
                version = get_schema_version(connection) if header else SCHEMA_VERSION
                if self._before_migration and version < SCHEMA_VERSION:
                    self._before_migration(connection, version)
                upgrade_schema(connection)


def read_project_header(connection: sa.Connection, database_name: str) -> ProjectHeader | None:
    """Return the database's header, or None if it has none of the schema's tables.

    Raises:
        AnnotatorError: The tables belong to another program, or to a newer schema version.
    """
    known_tables = {*metadata.tables, _version_table.name}
    table_names = known_tables.intersection(sa.inspect(connection).get_table_names())
    if not table_names:
        return None
    version = get_schema_version(connection) if _version_table.name in table_names else ""
    if project_table.name not in table_names or not (
        version == MOVED_MARKER or version.isdecimal()
    ):
        raise AnnotatorError(f"The database {database_name} holds another program's tables.")
    if version != MOVED_MARKER and version > SCHEMA_VERSION:
        raise AnnotatorError(format_version_error(version, database_name))
    return ProjectHeader(connection.execute(project_table.select()).scalar_one(), version)


@cache
def _select_schema_version() -> AnySelect:
    return _version_table.select()


def get_schema_version(connection: sa.Connection) -> str:
    """Return the schema version, `MOVED_MARKER`, or "" if no version is recorded."""
    return connection.scalar(_select_schema_version()) or ""


def format_version_error(version: str, database_name: str) -> str:
    """Return the error message for a `version` that is `MOVED_MARKER` or too new."""
    if version == MOVED_MARKER:
        return (
            f"The project has moved out of {database_name}. "
            "Open it again, with --database if need be."
        )
    return (
        f"{database_name} was saved by a newer version: its schema is {version}, and this version "
        f"supports up to {SCHEMA_VERSION}. Upgrade to open it."
    )


def upgrade_schema(connection: sa.Connection, version: str | None = None) -> None:
    """Run the migrations up to `version` or `SCHEMA_VERSION`, in the connection's transaction."""
    from alembic import command, config  # Slow to import, and rarely needed.

    alembic_config = config.Config()
    alembic_config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    alembic_config.attributes["connection"] = connection
    with _migration_lock:
        command.upgrade(alembic_config, version or SCHEMA_VERSION)


def mark_moved(connection: sa.Connection) -> None:
    """Make the database reject every later attempt to open it or write to it."""
    connection.execute(_version_table.update().values(version_num=MOVED_MARKER))


def drop_all_tables(connection: sa.Connection) -> None:
    """Drop the schema's tables and Alembic's version table."""
    metadata.drop_all(connection)
    _version_table.drop(connection)
