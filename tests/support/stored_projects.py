"""Restoring the stored project of each schema version, and inspecting a project's database."""

import sqlite3
from contextlib import closing
from pathlib import Path

from annotator.storage.db import schema
from annotator.storage.db.location import DATABASE_FILE
from tests.support.requirements import ROOT
from tests.support.scripted_tracker import write_clip

STORED_PROJECTS_DIRECTORY = ROOT / "tests/storage/db/projects"


def restore_project(name, directory):
    """Create a project in `directory` from the SQL dump `name`, with its 8-frame clip."""
    directory.mkdir()
    write_clip(directory / "clip", 8)
    dump = (STORED_PROJECTS_DIRECTORY / f"{name}.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as connection:
        connection.execute("PRAGMA synchronous=OFF")
        connection.executescript(dump)
    return directory


def read_all_rows(database):
    """Return the rows of every table by its SQL name, in primary key order."""
    with database.read() as connection:
        return {
            name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
        }


def assert_database_intact(project):
    """Run SQLite's integrity checks. On PostgreSQL, only the server writes the files."""
    database = project.context.database
    if isinstance(database.location, Path):
        with database.read() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").all() == [("ok",)]
            assert connection.exec_driver_sql("PRAGMA foreign_key_check").all() == []
