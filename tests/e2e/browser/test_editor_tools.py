"""The editor's tools and keys, checked against what the project has stored."""

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator import AttributeSpec
from annotator.editing.history import get_last_change_id
from annotator.storage.masks import Rle
from annotator.storage.records import Visibility
from tests.support.scripted_tracker import FRAME_COUNT, get_square_columns, make_square_mask
from tests.support.seeding import add_model_track
from tests.support.server import wait_until


@pytest.fixture
def add_tracked_square(project, video, editor):
    """A function that adds a square, has the server track it, and selects it in the page."""

    def add_and_select(category, column):
        track = project.add_track(video, 0, category, mask=make_square_mask(column))
        project.propagate(track, wait=False)
        wait_until(lambda: not project.jobs())
        editor.evaluate("session.labels.sync()")
        editor.get_button(f"{category} {track.id}").click()
        return track

    return add_and_select


def test_brush_eraser_and_polygon_are_one_undo_step_each(project, video, editor):
    editor.enter_category("dog")
    editor.get_button("Polygon").click()
    for corner in [(10, 5), (30, 5), (30, 25), (10, 25)]:
        editor.click(*np.subtract(corner, 0.5))
    editor.go_to_frame(9)  # the polygon stays on the frame where it was started
    editor.press("n")
    editor.go_to_frame(0)
    (dog,) = project.tracks(video)
    masks = [project.shapes(dog)[0].mask]
    assert (project.shapes(dog)[0].box, masks[0].sum()) == ((10, 5, 30, 25), 400)
    editor.press("4")
    editor.page.locator("#radius").fill("3")
    editor.drag(30, 15, 60, 15)
    masks.append(project.shapes(dog)[0].mask)
    assert masks[1][15, 10:63].all() and not masks[1][20, 40]
    editor.press("5")
    editor.drag(20, 2, 20, 28)
    erased = project.shapes(dog)[0].mask
    assert not erased[:, 20].any() and erased[15, 40]
    editor.reload()
    for mask in reversed(masks):
        editor.press("Control+z")
        assert (project.shapes(dog)[0].mask == mask).all()


@pytest.mark.slow
def test_boxes_are_dragged_by_handles_and_interpolated(project, video, editor):
    editor.enter_category("car")
    editor.get_button("Box tool").click()
    editor.drag(9.5, 9.5, 19.5, 19.5)
    editor.drag(19.5, 19.5, 23.5, 25.5)
    editor.go_to_frame(20)
    editor.drag(49.5, 9.5, 63.5, 25.5)
    editor.press("i")
    (car,) = project.tracks(video)
    assert project.shapes(car)[10].box == pytest.approx((30, 10, 44, 26), abs=0.2)
    editor.go_to_frame(10)
    editor.drag(36, 18, 36, 14)
    assert project.shapes(car)[15].box == pytest.approx((40, 8, 54, 24), abs=0.2)
    assert project.shapes(car)[15].mask is None


def test_tracks_are_swapped_split_and_merged(project, video, editor, add_tracked_square):
    cat, dog = add_tracked_square("cat", 60), add_tracked_square("dog", 5)
    editor.go_to_frame(30)
    editor.press("w")
    editor.click(65, 15)
    assert list(get_square_columns(project, dog).values()) == [5] * 30 + [60] * 30
    assert list(get_square_columns(project, cat).values()) == [60] * 30 + [5] * 30
    editor.go_to_frame(40)
    editor.press("Alt+m")
    split_track = project.tracks(video)[-1]
    columns = get_square_columns(project, split_track)
    assert [frame for frame, column in columns.items() if column] == list(range(40, FRAME_COUNT))
    editor.press("m")
    editor.get_button(f"dog {dog.id}").click()
    editor.wait_until_saved()
    assert len(project.tracks(video)) == 2
    assert list(get_square_columns(project, split_track).values()) == [5] * 30 + [60] * 30


