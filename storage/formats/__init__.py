"""Dataset formats: the `FORMATS` table, and the export, import and clip loading that use it.

Each format has one module. Other tools' conventions exist only in this package, and nothing in it
changes a project.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ..errors import AnnotatorError
from ..records import Video
from ..video import Progress
from .clip_directories import BOX_DIRECTORY_LAYOUT, MASK_DIRECTORY_LAYOUT
from .coco import detect_coco, read_coco, write_coco
from .common.export_plan import (
    NOTHING_VISIBLE_MESSAGE,
    ExportPlan,
    FormatFeature,
    FrameFlags,
    FrameSelection,
    VideoCoverage,
    build_export_plan,
    count_unknown_frames,
    select_fully_labelled_frames,
    select_fully_masked_frames,
)
from .common.ignored_shapes import IgnoredShapePolicy, filter_ignored_shapes
from .common.input_files import (
    InputFiles,
    extract_zip,
    get_extraction_name,
    is_zip,
    scan_input_files,
)
from .common.output_files import stage_directory
from .common.splits import split_plan
from .common.track_builder import ImportStats, MatchSequences, ParsedTrack, build_tracks
from .common.unreviewed import write_unreviewed_file
from .common.video_matching import VideoMatcher
from .csv import write_csv
from .cvat import detect_cvat, find_task_directories, read_cvat, write_cvat
from .davis import DAVIS_LAYOUT, detect_davis, read_davis, write_davis
from .got10k import GOT10K_LAYOUT, detect_got10k, read_got10k, write_got10k
from .lasot import LASOT_LAYOUT, detect_lasot, read_lasot, write_lasot
from .mot import detect_mot, read_mot, write_mot
from .mp4 import write_mp4
from .types import (
    BoxClip,
    ClipLayout,
    Dataset,
    ExportOptions,
    ExportSummary,
    ImportOptions,
    ImportSummary,
    MaskClip,
    add_review_counts,
    format_list,
    join_sentences,
)
from .yolo import detect_yolo, detect_yolo_seg, read_yolo, read_yolo_seg, write_yolo, write_yolo_seg
from .youtube_vis import detect_youtube_vis, read_youtube_vis, write_youtube_vis

__all__ = [
    "ARCHIVE",
    "FORMATS",
    "IMPORTERS",
    "TITLES",
    "ExportOptions",
    "ExportSummary",
    "Format",
    "ImportOptions",
    "ImportSummary",
    "Importer",
    "ParsedDataset",
    "ParsedVideo",
    "detect_formats",
    "export_dataset",
    "get_extraction_directory",
    "list_upload_directories",
    "read_box_clips",
    "read_clips",
    "read_dataset",
    "read_mask_clips",
]

ARCHIVE = "archive"  # a whole project, which the application writes and reads itself
MAX_CLIPS_NAMED = 15  # in an error message

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv")
# Settings, lists and documents that come with label files, and hold no shapes.
_AUXILIARY_FILE_NAME = re.compile(
    r"(sequences|labels|notes|task)\.json|unreviewed\.csv|(readme.*|licen[cs]e.*|classes|labels"
    r"|list|seqmap|nlp|absent|full_occlusion|out_of_view|\w+_set|(train|val|valid|test)\S*)\.txt",
    re.IGNORECASE,
)


class Detector(Protocol):
    """Finds one format's label files."""

    def __call__(self, input_files: InputFiles, /, *, is_named: bool) -> list[Path]:
        """Return them. If the user named the format, accept layouts that are ambiguous."""


