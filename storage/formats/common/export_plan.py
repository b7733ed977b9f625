"""Applies the export options to a dataset: the tracks and frames of each video.

Every writer starts from an `ExportPlan`. A format in which unlabelled pixels mean background then
calls `select_fully_labelled_frames`. One that lists each object's frames leaves out only the
unknown ones, and calls `summarize_visible_shapes`.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...category_ids import get_export_ids
from ...errors import AnnotatorError
from ...records import Category, IdScheme, Shape, ShapeState, Track, Video, Visibility
from ...video.source import Progress
from ..categories import format_coco_category, list_class_names
from ..types import (
    Dataset,
    ExportOptions,
    ExportSummary,
    LabelledVideo,
    TrackSpan,
    assign_file_names,
    format_count,
    format_tracks,
    join_sentences,
)
from .output_files import JsonEntry

FrameFlags = NDArray[np.bool_]  # shape (frame_count,)

NO_SPLIT = ""
NOTHING_VISIBLE_MESSAGE = "There is nothing to export: no object is visible on any chosen frame."

_FRAMES_PER_QUERY = 256
_SHAPES_PER_PROGRESS_REPORT = 16  # small, because the server yields to requests at each report


class FormatFeature(StrEnum):
    """A kind of label data that some formats cannot store. The value is its name in a summary."""

    MASKS = "masks"
    IDENTITIES = "object ids"
    OVERLAPS = "overlaps (the smaller mask is on top)"
    OCCLUSION = "partial occlusion"
    ATTRIBUTES = "attributes"
    DESCRIPTIONS = "descriptions"
    REVIEW = "the origin, confidence and acceptance of a shape"
    CATEGORY_IDS = "category ids"
    SUPERCATEGORIES = "supercategories"
    COLOURS = "category colours"
    DEFINITIONS = "attribute definitions"


class SkipReason(Enum):
    """Why exporting a frame would omit an object. A frame is counted under the first that holds."""

    LOST = auto()
    UNTRACKED = auto()
    UNACCEPTED = auto()
    OTHER_CATEGORY = auto()
    NO_MASK = auto()


_SKIP_EXPLANATIONS = {
    SkipReason.LOST: "{be} unknown, because a model lost {them}: correct {them}, or accept the "
    "absence, and export again",
    SkipReason.UNTRACKED: "{be} not tracked yet and would count as background: track {them}, or "
    "mark {them} absent, and export again",
    SkipReason.UNACCEPTED: "{be} not accepted and would count as background",
    SkipReason.OTHER_CATEGORY: "{be} of no chosen category and would count as background: to keep "
    "such frames, export with others as background",
    SkipReason.NO_MASK: "{be} labelled with boxes alone and would count as background: turn {them} "
    "into masks, and export again",
}


@dataclass(slots=True)
class ShapeRun:
    """A maximal range of frames on which a track's shapes have the same state and flags."""

    start: int
    stop: int
    state: ShapeState
    is_verified: bool
    is_low_confidence: bool
    is_withheld: bool  # visible or absent but not accepted, in an export with `accepted_only`

    @property
    def frames(self) -> range:
        """The run's frame indices."""
        return range(self.start, self.stop)

    @property
    def is_exported(self) -> bool:
        """Whether the export states anything about the object on these frames."""
        return self.state is not ShapeState.UNKNOWN and not self.is_withheld

    @property
    def is_visible(self) -> bool:
        """Whether the export shows the object on these frames."""
        return self.state is ShapeState.VISIBLE and not self.is_withheld

    @property
    def confirms_absence(self) -> bool:
        """Whether the export states that the object is absent on these frames."""
        return self.state is ShapeState.ABSENT and not self.is_withheld


