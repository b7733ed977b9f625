"""The copy of a database that is kept before a migration, which cannot be reversed."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from ..errors import AnnotatorError
from ..file_modes import create_private_directory, create_private_file
from ..files import atomic_write
from .backends import Backend, create_backend
from .database import VERSION_TABLE_NAME, upgrade_schema
from .schema import credential_table, project_table

_COPY_BATCH_SIZE = 2000  # Rows.
# Restoring the copy must not revive a session or a token that has been revoked since.
_SKIPPED_TABLE_NAMES = (VERSION_TABLE_NAME, credential_table.name)


def get_backup_path(project_directory: Path, version: str) -> Path:
    """Return the path of the copy that is made when the project leaves the schema `version`."""
    return project_directory / f"project.schema-{version}.sqlite"


def save_migration_backup(project_directory: Path, source: sa.Connection, version: str) -> None:
    """Copy the database of `source`, whose schema is `version`, to an SQLite file of that schema.

    Raises:
        AnnotatorError: The copy cannot be written.
    """
    path = get_backup_path(project_directory, version)
    try:
        create_private_directory(project_directory)
        # The caller holds the database's write lock, so the temporary path can be fixed.
        partial_path = path.with_suffix(".sqlite.partial")
        partial_path.unlink(missing_ok=True)
        with atomic_write(path, fsync=True, temporary_path=partial_path):
            create_private_file(partial_path)  # The copy holds password hashes.
            with closing(create_backend(partial_path)) as target:
                _copy_stored_tables(source, target, version)
    except (OSError, AnnotatorError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise AnnotatorError(
            f"The project needs a schema upgrade, and its database cannot be copied to {path} "
            f"first: {cause}. The project is unchanged. Make that path writable, and open it again."
        ) from error


def _copy_stored_tables(source: sa.Connection, target: Backend, version: str) -> None:
    """Copy by SQL names and without converting values, since `schema` describes a later version."""
    with target.begin_maintenance() as connection:
        upgrade_schema(connection, version)
        connection.execute(project_table.delete())  # The first migration generates a new uid.
        inspector = sa.inspect(connection)
        for table_name in set(inspector.get_table_names()).difference(_SKIPPED_TABLE_NAMES):
            types = {column["name"]: column["type"] for column in inspector.get_columns(table_name)}
            table = sa.Table(table_name, sa.MetaData(), *map(sa.Column, types))
            values = (
                column.cast(sa.Text) if isinstance(types[column.name], sa.JSON) else column
                for column in table.c
            )
            query = sa.select(*values).execution_options(yield_per=_COPY_BATCH_SIZE)
            with source.execute(query) as rows:
                target.load_table(connection, table, rows)