@dataclass(frozen=True, slots=True)
class Importer:
    """The functions that detect and read one format."""

    detect: Detector
    read: Callable[[Sequence[Path], InputFiles, MatchSequences], None]
    expected_files: str  # for the error message when `detect` finds none


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """One row of `FORMATS`."""

    title: str
    write: Callable[[ExportPlan], ExportSummary]  # fills the plan's empty output directory
    unsupported_features: Collection[FormatFeature] = ()  # the summary lists those that are lost
    has_polygons: bool = False
    # The writer's rule, if unlabelled pixels are background. Else it writes any visible object.
    select_frames: Callable[[ExportPlan], FrameSelection] | None = None
    can_cut_videos: bool = False  # whether several splits can each have a range of one video
    needs_validation_split: bool = False  # and therefore is split by default
    # Finds the directories of an export that the format's tool must get in separate ZIP files.
    find_upload_directories: Callable[[Path], list[Path]] | None = None
    ignored_shapes: IgnoredShapePolicy = IgnoredShapePolicy.WRITE
    importer: Importer | None = None
    # Where the format is also a dataset for evaluation and training.
    mask_layout: ClipLayout[MaskClip] | None = None
    box_layout: ClipLayout[BoxClip] | None = None


@dataclass(frozen=True, slots=True)
class ParsedVideo:
    """The validated labels that an import found for one video."""

    video: Video
    tracks: Sequence[ParsedTrack]
    complete_ranges: Sequence[range]


@dataclass(frozen=True, slots=True)
class ParsedDataset:
    """The validated contents of an import, before anything is stored."""

    format: str
    videos: Sequence[ParsedVideo]


_DEFINITIONS = {FormatFeature.SUPERCATEGORIES, FormatFeature.COLOURS, FormatFeature.DEFINITIONS}
_DEFINITIONS_AND_IDS = _DEFINITIONS | {FormatFeature.CATEGORY_IDS}
_METADATA = {FormatFeature.ATTRIBUTES, FormatFeature.DESCRIPTIONS, FormatFeature.REVIEW}
_METADATA_AND_OCCLUSION = _METADATA | {FormatFeature.OCCLUSION}

FORMATS: Mapping[str, Format] = {
    "coco": Format(
        title="COCO",
        write=write_coco,
        select_frames=select_fully_labelled_frames,
        can_cut_videos=True,
        has_polygons=True,
        importer=Importer(detect_coco, read_coco, "a JSON file with images and annotations"),
    ),
    "lasot": Format(
        title="LaSOT",
        write=write_lasot,
        unsupported_features=(
            _METADATA_AND_OCCLUSION - {FormatFeature.DESCRIPTIONS}
            | _DEFINITIONS_AND_IDS
            | {FormatFeature.MASKS}
        ),
        ignored_shapes=IgnoredShapePolicy.UNTRACKED,
        importer=Importer(detect_lasot, read_lasot, "groundtruth.txt"),
        box_layout=LASOT_LAYOUT,
    ),
    "got10k": Format(
        title="GOT-10k",
        write=write_got10k,
        unsupported_features=_METADATA | _DEFINITIONS_AND_IDS | {FormatFeature.MASKS},
        ignored_shapes=IgnoredShapePolicy.UNTRACKED,
        importer=Importer(detect_got10k, read_got10k, "groundtruth.txt"),
        box_layout=GOT10K_LAYOUT,
    ),
    "mot": Format(
        title="MOT",
        write=write_mot,
        select_frames=select_fully_labelled_frames,
        can_cut_videos=True,
        unsupported_features=_METADATA | _DEFINITIONS | {FormatFeature.MASKS},
        importer=Importer(detect_mot, read_mot, "gt.txt"),
    ),
    "davis": Format(
        title="DAVIS",
        write=write_davis,
        select_frames=select_fully_masked_frames,
        unsupported_features=_METADATA_AND_OCCLUSION
        | _DEFINITIONS_AND_IDS
        | {FormatFeature.OVERLAPS},
        ignored_shapes=IgnoredShapePolicy.ABSENT,
        importer=Importer(
            detect_davis, read_davis, "PNG masks, under Annotations or in the directory given"
        ),
        mask_layout=DAVIS_LAYOUT,
    ),
    "youtube-vis": Format(
        title="YouTube-VIS",
        write=write_youtube_vis,
        select_frames=select_fully_masked_frames,
        unsupported_features=_METADATA_AND_OCCLUSION,
        importer=Importer(detect_youtube_vis, read_youtube_vis, "a JSON file with videos"),
    ),
    "yolo": Format(
        title="YOLO boxes",
        write=write_yolo,
        select_frames=select_fully_labelled_frames,
        can_cut_videos=True,
        needs_validation_split=True,
        unsupported_features=(
            _METADATA_AND_OCCLUSION | _DEFINITIONS | {FormatFeature.MASKS, FormatFeature.IDENTITIES}
        ),
        ignored_shapes=IgnoredShapePolicy.ABSENT,
        importer=Importer(detect_yolo, read_yolo, "a text file for each image"),
    ),
    "yolo-seg": Format(
        title="YOLO segmentation",
        write=write_yolo_seg,
        select_frames=select_fully_masked_frames,
        can_cut_videos=True,
        needs_validation_split=True,
        unsupported_features=_METADATA_AND_OCCLUSION | _DEFINITIONS | {FormatFeature.IDENTITIES},
        ignored_shapes=IgnoredShapePolicy.ABSENT,
        has_polygons=True,
        importer=Importer(detect_yolo_seg, read_yolo_seg, "a text file for each image"),
    ),
    "cvat": Format(
        title="CVAT for video",
        write=write_cvat,
        find_upload_directories=find_task_directories,
        unsupported_features={FormatFeature.CATEGORY_IDS, FormatFeature.SUPERCATEGORIES},
        has_polygons=True,
        importer=Importer(detect_cvat, read_cvat, "an XML file of annotations"),
    ),
    "csv": Format(
        title="CSV",
        write=write_csv,
        unsupported_features=_DEFINITIONS_AND_IDS | {FormatFeature.MASKS},
    ),
    "mp4": Format(title="MP4 with overlay", write=write_mp4),
}