@dataclass(frozen=True, kw_only=True)
class VideoCoverage:
    """The frames on which each track of one video has shapes, and those selected for export.

    Attributes:
        labelled_video: The video and access to its shapes.
        runs: The runs of each selected track that has any shape, in frame order.
        unselected_runs: The same for other categories. Empty with `others_as_background`.
        untracked_ranges: For the tracks of both, the frames without a shape that are unknown.
        complete_flags: The frames marked complete.
        selected_flags: The frames that `step`, `complete_only` and the split select.
        options: The export's options.
        stem: The video's name in file names.
        record_shape: Called with each exported shape and its run, for the progress and the summary.
        split: The split's name, or `NO_SPLIT`.
    """

    labelled_video: LabelledVideo
    runs: Mapping[Track, Sequence[ShapeRun]]
    unselected_runs: Mapping[Track, Sequence[ShapeRun]]
    untracked_ranges: Mapping[Track, Sequence[range]]
    complete_flags: FrameFlags
    selected_flags: FrameFlags
    options: ExportOptions
    stem: str
    record_shape: Callable[[Shape, ShapeRun], None]
    split: str = NO_SPLIT

    @property
    def video(self) -> Video:
        """The video's record."""
        return self.labelled_video.video

    @cached_property
    def selected_ranges(self) -> list[range]:
        """The selected frames, as maximal ranges whose step is the export's."""
        return flags_to_ranges(self.selected_flags, self.options.step)

    def iter_shapes(self, flags: FrameFlags, *, with_absences: bool = False) -> Iterator[Shape]:
        """Yield the visible shapes to export on the flagged frames, by frame and then track."""
        tracks_by_window: defaultdict[int, dict[Track, None]] = defaultdict(dict)
        for track, runs in self.runs.items():
            for run in runs:
                if run.is_exported if with_absences else run.is_visible:
                    first, last = (
                        run.start // _FRAMES_PER_QUERY,
                        (run.stop - 1) // _FRAMES_PER_QUERY,
                    )
                    for window_index in range(first, last + 1):
                        tracks_by_window[window_index][track] = None
        for window_index, tracks in sorted(tracks_by_window.items()):
            start = window_index * _FRAMES_PER_QUERY
            window = range(start, min(start + _FRAMES_PER_QUERY, len(flags)))
            if flags[window.start : window.stop].any():
                yield from self._iter_exported_shapes(
                    list(tracks), window, flags, with_absences=with_absences
                )

    def iter_track_shapes(self, track: Track, flags: FrameFlags, frames: range) -> Iterator[Shape]:
        """Yield one track's shapes to export on the flagged frames within `frames`."""
        return self._iter_exported_shapes([track], range(frames.start, frames.stop), flags)

    def iter_track_runs(self, track: Track) -> Iterator[tuple[Shape, range]]:
        """Yield one track's shapes to export, each with the selected frames on which it repeats."""
        for shape, frames in self.labelled_video.iter_track_runs(track):
            for run in _iter_overlapping(self.runs[track], frames):
                start, stop = max(run.start, frames.start), min(run.stop, frames.stop)
                for selected in _iter_overlapping(self.selected_ranges, range(start, stop)):
                    overlap = selected[bisect_left(selected, start) : bisect_left(selected, stop)]
                    if overlap and run.is_exported:
                        self.record_shape(shape, run)
                        yield replace(shape, frame=overlap.start), overlap

    def get_track_span(self, track: Track) -> range:
        """Return the range from the track's first shape to its last."""
        return range(self.runs[track][0].start, self.runs[track][-1].stop)

    def count_selected_frames(self, frames: range) -> int:
        """Count the selected frames from `frames.start` to `frames.stop`."""
        return int(np.count_nonzero(self.selected_flags[frames.start : frames.stop]))

    def list_visible_tracks(self, flags: FrameFlags | None = None) -> list[Track]:
        """Return the tracks that are visible on a flagged frame, by default on a selected one."""
        flags = self.selected_flags if flags is None else flags
        return [
            track
            for track, runs in self.runs.items()
            if any(run.is_visible and flags[run.start : run.stop].any() for run in runs)
        ]

    def list_lost_ranges(self, track: Track) -> list[range]:
        """Return the ranges in which a model lost the object and nobody has accepted that."""
        runs = self.runs.get(track) or self.unselected_runs[track]
        return [run.frames for run in runs if run.state is ShapeState.UNKNOWN]

    def list_unknown_ranges(self, track: Track) -> list[range]:
        """Return the ranges in which the object is neither visible nor absent."""
        return [*self.list_lost_ranges(track), *self.untracked_ranges[track]]

    def make_visible_flags(self) -> FrameFlags:
        """Flag the selected frames on which the export shows an object."""
        runs = (run for runs in self.runs.values() for run in runs if run.is_visible)
        return self.make_flags(run.frames for run in runs) & self.selected_flags

    def make_flags(self, ranges: Iterable[range]) -> FrameFlags:
        """Flag the frames of this video that lie in any of `ranges`."""
        return ranges_to_flags(ranges, self.video.frame_count)

    def _iter_exported_shapes(
        self,
        tracks: Sequence[Track],
        frames: range,
        flags: FrameFlags,
        *,
        with_absences: bool = True,
    ) -> Iterator[Shape]:
        video = self.labelled_video
        iter_shapes = video.iter_shapes if with_absences else video.iter_visible_shapes
        runs_by_id, get_start = (
            {track.id: self.runs[track] for track in tracks},
            attrgetter("start"),
        )
        for shape in iter_shapes(tracks, frames):
            runs = runs_by_id[shape.track_id]
            run = runs[bisect_right(runs, shape.frame, key=get_start) - 1]
            if flags[shape.frame] and run.start <= shape.frame < run.stop and run.is_exported:
                self.record_shape(shape, run)
                yield shape


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportPlan:
    """Everything that a writer needs."""

    categories: Sequence[Category]  # the selected ones
    project_categories: Sequence[Category]
    coverages: Sequence[VideoCoverage]
    video_names: Collection[str]  # of all chosen videos, including those without labels
    monitor: ExportMonitor
    options: ExportOptions
    progress: Progress
    output_directory: Path  # an empty staging directory

    def get_category_ids(self, scheme: IdScheme) -> dict[str, int]:
        """Return the selected categories' ids, by name."""
        return get_export_ids(self.categories, scheme)

    def get_category_entries(self, scheme: IdScheme) -> list[JsonEntry]:
        """Return the `categories` list of a COCO-style file, in order of id."""
        ids = self.get_category_ids(scheme)
        categories = sorted(self.categories, key=lambda category: ids[category.name])
        return [format_coco_category(category, ids[category.name]) for category in categories]

    def get_class_names(self, scheme: IdScheme) -> dict[int, str]:
        """Return the class list by id. With stored ids, it includes unselected categories."""
        has_stored_ids = all(scheme in category.dataset_ids for category in self.categories)
        return list_class_names(
            self.project_categories if has_stored_ids else self.categories, scheme
        )


