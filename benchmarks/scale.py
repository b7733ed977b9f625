"""How the cost of `Project.propagate` depends on the object count, direction and video length.

python -m benchmarks.scale crowd|scattered|backward|memory DATA
"""

import argparse
import resource
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from annotator import Project
from annotator.models.types import QUALITIES, Image, Mask
from annotator.storage.formats import read_mask_clips
from tests.support.clips import compute_mask_iou, read_frames, read_masks, repeat_video, write_video

GRID_COLUMN_COUNT = 4
CELL_WIDTH, CELL_HEIGHT = 480, 360  # A grid of 4 x 3 cells is a 1080p frame.
BACKWARD_REPEAT_COUNT = 6

MaskSequence = Sequence[Mask]  # One object's ground truth on every frame.


@dataclass(frozen=True, slots=True)
class BenchmarkContext:
    """A project whose tracker is loaded, a temporary directory, and the command-line arguments."""

    project: Project
    directory: Path
    args: argparse.Namespace


def track_objects(
    context: BenchmarkContext,
    video_path: Path,
    ground_truths: Sequence[MaskSequence],
    start_frame: int = 0,
) -> tuple[float, float]:
    """Track objects from their masks on `start_frame`, and return the seconds and the mean J."""
    project = context.project
    video = project.add_video(video_path)
    tracks = [
        project.add_track(video, start_frame, "a", mask=masks[start_frame])
        for masks in ground_truths
    ]
    start_time = time.perf_counter()
    project.propagate(tracks, quality=context.args.quality)
    seconds = time.perf_counter() - start_time
    ious = [
        compute_mask_iou(shapes[frame].mask, mask)
        for shapes, masks in zip(map(project.shapes, tracks), ground_truths, strict=True)
        for frame, mask in enumerate(masks)
        if frame != start_frame
    ]
    return seconds, 100 * float(np.mean(ious))


def compare_joint_and_separate_tracking(
    context: BenchmarkContext, video_path: Path, ground_truths: Sequence[MaskSequence]
) -> None:
    """Print the time and J of tracking all objects in one job, and of tracking each by itself."""
    joint_seconds, joint_j = track_objects(context, video_path, ground_truths)
    separate_results = [track_objects(context, video_path, [masks]) for masks in ground_truths]
    separate_seconds, separate_j = np.mean(separate_results, axis=0)
    ratio = joint_seconds / separate_seconds
    print(f"{len(ground_truths)} objects cost {ratio:.2f}x one: {joint_seconds:.1f} s")
    print(f"J is {joint_j:.1f} together and {separate_j:.1f} one at a time")


def resize_mask(mask: Mask, size: tuple[int, int]) -> Mask:
    """Resize `mask` to `size`, which is (width, height)."""
    return cv2.resize(mask.astype(np.uint8) * 255, size) > 127


def make_looping_clip(args: argparse.Namespace) -> tuple[list[Image], list[Mask]]:
    """Return the frames and masks of a clip resized to `args.height`, followed by its reverse."""
    (clip,) = read_mask_clips(args.data / "davis-short", ["camel"])
    size = (args.height * 16 // 9, args.height)
    frames = [cv2.resize(frame, size) for frame in read_frames(clip)]
    (original_masks,) = read_masks(clip).values()
    masks = [resize_mask(mask, size) for mask in original_masks]
    return frames + frames[::-1], masks + masks[::-1]


def get_resident_megabytes() -> float:
    """Return the current resident set size on Linux, and its peak elsewhere."""
    if sys.platform == "linux":
        page_count = int(Path("/proc/self/statm").read_text().split()[1])
        return page_count * resource.getpagesize() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure_crowd(context: BenchmarkContext) -> None:
    """Track objects that are close together."""
    (clip,) = read_mask_clips(context.args.data / "vos", ["schoolgirls-240p"])
    compare_joint_and_separate_tracking(context, clip.video_path, list(read_masks(clip).values()))


def measure_scattered(context: BenchmarkContext) -> None:
    """Track the objects of ten clips that are tiled in a 1080p frame."""
    clips = read_mask_clips(context.args.data / "davis-short", ())[:10]
    frame_count = min(clip.frame_count for clip in clips)
    frames = np.zeros((frame_count, 1080, 1920, 3), np.uint8)
    ground_truths = np.zeros((len(clips), frame_count, 1080, 1920), bool)
    cell_size = (CELL_WIDTH, CELL_HEIGHT)
    for index, clip in enumerate(clips):
        row, column = divmod(index, GRID_COLUMN_COUNT)
        x, y = column * CELL_WIDTH, row * CELL_HEIGHT
        cell = np.s_[:, y : y + CELL_HEIGHT, x : x + CELL_WIDTH]
        (masks,) = read_masks(clip).values()
        frames[cell] = [
            cv2.resize(frame, cell_size, interpolation=cv2.INTER_AREA)
            for frame in read_frames(clip)[:frame_count]
        ]
        ground_truths[index][cell] = [resize_mask(mask, cell_size) for mask in masks[:frame_count]]
    video_path = write_video(context.directory / "scattered.mp4", frames)
    compare_joint_and_separate_tracking(context, video_path, list(ground_truths))


def measure_backward(context: BenchmarkContext) -> None:
    """Track in each direction through a video with a long interval between I-frames."""
    frames, masks = make_looping_clip(context.args)
    frames, masks = frames * BACKWARD_REPEAT_COUNT, masks * BACKWARD_REPEAT_COUNT
    video_path = write_video(context.directory / "long-gop.mp4", frames)
    forward_seconds, _ = track_objects(context, video_path, [masks])
    backward_seconds, _ = track_objects(context, video_path, [masks], start_frame=len(frames) - 1)
    ratio = backward_seconds / forward_seconds
    print(f"Backward costs {ratio:.2f}x forward: {backward_seconds:.1f} s for {len(frames)} frames")


def measure_memory(context: BenchmarkContext) -> None:
    """Print the resident memory after each tenth of one long job."""
    directory, args = context.directory, context.args
    frames, masks = make_looping_clip(args)
    loop_path = write_video(directory / "loop.mp4", frames)
    video_path = repeat_video(loop_path, directory / "long.mp4", args.frames // len(frames))
    first_mask = masks[0]
    del frames, masks
    pending_fractions = [tenth / 10 for tenth in range(1, 11)]

    def print_memory(message: str, fraction: float | None) -> None:
        is_due = pending_fractions and (fraction or 0) >= pending_fractions[0]
        if message.startswith("Tracking") and is_due:
            frame_count = pending_fractions.pop(0) * args.frames
            print(f"{frame_count:.0f} frames: {get_resident_megabytes():.0f} MB", flush=True)

    with Project.open(directory / "long", progress=print_memory) as project:
        track = project.add_track(project.add_video(video_path), 0, "a", mask=first_mask)
        project.propagate(track, quality=args.quality)


MEASURES = {
    "crowd": measure_crowd,
    "scattered": measure_scattered,
    "backward": measure_backward,
    "memory": measure_memory,
}


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("data", type=Path, help="contains davis-short/ and vos/")
    parser.add_argument("--quality", choices=QUALITIES)
    parser.add_argument("--height", type=int, default=1080, help="for backward and memory")
    parser.add_argument("--frames", type=int, default=20_000, help="for memory")
    args = parser.parse_args()
    with TemporaryDirectory() as directory, Project.open(Path(directory) / "project") as project:
        project.load_tracker("sam2", args.quality)
        MEASURES[args.measure](BenchmarkContext(project, Path(directory), args))


if __name__ == "__main__":
    main()