@pytest.mark.slow
def test_range_actions_apply_to_marked_frames(project, video, editor, add_tracked_square):
    dog = add_tracked_square("dog", 5)

    def press_on_range(first_frame, last_frame, key):
        for frame, mark_key in ((first_frame, "["), (last_frame, "]")):
            editor.go_to_frame(frame)
            editor.press(mark_key)
        editor.press(key)

    press_on_range(10, 12, "Backspace")
    assert set(range(FRAME_COUNT)) - set(project.shapes(dog)) == {10, 11, 12}
    press_on_range(9, 13, "Shift+r")
    editor.wait_until_tracked()
    for frame, key in ((20, "q"), (30, "Shift+q"), (40, "o")):
        press_on_range(frame, frame + 1, key)
    visibility = {frame: shape.visibility for frame, shape in project.shapes(dog).items()}
    assert visibility == dict.fromkeys(range(FRAME_COUNT), Visibility.VISIBLE) | {
        **dict.fromkeys((20, 21), Visibility.PARTLY_OCCLUDED),
        **dict.fromkeys((30, 31), Visibility.FULLY_OCCLUDED),
        **dict.fromkeys((40, 41), Visibility.OUT_OF_VIEW),
    }
    press_on_range(5, 25, "Shift+c")
    assert project.complete_ranges(video) == [range(5, 26)]


@pytest.mark.slow
def test_deleting_last_shape_keeps_track_and_undoes_after_reload(project, video, editor):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    editor.get_button(f"dog {dog.id}").click()
    editor.press("Backspace")
    assert (project.tracks(video), get_square_columns(project, dog)) == ([dog], {})
    editor.reload()
    editor.press("Control+z")
    assert get_square_columns(project, dog) == {0: 5}


@pytest.mark.slow
def test_locked_and_hidden_tracks_reject_edits(project, editor, add_tracked_square):
    dog = add_tracked_square("dog", 5)
    shapes_before = project.shapes(dog)
    editor.press("4")
    for key, cause in (("l", "locked"), ("h", "hidden")):
        editor.press(key)
        editor.drag(40, 15, 60, 15)
        expect(editor.page.locator("#notice")).to_contain_text(cause)
        expect(editor.page.locator("#saved")).to_have_text("Last edit not made")
        editor.press(key)
    assert project.shapes(dog) == shapes_before


def test_low_confidence_frames_are_reached_by_key_and_accepted_from_sheet(project, video, editor):
    low_confidence_frames = [*range(10, 14), *range(40, 46)]
    rle = Rle.encode(make_square_mask(5))
    shapes = {
        frame: (rle, 0.1 if frame in low_confidence_frames else 0.99)
        for frame in range(FRAME_COUNT)
    }
    dog, page = add_model_track(project, video, "dog", shapes), editor.page
    expect(page.locator("#doubt-count")).to_have_text("10")
    page.keyboard.press("g")
    expect(page.locator("#scope")).to_have_text("On frames 10 to 13")
    editor.press("y")
    expect(page.locator("#doubt-count")).to_have_text("6")
    page.keyboard.press("b")
    editor.wait_for_frame(project.frame_to_correct(dog))
    assert editor.frame in (42, 43)
    page.keyboard.press("s")
    expect(page.locator("#tiles [data-kind=doubtful]")).to_have_count(6)
    expect(page.locator("#tiles canvas")).to_have_count(FRAME_COUNT)
    page.get_by_label("Frame 40,").click()
    page.get_by_label("Frame 44,").click(modifiers=["Shift"])
    editor.get_button("Accept frames 40 to 44").dblclick()
    page.get_by_label("Frame 45,").dblclick()
    editor.wait_for_frame(45)
    editor.wait_until_saved()
    accepted_frames = [frame for frame, shape in project.shapes(dog).items() if shape.accepted]
    assert accepted_frames == low_confidence_frames[:-1]


@pytest.mark.slow
def test_box_to_mask_conversion_shows_progress_cancels_and_undoes(project, video, editor):
    for _ in range(12):  # enough that it cannot finish before it is cancelled
        car = project.add_track(video, 0, "car", box=(0, 0, 9, 9), boxes_only=True)
        project.correct(car, FRAME_COUNT - 1, box=(40, 0, 49, 9))
        project.interpolate(car)
    editor.get_button(f"car {car.id}").click()
    editor.get_button("All to masks").click()
    editor.page.wait_for_function("document.getElementById('activity').innerText.includes('%')")
    editor.page.locator("#masking button").click()
    expect(editor.page.locator("#notice")).to_contain_text("Cancelled. Nothing was changed.")
    assert not project.context.get_track(car.id).has_masks
    editor.get_button("To masks").click()
    editor.wait_until_saved()
    assert [bool(shape.rle) for shape in project.shapes(car).values()] == [True] * FRAME_COUNT
    editor.press("Control+z")
    assert [shape.rle for shape in project.shapes(car).values()] == [None] * FRAME_COUNT


