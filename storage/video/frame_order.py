"""Selects and orders a directory's frames where sorting their names would give a wrong video.

The order of `list_source_files` is part of stored fingerprints, so it cannot change.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import PIL.Image

from .source import make_read_error, translate_os_errors

# Not `cam1.0042` or `1.10`, where the dot separates two integers.
_DECIMAL_NAME = re.compile(r"(\D*|.*[-_ ])([0-9]{1,12})\.([0-9]{1,18})(\D*)")
_MAX_FIXED_DECIMALS = 3


def select_frame_files(files: Sequence[Path]) -> list[Path]:
    """Return the frames among the sorted image `files` of one directory, in temporal order.

    Raises:
        VideoError: Two files have the same stem, and neither is a mask.
    """
    files_by_stem = defaultdict(list)
    for file in files:
        files_by_stem[file.stem].append(file)
    frames = [_select_frame_file(same_stem) for same_stem in files_by_stem.values()]
    if times := parse_decimal_names(list(files_by_stem)):
        return [file for _, file in sorted(zip(times[1], frames, strict=True))]
    return frames


def parse_decimal_names(stems: Sequence[str]) -> tuple[str, list[float]] | None:
    """Return the common prefix and each value if `stems` differ only in a decimal fraction."""
    matches = [match for stem in stems if (match := _DECIMAL_NAME.fullmatch(stem))]
    if len(matches) < max(len(stems), 2) or len({match.group(1, 4) for match in matches}) > 1:
        return None
    fractions = [match[3] for match in matches]
    if len(widths := set(map(len, fractions))) > 1:
        is_decimal = not any(len(digits) > 1 and digits.endswith("0") for digits in fractions)
    else:
        is_decimal = widths.pop() <= _MAX_FIXED_DECIMALS and not matches[0][1][-1:].isalpha()
    values = [float(f"{match[2]}.{match[3]}") for match in matches]
    return (matches[0][1], values) if is_decimal and len(set(values)) == len(values) else None


def _select_frame_file(files: Sequence[Path]) -> Path:
    if len(files) == 1:
        return files[0]
    frames = [file for file in files if not _is_mask(file)]
    if len(frames) != 1:
        raise make_read_error(
            files[0].parent,
            f"the names of its images repeat, as in {files[0].name!r} and {files[1].name!r}. "
            "Keep one file for each frame",
        )
    return frames[0]


def _is_mask(file: Path) -> bool:
    if file.suffix.lower() != ".png":
        return False
    with translate_os_errors(file), PIL.Image.open(file, formats=["PNG"]) as image:
        return image.mode in ("1", "L", "P")
