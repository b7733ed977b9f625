"""Click latency through `Project`, and the time to the first mask on a new frame against stock SAM.

python -m benchmarks.clicks VIDEO X,Y WORD...
"""

import argparse
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import Sam2Model, Sam2Processor

from annotator import Project, Video
from annotator.inference.engine import SubprocessEngine
from annotator.models.runtime import get_fast_dtype, get_torch_device
from annotator.models.types import Image
from annotator.models.weights import hub

CLICKS_PER_CATEGORY = 40
NEW_FRAME_COUNT = 5
CLICK_INTERVAL_SECONDS = 0.1  # While a job is running.

Point = tuple[int, int]


def measure_milliseconds(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start_time)


def print_latencies(title: str, latencies_ms: Sequence[float], suffix: str = "") -> None:
    """Print the median and the 95th percentile of `latencies_ms`."""
    median, p95 = np.percentile(latencies_ms, [50, 95])
    print(
        f"{title:<46} median {median:5.0f} ms, 95th percentile {p95:5.0f} ms {suffix}", flush=True
    )


def load_stock_predictor() -> Callable[[Image, Point], object]:
    """Load SAM 2.1 as transformers runs it, in the faster of bf16 and fp32."""
    model_directory = hub.fetch_model(hub.DEFAULT_SAM_MODEL, hub.SAM_MODELS, lambda *_: None)
    device = get_torch_device()
    model = Sam2Model.from_pretrained(model_directory).to(device, get_fast_dtype(device))
    processor = Sam2Processor.from_pretrained(model_directory)

    @torch.inference_mode()
    def predict_mask(image: Image, point: Point) -> object:
        inputs = processor(image, input_points=[[[list(point)]]], return_tensors="pt")
        masks = model(**inputs.to(device, model.dtype), multimask_output=False).pred_masks
        return processor.post_process_masks(masks.float().cpu(), inputs["original_sizes"])

    return predict_mask


def measure_click(project: Project, video: Video, frame: int, category: str, point: Point) -> float:
    """Return the milliseconds that it takes to add a track from a click."""
    return measure_milliseconds(partial(project.add_track, video, frame, category, click=point))


def measure_new_frames(
    project: Project, video: Video, categories: Sequence[str], point: Point
) -> None:
    """Print the latency of the first click on a frame, for each category and for stock SAM."""
    predict_stock_mask, frames = load_stock_predictor(), count(1)
    predict_stock_mask(video.frame(0), point)  # Warm-up.
    latencies: dict[str, list[float]] = {name: [] for name in ("stock", *categories)}
    for _ in range(NEW_FRAME_COUNT):
        run_stock = partial(predict_stock_mask, video.frame(0), point)
        latencies["stock"].append(measure_milliseconds(run_stock))
        for category in categories:
            latencies[category].append(measure_click(project, video, next(frames), category, point))
    for name, latencies_ms in latencies.items():
        speedup = np.median(latencies["stock"]) / np.median(latencies_ms)
        print_latencies(f"New frame, {name}", latencies_ms, f"({speedup:.1f}x)")


def measure_while_tracking(
    project: Project, video: Video, category: str, points: Sequence[Point]
) -> None:
    """Print the latency of clicks on a prepared frame while the queued job runs."""
    project.prepare_click(video, 0)
    job_thread = threading.Thread(target=project.run_queue)
    job_thread.start()
    latencies_ms = []
    for point in points:
        time.sleep(CLICK_INTERVAL_SECONDS)
        if job_thread.is_alive():
            latencies_ms.append(measure_click(project, video, 0, category, point))
    for job in project.jobs():
        project.cancel(job)
    job_thread.join()
    print_latencies("Prepared frame, while tracking", latencies_ms, f"({len(latencies_ms)} clicks)")


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("target", help="X,Y: a point on an object in the first frames")
    parser.add_argument("words", nargs="+", help='categories; "object" means no text prompt')
    args = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # For the model process, as the CLI does.
    target_x, target_y = map(int, args.target.split(","))
    target = (target_x, target_y)
    with (
        TemporaryDirectory() as project_directory,
        Project.open(project_directory, start_engine=SubprocessEngine) as project,
    ):
        video = project.add_video(args.video)
        project.load_click_models()
        project.load_tracker()
        prepare_ms = measure_milliseconds(lambda: project.prepare_click(video, 0))
        print_latencies("Preparing the first frame", [prepare_ms])
        relative_points = np.random.default_rng(0).random((CLICKS_PER_CATEGORY, 2))
        points = [(int(x * video.width), int(y * video.height)) for x, y in relative_points]
        for category in args.words:
            latencies_ms = [measure_click(project, video, 0, category, point) for point in points]
            print_latencies(f"Prepared frame, {category}", latencies_ms)
        measure_new_frames(project, video, args.words, target)
        project.propagate(project.add_track(video, 0, args.words[0], click=target), wait=False)
        measure_while_tracking(project, video, args.words[0], points)


if __name__ == "__main__":
    main()
