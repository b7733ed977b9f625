"""The browser tab's memory over repeated use: the `memory` measure of `benchmarks.editor`.

Playwright enables the DevTools network log, which keeps every image in the tab's memory, so this
module controls its own Chromium process.
"""

import json
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from itertools import count

import psutil

from tests.support.browser import CHROMIUM_PATH
from tests.support.server import wait_until

ITERATION_COUNT = 8
_HAS_VIDEO_LIST_JS = "Boolean(document.querySelector('#videos li + li'))"
_RUN_ITERATION_JS = """(async () => {
    const main = await import("/editor/main.js"), byId = (id) => document.getElementById(id);
    const pause = () => new Promise((resolve) => setTimeout(resolve, 300));
    const waitUntil = async (isDone) => { while (!isDone()) await pause(); };
    location.hash = "videos";
    await waitUntil(() => !main.session);
    location.hash = "video=1&frame=0";
    await waitUntil(() => byId("canvas").dataset.shown === "1/0");
    const { session } = main, { viewport } = main.canvas;
    await session.player.seek(500);
    await session.player.play();
    for (let seek = 1; seek <= 10; seek++) {
        await session.player.seek((seek * 277) % session.video.frameCount);
        await waitUntil(() => !session.player.shown.isDraft);
    }
    viewport.zoom(3);
    await pause();
    viewport.fit();
    session.select(1);
    document.querySelector("[data-action=sheet]").click();
    await waitUntil(() => byId("tiles").lastElementChild?.querySelector("canvas"));
    byId("sheet").close();
})()"""


@contextmanager
def _open_tab(url):
    """Yield a new browser's process, and a function that sends its tab a DevTools command."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory:
        options = ["--headless", "--no-sandbox", "--window-size=1366,768"]
        options += ["--disable-background-networking", "--disable-component-update"]
        options += ["--remote-debugging-pipe", f"--user-data-dir={profile_directory}"]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM_PATH, *options]
        browser = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        message_ids, session_params = count(), {}

        def send_command(method, **params):
            message = {
                "id": next(message_ids),
                "method": method,
                "params": params,
                **session_params,
            }
            browser.stdin.write(json.dumps(message).encode() + b"\0")
            browser.stdin.flush()
            while True:
                response = json.loads(bytes(iter(lambda: browser.stdout.read(1)[0], 0)))
                if response.get("id") == message["id"]:
                    assert "exceptionDetails" not in response["result"], response
                    return response["result"]

        with browser:
            try:
                tab = send_command("Target.createTarget", url=url)
                session_params |= send_command("Target.attachToTarget", **tab, flatten=True)
                yield psutil.Process(browser.pid), send_command
            finally:
                browser.terminate()


def measure_tab_memory(server):
    """Print the memory after each iteration of playing, seeking, zooming and a contact sheet."""
    with _open_tab(f"{server.url}#videos") as (browser, send_command):
        evaluate = partial(send_command, "Runtime.evaluate")
        wait_until(lambda: evaluate(expression=_HAS_VIDEO_LIST_JS)["result"]["value"])
        for iteration in range(ITERATION_COUNT):
            evaluate(expression=_RUN_ITERATION_JS, awaitPromise=True)
            tab_before_gc, _ = _get_memory_mebibytes(browser)
            send_command("HeapProfiler.collectGarbage")
            time.sleep(1)
            tab_after_gc, browser_total = _get_memory_mebibytes(browser)
            heap_mebibytes = send_command("Runtime.getHeapUsage")["usedSize"] / 2**20
            node_count = send_command("Memory.getDOMCounters")["nodes"]
            print(
                f"lap {iteration}: tab {tab_before_gc} MiB; collected, tab {tab_after_gc} MiB, "
                f"browser {browser_total} MiB, JS heap {heap_mebibytes:.1f} MiB, "
                f"{node_count} nodes",
                flush=True,
            )


def _get_memory_mebibytes(browser):
    """Return the proportional set size of the largest renderer, and of all browser processes."""
    processes = [browser, *browser.children(recursive=True)]
    sizes = {process: process.memory_full_info().pss // 2**20 for process in processes}
    renderer_sizes = (
        size for process, size in sizes.items() if "--type=renderer" in " ".join(process.cmdline())
    )
    return max(renderer_sizes), sum(sizes.values())
