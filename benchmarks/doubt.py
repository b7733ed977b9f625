"""How well a low `shape.confidence` predicts the frames on which the tracker is wrong.

python -m benchmarks.doubt DATA/sot
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annotator.evaluation.harness import EvaluationHarness, TrackerSettings, evaluate_clips
from annotator.evaluation.interactive import (
    compute_track_ious,
    read_ground_truths,
    run_first_pass,
)
from annotator.models.types import QUALITIES
from annotator.storage.formats import read_clips
from annotator.tracking.timeline import LOW_CONFIDENCE_THRESHOLD

MIN_CORRECT_IOU = 0.5


def measure_clip(harness: EvaluationHarness, clip: Any) -> NDArray[np.float64]:
    """Track the objects of `clip`, and return one (confidence, IoU) row for each scored shape."""
    ground_truths = read_ground_truths(clip)
    tracks = run_first_pass(harness, ground_truths)
    rows = []
    for track, ground_truth in zip(tracks, ground_truths, strict=True):
        shapes, ious = compute_track_ious(harness.project, track, ground_truth)
        rows += [(shape.confidence, iou) for shape, iou in zip(shapes, ious, strict=True)]
    return np.array(rows)


def print_table_row(name: str, rows: NDArray[np.float64]) -> None:
    """Print the counts for `rows` of (confidence, IoU)."""
    confidences, ious = rows.T
    is_wrong, is_low_confidence = ious < MIN_CORRECT_IOU, confidences < LOW_CONFIDENCE_THRESHOLD
    lowest_fifth = np.argsort(confidences, kind="stable")[: len(rows) // 5]
    selections = (is_wrong, is_wrong[lowest_fifth], is_low_confidence, is_wrong & is_low_confidence)
    print("|", " | ".join(map(str, [name, len(rows), *map(np.count_nonzero, selections)])), "|")


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="clips with masks or boxes")
    parser.add_argument("--tracker", default="sam2")
    parser.add_argument("--quality", choices=QUALITIES)
    parser.add_argument("--clips", nargs="+", default=())
    args = parser.parse_args()
    clips: Sequence[Any] = read_clips(args.data, args.clips)
    settings = TrackerSettings(args.tracker, args.quality)
    rows_by_clip = evaluate_clips(clips, measure_clip, settings, None)
    print("| Clip | Shapes | Wrong | Wrong in lowest fifth | Flagged | Wrong and flagged |")
    print("|---|---|---|---|---|---|")
    for name, rows in rows_by_clip.items():
        print_table_row(name, rows)
    print_table_row("All", np.concatenate(list(rows_by_clip.values())))


if __name__ == "__main__":
    main()
