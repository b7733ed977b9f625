"""An annotator's whole job in Chromium with the real models, from upload to export."""

from dataclasses import dataclass

import cv2
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect
from pycocotools.coco import COCO

from annotator import Project
from annotator.sample import SAMPLE_CLIP
from tests.support.browser import MODEL_TIMEOUT_MS, Editor
from tests.support.edge_case_videos import run_ffmpeg
from tests.support.server import Server, wait_until

# The clip is cut from the sample at half size, where the rabbit stands and stretches.
SAMPLE_KEYFRAME = 100
CHIN, BELLY, BOULDER = (235, 115), (225, 225), (70, 215)
ROCK_BOX, ROCK = (430, 156, 594, 186), (520, 174)
ROCK_CATEGORY = "<b>rock</b>"  # markup, which the page must show as text
ABSENT_FRAME_COUNT = 4
TIMELINE_LABEL_WIDTH = 128
MODEL_TIMEOUT_SECONDS = MODEL_TIMEOUT_MS / 1000


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    frame_count: int
    keyframe: int  # the clip's index of `SAMPLE_KEYFRAME`
    rock_keyframe: int
    quality: str | None
    restarts_server: bool  # which loads every model a second time

    @property
    def corrected_frame(self):
        return self.keyframe + 6

    @property
    def first_absent_frame(self):
        return self.frame_count - ABSENT_FRAME_COUNT


FAST_JOB = JobConfig(
    frame_count=20, keyframe=6, rock_keyframe=10, quality="fast", restarts_server=False
)
FULL_JOB = JobConfig(
    frame_count=48, keyframe=20, rock_keyframe=30, quality=None, restarts_server=True
)


class Session:
    """A browser tab, and a second connection to the project that shows what has been saved."""

    def __init__(self, browser, server, project, config):
        self.browser, self.server, self.project, self.config = browser, server, project, config
        self.open_tab(server.url)

    def open_tab(self, url):
        self.editor = Editor(self.browser, url)
        self.page = self.editor.page

    def load_shapes(self):
        """Return the stored shapes of the uploaded video, by category and frame."""
        video = self.project.videos()[-1]
        return {track.category: self.project.shapes(track) for track in self.project.tracks(video)}

    def is_in_rabbit_mask(self, frame, point):
        return bool(self.load_shapes()["rabbit"][frame].mask[point[1], point[0]])

    def check_undo_and_redo(self, shapes_before):
        shapes_after = self.load_shapes()
        assert shapes_after != shapes_before
        self.editor.press("Control+z")
        assert self.load_shapes() == shapes_before
        self.editor.press("Control+Shift+z")
        assert self.load_shapes() == shapes_after


@pytest.mark.timeout(1200)  # a first run downloads and converts the models
@pytest.mark.parametrize(
    "config",
    [
        pytest.param(FAST_JOB, id="fast"),
        pytest.param(FULL_JOB, id="full", marks=pytest.mark.slow),
    ],
)
def test_whole_job(browser, tmp_path, config):
    clip_path = cut_clip(tmp_path / "my clip.mp4", config)
    with Server(tmp_path / "project") as server, Project.open(server.project_directory) as project:
        session = Session(browser, server, project, config)
        expect(session.page.locator("#video-name")).to_have_text("big-buck-bunny.mp4")
        upload_and_navigate(session, clip_path)
        click_rabbit(session)
        track_cancel_and_resume(session)
        check_torch_is_only_in_model_process(server)
        add_and_edit_second_track(session)
        correct_frame(session)
        export_coco_and_lasot(session, tmp_path)
        assert session.editor.errors == []
        assert all(url.startswith(server.url) for url in session.editor.requests)
        if config.restarts_server:
            kill_server_during_job(session)


def cut_clip(path, config):
    start = SAMPLE_KEYFRAME - config.keyframe
    trim = f"trim=start_frame={start}:end_frame={start + config.frame_count}"
    filters = f"{trim},setpts=PTS-STARTPTS,scale=640:360"
    run_ffmpeg("-i", SAMPLE_CLIP, "-vf", filters, "-crf", "15", path)
    return path


