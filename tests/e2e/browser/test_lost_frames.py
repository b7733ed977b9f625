"""A frame on which the tracker lost the object reads as lost, until it is accepted as absent."""

from playwright.sync_api import expect

from annotator.editing.transaction import EditTransaction, load_snapshot
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.records import Origin, Shape, Visibility
from tests.support.scripted_tracker import make_square_mask


def test_lost_frame_reads_as_lost_until_accepted(project, video, editor):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    lost_shape = Shape(dog.id, 1, None, None, Visibility.FULLY_OCCLUDED, Origin.MODEL, confidence=0)
    edit = EditTransaction(project.context, "Track", load_snapshot(project.context, dog))
    edit.add_entries([ShapeEntry.from_shape(lost_shape).with_frames(range(1, 20))])
    with edit.commit():
        pass
    project.mark_absent(dog, range(30, 40))
    editor.get_button(f"dog {dog.id}").click()
    hint = editor.page.locator("#hint")

    editor.go_to_frame(5)
    expect(hint).to_contain_text("The tracker lost the dog here")
    editor.press("y")
    expect(hint).to_contain_text("The dog is absent here")
    assert [project.shape(dog, frame).state for frame in (5, 6)] == ["absent", "unknown"]

    editor.press("g")
    expect(hint).to_contain_text("Lost on")
    editor.press("y")
    assert project.doubtful_stretches(dog) == []
    assert {project.shape(dog, frame).state for frame in range(1, 20)} == {"absent"}