# Views of the table.
TITLES = {name: row.title for name, row in FORMATS.items()} | {ARCHIVE: "Project archive"}
IMPORTERS = {name: row.importer for name, row in FORMATS.items() if row.importer}
MASK_LAYOUTS = [
    *(row.mask_layout for row in FORMATS.values() if row.mask_layout),
    MASK_DIRECTORY_LAYOUT,
]
BOX_LAYOUTS = [
    *(row.box_layout for row in FORMATS.values() if row.box_layout),
    BOX_DIRECTORY_LAYOUT,
]


def export_dataset(
    format: str, dataset: Dataset, out: Path, progress: Progress, options: ExportOptions
) -> ExportSummary:
    """Write `dataset` directly under `out`, atomically."""
    if format not in FORMATS:
        choices = format_list(list(TITLES), "or")
        raise AnnotatorError(f"Unknown export format {format!r}. Choose {choices}.")
    row = FORMATS[format]
    if options.polygons and not row.has_polygons:
        raise AnnotatorError(f"{row.title} has no polygons.")
    dataset, ignored_text = filter_ignored_shapes(dataset, options, row.ignored_shapes)
    with stage_directory(out) as staging_directory:
        plan = build_export_plan(dataset, options, progress, staging_directory)
        written_plan, split_text = plan, ""
        if options.split or row.needs_validation_split:
            written_plan, split_text = split_plan(
                plan, _list_exported_frames(row, plan), can_cut_videos=row.can_cut_videos
            )
        summary = row.write(written_plan)
        if row.importer and FormatFeature.REVIEW in row.unsupported_features:
            write_unreviewed_file(staging_directory, _iter_unreviewed_ranges(plan))
    monitor = plan.monitor
    summary = add_review_counts(summary, monitor.unreviewed_count, monitor.low_confidence_count)
    lost_features = [
        feature.value
        for feature in FormatFeature
        if feature in monitor.used_features and feature in row.unsupported_features
    ]
    text = join_sentences(
        summary.text,
        ignored_text,
        split_text,
        f"This format has no place for {format_list(lost_features, 'or')}."
        if lost_features
        else "",
    )
    return replace(summary, text=text, unknown_frames=count_unknown_frames(plan))


