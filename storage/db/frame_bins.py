"""Hierarchical binning, with which a B-tree index finds the frame ranges that overlap a range.

Level `k` divides a video into blocks of `2**k` frames. A range's bin is the smallest block that
contains it. All the ranges in a bin above level 0 contain the block's middle frame, so a bin holds
no more ranges than that frame does. Bin numbers are a stored format.
"""

from ..limits import MAX_FRAMES

_LEVEL_BITS = 5


def get_frame_bin(frames: range) -> int:
    """Return the bin of the non-empty ascending range `frames`."""
    level = (frames.start ^ frames[-1]).bit_length()
    return (frames.start >> level) << _LEVEL_BITS | level


def list_overlapping_bins(frames: range) -> list[int]:
    """Return each bin that can hold a range overlapping the non-empty ascending range `frames`."""
    return [
        block << _LEVEL_BITS | level
        for level in range(MAX_FRAMES.bit_length() + 1)
        for block in range(frames.start >> level, (frames[-1] >> level) + 1)
    ]
