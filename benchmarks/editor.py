"""The page's latency and frame rate in Chromium.

    python -m benchmarks.editor DIRECTORY [MEASURE...]

The first run creates the clips and the project in DIRECTORY, which takes a few minutes. Each
MEASURE is a prefix of the names in `MEASURES`.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil

from annotator import Project
from annotator.sample import SAMPLE_CLIP
from annotator.storage.masks import Rle
from annotator.storage.video import proxy
from annotator.tracking.timeline import refresh_timeline_cache
from benchmarks.tab_memory import measure_tab_memory
from tests.support.browser import MODEL_TIMEOUT_MS, Editor, launch_chromium
from tests.support.edge_case_videos import run_ffmpeg
from tests.support.seeding import add_model_track
from tests.support.server import Server, wait_until

# The first three videos of the project. 997 single images follow them.
SHORT_VIDEO_ID, LONG_VIDEO_ID, SAMPLE_VIDEO_ID = 1, 2, 3
SHORT_FRAME_COUNT, LONG_FRAME_COUNT, SEEK_FRAME_COUNT = 750, 108_000, 15_000
IMAGE_COUNT = 997
GOP_SIZES = (60, 120, 250)  # The first is typical of cameras, and the last is x264's default.
INPUT_INTERVAL_SECONDS = 0.1
RABBIT_BOX = [232, 255, 525, 562]  # On frame 0 of the sample clip.

# Sends `action`, a key or "seek", and returns the milliseconds until the canvas has drawn `frame`.
# With `exact`, it also waits until the full frame replaces a proxy frame, and returns both times.
_MEASURE_NAVIGATION_JS = """async ([action, frame, exact]) => {
    const { session } = await import("/editor/main.js"), canvas = document.getElementById("canvas");
    const startTime = performance.now();
    if (action === "seek") session.player.seek(frame);
    else canvas.dispatchEvent(new KeyboardEvent("keydown", { key: action, bubbles: true }));
    const waitForDraw = () => new Promise((resolve) =>
        new MutationObserver((_, observer) => resolve(observer.disconnect()))
            .observe(canvas, { attributes: true }));
    while (!canvas.dataset.shown.endsWith(`/${frame}`)) await waitForDraw();
    const first = performance.now() - startTime;
    while (exact && canvas.hasAttribute("data-draft")) await waitForDraw();
    return exact ? [first, performance.now() - startTime] : first;
}"""
_MEASURE_PLAYBACK_JS = """async () => {
    const { session } = await import("/editor/main.js"), canvas = document.getElementById("canvas");
    await session.player.seek(0);
    const drawn = new Set(), startTime = performance.now();
    const observer = new MutationObserver(() => drawn.add(canvas.dataset.shown));
    observer.observe(canvas, { attributes: true });
    await session.player.play();
    observer.disconnect();
    return 1000 * drawn.size / (performance.now() - startTime);
}"""
# Measures from the release of the mouse button until a scene with the new shape is drawn.
_OBSERVE_CLICK_JS = """async () => {
    const main = await import("/editor/main.js"), draw = main.canvas.draw;
    let released;
    addEventListener("pointerup", (event) => (released = event.timeStamp), { once: true });
    window.clickLatency = new Promise((resolve) => (main.canvas.draw = (scene) => {
        draw.call(main.canvas, scene);
        if (!scene.shapes.some((shape) => shape.isSelected)) return;
        delete main.canvas.draw;
        resolve(performance.now() - released);
    }));
}"""
_HAS_TIMELINE_JS = """async () =>
    (await import("/editor/main.js")).session?.labels.timeline(21).length"""


def build_project(directory):
    """Create 20 tracks on 25 s of 1080p, 200 tracks on an hour of it, and 998 short videos."""
    directory.mkdir(parents=True)
    short_path, long_path = directory / "clip.mp4", directory / "hour.mp4"
    run_ffmpeg(
        *("-stream_loop", "9", "-i", SAMPLE_CLIP, "-vf", "scale=1920:1080,setpts=N/30/TB"),
        *("-r", "30", "-preset", "veryfast", "-frames:v", SHORT_FRAME_COUNT, short_path),
    )
    loop_count = LONG_FRAME_COUNT // SHORT_FRAME_COUNT - 1
    run_ffmpeg("-stream_loop", loop_count, "-i", short_path, "-c", "copy", long_path)
    write_seek_videos(short_path)
    with Project.open(directory / "project", database="sqlite") as project:
        add_tracks(project, project.add_video(short_path), [range(SHORT_FRAME_COUNT)] * 20)
        start_frames = np.linspace(0, LONG_FRAME_COUNT - 3000, 200).astype(int).tolist()
        frame_ranges = [range(start, start + 3000) for start in start_frames]
        add_tracks(project, project.add_video(long_path), frame_ranges)
        project.add_video(SAMPLE_CLIP)
        for index in range(IMAGE_COUNT):
            image_path = directory / f"image-{index}.png"
            unique_color = (index % 250, index // 4, 90)
            cv2.imwrite(str(image_path), np.full((90, 160, 3), unique_color, np.uint8))
            add_tracks(project, project.add_video(image_path), [range(1)] * 3)


def write_seek_videos(source_path):
    """Write one long video for each of `GOP_SIZES`, by repeating a single group of pictures."""
    gop_path = source_path.with_name("part.mp4")
    for gop_size in GOP_SIZES:
        run_ffmpeg(
            *("-i", source_path, "-frames:v", gop_size, "-sc_threshold", 0),
            *("-preset", "veryfast", "-y", gop_path),
        )
        output_path = source_path.with_name(f"every-{gop_size}.mp4")
        loop_count = SEEK_FRAME_COUNT // gop_size
        run_ffmpeg("-stream_loop", loop_count, "-i", gop_path, "-c", "copy", output_path)


def add_tracks(project, video, frame_ranges):
    """Add one track of random masks on each of `frame_ranges`."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    rles = []
    for _ in range(min(60, video.frame_count)):
        radii = rng.uniform(0.07, 0.1, len(angles)) * video.height
        center = rng.uniform(0.1, 0.9, 2) * (video.width, video.height)
        polygon = center + np.c_[np.cos(angles), 1.5 * np.sin(angles)] * radii[:, None]
        mask = np.zeros((video.height, video.width), np.uint8)
        rles.append(Rle.encode(cv2.fillPoly(mask, [polygon.astype(np.int32)], 1) > 0))
    for track_index, frames in enumerate(frame_ranges):
        masks_by_frame = {
            frame: (rles[(3 * track_index + frame) % len(rles)], 1 - frame % 97 / 200)
            for frame in frames
        }
        add_model_track(project, video, "thing", masks_by_frame)
    refresh_timeline_cache(project.context.database, video.id)


