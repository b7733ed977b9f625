"""Divides the exported frames between the train, validation and test splits.

No frame is in two splits, and none is dropped. Videos stay whole, unless there are fewer of them
than splits.
"""

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise

import numpy as np

from ...errors import AnnotatorError
from ..types import ExportOptions, format_count, format_list, format_names, join_sentences
from .export_plan import ExportPlan, FrameFlags, VideoCoverage

SPLIT_NAMES = ("train", "val", "test")

_DEFAULT_RATIOS = {"train": 0.8, "val": 0.2}
_SPLIT_HASH_BYTES = 6

type _Ratios = Mapping[str, float]  # by split name, without zeros, in the order of SPLIT_NAMES


@dataclass(frozen=True, slots=True)
class _Part:
    """A whole video or a range of one, with the flags of its exported frames."""

    coverage: VideoCoverage
    frame_flags: FrameFlags

    @property
    def frame_count(self) -> int:
        return int(self.frame_flags.sum())

    def list_categories(self) -> set[str]:
        return {track.category for track in self.coverage.list_visible_tracks(self.frame_flags)}


@dataclass(eq=False, slots=True, kw_only=True)
class _Group:
    """Videos that stay in one split. A video outside the user's groups is a group by itself."""

    name: str
    parts: Sequence[_Part]
    frame_count: int
    categories: set[str]  # of the visible objects
    split: str


def split_plan(
    plan: ExportPlan,
    exported_frames: Sequence[tuple[VideoCoverage, FrameFlags]],
    *,
    can_cut_videos: bool,
) -> tuple[ExportPlan, str]:
    """Assign each video to a split, such that none is empty if that is possible.

    Without `plan.options.split`, about a fifth of the frames is held out for validation.

    Args:
        plan: A plan without splits.
        exported_frames: The frames that the format writes, for each video that has any.
        can_cut_videos: Whether the format can have one video's frames in several splits.

    Returns:
        The plan, which has a coverage for each part of a cut video, and sentences for the summary.
    """
    ratios = get_split_ratios(plan.options)
    groups = _build_groups(plan, exported_frames)
    if plan.options.split is None:
        _hold_out_groups(groups)
    # A split without a visible object can neither train nor score a model.
    candidates = [group for group in groups if group.categories] or groups
    cut_group, cut_splits, moved_names = None, [], []
    if len(candidates) >= len(ratios):
        moved_names = [group.name for group in _fill_empty_splits(candidates, ratios)]
    else:
        cut_group, *others = sorted(candidates, key=lambda group: -group.frame_count)
        splits = list(ratios)
        for group, split in zip([cut_group, *others], splits, strict=False):
            group.split = split
        cut_splits = [splits[0], *splits[len(candidates) :]]
    parts: list[_Part] = []
    for group in groups:
        if group is cut_group and can_cut_videos and len(group.parts) == 1:
            parts += _cut_video(group.parts[0], {split: ratios[split] for split in cut_splits})
        else:
            parts += (
                replace(part, coverage=replace(part.coverage, split=group.split))
                for part in group.parts
            )
    parts_by_video = defaultdict(list)
    for part in parts:
        parts_by_video[part.coverage.video.id].append(part.coverage)
    # A video without exported frames stays in the plan, because the summary explains its omission.
    coverages = [
        part
        for coverage in plan.coverages
        for part in parts_by_video.get(coverage.video.id, [coverage])
    ]
    text = join_sentences(
        _describe_splits(parts, ratios),
        f"Moved {format_names(moved_names)} out of the split that the name's hash gives, so that "
        "none is empty."
        if moved_names and plan.options.split
        else "",
    )
    return replace(plan, coverages=coverages), text


def get_split_ratios(options: ExportOptions) -> _Ratios:
    """Return the fraction of each split that is not to be empty."""
    if options.split is None:
        return _DEFAULT_RATIOS
    total, pairs = sum(options.split), zip(SPLIT_NAMES, options.split, strict=False)
    return {split: ratio / total for split, ratio in pairs if ratio}


def assign_groups(video_names: Collection[str], options: ExportOptions) -> dict[str, str]:
    """Map each video's name to its group's, or to itself if it is in no group."""
    groups: dict[str, str] = {}  # by video name
    for group, patterns in options.groups.items():
        for pattern in patterns:
            if pattern in video_names:
                members = [pattern]
            else:
                members = [name for name in video_names if fnmatchcase(name, pattern)]
            if not members:
                raise AnnotatorError(f"No chosen video matches {pattern!r} of group {group!r}.")
            for name in members:
                if groups.setdefault(name, group) != group:
                    raise AnnotatorError(f"{name} is in groups {groups[name]!r} and {group!r}.")
    return {name: groups.get(name, name) for name in video_names}


def hash_to_split(name: str, ratios: Sequence[float]) -> str:
    """Return the split of a video or group, which does not depend on the other videos."""
    bounds = list(accumulate(ratios))
    return SPLIT_NAMES[bisect_right(bounds, _hash_to_fraction(name) * bounds[-1])]


def _hash_to_fraction(name: str) -> float:
    digest = hashlib.sha256(name.encode()).digest()[:_SPLIT_HASH_BYTES]
    return int.from_bytes(digest) / (1 << 8 * _SPLIT_HASH_BYTES)