def upload_and_navigate(session, clip_path):
    editor, page, config = session.editor, session.page, session.config
    with page.expect_file_chooser() as chooser:
        editor.get_button("Upload video").click()
    chooser.value.set_files(clip_path)
    page.wait_for_selector("#canvas[data-shown='2/0']")
    editor.press("Space")
    editor.wait_for_frame(config.frame_count - 1)

    ruler, ruler_frame = page.locator("#ruler").bounding_box(), config.keyframe + 8
    frame_width = (ruler["width"] - TIMELINE_LABEL_WIDTH) / config.frame_count
    ruler_x = ruler["x"] + TIMELINE_LABEL_WIDTH + frame_width * (ruler_frame + 0.5)
    page.mouse.click(ruler_x, ruler["y"] + 9)
    editor.wait_for_frame(ruler_frame)
    for key in "cfffd":  # -10, +1, +1, +1 and -1 frames
        page.keyboard.press(key)
    editor.wait_for_frame(config.keyframe)

    x, y = editor.to_page_coordinates(*CHIN)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -300)
    wait_until(lambda: editor.to_page_coordinates(0, 0)[0] < 0)
    page.mouse.down(button="middle")
    page.mouse.move(x + 60, y + 20, steps=3)
    page.mouse.up(button="middle")
    assert editor.to_page_coordinates(*CHIN) == pytest.approx((x + 60, y + 20), abs=2)


def click_rabbit(session):
    editor, keyframe = session.editor, session.config.keyframe
    editor.enter_category("rabbit")
    editor.click(*BELLY)  # while zoomed and panned
    editor.press("0")
    assert session.is_in_rabbit_mask(keyframe, BELLY) and session.is_in_rabbit_mask(keyframe, CHIN)
    session.check_undo_and_redo({})
    first_shapes = session.load_shapes()
    editor.press("a")
    session.check_undo_and_redo(first_shapes)
    editor.press("Control+z")
    editor.click(*CHIN, button="right")
    assert session.is_in_rabbit_mask(keyframe, BELLY)
    assert not session.is_in_rabbit_mask(keyframe, CHIN)
    editor.press("Control+z")

    image_with_overlay = editor.capture_frame()
    mask = session.load_shapes()["rabbit"][keyframe].mask
    editor.press("Control+z")
    is_tinted = cv2.absdiff(editor.capture_frame(), image_with_overlay).max(axis=2) > 15
    x0, y0, x1, y1 = map(int, first_shapes["rabbit"][keyframe].box)
    inside_box_outline = np.s_[y0 + 3 : y1 - 3, x0 + 3 : x1 - 3]
    assert (is_tinted == mask)[inside_box_outline].mean() > 0.96
    editor.press("Control+Shift+z")


def track_cancel_and_resume(session):
    editor, page, config = session.editor, session.page, session.config
    if config.quality:
        page.get_by_text("Tracking options").click()
        page.get_by_label("Quality").select_option(config.quality)
    untracked_shapes = session.load_shapes()
    model_process = session.server.get_model_process()
    page.get_by_role("button", name="Track rabbit").click()
    wait_until(
        lambda: max(session.load_shapes()["rabbit"]) > config.keyframe + 1, MODEL_TIMEOUT_SECONDS
    )
    model_process.suspend()  # so that the job is still running at the cancel, on any machine
    try:
        wait_until(lambda: editor.frame > config.keyframe + 1)  # the view follows the tracker
        expect(page.locator("#job-text")).to_contain_text("Tracking")
        editor.get_button("Cancel").click()
        editor.wait_until_tracked()
    finally:
        model_process.resume()
    assert 2 < len(session.load_shapes()["rabbit"]) < config.frame_count
    session.check_undo_and_redo(untracked_shapes)

    editor.press("t")
    editor.go_to_frame(5)  # the page stays usable
    editor.wait_until_tracked()
    spans = editor.evaluate("session.labels.timeline(1)")
    statuses = [span["kind"] for span in spans for _ in range(span["start"], span["stop"])]
    assert statuses.pop(config.keyframe) == "keyframe"
    assert set(statuses) <= {"tracked", "doubtful"}
    assert statuses.count("tracked") > config.frame_count * 3 // 4


def check_torch_is_only_in_model_process(server):
    def has_loaded_torch(process):
        return any("libtorch" in mapping.path for mapping in process.memory_maps())

    assert has_loaded_torch(server.get_model_process())
    assert not has_loaded_torch(psutil.Process(server.process.pid))


