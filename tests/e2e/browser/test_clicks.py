"""Clicking, naming and finding objects."""

import pytest
from playwright.sync_api import expect

from annotator import Project
from annotator.editing.prompts import load_prompts
from tests.support.browser import MODEL_TIMEOUT_MS, Editor
from tests.support.scripted_tracker import HEIGHT, WIDTH
from tests.support.server import Server, wait_until


def count_clicks(project, track, frame=0):
    return len(load_prompts(project.context, track, range(frame, frame + 1))[frame].clicks)


def check_preview_matches_click(editor, project, video, point):
    editor.enter_category("rabbit")
    editor.page.mouse.move(*editor.to_page_coordinates(*point))
    preview = wait_until(lambda: editor.evaluate("session.clicking.preview"), timeout=300)
    editor.click(*point)
    (track,) = project.tracks(video)
    assert project.shapes(track)[editor.frame].rle.counts == preview["counts"]


def test_quick_clicks_all_go_to_one_new_track(editor, project, video):
    editor.enter_category("hare")
    positions = [editor.to_page_coordinates(x, 15) for x in (20, 45, 70)]
    for position in positions:
        editor.page.mouse.click(*position)
    editor.wait_until_saved()
    (track,) = project.tracks(video)
    assert count_clicks(project, track) == 3


def test_name_typed_right_after_click_triggers_no_shortcut(editor, project, video):
    editor.page.mouse.click(*editor.to_page_coordinates(20, 15))
    editor.page.keyboard.type("rabbit")  # typed before the mask arrives; the letters are shortcuts
    editor.press("Enter")
    (track,) = project.tracks(video)
    assert (track.category, list(project.shapes(track)), editor.frame) == ("rabbit", [0], 0)
    assert project.shapes(track)[0].mask[15, 20]


def test_each_unnamed_track_prompts_for_its_category(editor, project, video):
    page = editor.page
    editor.enter_category("rabbit")
    editor.click(20, 15)
    answers = [
        lambda: page.keyboard.press("Enter"),
        lambda: page.keyboard.type("rock\n"),
        lambda: page.locator("#category-chips").get_by_text("rabbit").click(),
        lambda: page.keyboard.press("Escape"),
        lambda: page.keyboard.press("Control+z"),
    ]
    for answer_prompt in answers:
        page.keyboard.press("n")
        editor.click(80, 15)
        editor.click(60, 15)
        answer_prompt()
        editor.wait_until_saved()
        expect(page.locator("#naming")).to_be_hidden()
    tracks = project.tracks(video)[1:]
    assert [track.category for track in tracks] == ["rabbit", "rock", "rabbit", "object", "object"]
    assert [count_clicks(project, track) for track in tracks] == [2, 2, 2, 2, 1]
    page.keyboard.press("Escape")
    editor.click(20, -3)
    expect(page.locator("#notice")).to_contain_text("outside")
    expect(page.locator("#naming")).to_be_hidden()


def test_hover_previews_mask_of_click(editor, project, video):
    check_preview_matches_click(editor, project, video, (20, 15))


def test_find_all_adds_accepted_proposal(editor, project, video):
    editor.enter_category("person")
    editor.get_button("Find all").click()
    expect(editor.page.locator("#hint")).to_contain_text("Keep this person?")
    editor.press("y")
    (track,) = project.tracks(video)
    assert track.category == "person"
    assert project.shapes(track)[0].mask[HEIGHT // 2, WIDTH // 2]


def test_click_during_playback_tracks_from_displayed_frame(editor, project, video):
    page = editor.page
    editor.enter_category("rabbit")
    page.keyboard.press("Enter")
    page.evaluate("addEventListener('pointerdown', () => (window.clicked = canvas.dataset.shown))")
    position = editor.to_page_coordinates(20, 15)
    page.keyboard.press("Space")
    page.wait_for_function(f"canvas.dataset.shown !== '{video.id}/0'")
    page.mouse.click(*position)
    editor.wait_until_saved()
    (track,) = project.tracks(video)
    clicked_frame = int(page.evaluate("clicked.split('/')[1]"))
    wait_until(lambda: len(project.shapes(track)) > 1)
    keyframes = [frame for frame, shape in project.shapes(track).items() if shape.is_keyframe]
    assert keyframes == [clicked_frame]


@pytest.mark.slow
class TestRealModels:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        with Server(tmp_path_factory.mktemp("project")) as server:
            yield server

    @pytest.fixture
    def project(self, server):
        with Project.open(server.project_directory) as project:
            yield project

    @pytest.fixture
    def editor(self, browser, server):
        editor = Editor(browser, server.url)
        yield editor
        editor.page.close()
        assert editor.errors == []

    def test_hover_previews_mask_of_click(self, editor, project):
        (sample,) = (video for video in project.videos() if video.name == "big-buck-bunny.mp4")
        editor.open_video(sample, 100)
        check_preview_matches_click(editor, project, sample, (450, 450))

    def test_find_all_proposes_only_unlabelled_objects(self, editor, project, shared_data):
        video = project.add_video(shared_data / "vos/schoolgirls-240p/video.mp4")
        editor.open_video(video)
        editor.enter_category("person")
        hint = editor.page.locator("#hint")
        for proposal_count, keys in ((4, "yxyx"), (2, "yy")):
            editor.get_button("Find all").click()
            expect(hint).to_contain_text("Keep this person?", timeout=MODEL_TIMEOUT_MS)
            assert hint.text_content().endswith(f"1 of {proposal_count}")
            for key in keys:
                editor.press(key)
        masks = [project.shapes(track)[0].mask for track in project.tracks(video)]
        for x, y in ((118, 100), (150, 170), (200, 160), (288, 160)):
            assert sum(mask[y, x] for mask in masks) == 1
