"""One fake-model server for the package. Each test gets an emptied project and a reset tab."""

import pytest

from annotator import Project
from annotator.editing.categories import get_category_list
from tests.support.browser import CHROMIUM_PATH, TIMEOUT_MS, Editor, launch_chromium
from tests.support.fake_models import start_fake_engine
from tests.support.requirements import require
from tests.support.server import FAKE_MODELS_COMMAND, Server

# Restores the controls whose state outlives a video.
RESET_CONTROLS_SCRIPT = """() => {
    for (const details of document.querySelectorAll("details")) details.open = false;
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    for (const id of ["tracker", "quality"]) {
        const select = document.getElementById(id);
        select.selectedIndex = 0;
        select.dispatchEvent(new Event("change"));
    }
    document.activeElement.blur();
}"""


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM_PATH, "Chromium is not on PATH, nor named by $CHROMIUM")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("project"), command=FAKE_MODELS_COMMAND) as server:
        yield server


@pytest.fixture
def project(server):
    """The server's project, opened a second time and emptied of videos and categories."""
    with Project.open(server.project_directory, start_engine=start_fake_engine) as project:
        for video in project.videos():
            project.remove_video(video)
        category_list = get_category_list(project.context, include_unnamed=False)
        if category_list.locked:
            project.lock_categories(locked=False)
        for category in category_list.categories:
            project.remove_category(category.name)
        yield project


@pytest.fixture(scope="module")
def open_tabs():
    """Holds the tab that a module's tests reuse, since loading the page takes seconds."""
    return []


@pytest.fixture
def editor(browser, server, open_tabs, video):
    """A tab that shows the first frame of `video`, with the click tool and no category."""
    if open_tabs:
        editor = open_tabs.pop()
        editor.requests.clear()
        editor.open_video(video)
        editor.enter_category("")
        editor.page.evaluate(RESET_CONTROLS_SCRIPT)
        editor.press("1")
    else:
        editor = Editor(browser, f"{server.url}#video={video.id}", model_timeout_ms=TIMEOUT_MS)
    yield editor
    editor.page.keyboard.press("Escape")
    editor.page.evaluate("location.hash = 'videos'")  # before the next test removes the video
    editor.page.get_by_label("Search videos").fill("")
    assert editor.errors == []
    open_tabs.append(editor)
