"""Resolving which database a project directory uses, and copying or moving that database."""

import json
import os
import re
import stat
from collections.abc import Collection
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from ..errors import AnnotatorError
from ..file_modes import create_private_directory, create_private_file, restrict_access
from ..files import atomic_write
from .backends import Backend, DatabaseLocation, create_backend, strip_password
from .database import (
    MOVED_MARKER,
    Database,
    drop_all_tables,
    mark_moved,
    read_project_header,
    upgrade_schema,
)
from .migration_backup import save_migration_backup
from .network_drives import check_local_disk
from .schema import credential_table, metadata, project_table, shape_table
from .team import has_accounts
from .tracks import get_project_uid
from .videos import select_track_ids

DATABASE_FILE = "project.sqlite"
LOCATION_FILE = "database.json"  # Holds the URL and project uid if the project is on PostgreSQL.
SQLITE_KEYWORD = "sqlite"  # Accepted instead of a URL, and selects `DATABASE_FILE`.
DATABASE_ENV_VAR = "ANNOTATOR_DATABASE"

_POSTGRESQL_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_COPY_BATCH_SIZE = 2000  # Rows.
# The database, its -wal and -shm files, and its copies.
_DATABASE_FILE_PATTERN = re.compile(r"project.*\.sqlite.*")
_OTHER_PROJECT_ENTRIES = {LOCATION_FILE, "indexes", "temporary", "videos", ".DS_Store"}


def open_database(project_directory: Path, location_text: str | None, *, create: bool) -> Database:
    """Open the database of `project_directory`, and save its location there.

    The location is the first of `location_text`, `DATABASE_ENV_VAR`, `LOCATION_FILE` and
    `DATABASE_FILE`. If the directory already belongs to a project, the database must hold it.
    """
    sqlite_path = project_directory / DATABASE_FILE
    saved_location, expected_uid = _load_location(project_directory)
    location_text = location_text or os.environ.get(DATABASE_ENV_VAR)
    if location_text:
        location = parse_location(location_text, project_directory)
    else:
        location = saved_location or sqlite_path
    if not os.path.exists(sqlite_path):  # noqa: PTH110  (Path.exists can raise PermissionError.)
        if location == sqlite_path and (saved_location or not create):
            missing_path = sqlite_path if saved_location else project_directory
            raise AnnotatorError(f"There is no project in {missing_path}.")
    elif location != sqlite_path and not saved_location:
        expected_uid = _read_moved_project_uid(sqlite_path)
    if location == sqlite_path:
        check_local_disk(sqlite_path)
        _ensure_writable_directory(project_directory)
    save_backup = partial(save_migration_backup, project_directory)
    database = Database(location, create=create, uid=expected_uid, before_migration=save_backup)
    try:
        _ensure_writable_directory(project_directory)
        if database.query_autocommit(has_accounts):
            restrict_project_access(project_directory)
        if saved_location != (None if isinstance(location, Path) else strip_password(location)):
            with database.read() as connection:
                save_location(project_directory, location, get_project_uid(connection))
    except BaseException:
        database.close()
        raise
    return database


def restrict_project_access(project_directory: Path) -> None:
    """Make the database files private, and the directory too if it is this project's alone.

    A directory that holds other files, or that everyone may write to, keeps its mode.
    """
    with suppress(OSError):  # The directory may not be listable.
        names = {path.name for path in project_directory.iterdir()}
        database_names = set(filter(_DATABASE_FILE_PATTERN.fullmatch, names))
        for name in database_names:
            restrict_access(project_directory / name)
        is_world_writable = project_directory.stat().st_mode & stat.S_IWOTH
        if names <= database_names | _OTHER_PROJECT_ENTRIES and not is_world_writable:
            restrict_access(project_directory)


def parse_location(text: str, project_directory: Path) -> DatabaseLocation:
    """Parse a PostgreSQL URL or `SQLITE_KEYWORD`. Errors omit `text`, which may hold a password."""
    text = text.strip()
    if text == SQLITE_KEYWORD:
        return project_directory / DATABASE_FILE
    if text.count("@") > 1:
        raise AnnotatorError("In a database URL, write an @ of the name or password as %40.")
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        url = None
    if url is None or url.drivername not in _POSTGRESQL_SCHEMES or not url.database:
        raise AnnotatorError(
            f"database must be postgresql://USER@HOST/NAME, or {SQLITE_KEYWORD} for the file in "
            "the project directory."
        )
    return url.set(drivername="postgresql")


def save_location(project_directory: Path, location: DatabaseLocation, project_uid: str) -> None:
    """Write a URL to `LOCATION_FILE` without its password, or delete that file for SQLite."""
    path = project_directory / LOCATION_FILE
    try:
        if isinstance(location, Path):
            path.unlink(missing_ok=True)
            return
        contents = {"url": strip_password(location).render_as_string(), "project": project_uid}
        with atomic_write(path, fsync=True) as temporary_path:
            temporary_path.write_text(json.dumps(contents))
    except OSError as error:
        raise AnnotatorError(f"Cannot write {path}: {error.strerror}.") from error


