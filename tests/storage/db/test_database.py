"""Opening a database, and the isolation of its transactions."""

import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from annotator.storage.db import backends
from annotator.storage.db.backends import create_backend
from annotator.storage.db.database import Database
from annotator.storage.db.location import copy_database_to_file
from annotator.storage.db.operations import get_last_change_id, log_change
from annotator.storage.db.schema import category_table
from annotator.storage.db.tracks import get_project_uid
from annotator.storage.errors import AnnotatorError, UnavailableError
from tests.support.postgres import on_both_backends

SET_NEWER_VERSION_SQL = "UPDATE alembic_version SET version_num = '9999'"


def test_open_enables_wal_for_path_with_url_characters(tmp_path):
    path = tmp_path / "100%?.sqlite"
    with closing(Database(path)) as database, database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    assert path.exists()


@pytest.mark.parametrize("journal_mode", ["WAL", "DELETE"])
def test_open_rejects_newer_schema_without_modifying_file(tmp_path, journal_mode):
    path = tmp_path / "project.sqlite"
    Database(path).close()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"PRAGMA journal_mode={journal_mode}")
        connection.execute(SET_NEWER_VERSION_SQL)
    original_bytes = path.read_bytes()
    with pytest.raises(AnnotatorError, match="newer version: its schema is 9999"):
        Database(path)
    assert path.read_bytes() == original_bytes
    assert list(tmp_path.iterdir()) == [path]


@on_both_backends
def test_write_is_rejected_after_upgrade_by_other_process(location):
    with closing(Database(location)) as database:
        with database.write() as connection:
            connection.exec_driver_sql(SET_NEWER_VERSION_SQL)
        with pytest.raises(AnnotatorError, match="newer version"), database.write():
            pass
    with pytest.raises(AnnotatorError, match="newer version"):
        Database(location)


@on_both_backends
def test_open_rejects_foreign_tables_without_modifying_database(location):
    with closing(create_backend(location)) as other_program:
        with other_program.begin_write() as connection:
            connection.exec_driver_sql("CREATE TABLE video (title TEXT)")
        with pytest.raises(AnnotatorError, match="another program's tables"):
            Database(location)
        with other_program.begin_read() as connection:
            assert sa.inspect(connection).get_table_names() == ["video"]


def test_open_rejects_file_that_is_not_a_database(tmp_path):
    path = tmp_path / "project.sqlite"
    path.write_text("labels\n" * 99)
    with pytest.raises(AnnotatorError, match=r"Cannot use the database .*not a database"):
        Database(path)


def test_concurrent_creation_yields_one_project_per_file(tmp_path):
    def open_and_get_uid(thread_index):
        with closing(Database(tmp_path / f"{thread_index % 2}.sqlite")) as database:
            return database.query_autocommit(get_project_uid)

    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(open_and_get_uid, range(4)))) == 2


def test_open_waits_for_process_that_is_creating_file(tmp_path):
    path = tmp_path / "new.sqlite"
    with closing(sqlite3.connect(path, check_same_thread=False)) as other_process:
        other_process.execute("BEGIN IMMEDIATE")
        threading.Timer(0.1, other_process.rollback).start()
        with closing(Database(path)) as database:
            assert database.query_autocommit(get_last_change_id) == 0


@on_both_backends
def test_read_is_repeatable_and_failed_write_rolls_back(location):
    insert, select = category_table.insert(), category_table.select()
    with closing(Database(location)) as database:
        with database.read() as reader:
            assert reader.execute(select).all() == []
            with database.write() as writer:
                writer.execute(insert, {"name": "dog"})
            assert reader.execute(select).all() == []
        with pytest.raises(ZeroDivisionError), database.write() as writer:
            writer.execute(insert, {"name": "cat"})
            raise ZeroDivisionError
        with database.read() as reader:
            assert [row.name for row in reader.execute(select)] == ["dog"]


@on_both_backends
def test_read_snapshot_is_shared_by_reads_of_one_thread(location):
    def read_last_change_id():
        with database.read() as connection:
            return get_last_change_id(connection)

    with closing(Database(location)) as database, ThreadPoolExecutor() as executor:
        with database.read_snapshot():
            assert read_last_change_id() == 0
            with database.write() as connection:
                log_change(connection, None)
            assert read_last_change_id() == 0
            assert database.query_autocommit(get_last_change_id) == 0
            assert executor.submit(read_last_change_id).result() == 1
        assert read_last_change_id() == 1


@on_both_backends
def test_second_writer_waits_and_sees_first_commit(location):
    """Each `Database` represents a process. No reader can then see change 2 before change 1."""
    has_written = threading.Event()

    def write_slowly():
        with first_database.write() as connection:
            log_change(connection, None)
            has_written.set()
            time.sleep(0.2)

    with (
        closing(Database(location)) as first_database,
        closing(Database(location)) as second_database,
    ):
        thread = threading.Thread(target=write_slowly)
        thread.start()
        has_written.wait()
        with second_database.write() as connection:
            assert get_last_change_id(connection) == 1
        thread.join()


@on_both_backends
def test_write_lock_timeout_reports_cause(location, monkeypatch):
    monkeypatch.setattr(backends, "_LOCK_TIMEOUT_SECONDS", 0.02)
    with (
        closing(Database(location)) as lock_holder,
        closing(Database(location)) as other_process,
        lock_holder.write(),
    ):
        for database in (lock_holder, other_process):
            with pytest.raises(UnavailableError, match="has been writing"), database.write():
                pass


@on_both_backends
def test_write_rejects_file_name_that_is_not_utf8(location):
    with (
        closing(Database(location)) as database,
        pytest.raises(AnnotatorError, match=r"Rename 'caf\\udce9'"),
        database.write() as connection,
    ):
        connection.execute(category_table.insert(), {"name": os.fsdecode(b"caf\xe9")})


def test_failed_copy_keeps_existing_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    output_directory = tmp_path / "backup"
    path = output_directory / "copy.sqlite"
    with closing(Database(tmp_path / "project.sqlite")) as database:
        with pytest.raises(AnnotatorError, match=r"Cannot write .*copy.sqlite: No such file"):
            copy_database_to_file(database, path)
        output_directory.mkdir()
        copy_database_to_file(database, path)
        original_bytes = path.read_bytes()
        monkeypatch.setattr(backends.SqliteBackend, "load_table", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            copy_database_to_file(database, path)
    assert list(output_directory.iterdir()) == [path]
    assert path.read_bytes() == original_bytes
