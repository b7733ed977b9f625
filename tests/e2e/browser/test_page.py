"""Display, navigation, the home page, accessibility and the connection to the server."""

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator import Project
from annotator.models.mcitrack.config import DOWNLOAD_PAGE
from annotator.storage.masks import Rle
from annotator.storage.video import proxy, proxy_writer
from tests.support.browser import Editor
from tests.support.edge_case_videos import (
    draw_test_pattern,
    load_corpus,
    load_corpus_subset,
    read_test_pattern,
    run_ffmpeg,
)
from tests.support.high_bit_depth import THERMAL_GREYS, read_greys, write_thermal_clip
from tests.support.scripted_tracker import (
    FRAME_COUNT,
    get_square_columns,
    make_square_mask,
    write_clip,
)
from tests.support.seeding import add_model_track
from tests.support.server import FAKE_MODELS_COMMAND, Server, wait_until


@pytest.mark.parametrize(
    "load_videos", [load_corpus_subset, pytest.param(load_corpus, marks=pytest.mark.slow)]
)
def test_canvas_shows_exact_frame(editor, project, load_videos):
    directory, specs = load_videos()
    for spec in (spec for spec in specs if not spec.broken):
        start_frame = spec.frames * 2 // 3
        editor.open_video(project.add_video(directory / spec.file), start_frame)
        editor.page.keyboard.press("d")
        frame = max(0, start_frame - 1)
        editor.wait_for_frame(frame)
        pattern = read_test_pattern(editor.capture_frame())
        assert (pattern.index, pattern.rotation) == (spec.first_index + frame, 0), spec.file


def test_broken_upload_shows_error_with_name_escaped(editor):
    upload = {"name": "<img src=x>.mp4", "mimeType": "video/mp4", "buffer": b"not a video"}
    video_name = editor.page.locator("#video-name").text_content()
    editor.page.locator("#upload").set_input_files(upload)
    expect(editor.page.locator("#notice")).to_contain_text("Cannot read")
    expect(editor.page.locator("#video-name")).to_have_text(video_name)
    assert editor.page.locator("#notice img").count() == 0


def test_masks_are_painted_on_exact_pixels(editor):
    paint_script = """async ({counts, height, width}) => {
        const { paintMasks } = await import("/editor/mask.js");
        const view = { picture: { height }, scale: 1, scaleX: 1, left: 0, top: 0 };
        const context = new OffscreenCanvas(width, height).getContext("2d");
        paintMasks(context, view, [{ counts, colour: "#ff0000", opacity: 0.5 }]);
        return [...context.getImageData(0, 0, width, height).data].filter((_, i) => i % 4 === 3);
    }"""
    rng = np.random.default_rng(0)
    for density in (1, 0.98, 0.5, 0.02):
        mask = rng.random((70, 50)) < density
        mask[:, :20] &= density == 1
        argument = {"counts": Rle.encode(mask).counts, "height": 70, "width": 50}
        alpha = np.reshape(editor.page.evaluate(paint_script, argument), (70, 50))
        assert ((alpha > 0) == mask).all()


def test_shortcuts_work_after_select_and_on_other_keyboard_layouts(editor, video):
    editor.open_video(video, 10)
    editor.page.get_by_text("Tracking options").click()
    editor.page.get_by_label("Quality").focus()
    editor.page.get_by_label("Quality").select_option("fast")
    editor.page.keyboard.press("v")
    editor.wait_for_frame(20)
    editor.page.dispatch_event("body", "keydown", {"key": "\u0430", "code": "KeyF"})
    editor.wait_for_frame(21)


def test_video_is_removed_only_after_confirmation(editor, project, tmp_path):
    video = project.add_video(write_clip(tmp_path / "unwanted", shade=5))
    editor.page.locator("#go-home").click()
    remove_button = editor.page.get_by_label("Remove unwanted")
    remove_button.click()  # Playwright declines a dialog that nobody listens for
    assert video in project.videos()
    editor.page.once("dialog", lambda dialog: dialog.accept())
    remove_button.click()
    expect(remove_button).to_be_hidden()
    assert (video in project.videos(), video.source.path.exists()) == (False, True)


@pytest.mark.slow
def test_stale_page_cannot_edit_next_project(browser, tmp_path):
    uids = []
    for name in ("first", "second"):
        with Project.open(tmp_path / name) as project:
            video = project.add_video(write_clip(tmp_path / f"{name} clip"))
            project.add_track(video, 0, name, mask=make_square_mask(5))
            uids.append(project.context.uid)
    with Server(tmp_path / "first", command=FAKE_MODELS_COMMAND) as first_server:
        editor = Editor(browser, first_server.url)
        expect(editor.page.locator("#objects")).to_contain_text("first")
    with Server(
        tmp_path / "second", port=first_server.port, command=FAKE_MODELS_COMMAND
    ) as second_server:
        response = second_server.http.delete("/api/tracks/1", headers={"X-Project": uids[0]})
        assert response.status_code == 409
        expect(editor.page.locator("#video-name")).to_have_text("second clip")
        expect(editor.page.locator("#objects")).to_contain_text("second")
    editor.page.close()


