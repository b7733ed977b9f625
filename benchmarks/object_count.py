"""How the CPU time of a request depends on the number of objects in the video.

python -m benchmarks.object_count [--counts 200 20000]
"""

import argparse
import io
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from annotator import Project
from annotator.cli.videos import list_videos
from tests.support.app_client import create_client
from tests.support.crowded_video import add_crowded_video, list_page_requests

REPEAT_COUNT = 5


def measure_cpu_milliseconds(function: Callable[[], object]) -> float:
    """Return the CPU time that all of this process's threads use during one call."""
    start_time = time.process_time()
    function()
    return 1000 * (time.process_time() - start_time)


def measure_video(directory: Path, track_count: int) -> dict[str, float]:
    """Return the median milliseconds of each request, and those of each command, by name."""
    samples: defaultdict[str, list[float]] = defaultdict(list)
    with Project.open(directory / "project") as project, create_client(project) as client:
        video, tracks = add_crowded_video(project, directory, track_count)
        commands: dict[str, Callable[[], object]] = {
            "Open the video": partial(client.get, f"/api/videos/{video.id}/sync"),
            "`annotator list`": partial(list_videos, project.folder),
            **{
                f"Export {name}": partial(project.export, name, directory / name, pictures=False)
                for name in ("mot", "coco", "cvat")
            },
        }
        client.get("/api/videos")  # warms up the app
        with redirect_stdout(io.StringIO()):
            command_times = {name: measure_cpu_milliseconds(run) for name, run in commands.items()}
        for _ in range(REPEAT_COUNT):
            for name, send_request in list_page_requests(client, video, tracks).items():
                samples[name].append(measure_cpu_milliseconds(send_request))
    return {name: statistics.median(times) for name, times in samples.items()} | command_times


def main() -> None:
    """Run the benchmark, and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[200, 20_000])
    track_counts, results = parser.parse_args().counts, []
    for track_count in track_counts:
        with TemporaryDirectory() as directory:
            results.append(measure_video(Path(directory), track_count))
    print("| CPU time, ms |", *(f"{count:,} objects |" for count in track_counts))
    print("|---" * (len(results) + 1) + "|")
    for name in results[0]:
        print(f"| {name} |", *(f"{result[name]:,.0f} |" for result in results))


if __name__ == "__main__":
    main()