def print_latencies(title, latencies_ms):
    """Print the median and the 95th percentile of `latencies_ms`."""
    median, p95 = np.percentile(latencies_ms, [50, 95])
    print(f"{title}: median {median:.0f} ms, 95th percentile {p95:.0f} ms", flush=True)


def show_frame(editor, video_id, frame):
    """Navigate to a frame, and wait until it is drawn."""
    editor.page.evaluate(f"location.hash = 'video={video_id}&frame={frame}'")
    editor.page.wait_for_selector(f"#canvas[data-shown='{video_id}/{frame}']")


def get_long_video_proxy_directory(server):
    """Return the directory of the one-hour video's proxy frames."""
    with Project.open(server.project_directory) as project:
        return proxy.get_proxy_directory(project.context.get_video(LONG_VIDEO_ID).source)


def start_sample_job(server, quality):
    """Start tracking the rabbit in the sample clip, and return its track id."""
    body = {"frame": 0, "category": "rabbit", "box": RABBIT_BOX}
    response = server.http.post(f"/api/videos/{SAMPLE_VIDEO_ID}/tracks", json=body)
    track_id = response.json()["track"]["id"]
    body = {"tracks": [track_id], "quality": quality}
    server.http.post(f"/api/videos/{SAMPLE_VIDEO_ID}/propagate", json=body)
    return track_id