def list_upload_directories(format: str, root: Path) -> list[Path]:
    """Return the directories of the export at `root` that each need a ZIP file of their own."""
    row = FORMATS.get(format)
    directories = row.find_upload_directories(root) if row and row.find_upload_directories else []
    return directories if len(directories) > 1 else []


def read_dataset(
    format: str | None,
    path: Path,
    temporary_directory: Path,
    matcher: VideoMatcher,
    importers: Mapping[str, Importer] = IMPORTERS,
) -> ParsedDataset:
    """Read a directory, a label file or a ZIP file, detecting the format if `format` is None.

    A ZIP file is extracted under `temporary_directory`.
    """
    if format is not None and format not in importers:
        choices = format_list(list(importers), "or")
        raise AnnotatorError(f"Unknown import format {format!r}. Choose {choices}.")
    root = matcher.stats.options.within or Path(path.anchor)
    if is_zip(path):
        root = get_extraction_directory(path, temporary_directory)
        extract_zip(path, root, matcher.stats.progress)
        path = root
    try:
        matcher.stats.progress("Reading labels", None)
        input_files = scan_input_files(path, root)
        format, label_paths = _select_format(format, input_files, importers)
        importers[format].read(label_paths, input_files, matcher)
        _report_unread_files(input_files, label_paths, matcher.stats)
    except OSError as error:
        raise AnnotatorError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    videos = [
        ParsedVideo(builder.video, build_tracks(builder), builder.complete_ranges)
        for builder in matcher.builders.values()
    ]
    return ParsedDataset(format, videos)


def get_extraction_directory(archive: Path, temporary_directory: Path) -> Path:
    """Return the directory into which `read_dataset` extracts `archive`."""
    return temporary_directory / "unpacked" / get_extraction_name(archive)


def detect_formats(
    input_files: InputFiles, importers: Mapping[str, Importer]
) -> dict[str, list[Path]]:
    """Return the label files of each format that is present."""
    return {
        name: paths
        for name, importer in importers.items()
        if (paths := importer.detect(input_files, is_named=False))
    }


def read_mask_clips(root: Path, names: Sequence[str] = ()) -> list[MaskClip]:
    """Read the named clips of a dataset of masks, or all its evaluation clips."""
    return _read_first_layout(MASK_LAYOUTS, root, names)


def read_box_clips(
    root: Path, names: Sequence[str] = (), *, training: bool = False
) -> list[BoxClip]:
    """Read the named clips of a dataset of boxes, or all its evaluation or training clips."""
    return _read_first_layout(BOX_LAYOUTS, root, names, training=training)


def read_clips(root: Path, names: Sequence[str] = ()) -> list[MaskClip] | list[BoxClip]:
    """Read the evaluation clips of a dataset of masks or, failing that, of boxes."""
    if any(layout.find_clips(root.resolve()) for layout in MASK_LAYOUTS):
        return read_mask_clips(root, names)
    if root.is_dir() and not any(layout.find_clips(root.resolve()) for layout in BOX_LAYOUTS):
        raise _make_layout_error(root, [*MASK_LAYOUTS, *BOX_LAYOUTS])
    return read_box_clips(root, names)


def _list_exported_frames(
    row: Format, plan: ExportPlan
) -> Sequence[tuple[VideoCoverage, FrameFlags]]:
    if row.select_frames:
        return row.select_frames(plan).by_video
    videos = [(coverage, coverage.make_visible_flags()) for coverage in plan.coverages]
    if not any(frame_flags.any() for _, frame_flags in videos):
        raise AnnotatorError(NOTHING_VISIBLE_MESSAGE)
    return [(coverage, frame_flags) for coverage, frame_flags in videos if frame_flags.any()]