@dataclass(frozen=True, slots=True)
class FrameSelection:
    """The frames on which every object is labelled, and counts of the others."""

    by_video: Sequence[tuple[VideoCoverage, FrameFlags]]  # omits videos without such frames
    unlabelled_count: int  # frames on which no track has a shape
    skipped_counts: Counter[SkipReason]  # frames that have shapes, but would omit an object
    skipped_counts_by_track: dict[SkipReason, Counter[tuple[Track, Video]]]

    @property
    def frame_count(self) -> int:
        """The number of selected frames in all videos."""
        return sum(int(flags.sum()) for _, flags in self.by_video)

    def build_summary(self, output_description: str, shape_count: int) -> ExportSummary:
        """Build a summary whose text is `output_description`, then why frames were skipped."""
        unknown_counts: Counter[tuple[Track, Video]] = Counter()
        for reason in (SkipReason.LOST, SkipReason.UNTRACKED):
            unknown_counts.update(self.skipped_counts_by_track.get(reason))
        return ExportSummary(
            text=join_sentences(output_description, self.describe_skipped_frames()),
            frames=self.frame_count,
            shapes=shape_count,
            videos=tuple(dict.fromkeys(coverage.video for coverage, _ in self.by_video)),
            unfinished=tuple(track for (track, _), _ in unknown_counts.most_common()),
            lacks_frames=bool(self.skipped_counts),
        )

    def describe_skipped_frames(self) -> str:
        """Return a sentence with the count and the cause of skipped frames, or "" if none."""
        clauses = []
        if self.unlabelled_count:
            clauses.append(f"{format_count(self.unlabelled_count, 'frame')} without labels")
        for reason, frame_count in self.skipped_counts.items():
            tracks = [key for key, _ in self.skipped_counts_by_track[reason].most_common()]
            verb, pronoun = ("is", "it") if len(tracks) == 1 else ("are", "them")
            explanation = _SKIP_EXPLANATIONS[reason].format(be=verb, them=pronoun)
            noun = "frame" if reason is SkipReason.LOST else "labelled frame"
            clauses.append(
                f"{format_count(frame_count, noun)} where {format_tracks(tracks)} {explanation}"
            )
        return f"Left out {', and '.join(clauses)}." if clauses else ""