def test_edits_from_another_process_appear_without_reload(editor, project, video):
    editor.go_to_frame(7)
    project.add_track(video, 7, "from a script", box=(5, 5, 90, 30), boxes_only=True)
    expect(editor.page.locator("#objects")).to_contain_text("from a script")
    assert editor.evaluate("session.player.shown.shapes.at(-1).box") == [5, 5, 90, 30]


def test_long_seek_shows_proxy_then_exact_frame(project, editor, tmp_path):
    pixels = np.array([draw_test_pattern(index, 160, 90) for index in range(96)]).tobytes()
    options = "-f rawvideo -pix_fmt rgb24 -s 160x90 -i - -s 1920x1080 -sws_flags neighbor"
    options += " -pix_fmt yuv420p -preset ultrafast"
    run_ffmpeg(*options.split(), tmp_path / "one-keyframe.mp4", stdin=pixels)
    video = project.add_video(tmp_path / "one-keyframe.mp4")
    proxy.get_proxy_directory(video.source).mkdir()
    proxy_writer.write_chunks(video.source, [64])
    editor.open_video(video)
    held_routes = []
    editor.page.route("**/frames/70?*", lambda route: held_routes.append(route), times=1)
    editor.go_to_frame(70)
    assert read_test_pattern(editor.capture_frame()).index == 70
    wait_until(lambda: editor.page.wait_for_timeout(10) or held_routes)
    # The pending frame 70 must not block this seek, nor be shown when it arrives.
    editor.go_to_frame(90)
    assert editor.evaluate("session.player.shown.isDraft")
    held_routes.pop().continue_()
    editor.page.wait_for_selector("#canvas:not([data-draft])")
    assert (editor.frame, read_test_pattern(editor.capture_frame()).index) == (90, 90)


def test_intensity_window_updates_cached_frames(project, editor, tmp_path):
    def wait_for_greys(expected_greys):
        expected = pytest.approx(expected_greys, abs=3)
        wait_until(lambda: read_greys(editor.capture_frame()) == expected)

    control = editor.page.get_by_text("Intensity window")
    expect(control).to_be_hidden()
    video = project.add_video(write_thermal_clip(tmp_path / "thermal"))
    editor.open_video(video)
    editor.go_to_frame(1)
    wait_for_greys(THERMAL_GREYS)
    control.click()
    expect(editor.page.get_by_label("Black at")).to_have_value("29000")
    editor.page.get_by_label("Black at").fill("29100")
    editor.page.get_by_label("White at").fill("29355")
    editor.page.keyboard.press("Enter")
    wait_for_greys([0, 0, 200, 255])
    editor.go_to_frame(0)
    wait_for_greys([0, 0, 200, 255])
    project.set_intensity_window(video, 29_000, 29_255)
    wait_for_greys([0, 100, 255, 255])
    editor.page.locator("#window-auto").click()
    wait_for_greys(THERMAL_GREYS)
    expect(editor.page.get_by_label("White at")).to_have_value("29510")


def test_overlay_stays_in_sync_with_frame(project, video, editor):
    """Each frame's red level is its index, and so is the first column of its mask."""
    shapes = {frame: (Rle.encode(make_square_mask(frame)), 1) for frame in range(FRAME_COUNT)}
    add_model_track(project, video, "dog", shapes)
    editor.evaluate("session.labels.sync()")
    editor.page.evaluate("""async () => {
        const { canvas } = await import("/editor/main.js"), draw = canvas.draw;
        const context = canvas.canvas.getContext("2d"), view = canvas.viewport;
        const pixel = (x, y) => context.getImageData(...view.toCanvas(x + 0.5, y + 0.5), 1, 1).data;
        window.samples = [];
        canvas.draw = (scene) => {
            draw.call(canvas, scene);
            const background = pixel(90, 30);
            const isMasked = (x) => `${pixel(x, 15)}` !== `${background}`;
            samples.push([scene.frame, background[0], [...Array(96).keys()].find(isMasked)]);
        };
    }""")
    editor.press("Space")
    editor.wait_for_frame(FRAME_COUNT - 1)
    for key in "ccdvcccfdc":
        editor.page.keyboard.press(key)
    editor.wait_for_frame(8)
    frames, red_levels, mask_columns = np.transpose(editor.page.evaluate("samples"))
    assert len(set(frames)) > 10 and (mask_columns == frames).all()
    red_errors = red_levels - frames  # from JPEG compression
    assert np.abs(red_errors).max() <= 2 and abs(red_errors.mean()) < 0.5
    editor.reload()  # restores `canvas.draw`


