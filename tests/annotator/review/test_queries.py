"""Low-confidence ranges, changed frames, contact sheets and thumbnails."""

import pytest

from annotator.review.queries import VideoProgress, get_shape_before_correction, get_video_progress
from annotator.review.thumbnails import get_thumbnail, make_contact_sheet
from tests.support.scripted_tracker import FRAME_COUNT, make_square_mask, write_clip


@pytest.fixture
def dog_and_cat(project, video, tracker):
    """The dog has low confidence on 10-13 and 15-19 and is lost from 50; the cat's is low on 30."""

    def script(start, frame):
        if start.column == 50:
            return 50, 0.1 if frame == 30 else 0.99
        return None if frame >= 50 else start.column, 0.1 if 10 <= frame < 20 and frame != 14 else 1

    tracker.script = script
    tracks = [
        project.add_track(video, 0, name, mask=make_square_mask(column))
        for name, column in (("dog", 5), ("cat", 50))
    ]
    project.propagate(tracks)
    return tracks


def test_next_doubt_cycles_through_all_ranges_of_all_tracks(project, video, dog_and_cat):
    dog, cat = dog_and_cat
    expected = [(dog, range(10, 20)), (dog, range(50, FRAME_COUNT)), (cat, range(30, 31))]
    for backward in (False, True):
        frame, track, visited = 0, None, []
        for _ in range(6):
            result = project.next_doubt(video, frame, track, backward=backward)
            frame, track = result.frame, result.track
            visited.append((track, result.frames))
            assert frame in result.frames
        assert visited == 2 * expected[:: -1 if backward else 1]


def test_accept_and_lock_clear_low_confidence_until_undone(project, video, dog_and_cat):
    dog, cat = dog_and_cat

    def get_progress(selected_video=None):
        return get_video_progress(project.context, selected_video)[video.id]

    assert get_progress().low_confidence_count == 9 + 10 + 1
    project.accept(dog)
    project.lock(cat)
    assert project.next_doubt(video) is None
    assert get_progress(video) == VideoProgress(
        track_count=2,
        labelled_count=120,
        low_confidence_count=1,
        verified_count=61,
        complete_frame_count=0,
    )
    project.undo(video)
    project.undo(video)
    assert get_progress().low_confidence_count == 20
    project.delete(dog)
    assert get_progress().track_count == get_progress().low_confidence_count == 1


def test_changed_frames_lists_frames_moved_by_correction(project, video, tracker):
    tracker.script = lambda start, frame: (70 if 20 <= frame < 30 else 5, 0.8)
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.propagate(dog)
    assert project.changed_frames(dog) == []
    tracker.script = lambda start, frame: (5, 0.9)
    project.correct(dog, 25, mask=make_square_mask(5))
    assert project.changed_frames(dog) == [range(20, 30)]
    assert get_shape_before_correction(project.context, dog, 28).box[0] == 70


def test_contact_sheet_shows_requested_frames_with_outline(project, dog_and_cat):
    sheet = make_contact_sheet(project.context, dog_and_cat[0], range(40, 60, 5), side=64)
    tiles = sheet.reshape(64, 4, 64, 3).swapaxes(0, 1)
    assert [tile[32, 32, 0] for tile in tiles] == [40, 45, 50, 55]
    assert [(tile == (255, 255, 0)).all(axis=2).any() for tile in tiles] == [1, 1, 0, 0]
    assert [tile[2, 32, 0] for tile in tiles[:2]] == [20, 22]  # dimmed outside the object


def test_remove_video_deletes_thumbnail(project, tmp_path):
    video = project.add_video(write_clip(tmp_path / "other"))
    assert get_thumbnail(video) == get_thumbnail(video)
    assert len(list(project.folder.rglob("*.jpg"))) == 1
    project.remove_video(video)
    assert list(project.folder.rglob("*.jpg")) == []
