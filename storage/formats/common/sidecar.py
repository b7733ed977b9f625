"""`sequences.json`, which records each exported sequence's video and frame range.

It is written beside formats that cannot store the video's name, fingerprint or frame indices, so
that an import can restore them.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...records import Video
from ...video import MAX_FRAMES
from .input_files import InputFiles
from .output_files import JsonEntry, write_lines
from .parsers import (
    JsonObject,
    SourceLocation,
    iter_json_members,
    parse_float,
    parse_int,
    require_type,
)
from .track_builder import SequenceInfo

SIDECAR_NAME = "sequences.json"
_MAX_SEARCH_LEVELS = 4  # from a DAVIS mask up to the dataset's root


@dataclass(frozen=True, slots=True)
class SidecarEntry:
    """One sequence's entry. Its fields are validated when they are read."""

    fields: JsonObject
    location: SourceLocation

    def get_sequence_info(self) -> SequenceInfo:
        """Return the description of the entry's video."""
        return parse_sequence_info(self.get_string("video"), self.fields, self.location)

    def get_string(self, key: str) -> str:
        """Return the required string field `key`."""
        with self.location:
            return require_type(self.fields.get(key), str, key)

    def get_frame_range(self) -> range:
        """Return the video's frame indices that the sequence contains."""
        with self.location:
            first_frame = parse_int(self.fields.get("first_frame"), "first_frame")
            frame_count = parse_int(self.fields.get("frame_count"), "frame_count")
            step = parse_int(self.fields.get("step", 1), "step")
            if step < 1:
                raise ValueError(f"step should be at least 1, but is {step}")
            if not 0 < frame_count <= MAX_FRAMES:
                raise ValueError(
                    f"frame_count should be from 1 to {MAX_FRAMES:,}, but is {frame_count:,}"
                )
        return range(first_frame, first_frame + frame_count * step, step)


Sidecar = Mapping[str, SidecarEntry]  # by sequence name


class SidecarLoader:
    """Finds the sidecar that applies to a label file, and parses each sidecar once."""

    def __init__(self, input_files: InputFiles) -> None:
        """Search only inside the root of `input_files`."""
        self._input_files = input_files
        self._cache: dict[Path, Sidecar] = {}

    def load_nearest(self, file: Path) -> Sidecar:
        """Return the sidecar in the nearest ancestor of `file`, or an empty one."""
        path = self._input_files.find_in_ancestors(file, _MAX_SEARCH_LEVELS, SIDECAR_NAME)
        if path and path not in self._cache:
            self._cache[path] = {
                name: SidecarEntry(fields, location)
                for name, fields, location in iter_json_members(path)
                if isinstance(fields, dict) and "video" in fields
            }
        return self._cache[path] if path else {}


def describe_video(video: Video) -> JsonEntry:
    """Return the fields that identify `video` in an export."""
    return {
        "width": video.width,
        "height": video.height,
        "length": video.frame_count,
        "fps": video.source.fps,
        "fingerprint": video.source.fingerprint,
    }


def describe_sequence(video: Video, frames: range | None = None) -> JsonEntry:
    """Return a sequence's sidecar entry. Pass `frames` if the format renumbers them."""
    entry: JsonEntry = {"video": video.name}
    if frames is not None:
        entry |= {"first_frame": frames.start, "frame_count": len(frames), "step": frames.step}
    return entry | describe_video(video)


def write_sidecar(directory: Path, entries: Mapping[str, JsonEntry]) -> None:
    """Write `entries`, keyed by sequence name, to the sidecar in `directory`."""
    write_lines(directory / SIDECAR_NAME, [json.dumps(entries, indent=1)])


def parse_sequence_info(name: str, fields: JsonObject, location: SourceLocation) -> SequenceInfo:
    """Build a `SequenceInfo` from those fields of `describe_video` that are present."""
    sequence = SequenceInfo(name, location)
    with location:
        if fields.get("width") and fields.get("height"):
            width = parse_int(fields["width"], "width")
            sequence.size = width, parse_int(fields["height"], "height")
        if fields.get("fingerprint"):
            sequence.fingerprint = require_type(fields["fingerprint"], str, "fingerprint")
            sequence.frame_count = parse_int(fields.get("length"), "length")
            sequence.fps = parse_float(fields.get("fps"), "fps")
    return sequence