def copy_database_to_file(
    database: Database, path: Path, shared_video_ids: Collection[int] | None = None
) -> None:
    """Atomically write a snapshot of `database` to the SQLite file `path`, blocking no writer.

    The copy omits sessions and tokens, so that restoring it revives none that has been revoked.
    With `shared_video_ids`, it also omits the accounts and the shapes of all other videos.
    """
    try:
        with atomic_write(path) as temporary_path:
            create_private_file(temporary_path)  # Its error has a cause, unlike SQLite's.
            with closing(create_backend(temporary_path)) as target, database.read() as source:
                _copy_tables(source, target, shared_video_ids, omitted_tables=[credential_table])
    except OSError as error:
        raise AnnotatorError(f"Cannot write {path}: {error.strerror}.") from error


def move_database(database: Database, project_directory: Path, location: DatabaseLocation) -> None:
    """Move the project to `location`. `database` keeps its rows, but is marked as moved."""
    if isinstance(location, Path):
        check_local_disk(location)
        restrict_access(location)  # The project may have moved out of it before it had accounts.
    with closing(create_backend(location)) as target:
        if location == database.location:
            raise AnnotatorError(f"The project is in {target.name} already.")
        # Check before taking the write lock: if `location` is another URL of the same database,
        # the two write transactions below would deadlock.
        with database.read() as source, target.begin_read() as target_connection:
            project_uid = get_project_uid(source)
            _check_target_available(target_connection, target.name, project_uid)
        with database.write(long_running=True) as source:
            mark_moved(source)  # This is committed only after the copy has been.
            _copy_tables(source, target, shared_video_ids=None, omitted_tables=[])
    save_location(project_directory, location, project_uid)


def _load_location(project_directory: Path) -> tuple[DatabaseLocation | None, str | None]:
    """Return the location and project uid in `LOCATION_FILE`, or (None, None) if it is missing."""
    path = project_directory / LOCATION_FILE
    try:
        contents = json.loads(path.read_bytes())
        return parse_location(contents["url"], project_directory), str(contents["project"])
    except FileNotFoundError, NotADirectoryError:
        return None, None
    except OSError as error:
        raise AnnotatorError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise AnnotatorError(
            f"{path} is damaged. Delete it, and name the database with --database."
        ) from error


def _read_moved_project_uid(sqlite_path: Path) -> str | None:
    """Return the uid of the project that moved out of `sqlite_path`, or None if it is empty."""
    with closing(create_backend(sqlite_path)) as backend, backend.begin_read() as connection:
        header = read_project_header(connection, backend.name)
    if header and header.version != MOVED_MARKER:
        raise AnnotatorError(
            f"The project is in {sqlite_path}. Open it without --database and {DATABASE_ENV_VAR}, "
            "or put it on the server with `annotator move URL`."
        )
    return header.uid if header else None


def _ensure_writable_directory(directory: Path) -> None:
    try:
        create_private_directory(directory)
    except OSError as error:
        raise AnnotatorError(f"Cannot make a project in {directory}: {error.strerror}.") from error
    if not os.access(directory, os.W_OK):
        raise AnnotatorError(f"Cannot write in the project directory {directory}.")


def _copy_tables(
    source: sa.Connection,
    target: Backend,
    shared_video_ids: Collection[int] | None,
    omitted_tables: Collection[sa.Table],
) -> None:
    """Create the schema in `target` and copy the rows of `source` to it, in one transaction."""
    with target.begin_maintenance() as connection:
        if _check_target_available(connection, target.name, get_project_uid(source)):
            drop_all_tables(connection)
        upgrade_schema(connection)
        connection.execute(project_table.delete())  # The first migration generates a new uid.
        for table in metadata.sorted_tables:
            is_private = shared_video_ids is not None and table.info.get("private")
            if is_private or table in omitted_tables:
                continue
            query = table.select().execution_options(yield_per=_COPY_BATCH_SIZE)
            if shared_video_ids is not None and table is shape_table:
                query = query.where(table.c.track_id.in_(select_track_ids(shared_video_ids)))
            with source.execute(query) as rows:
                target.load_table(connection, table, rows)


def _check_target_available(
    connection: sa.Connection, database_name: str, project_uid: str
) -> bool:
    """Return True if this project once moved out of the database, and False if it is empty.

    Raises:
        AnnotatorError: The database holds anything else.
    """
    header = read_project_header(connection, database_name)
    if header not in (None, (project_uid, MOVED_MARKER)):
        raise AnnotatorError(
            f"The database {database_name} holds a project already. Give an empty one."
        )
    return header is not None