def _iter_unreviewed_ranges(plan: ExportPlan) -> Iterator[tuple[str, int, range]]:
    """Yield the (video fingerprint, track id, frames) of the exported unverified shapes."""
    for coverage in () if plan.options.accepted_only else plan.coverages:
        track_ids = {track.id for track in coverage.runs}
        for span in coverage.labelled_video.iter_spans():
            frames = range(span.start, span.stop)
            is_exported = span.track_id in track_ids and coverage.count_selected_frames(frames)
            if is_exported and not span.is_verified:
                yield coverage.video.source.fingerprint, span.track_id, frames


def _report_unread_files(
    input_files: InputFiles, label_paths: Collection[Path], stats: ImportStats
) -> None:
    """Name the files that may hold labels and that the format's reader was not given."""
    for path in sorted(set(input_files.find_by_suffix(_LABEL_SUFFIXES)).difference(label_paths)):
        if path != input_files.path and not _AUXILIARY_FILE_NAME.fullmatch(path.name):
            name = path.relative_to(input_files.path).as_posix()
            stats.add_warning("Read no labels from {}.", "other file", example=name)


def _select_format(
    format: str | None, input_files: InputFiles, importers: Mapping[str, Importer]
) -> tuple[str, list[Path]]:
    """Return the named or the only detected format, with its label files."""
    if format and (paths := importers[format].detect(input_files, is_named=True)):
        return format, paths
    detected, path = detect_formats(input_files, importers), input_files.path
    if format:
        hint = f" It looks like {format_list(list(detected))}." if detected else ""
        expected = importers[format].expected_files
        raise AnnotatorError(f"Found no {format} labels in {path}: expected {expected}.{hint}")
    if len(detected) > 1:
        raise AnnotatorError(f"{path} holds {format_list(list(detected))} labels. Name the format.")
    if not detected and input_files.find_by_name("groundtruth.txt"):
        raise AnnotatorError(
            f"Cannot tell the format of {path}. Name it: lasot if its boxes count pixels from 1, "
            "or got10k if from 0."
        )
    if not detected:
        choices = format_list(list(importers), "or")
        raise AnnotatorError(f"Cannot tell the format of {path}. Name it: {choices}.")
    return detected.popitem()


def _read_first_layout[ClipT: (BoxClip, MaskClip)](
    layouts: Sequence[ClipLayout[ClipT]],
    root: Path,
    names: Sequence[str],
    *,
    training: bool = False,
) -> list[ClipT]:
    if not root.is_dir():
        raise AnnotatorError(f"{root} is not a directory.")
    for layout in layouts:
        if directories := layout.find_clips(root.resolve()):
            if training and layout.find_training_clips:
                directories = layout.find_training_clips(root.resolve())
            if not directories:
                raise AnnotatorError(f"{root} holds only clips for testing, and none to train on.")
            return list(map(layout.read_clip, _select_clip_directories(directories, names)))
    raise _make_layout_error(root, layouts)


def _select_clip_directories(directories: list[Path], names: Sequence[str]) -> list[Path]:
    available_names = [directory.name for directory in directories]
    for name in names:
        if name not in available_names:
            examples = ", ".join(available_names[:MAX_CLIPS_NAMED])
            suffix = " and more" if len(available_names) > MAX_CLIPS_NAMED else ""
            raise AnnotatorError(
                f"There is no clip named {name!r}. The dataset has {examples}{suffix}."
            )
    return [directory for directory in directories if not names or directory.name in names]


def _make_layout_error(
    root: Path, layouts: Sequence[ClipLayout[MaskClip] | ClipLayout[BoxClip]]
) -> AnnotatorError:
    expected = ", or ".join(layout.description for layout in layouts)
    return AnnotatorError(f"Found no clips in {root}. Expected {expected}.")
