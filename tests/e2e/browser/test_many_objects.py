"""The page's requests and elements stay few in a video with many objects."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import TIMEOUT_MS, Editor
from tests.support.crowded_video import add_crowded_video


@pytest.mark.slow
def test_page_steps_through_many_objects(browser, server, project, tmp_path):
    video, tracks = add_crowded_video(project, tmp_path, 20_000)
    editor = Editor(
        browser, f"{server.url}#video={video.id}&frame=100", model_timeout_ms=TIMEOUT_MS
    )
    page, rows = editor.page, editor.page.locator("#objects li")
    expect(rows.first).to_have_attribute("data-track", str(tracks[0].id))
    for key, frame in [("ArrowRight", 101), ("r", 102), ("e", 101)]:
        page.keyboard.press(key)
        page.wait_for_selector(f"#canvas[data-shown='{video.id}/{frame}']")

    page.keyboard.press("g")
    selected_row = page.locator("#objects li[data-selected]")
    expect(selected_row).to_have_attribute("data-track", str(tracks[-1].id))
    expect(selected_row).to_be_in_viewport()
    project.delete(tracks[-2])
    deleted_row = page.locator(f"#objects li[data-track='{tracks[-2].id}']")
    expect(deleted_row).to_have_count(0)
    project.undo(video)
    expect(deleted_row).to_have_count(1)

    page.locator("#objects").evaluate("list => list.scrollTop = 1000 * 30")
    expect(page.locator(f"#objects li[data-track='{tracks[1000].id}']")).to_be_in_viewport()
    assert rows.count() <= 200
    assert sum("/api/" in url for url in editor.requests) < 200
    assert sum(url.endswith("/sync") for url in editor.requests) == 1
    page.close()
    assert editor.errors == []