def _build_groups(
    plan: ExportPlan, exported_frames: Sequence[tuple[VideoCoverage, FrameFlags]]
) -> list[_Group]:
    group_names, ratios = assign_groups(plan.video_names, plan.options), plan.options.split
    parts_by_group = defaultdict(list)
    for coverage, frame_flags in exported_frames:
        parts_by_group[group_names[coverage.video.name]].append(_Part(coverage, frame_flags))
    return [
        _Group(
            name=name,
            parts=parts,
            frame_count=sum(part.frame_count for part in parts),
            categories={category for part in parts for category in part.list_categories()},
            split=hash_to_split(name, ratios) if ratios else "train",
        )
        for name, parts in parts_by_group.items()
    ]


def _hold_out_groups(groups: Sequence[_Group]) -> None:
    """Move groups from train to val, up to its ratio, keeping every category in train.

    The order is that of `hash_to_split`, so a later export tends to hold out the same videos.
    """
    remaining_count = _DEFAULT_RATIOS["val"] * sum(group.frame_count for group in groups)
    group_counts = Counter(category for group in groups for category in group.categories)
    for group in sorted(groups, key=lambda group: -_hash_to_fraction(group.name)):
        is_replaceable = all(group_counts[category] > 1 for category in group.categories)
        if is_replaceable and group.frame_count <= remaining_count:
            group.split = "val"
            remaining_count -= group.frame_count
            group_counts.subtract(group.categories)


def _fill_empty_splits(groups: Sequence[_Group], ratios: _Ratios) -> list[_Group]:
    """Move one group into each empty split, and return those. `groups` must be enough for all."""
    frame_count = sum(group.frame_count for group in groups)
    moved_groups = []
    for split, ratio in ratios.items():
        split_sizes = Counter(group.split for group in groups)
        if split_sizes[split]:
            continue
        training_groups = (group for group in groups if group.split == "train")
        group_counts = Counter(name for group in training_groups for name in group.categories)
        costs = {
            group: (
                group.split == "train" and 1 in map(group_counts.get, group.categories),
                abs(group.frame_count - ratio * frame_count),
                -_hash_to_fraction(group.name),
            )
            for group in groups
            if split_sizes[group.split] > 1
        }
        moved_groups.append(min(costs, key=costs.__getitem__))
        moved_groups[-1].split = split
    return moved_groups


def _cut_video(part: _Part, ratios: _Ratios) -> Iterator[_Part]:
    """Yield consecutive ranges of a video, one for each split while there are frames for it."""
    coverage, frames = part.coverage, np.flatnonzero(part.frame_flags)
    # Each range gets an anchor: a frame with a visible object or, failing that, a later frame.
    anchors = np.flatnonzero(coverage.make_visible_flags() & part.frame_flags)
    if len(anchors) < len(ratios):
        anchors = frames[frames >= anchors[0]] if len(anchors) else frames
    splits = list(ratios)[: len(anchors)]
    fractions = np.cumsum([ratios[split] for split in splits])
    starts = [0]
    for index, fraction in enumerate(fractions[:-1] / fractions[-1], 1):
        lower_bound = anchors[anchors.searchsorted(starts[-1])] + 1
        target = frames[min(round(fraction * len(frames)), len(frames) - 1)]
        starts.append(int(np.clip(target, lower_bound, anchors[index - len(splits)])))
    bounds = pairwise([*starts, coverage.video.frame_count])
    for split, (start, stop) in zip(splits, bounds, strict=True):
        flags = coverage.make_flags([range(start, stop)])
        yield _Part(
            replace(coverage, split=split, selected_flags=coverage.selected_flags & flags),
            part.frame_flags & flags,
        )


def _describe_splits(parts: Sequence[_Part], ratios: _Ratios) -> str:
    parts_by_split: dict[str, list[_Part]] = {split: [] for split in ratios}
    for part in parts:
        parts_by_split[part.coverage.split].append(part)
    part_counts = Counter(part.coverage.video.id for part in parts)
    clauses = []
    for split, members in parts_by_split.items():
        cut_parts = [part for part in members if part_counts[part.coverage.video.id] > 1]
        contents = list(map(_describe_range, cut_parts))
        if len(members) > len(cut_parts) or not members:
            contents.append(format_count(len(members) - len(cut_parts), "video"))
        clauses.append(f"{' with '.join(contents)} in {split}")
    sentences = [f"Split: {format_list(clauses)}."]
    if empty_splits := [split for split, members in parts_by_split.items() if not members]:
        sentences.append(
            f"Nothing is left for {format_list(empty_splits)}, because splits share no frame: "
            "label more frames or another video."
        )
    if "train" in ratios:
        trained = {name for part in parts_by_split["train"] for name in part.list_categories()}
        if missing := {name for part in parts for name in part.list_categories()} - trained:
            names = format_names([repr(name) for name in sorted(missing)])
            sentences.append(f"No training frame shows {names}.")
    return join_sentences(*sentences)


def _describe_range(part: _Part) -> str:
    first, last = np.flatnonzero(part.frame_flags)[[0, -1]]
    frames = f"frame {first}" if first == last else f"frames {first} to {last}"
    return f"{frames} of {part.coverage.video.name}"
