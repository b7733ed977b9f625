"""A page object that drives the editor in Chromium with the mouse and keyboard."""

import os
import re
import shutil
from contextlib import contextmanager
from zipfile import ZipFile

import cv2
import numpy as np
from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
TIMEOUT_MS = 1000 * int(os.environ.get("BROWSER_TIMEOUT_SECONDS", 15))
PAGE_LOAD_TIMEOUT_MS = 4 * TIMEOUT_MS  # a new server may be loading its models meanwhile
MODEL_TIMEOUT_MS = 600_000  # the first use of a real model downloads and converts it
_MAIN_MODULE = "(await import(new URL('editor/main.js', document.baseURI)))"

expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=["--disable-quic"])
        yield browser
        browser.close()


class Editor:
    """One browser tab. Coordinates are frame pixels unless a name says otherwise.

    `model_timeout_ms` limits the waits that may include inference: for an edit to be saved and for
    a job to end. Every other wait is limited to `TIMEOUT_MS`.

    Attributes:
        errors: The page's uncaught JavaScript errors.
        requests: The URLs that the page has requested.
    """

    def __init__(
        self,
        browser,
        url,
        width=1366,
        height=768,
        *,
        model_timeout_ms=MODEL_TIMEOUT_MS,
        **page_options,
    ):
        self.page = browser.new_page(viewport={"width": width, "height": height}, **page_options)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.set_default_navigation_timeout(PAGE_LOAD_TIMEOUT_MS)
        self._model_timeout_ms = model_timeout_ms
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(url)
        self.page.wait_for_selector(
            "#canvas[data-shown*='/'], #videos li + li, #sign-in", timeout=PAGE_LOAD_TIMEOUT_MS
        )

    @property
    def frame(self):
        """The index of the frame on screen."""
        return int(self.page.locator("#canvas").get_attribute("data-shown").partition("/")[2])

    def evaluate(self, expression):
        """Evaluate a JavaScript expression that starts with one of main.js's exports."""
        return self.page.evaluate(f"async () => {_MAIN_MODULE}.{expression}")

    def open_video(self, video, frame=0):
        self.page.evaluate(f"location.hash = 'video={video.id}&frame={frame}'")
        self.page.wait_for_selector(f"#canvas[data-shown='{video.id}/{frame}']")

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("#canvas[data-shown*='/']", timeout=PAGE_LOAD_TIMEOUT_MS)

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def enter_category(self, name):
        """Type the category of the next new track."""
        self.page.get_by_label("Category of the new object").fill(name)

    def to_page_coordinates(self, x, y):
        """Return the page position of the centre of a frame pixel."""
        left, top = self.evaluate(f"canvas.viewport.toCanvas({x + 0.5}, {y + 0.5})")
        canvas_box = self.page.locator("#canvas").bounding_box()
        return canvas_box["x"] + left, canvas_box["y"] + top

    def click(self, x, y, button="left"):
        self.page.mouse.click(*self.to_page_coordinates(x, y), button=button)
        self.wait_until_saved()

    def drag(self, x0, y0, x1, y1):
        self.page.mouse.move(*self.to_page_coordinates(x0, y0))
        self.page.mouse.down()
        self.page.mouse.move(*self.to_page_coordinates(x1, y1), steps=4)
        self.page.mouse.up()
        self.wait_until_saved()

    def press(self, key):
        self.page.keyboard.press(key)
        self.wait_until_saved()

    def go_to_frame(self, frame):
        frame_input = self.page.get_by_label("Frame", exact=True)
        frame_input.fill(str(frame))
        frame_input.press("Enter")
        self.wait_for_frame(frame)

    def wait_for_frame(self, frame):
        self.page.wait_for_selector(f"#canvas[data-shown$='/{frame}']")

    def wait_for_request(self, url_part):
        if not any(url_part in url for url in self.requests):
            self.page.wait_for_event("request", lambda request: url_part in request.url)

    def wait_until_saved(self):
        """Wait until every queued edit has been saved or rejected."""
        expect(self.page.locator("#saved")).to_have_text(
            re.compile("Saved|not made"), timeout=self._model_timeout_ms
        )

    def wait_until_tracked(self):
        expect(self.page.locator("#job")).to_be_hidden(timeout=self._model_timeout_ms)

    def capture_frame(self):
        """Return a screenshot of the frame with its overlay, resized to the video's size."""
        video = self.evaluate("session.video")
        left, top = self.to_page_coordinates(-0.5, -0.5)
        right, bottom = self.to_page_coordinates(video["width"] - 0.5, video["height"] - 0.5)
        area = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        return cv2.resize(self.take_screenshot(clip=area), (video["width"], video["height"]))

    def take_screenshot(self, **options):
        """Return a screenshot as an RGB array."""
        png = np.frombuffer(self.page.screenshot(**options), np.uint8)
        return cv2.imdecode(png, cv2.IMREAD_COLOR_RGB)

    def export_dataset(self, format_title, output_directory):
        """Download an export and extract it to `output_directory`, which is returned."""
        self.get_button("Export").click()
        self.page.get_by_label(format_title, exact=True).check()
        with self.page.expect_download() as download:
            self.get_button("Export and download").click()
        self.page.keyboard.press("Escape")
        with ZipFile(download.value.path()) as archive:
            archive.extractall(output_directory)
        return output_directory
