"""Single-object tracking sequences: the import and export steps that LaSOT and GOT-10k share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from ..errors import AnnotatorError
from ..limits import MAX_SHAPES
from ..masks import Box
from ..records import Shape, Track, Visibility
from .common.export_plan import (
    NOTHING_VISIBLE_MESSAGE,
    ExportPlan,
    VideoCoverage,
    count_unknown_frames,
    describe_withheld_shapes,
    flags_to_ranges,
)
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles, list_images
from .common.parsers import SourceLocation
from .common.sidecar import SidecarLoader, describe_sequence, write_sidecar
from .common.track_builder import (
    IMPORT_TOO_LARGE_MESSAGE,
    MatchSequences,
    SequenceInfo,
    find_sibling_video,
    map_numbers_to_images,
)
from .types import (
    BoxClip,
    ExportSummary,
    assign_file_names,
    format_count,
    format_tracks,
    join_sentences,
)

BOX_FILE = "groundtruth.txt"


# Import


@dataclass(frozen=True, slots=True, kw_only=True)
class ParsedSequence:
    """One object's labels, as read from its directory."""

    path: Path  # of the box file
    boxes: Sequence[tuple[int, Box | None]]  # one per frame, each with its line number
    visibilities: Sequence[Visibility]  # from the flag files, which take precedence over the boxes
    image_directory: Path
    category: str | None
    description: str = ""
    is_start_only: bool = False  # as in a test set, which gives only the first frame's box

    def to_clip(self) -> BoxClip:
        """Convert to a clip for evaluation or training."""
        boxes = [
            None if visibility.is_absent else box
            for (_, box), visibility in zip(self.boxes, self.visibilities, strict=True)
        ]
        return BoxClip(self.path.parent.name, self.image_directory, self.path, boxes)