@pytest.mark.slow
def test_correction_shows_previous_shape(project, editor, add_tracked_square):
    dog = add_tracked_square("dog", 5)
    editor.go_to_frame(50)
    editor.press("4")
    editor.drag(40, 15, 60, 15)
    expect(editor.page.locator("#notice")).to_contain_text("The correction changed")
    editor.press("1")
    editor.go_to_frame(55)
    expect(editor.page.locator("#hint")).to_contain_text("before your correction")
    assert editor.evaluate("session.changes.before.box") == [5, 10, 15, 20]
    assert project.shapes(dog)[55].box[2] > 60


@pytest.mark.slow
def test_categories_are_loaded_locked_and_given_attributes(
    project, video, editor, add_tracked_square
):
    bus, page = add_tracked_square("bus", 5), editor.page
    editor.get_button("Categories").click()
    category_file = {
        "name": "names.txt",
        "mimeType": "text/background",
        "buffer": b"tram\r\n\r\nBus \r\n",
    }
    page.locator("#category-file").set_input_files(category_file)
    row = page.locator("#category-rows li", has=page.get_by_label("Name of tram"))
    row.get_by_text("0 attributes").click()
    page.get_by_label("Attribute", exact=True).fill("line")
    page.get_by_label("Type", exact=True).select_option("number")
    editor.get_button("Add attribute").click()
    page.get_by_label("Lock the list").check()
    editor.press("Escape")
    for typed_name, expected_category in (("ferry", "bus"), ("Tram ", "tram")):
        page.locator("#canvas").press("F2")
        page.keyboard.type(typed_name)
        editor.press("Enter")
        assert project.context.get_track(bus.id).category == expected_category
    for label, text in (("line", "28"), ("Description", "the yellow tram")):
        page.locator("#details").get_by_label(label).fill(text)
        editor.press("Enter")
    tram = project.context.get_track(bus.id)
    assert (tram.attributes, tram.description) == ({"line": 28}, "the yellow tram")


@pytest.mark.slow
def test_choices_are_added_renamed_and_removed(project, editor, add_tracked_square):
    paint = AttributeSpec("paint", "choice", ("red", "blue"), default="red")
    project.define_category("car", attributes=[paint])
    car, page = project.set_attribute(add_tracked_square("car", 5), "paint", "red"), editor.page
    editor.get_button("Categories").click()
    page.get_by_text("1 attribute").click()
    for label, text in (("New choice of paint", "tan"), ("Choice red of paint", "ruby")):
        page.get_by_label(label, exact=True).fill(text)
        editor.press("Enter")
        expect(page.get_by_label(f"Choice {text} of paint", exact=True)).to_be_visible()
    page.get_by_label("Remove the choice blue of paint").click()
    expect(page.get_by_label("Choice blue of paint", exact=True)).to_be_hidden()
    (paint,) = project.get_category("car").attributes
    assert (paint.choices, paint.default) == (("ruby", "tan"), "ruby")
    assert project.context.get_track(car.id).attributes == {"paint": "ruby"}


@pytest.mark.slow
def test_typing_in_field_triggers_no_shortcut(project, editor, add_tracked_square):
    dog = add_tracked_square("dog", 5)
    change_id = get_last_change_id(project.context)
    editor.page.get_by_label("Description").press_sequentially("fvolkqhty 4[]")
    assert (get_last_change_id(project.context), editor.frame) == (change_id, 0)
    editor.press("Enter")
    assert project.context.get_track(dog.id).description == "fvolkqhty 4[]"
    editor.press("F1")
    expect(editor.page.locator("#help")).to_contain_text("Next doubt")