class ExportMonitor:
    """Reports progress and collects what the summary says of the shapes, as they are written.

    Attributes:
        expected_shape_count: An upper bound on the number of visible shapes.
        used_features: The kinds of label data that the shapes and their tracks have.
        unreviewed_count: The visible shapes that no person has made or accepted.
        low_confidence_count: Those among them that have low confidence.
    """

    def __init__(self, progress: Progress) -> None:
        """Start with no shapes."""
        self.expected_shape_count = self.unreviewed_count = self.low_confidence_count = 0
        self.used_features = {FormatFeature.REVIEW, FormatFeature.IDENTITIES}
        self._written_shape_count = self._visible_count = 0
        self._progress = progress

    def add_coverage(self, coverage: VideoCoverage) -> None:
        """Register a video whose shapes will be written."""
        self.expected_shape_count += sum(
            coverage.count_selected_frames(run.frames)
            for runs in coverage.runs.values()
            for run in runs
            if run.is_visible
        )
        usage = {
            FormatFeature.MASKS: any(track.has_masks for track in coverage.runs),
            FormatFeature.OVERLAPS: len(coverage.runs) > 1,
            FormatFeature.ATTRIBUTES: any(track.attributes for track in coverage.runs),
            FormatFeature.DESCRIPTIONS: any(track.description for track in coverage.runs),
        }
        self.used_features.update(feature for feature, is_used in usage.items() if is_used)

    def add_categories(self, categories: Sequence[Category]) -> None:
        """Collect the features that `categories` use."""
        for category in categories:
            usage = {
                FormatFeature.CATEGORY_IDS: bool(category.dataset_ids),
                FormatFeature.SUPERCATEGORIES: bool(category.supercategory),
                FormatFeature.COLOURS: not category.has_default_colour,
                FormatFeature.DEFINITIONS: bool(category.attributes),
            }
            self.used_features.update(feature for feature, is_used in usage.items() if is_used)

    def count_shape(self, shape: Shape, run: ShapeRun) -> None:
        """Count a written shape, without reporting progress."""
        if run.is_visible:
            self._visible_count += 1
            self.unreviewed_count += not run.is_verified
            self.low_confidence_count += run.is_low_confidence
        if shape.attributes:
            self.used_features.add(FormatFeature.ATTRIBUTES)
        if shape.visibility is Visibility.PARTLY_OCCLUDED:
            self.used_features.add(FormatFeature.OCCLUSION)

    def record_shape(self, shape: Shape, run: ShapeRun) -> None:
        """Count a written shape, and report progress."""
        if self._written_shape_count % _SHAPES_PER_PROGRESS_REPORT == 0:
            fraction = self._visible_count / max(self.expected_shape_count, 1)
            self._progress("Writing labels", fraction)
        self._written_shape_count += 1
        self.count_shape(shape, run)


# Planning