def add_and_edit_second_track(session):
    editor, keyboard, config = session.editor, session.page.keyboard, session.config
    rabbit_shapes = session.load_shapes()["rabbit"]
    editor.go_to_frame(config.rock_keyframe)
    keyboard.press("n")
    keyboard.type("stone")  # contains the shortcuts for track, absent, new and previous keyframe
    editor.drag(*ROCK_BOX)
    editor.press("t")
    editor.wait_until_tracked()
    assert session.load_shapes()["rabbit"] == rabbit_shapes

    shapes_before = session.load_shapes()
    editor.get_button("Rename stone").click()
    keyboard.type(ROCK_CATEGORY)
    editor.press("Enter")
    expect(session.page.locator("#objects li").nth(1)).to_contain_text(ROCK_CATEGORY)
    session.check_undo_and_redo(shapes_before)

    shapes_before = session.load_shapes()
    editor.go_to_frame(config.first_absent_frame)
    editor.press("Shift+o")
    is_absent = [shape.box is None for shape in session.load_shapes()[ROCK_CATEGORY].values()]
    assert is_absent == [False] * config.first_absent_frame + [True] * ABSENT_FRAME_COUNT
    session.check_undo_and_redo(shapes_before)

    shapes_before = session.load_shapes()
    editor.press("Delete")
    assert list(session.load_shapes()) == ["rabbit"]
    session.check_undo_and_redo(shapes_before)
    editor.press("Control+z")


def correct_frame(session):
    editor, frame = session.editor, session.config.corrected_frame
    before = session.load_shapes()
    editor.get_button("rabbit 1").click()
    editor.go_to_frame(frame)
    editor.click(*CHIN, button="right")
    editor.wait_until_tracked()
    after = session.load_shapes()
    correction = after["rabbit"][frame]
    assert correction.is_keyframe and not session.is_in_rabbit_mask(frame, CHIN)
    old_iou, new_iou = (
        shapes["rabbit"][frame + 1].compute_iou(correction) for shapes in (before, after)
    )
    assert session.is_in_rabbit_mask(frame + 1, BELLY) and new_iou > old_iou
    for earlier_frame in range(session.config.keyframe + 1):
        assert after["rabbit"][earlier_frame] == before["rabbit"][earlier_frame]
    assert after[ROCK_CATEGORY] == before[ROCK_CATEGORY]
    session.check_undo_and_redo(before)


def export_coco_and_lasot(session, output_directory):
    shapes, config = session.load_shapes(), session.config
    coco_directory = session.editor.export_dataset("COCO", output_directory / "coco")
    coco = COCO(coco_directory / "annotations.json")
    images = sorted(coco.imgs.values(), key=lambda image: image["file_name"])
    assert len(images) == config.frame_count
    for frame, image in enumerate(images):
        masks = {
            coco.cats[annotation["category_id"]]["name"]: coco.annToMask(annotation) > 0
            for annotation in coco.imgToAnns[image["id"]]
        }
        is_rock_visible = frame < config.first_absent_frame
        assert set(masks) == ({"rabbit", ROCK_CATEGORY} if is_rock_visible else {"rabbit"})
        for category, mask in masks.items():
            assert (mask == shapes[category][frame].mask).all()
            is_covered = [bool(mask[y, x]) for x, y in (BELLY, ROCK)]
            assert is_covered == [category == "rabbit", category != "rabbit"]
    image_path = coco_directory / "images" / images[9]["file_name"]
    pixels = cv2.imread(str(image_path), cv2.IMREAD_COLOR_RGB)
    assert np.abs(pixels.astype(int) - session.project.videos()[-1].frame(9)).mean() < 4

    lasot_directory = session.editor.export_dataset("LaSOT", output_directory / "lasot")
    x0, y0, x1, y1 = shapes["rabbit"][9].box
    boxes = np.loadtxt(lasot_directory / "rabbit/rabbit-1/groundtruth.txt", delimiter=",")
    assert boxes[9].tolist() == [x0 + 1, y0 + 1, x1 - x0, y1 - y0]


def kill_server_during_job(session):
    config, shapes_before = session.config, session.load_shapes()
    session.page.keyboard.press("n")
    session.page.keyboard.type("boulder")
    session.editor.click(*BOULDER)
    session.page.keyboard.press("t")
    wait_until(lambda: len(session.load_shapes()["boulder"]) > 1)
    session.server.kill()
    assert len(session.load_shapes()["boulder"]) < config.frame_count
    expect(session.page.locator("#saved")).to_contain_text("Not connected")
    url = session.page.url
    session.page.close()

    session.server.start()
    session.open_tab(url)
    expected_rows = ["rabbit1", f"{ROCK_CATEGORY}2", "boulder3"]
    expect(session.page.locator("#objects li")).to_have_text(expected_rows)
    session.editor.wait_until_tracked()
    shapes_after = session.load_shapes()
    assert (len(shapes_after.pop("boulder")), shapes_after) == (config.frame_count, shapes_before)
    session.editor.press("Control+z")
    assert list(session.load_shapes()["boulder"]) == [config.corrected_frame]
    session.page.close()