def is_sample_job_running(server):
    """Return whether the sample clip has an unfinished job."""
    return bool(server.http.get(f"/api/videos/{SAMPLE_VIDEO_ID}/sync").json()["jobs"])


def measure_opening(editor, server):
    """Print the time to open the home page, and the one-hour video with its timelines."""
    for title, uses_new_tab in (("from the home page", False), ("in a new tab", True)):
        start_time = time.perf_counter()
        editor.page.evaluate("location.hash = 'videos'")
        editor.page.wait_for_selector("#videos li:visible")
        print(f"home page: {time.perf_counter() - start_time:.2f} s")
        if uses_new_tab:
            editor.page.goto("about:blank")
        start_time = time.perf_counter()
        editor.page.goto(f"{server.url}#video={LONG_VIDEO_ID}&frame=50000")
        editor.page.wait_for_selector(f"#canvas[data-shown='{LONG_VIDEO_ID}/50000']")
        wait_until(lambda: editor.page.evaluate(_HAS_TIMELINE_JS))
        print(f"open an hour with 200 tracks {title}: {time.perf_counter() - start_time:.2f} s")
    # This stops the proxy writer, which would otherwise slow down the other measurements.
    proxy.remove_proxy_directory(get_long_video_proxy_directory(server))


def measure_playback(editor, _server):
    """Print the number of distinct frames drawn per second of playback."""
    show_frame(editor, SHORT_VIDEO_ID, 0)
    print(f"play: {editor.page.evaluate(_MEASURE_PLAYBACK_JS):.1f} frames a second", flush=True)


def measure_stepping(editor, _server):
    """Print the latency of stepping one frame forward and backward."""
    for title, key, frames in (("on", "f", range(201, 321)), ("back", "d", range(599, 479, -1))):
        show_frame(editor, SHORT_VIDEO_ID, frames.start - frames.step)
        latencies_ms = []
        for frame in frames:
            time.sleep(INPUT_INTERVAL_SECONDS)
            latencies_ms.append(editor.page.evaluate(_MEASURE_NAVIGATION_JS, [key, frame]))
        print_latencies(f"step {title}", latencies_ms)


def measure_seeking(gop_size, editor, server):
    """Print the latency of random seeks before and after the proxy frames have been written."""
    with Project.open(server.project_directory) as project:
        video = project.add_video(server.project_directory.parent / f"every-{gop_size}.mp4")
    proxy_directory, rng = proxy.get_proxy_directory(video.source), np.random.default_rng(0)
    title = f"jump, a keyframe every {gop_size}"

    def seek_randomly(*, wait_for_full_frame):
        latencies = []
        for frame in rng.integers(video.frame_count, size=50).tolist():
            arguments = ["seek", frame, wait_for_full_frame]
            latencies.append(editor.page.evaluate(_MEASURE_NAVIGATION_JS, arguments))
            time.sleep(INPUT_INTERVAL_SECONDS)
        return latencies

    def get_wall_and_child_cpu_seconds():
        cpu_times = psutil.Process(server.process.pid).cpu_times()
        return np.array([time.perf_counter(), cpu_times.children_user + cpu_times.children_system])

    proxy.remove_proxy_directory(proxy_directory)
    start_times = get_wall_and_child_cpu_seconds()
    editor.open_video(video)
    server.http.post(f"/api/videos/{video.id}/frames/0/prepare")
    print_latencies(f"{title}, just opened", seek_randomly(wait_for_full_frame=False))
    if not proxy_directory.exists():
        return
    while proxy._select_next_chunks(video.source):
        time.sleep(1)
    time.sleep(1)  # A child's CPU time is counted only after it has exited.
    seconds, cpu_seconds = get_wall_and_child_cpu_seconds() - start_times
    mebibytes = sum(path.stat().st_size for path in proxy_directory.iterdir()) / 2**20
    print(f"proxy frames: {seconds:.0f} s, {cpu_seconds:.0f} s of one core, {mebibytes:.0f} MiB")
    first_frame_ms, full_frame_ms = zip(*seek_randomly(wait_for_full_frame=True), strict=True)
    print_latencies(f"{title}, first image", first_frame_ms)
    print_latencies(f"{title}, exact image", full_frame_ms)
    print_latencies(
        f"{title}, first image when the last is still a proxy frame",
        seek_randomly(wait_for_full_frame=False),
    )