def build_export_plan(
    dataset: Dataset, options: ExportOptions, progress: Progress, output_directory: Path
) -> ExportPlan:
    """Select categories, tracks and frames. Raise AnnotatorError if nothing is left to export."""
    categories = _select_categories(dataset.categories, options)
    category_names = {category.name for category in categories}
    video_names = dict.fromkeys(labelled_video.video.name for labelled_video in dataset.videos)
    stems = assign_file_names(video_names)
    coverages, monitor = [], ExportMonitor(progress)
    for index, labelled_video in enumerate(dataset.videos):
        progress("Reading labels", index / len(dataset.videos))
        video = labelled_video.video
        runs_by_id = group_runs_by_track(
            labelled_video.iter_spans(), accepted_only=options.accepted_only
        )
        tracks = [track for track in labelled_video.tracks if track.id in runs_by_id]
        runs = {track: runs_by_id[track.id] for track in tracks if track.category in category_names}
        unselected_runs = {track: runs_by_id[track.id] for track in tracks if track not in runs}
        if not runs and not labelled_video.complete_ranges:
            continue
        complete_flags = ranges_to_flags(labelled_video.complete_ranges, video.frame_count)
        if options.others_as_background:
            unselected_runs = {}
        untracked_ranges = {
            track: list(_iter_untracked_ranges(labelled_video, track, track_runs, complete_flags))
            for track, track_runs in (runs | unselected_runs).items()
        }
        step_flags = np.arange(video.frame_count) % options.step == 0
        coverage = VideoCoverage(
            labelled_video=labelled_video,
            runs=runs,
            unselected_runs=unselected_runs,
            untracked_ranges=untracked_ranges,
            complete_flags=complete_flags,
            selected_flags=step_flags & complete_flags if options.complete_only else step_flags,
            options=options,
            stem=stems[video.name],
            record_shape=monitor.record_shape,
        )
        coverages.append(coverage)
        monitor.add_coverage(coverage)
    if not any(coverage.runs for coverage in coverages):
        raise AnnotatorError("There is nothing to export: no object has been labelled yet.")
    if options.complete_only and not any(coverage.complete_flags.any() for coverage in coverages):
        raise AnnotatorError("There is nothing to export: no frames are marked complete.")
    monitor.add_categories(categories)
    return ExportPlan(
        categories=categories,
        project_categories=dataset.categories,
        coverages=coverages,
        video_names=video_names,
        monitor=monitor,
        options=options,
        progress=progress,
        output_directory=output_directory,
    )


def group_runs_by_track(
    spans: Iterable[TrackSpan], *, accepted_only: bool
) -> dict[int, list[ShapeRun]]:
    """Merge adjacent `spans` with equal flags into runs, by track id."""
    runs_by_id: defaultdict[int, list[ShapeRun]] = defaultdict(list)
    for track_id, start, stop, state, is_verified, is_low_confidence in spans:
        is_withheld = accepted_only and not is_verified and state is not ShapeState.UNKNOWN
        runs = runs_by_id[track_id]
        run = ShapeRun(start, stop, state, is_verified, is_low_confidence, is_withheld)
        if runs and runs[-1] == replace(run, start=runs[-1].start, stop=start):
            runs[-1].stop = stop
        else:
            runs.append(run)
    return runs_by_id


def _iter_untracked_ranges(
    labelled_video: LabelledVideo,
    track: Track,
    runs: Sequence[ShapeRun],
    complete_flags: FrameFlags,
) -> Iterator[range]:
    """Yield the ranges without a shape in which the object may be visible.

    An object that is out of view stays so, forward and backward, unless the gap's other end has
    another state. An occlusion ends with its last shape, except on frames marked complete. A
    track of imported predictions has only the gaps between its first shape and its last.
    """
    for before, after in pairwise([None, *runs, None]):
        gap = range(before.stop if before else 0, after.start if after else len(complete_flags))
        if not gap or (track.id in labelled_video.predicted_track_ids and not (before and after)):
            continue
        if not all(run.confirms_absence for run in (before, after) if run):
            yield gap
            continue
        edge_frames = [frame for run, frame in ((before, gap.start - 1), (after, gap.stop)) if run]
        if any(
            shape.visibility is Visibility.FULLY_OCCLUDED
            for frame in edge_frames
            for shape in labelled_video.iter_shapes([track], range(frame, frame + 1))
        ):
            for indices in flags_to_ranges(~complete_flags[gap.start : gap.stop]):
                yield gap[indices.start : indices.stop]


