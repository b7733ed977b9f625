"""Datasets over the scripted tracker's clip, whose object is a square at column 20."""

import cv2
import numpy as np

from tests.support.scripted_tracker import FRAME_COUNT, SQUARE_SIZE, make_square_mask, write_clip

SQUARE_ROW = f"20,10,{SQUARE_SIZE},{SQUARE_SIZE}"


def write_mask_dataset(
    root, draw_labels=lambda frame: make_square_mask(20), frame_count=FRAME_COUNT, name="clip"
):
    """Add a clip in DAVIS's layout."""
    (root / "JPEGImages/480p").mkdir(parents=True, exist_ok=True)
    write_clip(root / "JPEGImages/480p" / name, frame_count, shade=len(name))
    mask_directory = root / "Annotations/480p" / name
    mask_directory.mkdir(parents=True)
    for frame in range(frame_count):
        cv2.imwrite(str(mask_directory / f"{frame}.png"), np.uint8(draw_labels(frame)))
    return root


def write_box_dataset(root, row=SQUARE_ROW, frame_count=FRAME_COUNT, absent_frames=()):
    """Add a clip in GOT-10k's layout, with the same `x,y,w,h` on every frame."""
    directory = write_clip(root / "clip", frame_count)
    flags = (f"{frame in absent_frames:d}\n" for frame in range(frame_count))
    (directory / "absence.label").write_text("".join(flags))
    (directory / "groundtruth.txt").write_text(f"{row}\n" * frame_count)
    return root