def find_box_files(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return every `groundtruth.txt` or, if the format is named, the text file that was given."""
    return input_files.find_by_name(BOX_FILE) or (
        input_files.match_input_file(".txt") if is_named else []
    )


def import_sequences(
    parsed_sequences: Iterable[ParsedSequence],
    input_files: InputFiles,
    match_sequences: MatchSequences,
) -> None:
    """Add each sequence's boxes. Sequences that the sidecar assigns to one track are joined."""
    sidecars, box_count = SidecarLoader(input_files), 0
    sequences: dict[SequenceInfo, tuple[ParsedSequence, range, object, str | None]] = {}
    for parsed in parsed_sequences:
        location, name = SourceLocation(parsed.path), parsed.path.parent.name
        image_files = list_images(parsed.image_directory)
        box_count += len(parsed.boxes)
        if box_count > MAX_SHAPES:
            raise location.make_error(IMPORT_TOO_LARGE_MESSAGE)
        if entry := sidecars.load_nearest(parsed.path).get(name):
            sequence, frames = entry.get_sequence_info(), entry.get_frame_range()
            if len(frames) != len(parsed.boxes):
                raise location.make_error(
                    f"it has {len(parsed.boxes):,} boxes for {len(frames):,} frames"
                )
            track_id = str(entry.fields.get("track_id"))
            sequences[sequence] = parsed, frames, track_id, entry.get_string("category")
        else:
            frames = range(
                len(image_files if parsed.is_start_only and image_files else parsed.boxes)
            )
            sequence = SequenceInfo(
                name=name,
                location=location,
                video_file=find_sibling_video(parsed.path),
                frame_count=len(frames) if image_files or not parsed.is_start_only else None,
            )
            sequences[sequence] = parsed, frames, parsed.path, parsed.category
        sequence.image_paths = map_numbers_to_images(image_files, frames, location)
        sequence.is_single_object = True
    for sequence, builder in match_sequences(list(sequences)).items():
        parsed, frames, track_key, category = sequences[sequence]
        track = builder.get_or_create_track(track_key, category, SourceLocation(parsed.path))
        track.exported_id = str(track_key) if sequence.fingerprint else None
        track.description = "" if parsed.description == category else parsed.description
        rows = zip(frames, parsed.boxes, parsed.visibilities, strict=False)
        for frame, (line, box), visibility in rows:
            with SourceLocation(parsed.path, line):
                geometry = None if visibility.is_absent else box
                builder.add_shape(track, frame, geometry, visibility=visibility)


# Export


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportedSequence:
    """A gapless frame range of one track, starting where its object is visible."""

    name: str
    category_stem: str  # the category as a file name
    coverage: VideoCoverage
    track: Track
    frames: range

    def read_shapes(self) -> list[Shape]:
        """Return one shape per frame."""
        coverage = self.coverage
        return list(coverage.iter_track_shapes(self.track, coverage.selected_flags, self.frames))


def plan_sequences(plan: ExportPlan) -> list[ExportedSequence]:
    """Split each track at its unknown frames, and number the sequences of each category."""
    category_stems = assign_file_names(category.name for category in plan.categories)
    sequence_counts: Counter[str] = Counter()
    sequences = []
    for coverage in plan.coverages:
        for track in coverage.runs:
            stem = category_stems[track.category]
            for frames in _iter_frame_ranges(coverage, track):
                sequence_counts[stem] += 1
                sequences.append(
                    ExportedSequence(
                        name=f"{stem}-{sequence_counts[stem]}",
                        category_stem=stem,
                        coverage=coverage,
                        track=track,
                        frames=frames,
                    )
                )
    if not sequences:
        raise AnnotatorError(NOTHING_VISIBLE_MESSAGE)
    return sequences


def finish_sequences(
    plan: ExportPlan,
    sequences: Sequence[ExportedSequence],
    get_image_directory: Callable[[ExportedSequence], Path],
    shape_count: int,
) -> ExportSummary:
    """Write the sidecar and the images, and summarise the export."""
    entries = {
        sequence.name: {"category": sequence.track.category, "track_id": sequence.track.id}
        | describe_sequence(sequence.coverage.video, sequence.frames)
        for sequence in sequences
    }
    write_sidecar(plan.output_directory, entries)
    targets_by_video: defaultdict[int, list[tuple[range, Path]]] = defaultdict(list)
    for sequence in sequences:
        target = sequence.frames, get_image_directory(sequence)
        targets_by_video[sequence.coverage.video.id].append(target)
    image_exports = [
        _make_image_export(coverage, targets_by_video[coverage.video.id])
        for coverage in plan.coverages
    ]
    write_images(plan, [export for export in image_exports if export.frames.any()])
    frame_count = sum(int(export.frames.sum()) for export in image_exports)
    return _make_summary(plan, sequences, frame_count, shape_count)


def _iter_frame_ranges(coverage: VideoCoverage, track: Track) -> Iterator[range]:
    step, span = coverage.options.step, coverage.get_track_span(track)
    offset = span.start // step * step
    has_shape, is_visible = np.zeros((2, span.stop - offset), np.bool_)
    for run in coverage.runs[track]:
        has_shape[run.start - offset : run.stop - offset] = run.is_exported
        is_visible[run.start - offset : run.stop - offset] = run.is_visible
    for indices in flags_to_ranges(has_shape & coverage.selected_flags[offset : span.stop], step):
        if (start := next((index for index in indices if is_visible[index]), None)) is not None:
            yield range(offset + start, offset + indices.stop, step)


def _make_image_export(
    coverage: VideoCoverage, targets: Sequence[tuple[range, Path]]
) -> ImageExport:
    """Plan one image per frame in the directory of every sequence that includes the frame."""
    targets_by_frame: defaultdict[int, list[tuple[range, Path]]] = defaultdict(list)
    for target in targets:
        for frame in target[0]:
            targets_by_frame[frame].append(target)

    def get_paths(frame: int) -> list[Path]:
        return [
            directory / f"{frames.index(frame) + 1:08}.jpg"
            for frames, directory in targets_by_frame[frame]
        ]

    frame_flags = coverage.make_flags(frames for frames, _ in targets) & coverage.selected_flags
    return ImageExport(coverage.video, frame_flags, get_paths)


def _make_summary(
    plan: ExportPlan, sequences: Sequence[ExportedSequence], frame_count: int, shape_count: int
) -> ExportSummary:
    sequence_counts = Counter(sequence.track for sequence in sequences)
    unfinished = []
    for coverage in plan.coverages:
        for track, runs in coverage.runs.items():
            gaps = [range(before.stop, after.start) for before, after in pairwise(runs)]
            omitted_ranges = chain(
                coverage.list_unknown_ranges(track),
                gaps if sequence_counts[track] > 1 else [],
            )
            if any(map(coverage.count_selected_frames, omitted_ranges)):
                unfinished.append((track, coverage.video))
    withheld_text = describe_withheld_shapes(plan.coverages)
    unknown_count = count_unknown_frames(plan)
    text = join_sentences(
        f"Wrote {format_count(len(sequences), 'sequence')} of "
        f"{format_count(len(sequence_counts), 'object')}, from "
        f"{format_count(frame_count, 'frame')}.",
        withheld_text,
        f"An object is unknown on {format_count(unknown_count, 'frame')}." if unknown_count else "",
        f"Lost and untracked frames are left out, which splits or cuts short "
        f"{format_tracks(unfinished)}: track or mark absent what is missing, and export again."
        if unfinished
        else "",
    )
    return ExportSummary(
        text=text,
        frames=frame_count,
        shapes=shape_count,
        videos=tuple(dict.fromkeys(sequence.coverage.video for sequence in sequences)),
        unfinished=tuple(track for track, _ in unfinished),
        lacks_frames=bool(unfinished or withheld_text),
    )
