"""The migrations, on SQLite and on PostgreSQL."""

import hashlib
import math
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from annotator.storage.db import schema
from annotator.storage.db.database import MIGRATIONS_DIRECTORY, SCHEMA_VERSION, Database
from tests.support.postgres import on_both_backends

RELEASED_MIGRATION_SHA256 = {
    "0001_first_tables.py": ("dae187803391edd07e1db14ac57f4c93d67f8ca472402ad9fad45bc974ae31c8"),
    "0002_editing_and_teams.py": (
        "fefd438581c0fc002bc19b0baded41ca907dfe0c392475dfaac0e444e970baa0"
    ),
    "0003_regularity.py": ("c22766e525d63d617c2a8f0dd983bedf15afcfa228af47f3c0baaaa1642540d2"),
}


@on_both_backends
def test_migrations_produce_declared_schema(location):
    assert ScriptDirectory(str(MIGRATIONS_DIRECTORY)).get_current_head() == SCHEMA_VERSION
    with closing(Database(location)) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@pytest.mark.parametrize(("file_name", "expected_sha256"), RELEASED_MIGRATION_SHA256.items())
def test_released_migration_is_unchanged(file_name, expected_sha256):
    source = (MIGRATIONS_DIRECTORY / "versions" / file_name).read_text(encoding="utf-8")
    assert hashlib.sha256(source.encode()).hexdigest() == expected_sha256


@on_both_backends
def test_migration_0004_flags_only_model_shapes_with_confidence_0_6(location, monkeypatch):
    cases = [  # (origin, confidence, expected value of `disputed`)
        ("model", 0.6, True),
        ("model", math.nextafter(0.6, 0), False),
        ("model", math.nextafter(0.6, 1), False),
        ("model", float(np.float32(0.6)), False),
        ("imported", 0.6, False),
        ("interpolated", 0.6, False),
    ]
    insert_shape = sa.text(
        "INSERT INTO shape (track_id, frame, operation_id, origin, visibility, confidence,"
        " accepted, direction, overrules)"
        " VALUES (1, :frame, 1, :origin, 'visible', :confidence, false, 1, false)"
    )
    with monkeypatch.context() as patch:
        patch.setattr("annotator.storage.db.database.SCHEMA_VERSION", "0003")
        with closing(Database(location)) as database, database.write() as connection:
            for sql in (
                "INSERT INTO video VALUES (1, 'clip', 'clip', 'hash', 9, 9, 9, 25, 1, false)",
                "INSERT INTO operation (id, video_id, author, label, state, created_at)"
                " VALUES (1, 1, 'ann', 'Track', 'undone', 0)",
                "INSERT INTO track (id, video_id, revision) VALUES (1, 1, 0)",
            ):
                connection.exec_driver_sql(sql)
            for frame, (origin, confidence, _) in enumerate(cases):
                values = {"frame": frame, "origin": origin, "confidence": confidence}
                connection.execute(insert_shape, values)
    columns = schema.shape_table.c
    with closing(Database(location)) as database, database.read() as connection:
        query = sa.select(*columns["origin", "confidence", "disputed"]).order_by(columns.frame)
        assert connection.execute(query).all() == cases
