"""Success AUC of `annotator track`, against a baseline box that stays at its first position.

python -m benchmarks.still_box DATA TRACKER
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from annotator import Project
from annotator.cli import app
from annotator.evaluation.metrics import BoxScore
from annotator.storage.formats import read_box_clips
from annotator.storage.formats.types import BoxClip


def score_clip(clip: BoxClip, tracker: str) -> tuple[float, float]:
    """Return the success AUC of `tracker` and of the static baseline on `clip`."""
    first_frame, first_box = next((frame, box) for frame, box in enumerate(clip.boxes) if box)
    with TemporaryDirectory() as project_directory:
        arguments = [
            *("track", str(clip.video_path), "--category", "object", "--frame", str(first_frame)),
            *("--box", ",".join(map(str, first_box)), "--boxes", "--tracker", tracker),
            *("--project", project_directory),
        ]
        app(arguments, standalone_mode=False)
        with Project.open(project_directory) as project:
            (track,) = project.tracks(*project.videos())
            shapes = project.shapes(track)
            tracked_boxes = [shapes[frame].box for frame in range(clip.frame_count)]
    return (
        BoxScore.from_boxes(tracked_boxes, clip.boxes).success_auc,
        BoxScore.from_boxes([first_box] * clip.frame_count, clip.boxes).success_auc,
    )


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tracker")
    args = parser.parse_args()
    scores = {clip.name: score_clip(clip, args.tracker) for clip in read_box_clips(args.data)}
    mean_scores = np.mean(list(scores.values()), axis=0)
    for name, (tracker_auc, baseline_auc) in [*scores.items(), ("Mean", mean_scores)]:
        print(f"{name}: {tracker_auc:.1f}, still box {baseline_auc:.1f}")


if __name__ == "__main__":
    main()
