from contextlib import closing

import pytest

from annotator.storage.db.database import Database
from annotator.storage.db.location import parse_location


@pytest.fixture
def location(database, tmp_path):
    """The location of an empty database on the selected backend."""
    return parse_location(database, tmp_path)


@pytest.fixture
def connection(location):
    """A write transaction on a new project."""
    with closing(Database(location)) as database, database.write() as connection:
        yield connection
