"""Export, import and relinking through the page."""

import csv
import json
import shutil
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from tests.annotator.datasets.builders import (
    add_stored_track,
    list_visible_shapes,
    make_ring_and_island_mask,
    write_files,
    write_frames,
)
from tests.support.server import wait_until

MOT_ROWS = "1,1,5,5,4,4,1,1,1\n2,1,6,5,4,4,1,1,1\n"


@pytest.fixture
def video(project, tmp_path):
    return project.add_video(write_frames(tmp_path / "clip 1", 12, tint=1))


def choose_files(editor, button_name, files):
    with editor.page.expect_file_chooser() as chooser:
        editor.get_button(button_name).click()
    chooser.value.set_files(files)


def download_export(editor):
    with editor.page.expect_download() as download:
        editor.get_button("Export and download").click()
    return download.value


def test_export_form_applies_every_option(editor, project, video):
    page, status = editor.page, editor.page.locator("#export-status")
    add_stored_track(
        project,
        video,
        "<b>ring</b>",
        {frame: make_ring_and_island_mask(0, frame) for frame in range(12)},
    )
    add_stored_track(project, video, "cat", dict.fromkeys(range(12), (1, 1, 5, 5)))
    project.mark_complete(video, range(8))
    editor.get_button("Export").click()
    page.get_by_label("cat", exact=True).uncheck()
    editor.get_button("Export and download").click()
    expect(status).to_contain_text("of no chosen category and would count as background")

    for label in ("other categories", "Polygons instead", "Complete ranges only"):
        page.get_by_label(label).last.check()
    page.get_by_label("Frame step").fill("3")
    page.get_by_label("Train, validation, test").fill("0/100")
    page.get_by_label("stay together").fill("day=clip*")
    with ZipFile(download_export(editor).path()) as archive:
        coco = json.loads(archive.read("annotations/instances_val.json"))
        assert len(archive.namelist()) == 4
    assert [image["frame_id"] for image in coco["images"]] == [0, 3, 6]
    assert [category["name"] for category in coco["categories"]] == ["<b>ring</b>"]
    assert [len(annotation["segmentation"]) for annotation in coco["annotations"]] == [2, 2, 2]
    expect(status).to_contain_text("Wrote 3 images with 3 annotations.")

    project.accept(project.tracks(video)[0], range(2, 5))
    page.get_by_label("CSV").check()
    page.get_by_label("Accepted work only").check()
    csv_download = download_export(editor)
    assert csv_download.suggested_filename.endswith("-csv.csv")
    assert [row[1] for row in csv.reader(csv_download.path().read_text().splitlines())] == [
        "frame",
        "3",
    ]

    page.get_by_label("Project archive").check()
    page.get_by_label("With pictures").uncheck()
    with ZipFile(download_export(editor).path()) as archive:
        assert [name for name in archive.namelist() if "seal" not in name] == ["project.sqlite"]
    editor.press("Escape")
    editor.press("f")
    editor.wait_for_frame(1)


def test_imported_boxes_are_tracked_onward_and_undone(editor, project, video, tmp_path):
    page, status = editor.page, editor.page.locator("#import-status")
    project.add_video(write_frames(tmp_path / "other", 12, tint=2))  # makes the target ambiguous
    editor.get_button("Import").click()
    choose_files(
        editor, "Choose files", write_files(tmp_path, {"gt.txt": MOT_ROWS + "3,x"}) / "gt.txt"
    )
    expect(status).to_contain_text("Recognised gt.txt as MOT.")
    page.keyboard.press("Enter")
    expect(status).to_contain_text("it is not clear which of the project's videos")
    expect(page.get_by_label("Labels are of")).to_have_value(str(video.id))
    page.locator("#import-run").click()
    expect(status.get_by_role("status")).to_contain_text("gt.txt, line 3: expected")
    assert status.inner_text().startswith("gt.txt")

    choose_files(
        editor,
        "Choose a folder",
        write_files(tmp_path / "set" / video.name, {"gt/gt.txt": MOT_ROWS}),
    )
    page.locator("#import-run").click()
    expect(status).to_contain_text(f"Imported 1 object with 2 shapes as MOT, into {video.name}.")
    expect(editor.get_button("Turn boxes into masks")).to_be_visible()
    editor.get_button("Track onward").click()
    wait_until(lambda: len(list_visible_shapes(project, video)) == 12 and not project.jobs())
    assert list_visible_shapes(project, video)[11] == (11, "pedestrian", (5, 4, 9, 8))
    for shape_count in (2, 0):
        editor.press("Control+z")
        assert len(list_visible_shapes(project, video)) == shape_count
    assert not list(project.folder.glob("temporary/*/upload"))


def test_predictions_are_imported_once_unless_asked_again(editor, project, video, tmp_path):
    page, status = editor.page, editor.page.locator("#import-status")
    path = write_files(tmp_path, {"gt.txt": MOT_ROWS}) / "gt.txt"
    editor.get_button("Import").click()
    for expected_text in ("2 shapes as a model's predictions", "imported already"):
        choose_files(editor, "Choose files", path)
        page.get_by_label("Labels were made by").select_option("true")
        page.locator("#import-run").click()
        expect(status).to_contain_text(expected_text)
    expect(page.locator("#import-again")).to_be_focused()
    page.locator("#import-again").select_option("true")
    page.locator("#import-run").click()
    expect(editor.get_button("Track onward")).to_be_visible()
    assert [project.shapes(track)[0].origin for track in project.tracks(video)] == ["model"] * 2


def test_zip_import_adds_video_and_offers_masks(editor, project, tmp_path):
    write_frames(write_files(tmp_path / "狗", {"gt/gt.txt": MOT_ROWS}) / "img1", 2, tint=200)
    editor.get_button("Import").click()
    choose_files(
        editor, "Choose files", shutil.make_archive(tmp_path / "狗", "zip", tmp_path / "狗")
    )
    editor.page.locator("#import-run").click()
    editor.get_button("Turn boxes into masks").click()
    expect(editor.page.locator("#video-name")).to_have_text("狗")
    expect(editor.page.locator("#notice")).to_contain_text("The boxes are now masks.")
    assert project.tracks(project.videos()[-1])[0].has_masks


def test_moved_video_is_relinked_by_path_and_changed_one_by_upload(
    editor, project, video, tmp_path
):
    page, moved_path = editor.page, tmp_path / "deep/down" / video.name
    shutil.move(video.source.path, moved_path)
    page.reload()
    expect(page.locator("#relink-problem")).to_contain_text("it is missing")
    page.keyboard.type(f"{tmp_path / 'deep'}\n")
    editor.wait_for_frame(0)
    assert project.context.get_video(video.id).source.path == moved_path

    original_path = shutil.copytree(moved_path, tmp_path / "original")
    write_frames(moved_path, 12, tint=250)
    page.get_by_label("Frame", exact=True).fill("9")
    page.keyboard.press("Enter")
    expect(page.locator("#relink-problem")).to_contain_text("it has changed")
    choose_files(editor, "Choose a folder", moved_path)
    expect(page.locator("#relink-status")).to_contain_text("is not the video that was added")
    assert editor.frame == 0
    choose_files(editor, "Choose a folder", original_path)
    editor.wait_for_frame(9)
    assert project.context.get_video(video.id).source.path.is_relative_to(project.folder / "videos")
