"""Tracking speed through Python, the command line and the page, against stock SAM 2.1 tiny.

    python -m benchmarks.interfaces CLIP... [--quality NAME]...

Each CLIP is a directory with video.mp4 and groundtruth.txt. One object is tracked from its first
box. It needs the dev extra and Chromium. Run it on an idle machine, with the models converted.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from annotator import Project
from annotator.models.types import QUALITIES
from annotator.storage.formats import read_box_clips
from annotator.storage.masks import Box
from benchmarks import stock
from tests.support.browser import MODEL_TIMEOUT_MS, Editor, launch_chromium
from tests.support.server import Server


def measure_python(video_path: Path, box: Box, quality: str, project_directory: Path) -> float:
    """Return the seconds that `propagate` takes with the models already loaded."""
    with Project.open(project_directory) as project:
        track = project.add_track(project.add_video(video_path), 0, "object", box=box)
        project.load_tracker(quality=quality)
        start_time = time.perf_counter()
        project.propagate(track, quality=quality)
        return time.perf_counter() - start_time


def measure_cli(video_path: Path, box: Box, quality: str, project_directory: Path) -> float:
    """Return the seconds of the whole command, including start-up, indexing and model loading."""
    command = [
        *(sys.executable, "-m", "annotator", "track", str(video_path), "--category=object"),
        f"--box={','.join(map(str, box))}",
        f"--quality={quality}",
        f"--project={project_directory}",
    ]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


def measure_page(video_path: Path, box: Box, quality: str, project_directory: Path) -> float:
    """Return the seconds from pressing Track to the job's end, while the page shows each frame."""
    with (
        Server(project_directory, video_path, stderr=subprocess.DEVNULL) as server,
        launch_chromium() as browser,
    ):
        editor = Editor(browser, server.url)
        editor.page.set_default_timeout(MODEL_TIMEOUT_MS)
        editor.page.get_by_label("Category of the new object").fill("thing")
        editor.drag(*(coordinate - 0.5 for coordinate in box))  # `drag` takes pixel centers.
        editor.page.get_by_text("Tracking options").click()
        editor.page.get_by_label("Quality").select_option(quality)
        editor.page.wait_for_selector("#activity", state="hidden")
        start_time = time.perf_counter()
        editor.page.get_by_role("button", name="Track thing").click()
        editor.page.wait_for_selector("#job")
        editor.page.wait_for_function(
            "document.getElementById('job').hidden", polling=50, timeout=0
        )
        return time.perf_counter() - start_time


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--quality", action="append", choices=QUALITIES)
    args = parser.parse_args()
    stock_fps = stock.measure_single_object_fps()
    print(f"Stock: {stock_fps:.3f} frames/s\n")
    print("| Quality | Clip | Python | CLI | Page |\n|---|---|---|---|---|")
    for quality in args.quality or QUALITIES:
        for clip_directory in args.clips:
            clip = read_box_clips(clip_directory)[0]
            cells = [quality, f"{clip.name}, {len(clip.boxes)} frames"]
            for measure_interface in (measure_python, measure_cli, measure_page):
                with TemporaryDirectory() as project_directory:
                    seconds = measure_interface(
                        clip.video_path, clip.boxes[0], quality, Path(project_directory)
                    )
                fps = (len(clip.boxes) - 1) / seconds
                cells.append(f"{fps:.1f} ({fps / stock_fps:.0f}x)")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