def test_next_frame_and_shapes_are_prefetched(editor, video):
    for frame in range(1, 20):
        editor.wait_for_request(f"/{video.id}/frames/{frame}?")
        editor.wait_for_request(f"/{video.id}/shapes?start={frame - frame % 8}&")
        editor.page.keyboard.press("f")
        editor.wait_for_frame(frame)
    editor.page.wait_for_url(f"**/#video={video.id}&frame=19")


def test_displayed_frame_is_prepared_once_while_labels_change(project, video, editor):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    editor.go_to_frame(7)
    for attempt in range(200):
        project.describe(dog, str(attempt))
        editor.evaluate("session.labels.sync()")
        prepare_count = sum(f"/{video.id}/frames/7/prepare" in url for url in editor.requests)
        if prepare_count:
            break
    assert prepare_count == 1


def test_home_page_searches_videos_and_shows_progress(project, editor, tmp_path):
    video = project.add_video(write_clip(tmp_path / "north gate 7", shade=250))
    add_model_track(
        project, video, "van", dict.fromkeys(range(30), (Rle.encode(make_square_mask(5)), 0.1))
    )
    editor.page.locator("#go-home").click()
    editor.page.get_by_label("Search videos").fill("GATE north")
    card = editor.page.locator("#videos li")
    expect(card).to_have_count(1)
    expect(card).to_contain_text("50% tracked")
    expect(card).to_contain_text("30 doubtful")
    expect(card.locator("img")).to_have_js_property("naturalWidth", video.width)
    card.get_by_text("north gate 7").click()
    editor.page.wait_for_selector(f"#canvas[data-shown='{video.id}/0']")


@pytest.mark.parametrize(
    ("scheme", "pixel_ratio"), [("light", 2), pytest.param("dark", 1, marks=pytest.mark.slow)]
)
def test_controls_fit_have_labels_and_are_reachable_by_tab(
    browser, server, project, video, scheme, pixel_ratio
):
    dog = project.add_track(video, 0, "dog", box=(5, 5, 20, 20), boxes_only=True)
    url = f"{server.url}#video={video.id}"
    editor = Editor(browser, url, color_scheme=scheme, device_scale_factor=pixel_ratio)
    page = editor.page
    editor.get_button(f"dog {dog.id}").click()
    assert page.evaluate("canvas.width / canvas.clientWidth") == pixel_ratio
    corner = editor.take_screenshot(clip={"x": 1, "y": 1, "width": 2, "height": 2})
    assert (corner.mean() > 128) == (scheme == "light")
    controls = page.locator("#editor :is(a, button, input, select, summary):visible:not(:disabled)")
    for box in controls.evaluate_all("all => all.map((node) => node.getBoundingClientRect())"):
        assert box["right"] <= 1366 and box["bottom"] <= 768
    tree = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    roles = {"button", "link", "textbox", "combobox", "spinbutton", "slider", "checkbox", "tab"}
    names = [node["name"]["value"] for node in tree if node.get("role", {}).get("value") in roles]
    assert len(names) > 40 and all(names)
    controls.evaluate_all("all => all.forEach((node) => (node.dataset.unreached = ''))")
    page.evaluate("addEventListener('focusin', (event) => delete event.target.dataset.unreached)")
    page.locator("#go-home").focus()
    for _ in range(controls.count() + 5):
        page.keyboard.press("Tab")
    assert page.locator("[data-unreached]:visible").all_inner_texts() == []
    page.close()


@pytest.mark.slow
def test_acknowledged_edits_survive_killed_tab_and_server(browser, tmp_path):
    clip = write_clip(tmp_path / "clip")
    with Server(tmp_path / "project", clip, command=FAKE_MODELS_COMMAND) as server:
        editor = Editor(browser, server.url)
        editor.enter_category("car")
        editor.get_button("Box tool").click()
        for frame in range(3):
            editor.go_to_frame(frame)
            editor.drag(9.5 + frame, 9.5, 19.5, 19.5)
        server.kill()
        expect(editor.page.locator("#saved")).to_contain_text("Not connected")
        editor.page.keyboard.press("o")
        expect(editor.page.locator("#notice")).to_contain_text("may not be saved")
        editor.page.close()
    with Project.open(tmp_path / "project") as project:
        columns = get_square_columns(project, project.context.get_track(1))
    assert columns == pytest.approx({0: 10, 1: 11, 2: 12}, abs=0.2)


def test_tracker_without_weights_links_to_its_download(editor, project, video):
    page = editor.page
    track = project.add_track(video, 0, "disc", box=(10, 5, 30, 25), boxes_only=True)
    editor.get_button(f"disc {track.id}").wait_for()
    page.get_by_text("Tracking options").click()
    option = page.locator("#tracker option", has_text="(no weights)").first
    page.locator("#tracker").select_option(option.get_attribute("value"))
    expect(page.locator("#tracker-missing a")).to_have_attribute("href", DOWNLOAD_PAGE)
    page.locator("#track").click()
    expect(page.locator("#notice")).to_contain_text("needs its authors' weights")
    assert len(project.shapes(track)) == 1
