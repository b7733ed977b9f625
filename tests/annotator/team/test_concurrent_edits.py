"""Conflicts between two authors who edit one video."""

import threading

import pytest

from annotator.editing import keyframes
from annotator.editing.history import get_last_change_id
from annotator.storage.errors import ConflictError
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip

pytestmark = [pytest.mark.usefixtures("tracker"), on_both_backends]


@pytest.fixture
def video(project, tmp_path):
    return project.add_video(write_clip(tmp_path / "clip", 12))


@pytest.fixture
def ann(project):
    return project.acting_as("ann")


@pytest.fixture
def bob(project):
    return project.acting_as("bob")


@pytest.fixture
def dog(ann, video):
    return ann.add_track(video, 0, "dog", mask=make_square_mask(10))


def test_edit_is_rejected_after_unseen_change_by_other_author(project, video, ann, bob, dog):
    cat = ann.add_track(video, 0, "cat", mask=make_square_mask(30))
    stale_ann = project.acting_as("ann", get_last_change_id(project.context))
    bob.propagate(dog)
    stale_ann.correct(dog, 3, mask=make_square_mask(11))
    bob.correct(dog, 5, mask=make_square_mask(12))
    before = get_square_columns(project, dog)
    with pytest.raises(ConflictError, match=r'bob has just changed .*"Correct frame 5"'):
        stale_ann.erase(dog, range(12))
    stale_ann.rename(cat, "lynx")
    stale_ann = project.acting_as("ann", get_last_change_id(project.context))
    assert get_square_columns(project, dog) == before
    bob.undo(video)
    with pytest.raises(ConflictError, match=r'bob .* undoing "Correct frame 5"'):
        stale_ann.propagate(dog)
    project.acting_as("ann", get_last_change_id(project.context)).erase(dog, range(12))


def test_edit_conflicts_only_with_concurrent_change_of_same_track(
    video, ann, bob, dog, monkeypatch
):
    cat = bob.add_track(video, 0, "cat", mask=make_square_mask(30))
    bob.rename(cat, "lynx")
    concurrent_edits = [lambda: bob.undo(video), lambda: bob.rename(dog, "wolf")]
    build_geometry = keyframes.build_geometry

    def build_geometry_during_edit(*args, **kwargs):
        concurrent_edits.pop(0)()
        return build_geometry(*args, **kwargs)

    monkeypatch.setattr(keyframes, "build_geometry", build_geometry_during_edit)
    ann.correct(dog, 3, mask=make_square_mask(11))
    with pytest.raises(ConflictError, match=r'bob .*"Rename dog to wolf"'):
        ann.correct(dog, 4, mask=make_square_mask(12))
    assert get_square_columns(ann, dog) == {0: 10, 3: 11}


def test_undo_skips_independent_operation_of_other_author(video, ann, bob, dog):
    ann.correct(dog, 3, mask=make_square_mask(11))
    ann.rename(dog, "wolf")
    bob.correct(dog, 8, mask=make_square_mask(12))
    assert [ann.undo(video), ann.undo(video)] == ["Rename dog to wolf", "Correct frame 3"]
    assert get_square_columns(ann, dog) == {0: 10, 8: 12}
    with pytest.raises(ConflictError, match=r'undo "Add dog": bob .*"Correct frame 8"'):
        ann.undo(video)
    assert (ann.redo(video), get_square_columns(ann, dog)) == (
        "Correct frame 3",
        {0: 10, 3: 11, 8: 12},
    )


CONFLICTING_EDITS = {
    "the same frame": (
        lambda ann, dog, video: ann.correct(dog, 3, mask=make_square_mask(11)),
        lambda bob, dog, video: bob.correct(dog, 3, mask=make_square_mask(12)),
    ),
    "tracking over an erased keyframe": (
        lambda ann, dog, video: (
            ann.correct(dog, 3, mask=make_square_mask(11)),
            ann.erase(dog, range(3, 4)),
        ),
        lambda bob, dog, video: bob.propagate(dog),
    ),
    "a lock": (
        lambda ann, dog, video: ann.propagate(dog),
        lambda bob, dog, video: bob.lock(dog),
    ),
    "complete ranges": (
        lambda ann, dog, video: (ann.propagate(dog), ann.mark_complete(video, range(3))),
        lambda bob, dog, video: bob.mark_complete(video, range(6, 9)),
    ),
    "the category list": (
        lambda ann, dog, video: ann.define_category("cow", video=video),
        lambda bob, dog, video: bob.define_category("hen"),
    ),
}


@pytest.mark.parametrize(
    ("first_edit", "later_edit"), CONFLICTING_EDITS.values(), ids=CONFLICTING_EDITS
)
def test_undo_and_redo_are_rejected_after_dependent_operation(
    video, ann, bob, dog, first_edit, later_edit
):
    first_edit(ann, dog, video)
    later_edit(bob, dog, video)
    with pytest.raises(ConflictError, match=r"Cannot undo .* bob has since"):
        ann.undo(video)
    assert bob.undo(video) or bob.undo(None)
    assert ann.undo(video)
    with pytest.raises(ConflictError, match=r"Cannot redo .* ann has since .* undoing"):
        bob.redo(video) or bob.redo(None)
    assert ann.redo(video)


def test_redo_of_keyframe_is_rejected_after_other_authors_tracking(video, ann, bob, dog):
    ann.correct(dog, 3, mask=make_square_mask(50))
    ann.undo(video)
    bob.propagate(dog)
    with pytest.raises(ConflictError, match=r'redo "Correct frame 3": bob .*"Track dog"'):
        ann.redo(video)
    bob.undo(video)
    assert (ann.redo(video), get_square_columns(ann, dog)) == ("Correct frame 3", {0: 10, 3: 50})


def test_redo_of_erase_is_rejected_after_job_has_passed(video, ann, bob, dog):
    ann.propagate(dog)
    ann.erase(dog, range(4, 6))
    bob.propagate(dog, wait=False)
    ann.undo(video)
    bob.run_queue()
    with pytest.raises(ConflictError, match=r'redo "Delete frames 4 to 5": bob'):
        ann.redo(video)


def test_history_records_author_of_operations_and_shapes(video, ann, bob, dog):
    bob.propagate(dog, frames=range(6))
    ann.accept(dog, range(2, 3))
    ann.undo(video)
    assert [(entry.author, entry.label, entry.state) for entry in ann.history(video, 2)] == [
        ("ann", "Accept frame 2", "undone"),
        ("bob", "Track dog", "active"),
    ]
    assert [ann.last_step(dog, frame).author for frame in (0, 2)] == ["ann", "bob"]
    assert ann.last_step(dog, 9) is None


def test_edit_is_not_blocked_by_running_inference(video, ann, bob, dog, tracker):
    edit_thread = threading.Thread(
        target=lambda: bob.add_track(video, 0, "cat", mask=make_square_mask(30))
    )
    observed_tracks = []
    tracker.call_once_at_frame(
        4,
        lambda: (
            edit_thread.start(),
            edit_thread.join(5),
            observed_tracks.extend(bob.tracks(video)),
        ),
    )
    ann.propagate(dog)
    assert [track.category for track in observed_tracks] == ["dog", "cat"]
