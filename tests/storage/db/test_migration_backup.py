"""Upgrading a project: the copy that is kept first, and absences that become ranges."""

import os
import random
import sqlite3
from collections import ChainMap
from contextlib import closing

import pytest
import sqlalchemy as sa

from annotator import AnnotatorError, Project
from annotator.storage.db.backends import create_backend
from annotator.storage.db.database import get_schema_version, upgrade_schema
from annotator.storage.db.migration_backup import get_backup_path
from annotator.storage.db.shapes import iter_shapes
from tests.support.postgres import on_both_backends
from tests.support.stored_projects import restore_project

FRAME_COUNT, OPERATION_COUNT = 40, 12
INSERT_SHAPE = sa.text(
    "INSERT INTO shape (track_id, frame, operation_id, origin, visibility, confidence, accepted,"
    " direction, overrules, x0, y0, x1, y1, erased, attributes)"
    " VALUES (1, :frame, :operation_id, :origin, :visibility, 1, :accepted, 0, false,"
    " :x0, 0, 9, 9, :erased, :attributes)"
).bindparams(sa.bindparam("attributes", type_=sa.JSON(none_as_null=True)))


def make_random_rows(rng, operation_id):
    """Return the schema 0003 rows of one write, which has a row for each frame."""
    origin, visibility, erased = rng.choice(
        [
            ("model", "visible", False),
            ("model", "fully_occluded", False),
            ("model", "out_of_view", True),
            ("interpolated", "out_of_view", False),
            ("interpolated", "fully_occluded", False),
        ]
    )
    row = {
        "operation_id": operation_id,
        "origin": origin,
        "visibility": visibility,
        "erased": erased,
        "x0": operation_id / 2 if visibility == "visible" else None,
        "accepted": rng.random() < 0.3,
        "attributes": rng.choice([None, {"pose": "sitting"}]),
    }
    rows = [row | {"frame": frame} for frame in range(rng.randrange(20), rng.randint(21, 40))]
    if origin == "interpolated":
        rows[0]["origin"] = "imported"
    return rows[:: rng.choice([1, -1])]


@pytest.fixture
def old_rows(location):
    """The shape rows of a schema 0003 project that is created in `location`, in id order."""
    rng = random.Random(0)
    operation_ids = range(1, OPERATION_COUNT + 1)
    rows = [row for id_ in [*operation_ids] * 2 for row in make_random_rows(rng, id_)]
    with closing(create_backend(location)) as backend, backend.begin_maintenance() as connection:
        upgrade_schema(connection, "0003")
        for sql in (
            f"INSERT INTO video VALUES (1, 'clip', 'clip', 'x', {FRAME_COUNT}, 9, 9, 25, 1, false)",
            "INSERT INTO track (id, video_id, revision) VALUES (1, 1, 0)",
            *(
                "INSERT INTO operation (id, video_id, author, label, state, created_at)"
                f" VALUES ({id_}, 1, 'local', 'Edit', 'active', 0)"
                for id_ in operation_ids
            ),
        ):
            connection.exec_driver_sql(sql)
        connection.execute(INSERT_SHAPE, rows)
    return rows


@on_both_backends
def test_absences_become_ranges_and_every_step_undoes(old_rows, database, tmp_path):
    layers = [
        {row["frame"]: row for row in old_rows if row["operation_id"] == operation_id}
        for operation_id in range(OPERATION_COUNT, 0, -1)
    ]
    with Project.open(tmp_path, database=database) as project:
        (video,) = project.videos()
        for undo_count in range(OPERATION_COUNT):
            with project.context.database.read() as connection:
                shapes = list(iter_shapes(connection, video, [1], range(FRAME_COUNT)))
                range_count = connection.scalar(sa.text("SELECT count(*) - count(x0) FROM shape"))
            assert [
                (shape.frame, shape.origin, shape.visibility, shape.accepted, shape.attributes)
                for shape in shapes
            ] == [
                (frame, row["origin"], row["visibility"], row["accepted"], row["attributes"] or {})
                for frame, row in sorted(ChainMap(*layers[undo_count:]).items())
                if not row["erased"]
            ]
            for shape in shapes:
                assert shape.absence_source == (None if shape.origin == "model" else "imported")
            assert project.acting_as("local").undo(video) == "Edit"
    assert range_count <= 5 * OPERATION_COUNT < sum(row["x0"] is None for row in old_rows) / 3

    with closing(sqlite3.connect(get_backup_path(tmp_path, "0003"))) as backup:
        assert backup.execute("SELECT * FROM alembic_version").fetchall() == [("0003",)]
        assert backup.execute("SELECT frame, attributes FROM shape ORDER BY id").fetchall() == [
            (row["frame"], row["attributes"] and '{"pose": "sitting"}') for row in old_rows
        ]


@on_both_backends
def test_project_is_not_migrated_without_backup(old_rows, database, location, tmp_path):
    (get_backup_path(tmp_path, "0003") / "file").mkdir(parents=True)
    with pytest.raises(AnnotatorError, match=r"cannot be copied to .*schema-0003.* is unchanged"):
        Project.open(tmp_path, database=database)
    with closing(create_backend(location)) as backend, backend.begin_read() as connection:
        assert get_schema_version(connection) == "0003"
        assert connection.scalar(sa.text("SELECT count(*) FROM shape")) == len(old_rows)
    assert list(tmp_path.glob("*.partial*")) == []


def dump_rows(path):
    with closing(sqlite3.connect(path)) as connection:
        lines = {line for line in connection.iterdump() if line.startswith("INSERT")}
    return {line for line in lines if "sqlite_sequence" not in line}


@pytest.mark.parametrize("version", ["0001", "0002", "0003"])
def test_backup_is_private_and_has_all_rows_but_credentials(version, tmp_path):
    directory = restore_project(version, tmp_path / "project")
    expected = {
        line for line in dump_rows(directory / "project.sqlite") if "credential" not in line
    }
    Project.open(directory).close()
    backup_path = get_backup_path(directory, version)
    assert dump_rows(backup_path) == expected
    assert os.name != "posix" or backup_path.stat().st_mode & 0o777 == 0o600


def test_new_and_current_projects_get_no_backup(tmp_path):
    for _ in range(2):
        Project.open(tmp_path).close()
    assert list(tmp_path.glob("*schema*")) == []
