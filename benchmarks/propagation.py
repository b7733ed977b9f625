"""Speed and J of each quality, through `Project.propagate`, against stock SAM 2.1 tiny.

python -m benchmarks.propagation DATA/davis-short
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from annotator.evaluation import TrackerSettings, evaluate_vos
from annotator.evaluation.vos import find_scored_frames, score_masks
from annotator.models.types import QUALITIES
from annotator.models.weights import hub
from annotator.storage.formats import read_mask_clips
from annotator.storage.formats.types import MaskClip
from benchmarks import stock
from tests.support.clips import read_first_masks, read_frames


def score_stock_on_clip(clip: MaskClip) -> float:
    """Return the stock tracker's mean J over the objects of `clip`."""
    first_masks = read_first_masks(clip)
    outputs = stock.propagate_masks(
        stock.load_model(), read_frames(clip), list(first_masks.values())
    )
    masks_by_frame = [dict(zip(first_masks, masks, strict=True)) for masks in outputs]
    scores = score_masks(
        clip, find_scored_frames(clip), lambda object_id, frame: masks_by_frame[frame][object_id]
    )
    return float(np.mean([score.j for score in scores.values()]))


def score_stock(clips: Sequence[MaskClip], cache_path: Path) -> float:
    """Return the stock tracker's mean J over `clips`, caching each clip's J in `cache_path`."""
    cached_scores = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    keys = [str(clip.video_path.resolve()) for clip in clips]
    for key, clip in zip(keys, clips, strict=True):
        if key not in cached_scores:
            print(f"Scoring stock on {clip.name}", flush=True)
            cached_scores[key] = score_stock_on_clip(clip)
            cache_path.write_text(json.dumps(cached_scores, indent=1))
    return float(np.mean([cached_scores[key] for key in keys]))


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="clips whose objects are all on the first frame")
    parser.add_argument("--quality", nargs="+", choices=QUALITIES, default=QUALITIES)
    parser.add_argument("--clips", nargs="+", default=())
    parser.add_argument(
        "--stock-scores",
        type=Path,
        default=hub.get_weights_directory() / "stock-scores.json",
        help="caches the stock tracker's J, which takes minutes per clip on a CPU",
    )
    args = parser.parse_args()
    stock_j = score_stock(read_mask_clips(args.data, args.clips), args.stock_scores)
    stock_fps = stock.measure_single_object_fps()
    print("| Tracker | Frames a second | Against stock | J |\n|---|---|---|---|")
    print(f"| stock | {stock_fps:.3f} | 1x | {stock_j:.1f} |")
    for quality in args.quality:
        report = evaluate_vos(args.data, TrackerSettings(quality=quality), clips=args.clips)
        fps, j = report.timing.fps, report.mean_of_clips.j
        print(f"| {quality} | {fps:.1f} | {fps / stock_fps:.0f}x | {j:.1f} |", flush=True)


if __name__ == "__main__":
    main()
