"""`unreviewed.csv`, which lists the exported shapes that no person has made or accepted.

It is written beside formats that cannot say so, so that an import reads them as predictions.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from .output_files import write_lines
from .parsers import SourceLocation, parse_int

UNREVIEWED_FILE = "unreviewed.csv"
_HEADER = ["fingerprint", "track_id", "first_frame", "last_frame"]


class UnreviewedFrames:
    """The frames of one video on which each exported track is unreviewed."""

    def __init__(self, ranges_by_track_id: Mapping[str, list[range]]) -> None:
        """Index the ranges of each track, and of all tracks together under the id None."""
        all_ranges = [frames for ranges in ranges_by_track_id.values() for frames in ranges]
        self._bounds: dict[str | None, list[int]] = {None: _merge_ranges(all_ranges)}
        for track_id, ranges in ranges_by_track_id.items():
            self._bounds[track_id] = _merge_ranges(ranges)

    def contains_frame(self, track_id: str | None, frame: int) -> bool:
        """Return whether the track is unreviewed on `frame`. With no `track_id`, any track."""
        return bisect_right(self._bounds.get(track_id, ()), frame) % 2 == 1


def write_unreviewed_file(directory: Path, rows: Iterable[tuple[str, int, range]]) -> None:
    """Write the (video fingerprint, track id, frames) `rows`, unless there are none."""
    lines = [f"{video},{track_id},{frames[0]},{frames[-1]}" for video, track_id, frames in rows]
    if lines:
        write_lines(directory / UNREVIEWED_FILE, [",".join(_HEADER), *lines])


def read_unreviewed_file(path: Path) -> dict[str, UnreviewedFrames]:
    """Return the unreviewed frames by video fingerprint."""
    ranges: defaultdict[str, defaultdict[str, list[range]]] = defaultdict(lambda: defaultdict(list))
    with SourceLocation(path), path.open(encoding="utf-8-sig") as file:
        rows = (line.strip().split(",") for line in file)
        for line_number, row in enumerate(rows, 1):
            if row in (_HEADER, [""]):
                continue
            with SourceLocation(path, line_number):
                if len(row) != len(_HEADER):
                    raise ValueError(f"expected {','.join(_HEADER)}")
                first, last = (parse_int(value, "each frame") for value in row[2:])
            ranges[row[0]][row[1]].append(range(first, last + 1))
    return {fingerprint: UnreviewedFrames(by_track) for fingerprint, by_track in ranges.items()}


def _merge_ranges(ranges: Iterable[range]) -> list[int]:
    """Return the alternating starts and stops of the union of `ranges`."""
    bounds: list[int] = []
    for frames in sorted(ranges, key=lambda frames: frames.start):
        if bounds and frames.start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], frames.stop)
        else:
            bounds += frames.start, frames.stop
    return bounds
