"""Deletion of shape versions that no undo or redo can reach."""

import pytest

from annotator.editing.transaction import EditTransaction, load_snapshot
from annotator.storage.db import garbage_collection
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import ConflictError
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import FRAME_COUNT, make_square_mask
from tests.support.stored_projects import read_all_rows

pytestmark = [pytest.mark.usefixtures("tracker"), on_both_backends]


@pytest.fixture
def dog(project, video):
    return project.add_track(video, 0, "dog", mask=make_square_mask(9))


def count_shape_rows(project):
    return len(read_all_rows(project.context.database)["shape"])


def test_queue_deletes_only_unreachable_shapes(project, video, dog, monkeypatch):
    monkeypatch.setattr(garbage_collection, "_ROWS_PER_TRANSACTION", 7)
    monkeypatch.setattr(garbage_collection, "_MAX_ROWS_PER_CALL", 20)
    for column in (20, 30):
        project.propagate(dog)
        project.mark_absent(dog, range(1, FRAME_COUNT))
        project.undo(video)
        project.undo(video)
        project.correct(dog, 0, mask=make_square_mask(column))
    project.undo(video)
    assert count_shape_rows(project) == 3 + 2 * (FRAME_COUNT - 1 + 2)  # each absence is two rows
    project.run_queue()
    assert count_shape_rows(project) == 3
    assert (project.redo(video), project.shapes(dog)[0].box[0]) == ("Correct frame 0", 30)


def test_pending_edit_is_abandoned_after_timeout(project, video, dog, monkeypatch):
    edit = EditTransaction(project.context, "Slow", load_snapshot(project.context, dog))
    edit.add_entries([ShapeEntry(dog.id, 0, None)])
    with edit.flush_entries():
        pass
    assert not garbage_collection.delete_unreachable_shapes(project.context.database)
    monkeypatch.setattr(garbage_collection, "PENDING_TIMEOUT_SECONDS", 0)
    assert garbage_collection.delete_unreachable_shapes(project.context.database)
    with pytest.raises(ConflictError, match="given up"), edit.commit():
        pass
    assert (count_shape_rows(project), [entry.label for entry in project.history(video)]) == (
        1,
        ["Add dog"],
    )