def measure_clicks(editor, server):
    """Print the latency from a click to its mask: at once, after hovering, and during a job."""
    rng = np.random.default_rng(0)

    def click_randomly(*, hover_ms):
        latencies_ms = []
        for frame in (60, 120):
            show_frame(editor, SAMPLE_VIDEO_ID, frame)
            server.http.post(f"/api/videos/{SAMPLE_VIDEO_ID}/frames/{frame}/prepare")
            for point in rng.uniform((50, 50), (1230, 670), (12, 2)):
                editor.page.get_by_label("Category of the new object").fill("rabbit")
                editor.page.evaluate(_OBSERVE_CLICK_JS)
                editor.page.mouse.move(*editor.to_page_coordinates(*point))
                editor.page.wait_for_timeout(hover_ms)
                editor.click(*point)
                latencies_ms.append(editor.page.evaluate("window.clickLatency"))
                editor.press("Control+z")
        return latencies_ms

    print_latencies("click", click_randomly(hover_ms=0))
    print_latencies("click after a rest", click_randomly(hover_ms=250))
    track_id = start_sample_job(server, "best")
    print_latencies("click while tracking", click_randomly(hover_ms=0))
    assert is_sample_job_running(server), "The job finished before the last click."
    server.http.delete(f"/api/tracks/{track_id}")


def measure_proxy_overhead(editor, server):
    """Print how much the proxy writer slows down clicks, a job and playback."""
    proxy_directory = get_long_video_proxy_directory(server)
    for is_writing_proxy in (False, True):
        print("while writing proxy frames" if is_writing_proxy else "with no proxy writer")
        proxy.remove_proxy_directory(proxy_directory)
        if is_writing_proxy:
            server.http.get(f"/api/videos/{LONG_VIDEO_ID}/drafts/0")
        measure_clicks(editor, server)
        start_time = time.perf_counter()
        track_id = start_sample_job(server, "fast")
        wait_until(lambda: not is_sample_job_running(server))
        print(f"tracking: {time.perf_counter() - start_time:.1f} s")
        server.http.delete(f"/api/tracks/{track_id}")
    measure_playback(editor, server)
    proxy.remove_proxy_directory(proxy_directory)


MEASURES = {
    "open": measure_opening,
    "play": measure_playback,
    "step": measure_stepping,
    **{f"jump-{gop_size}": partial(measure_seeking, gop_size) for gop_size in GOP_SIZES},
    "click": measure_clicks,
    "drafting": measure_proxy_overhead,
    "memory": lambda _editor, server: measure_tab_memory(server),
}


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("measures", nargs="*", help=f"by default, all of {', '.join(MEASURES)}")
    args = parser.parse_args()
    if not args.directory.exists():
        build_project(args.directory)
    with Server(args.directory / "project") as server, launch_chromium() as browser:
        server.http.post(f"/api/videos/{SAMPLE_VIDEO_ID}/frames/0/prepare")
        editor = Editor(browser, server.url)
        editor.page.set_default_timeout(MODEL_TIMEOUT_MS)
        time.sleep(5)  # The tracker loads after the click model.
        for name, measure in MEASURES.items():
            if name.startswith(tuple(args.measures or MEASURES)):
                measure(editor, server)


if __name__ == "__main__":
    main()