def _select_categories(
    categories: Sequence[Category], options: ExportOptions
) -> Sequence[Category]:
    if options.categories is None:
        return categories
    known_names = {category.name.casefold() for category in categories}
    for name in options.categories:
        if name.casefold() not in known_names:
            raise AnnotatorError(f"No object has the category {name!r}.")
    selected_names = {name.casefold() for name in options.categories}
    return [category for category in categories if category.name.casefold() in selected_names]


# Frame selection


def select_fully_labelled_frames(plan: ExportPlan, *, needs_masks: bool = False) -> FrameSelection:
    """Select the frames on which no object would be exported as background.

    With `needs_masks`, a visible track that has only boxes also excludes a frame.

    Raises:
        AnnotatorError: No frame qualifies.
    """
    by_video, unlabelled_count = [], 0
    skipped_counts: Counter[SkipReason] = Counter()
    counts_by_track: defaultdict[SkipReason, Counter[tuple[Track, Video]]] = defaultdict(Counter)
    for coverage in plan.coverages:
        all_runs = (run for runs in coverage.runs.values() for run in runs)
        has_shape = coverage.make_flags(run.frames for run in all_runs)
        flags = (has_shape | coverage.complete_flags) & coverage.selected_flags
        unlabelled_count += int((coverage.selected_flags & ~flags).sum())
        for reason in SkipReason:
            prefix_sums = np.concatenate(([0], flags.cumsum())).tolist()
            skipped_ranges = list(_iter_skipped_ranges(coverage, reason, needs_masks=needs_masks))
            for track, frames in skipped_ranges:
                if frame_count := prefix_sums[frames.stop] - prefix_sums[frames.start]:
                    counts_by_track[reason][track, coverage.video] += frame_count
            skipped_flags = coverage.make_flags(frames for _, frames in skipped_ranges) & flags
            if skipped_flags.any():
                skipped_counts[reason] += int(skipped_flags.sum())
                flags &= ~skipped_flags
        if flags.any():
            by_video.append((coverage, flags))
    selection = FrameSelection(by_video, unlabelled_count, skipped_counts, counts_by_track)
    if not by_video:
        explanation = selection.describe_skipped_frames()
        raise AnnotatorError(join_sentences("There is nothing to export.", explanation))
    return selection


def select_fully_masked_frames(plan: ExportPlan) -> FrameSelection:
    """Select the fully labelled frames on which every visible object has a mask."""
    return select_fully_labelled_frames(plan, needs_masks=True)


def ranges_to_flags(ranges: Iterable[range], frame_count: int) -> FrameFlags:
    """Flag the frames from the start to the stop of each of `ranges`, ignoring their steps."""
    deltas = np.zeros(frame_count + 1, np.int32)
    for frames in ranges:
        deltas[frames.start] += 1
        deltas[frames.stop] -= 1
    return deltas.cumsum()[:-1] > 0


def flags_to_ranges(flags: FrameFlags, step: int = 1) -> list[range]:
    """Return the maximal ranges of flagged frames among frames 0, `step`, 2 * `step`, ..."""
    edges = np.flatnonzero(np.diff(flags[::step], prepend=False, append=False)).reshape(-1, 2)
    return [range(start * step, (stop - 1) * step + 1, step) for start, stop in edges.tolist()]


def _iter_overlapping[Item: (ShapeRun, range)](
    items: Sequence[Item], frames: range
) -> Iterator[Item]:
    """Yield those of the ascending, disjoint `items` whose bounds overlap `frames`."""
    first = bisect_right(items, frames.start, key=attrgetter("stop"))
    return iter(items[first : bisect_left(items, frames.stop, key=attrgetter("start"))])


