"""Finds the frame number in each file name of a dataset, by comparing the names with each other.

Tools add hashes, counters and suffixes around the number. None of them is recognised by its tool:
a hash is a random-looking field that no other name has, and the frame number is one that counts.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...video.frame_order import parse_decimal_names

_SEPARATORS = "-_ ."
_NUMBER = re.compile(r"([0-9]+)")
_FIELD = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[^\W_]+)", re.IGNORECASE)
_HASH = re.compile(
    r"[0-9a-f-]{20,}|(?![a-f]*[0-9]+$)[0-9a-f]{8,}|(?=(?:[0-9]*[a-z]+[0-9]){3})\w{20,}",
    re.IGNORECASE,
)
_COUNTER = re.compile(r"[a-f]*[0-9]+", re.IGNORECASE)
_MAX_NUMBER_DIGITS = 18
_MAX_COPY_NUMBERS = 4  # distinct values of a field that numbers cameras or copies, not frames
_MIN_TIMESTAMP_DIGITS = 6
_MIN_NAMES_FOR_CORRELATION = 3

type _Column = Sequence[str]  # one numeric field of each name


class ImageName(NamedTuple):
    """A file stem, split around its frame number. Frames of one video differ only in `number`."""

    prefix: str
    number: int | None
    suffix: str = ""
    is_rank: bool = False  # `number` gives only the order, as for names that are times


def parse_image_names(stems: Collection[str]) -> dict[str, ImageName]:
    """Parse file stems such as `cam1_0042`, `3fa9c21e-frame_7` or `00012_left`."""
    parts_by_template: defaultdict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for stem, text in _remove_hashes(set(stems)):
        parts = _NUMBER.split(text)
        parts_by_template[tuple(parts[::2])][stem] = parts
    names: dict[str, ImageName] = {}
    for parts_by_stem in parts_by_template.values():
        names.update(zip(parts_by_stem, _parse_template(list(parts_by_stem.values())), strict=True))
    return names


def _remove_hashes(stems: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each stem, and the same without the hashes that only it has."""
    parts_by_stem = {stem: _FIELD.split(stem) for stem in stems}
    field_counts = Counter(field for parts in parts_by_stem.values() for field in set(parts[1::2]))
    # Some hashes look like counters by chance. They are recognised by their position and length.
    balances: Counter[tuple[int, int, int]] = Counter()
    for parts in parts_by_stem.values():
        for index in range(1, len(parts), 2):
            if _HASH.fullmatch(field := parts[index]):
                balances[len(parts), index, len(field)] += 1
            elif _COUNTER.fullmatch(field):
                balances[len(parts), index, len(field)] -= 1

    def is_hash(parts: Sequence[str], index: int) -> bool:
        field = parts[index]
        is_like_hashes = _COUNTER.fullmatch(field) and balances[len(parts), index, len(field)] >= 0
        return field_counts[field] == 1 and bool(_HASH.fullmatch(field) or is_like_hashes)

    for stem, parts in parts_by_stem.items():
        kept = (
            part for index, part in enumerate(parts) if not (index % 2 and is_hash(parts, index))
        )
        yield stem, "".join(kept)


def _parse_template(rows: Sequence[list[str]]) -> Iterator[ImageName]:
    """Parse names that differ only in numbers. Each row alternates between text and numbers."""
    if times := parse_decimal_names(["".join(row) for row in rows]):
        prefix, seconds = times
        ranks = {value: rank for rank, value in enumerate(sorted(seconds))}
        yield from (
            ImageName(prefix.strip(_SEPARATORS), ranks[value], is_rank=True) for value in seconds
        )
        return
    columns = {
        index: column
        for index, column in enumerate(zip(*rows, strict=True))
        if index % 2 and _get_width(column) <= _MAX_NUMBER_DIGITS
    }
    if not columns:
        yield from (ImageName("".join(row).strip(_SEPARATORS), None) for row in rows)
        return
    frame_position = _select_frame_position(columns)
    # A field with another value in every name, such as a time, does not identify a video.
    ignored_positions = {
        index
        for index, column in columns.items()
        if len(set(column)) == len(rows) >= _MIN_NAMES_FOR_CORRELATION
        and (index > frame_position or _get_width(column) >= _MIN_TIMESTAMP_DIGITS)
    }
    for row in rows:
        parts = ["" if index in ignored_positions else part for index, part in enumerate(row)]
        prefix, suffix = "".join(parts[:frame_position]), "".join(parts[frame_position + 1 :])
        yield ImageName(prefix.rstrip("([").strip(_SEPARATORS), int(row[frame_position]), suffix)


def _select_frame_position(columns: Mapping[int, _Column]) -> int:
    """Return the last column that varies, unless zero padding shows that another counts frames."""
    value_counts = {index: len(set(column)) for index, column in columns.items()}
    padded = [index for index, column in columns.items() if any(map(_is_padded, column))]
    varying = [index for index in columns if value_counts[index] > 1]
    if not varying:
        return (padded or list(columns))[-1]
    last, name_count = varying[-1], len(columns[varying[-1]])
    if not padded or last in padded:
        return last
    other = padded[-1]
    if other > last:  # as in cam1_0005 and cam2_0005
        return other if _get_width(columns[other]) > _get_width(columns[last]) else last
    is_detail = value_counts[last] <= _MAX_COPY_NUMBERS or value_counts[other] == name_count
    return other if is_detail and value_counts[other] >= value_counts[last] else last


def _is_padded(number: str) -> bool:
    return len(number) > 2 and number.startswith("0")


def _get_width(column: _Column) -> int:
    return max(map(len, column))