def _iter_skipped_ranges(
    coverage: VideoCoverage, reason: SkipReason, *, needs_masks: bool
) -> Iterator[tuple[Track, range]]:
    is_other_category = reason is SkipReason.OTHER_CATEGORY
    for track, runs in (coverage.unselected_runs if is_other_category else coverage.runs).items():
        visible_ranges = (run.frames for run in runs if run.state is ShapeState.VISIBLE)
        ranges: Iterable[range]
        if reason is SkipReason.LOST:
            ranges = coverage.list_lost_ranges(track)
        elif reason is SkipReason.UNTRACKED:
            ranges = coverage.untracked_ranges[track]
        elif reason is SkipReason.UNACCEPTED:
            ranges = [run.frames for run in runs if run.is_withheld]
        elif is_other_category:
            ranges = [*visible_ranges, *coverage.list_unknown_ranges(track)]
        elif needs_masks and not track.has_masks:
            ranges = visible_ranges
        else:
            ranges = []
        yield from ((track, frames) for frames in ranges)


# Summaries


def summarize_visible_shapes(
    plan: ExportPlan, unit: str
) -> tuple[ExportSummary, list[VideoCoverage]]:
    """Return the summary, which counts each video as one `unit`, and the videos to write.

    Raises:
        AnnotatorError: No track is visible on a selected frame.
    """
    coverages = []
    track_count = shape_count = frame_count = 0
    for coverage in plan.coverages:
        if tracks := coverage.list_visible_tracks():
            runs = (run for track in tracks for run in coverage.runs[track])
            visible_ranges = [run.frames for run in runs if run.is_visible]
            coverages.append(coverage)
            track_count += len(tracks)
            shape_count += sum(map(coverage.count_selected_frames, visible_ranges))
            frame_count += int(coverage.make_visible_flags().sum())
    if not coverages:
        raise AnnotatorError(NOTHING_VISIBLE_MESSAGE)
    output_description = (
        f"Wrote {format_count(shape_count, 'shape')} of {format_count(track_count, 'object')} in "
        f"{format_count(len(coverages), unit)}."
    )
    unknown_text, unfinished = "", list_unfinished_tracks(plan.coverages)
    if unfinished:
        unknown_text = (
            f"On {format_count(count_unknown_frames(plan), 'frame')}, an object is unknown (lost "
            f"by a model or not tracked yet) and is left out: {format_tracks(unfinished)}."
        )
    withheld_text = describe_withheld_shapes(plan.coverages)
    summary = ExportSummary(
        text=join_sentences(output_description, withheld_text, unknown_text),
        frames=frame_count,
        shapes=shape_count,
        videos=tuple(coverage.video for coverage in coverages),
        unfinished=tuple(track for track, _ in unfinished),
    )
    return summary, coverages


def list_unfinished_tracks(coverages: Sequence[VideoCoverage]) -> list[tuple[Track, Video]]:
    """Return the tracks that are unknown on a selected frame, with their videos."""
    return [
        (track, coverage.video)
        for coverage in coverages
        for track in coverage.runs
        if any(map(coverage.count_selected_frames, coverage.list_unknown_ranges(track)))
    ]


def count_unknown_frames(plan: ExportPlan) -> int:
    """Count the selected frames on which a selected track is unknown."""
    frame_count = 0
    for coverage in plan.coverages:
        ranges = (each for track in coverage.runs for each in coverage.list_unknown_ranges(track))
        frame_count += int((coverage.make_flags(ranges) & coverage.selected_flags).sum())
    return frame_count


def describe_withheld_shapes(coverages: Sequence[VideoCoverage]) -> str:
    """Return a sentence with the number of shapes that `accepted_only` omits, or "" if none."""
    shape_count = sum(
        coverage.count_selected_frames(run.frames)
        for coverage in coverages
        for runs in coverage.runs.values()
        for run in runs
        if run.is_withheld
    )
    if not shape_count:
        return ""
    return f"Left out {format_count(shape_count, 'shape')} that nobody has accepted."
