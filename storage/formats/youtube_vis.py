"""YouTube-VIS: one annotation per track, with a mask or a null for each listed frame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, zip_longest
from pathlib import Path

import numpy as np

from ..ignore_flags import CROWD_FLAG, is_ignored
from ..records import IdScheme, Shape, Track, Video
from . import coco
from .common.export_plan import ExportPlan, FrameFlags, VideoCoverage, select_fully_masked_frames
from .common.image_names import parse_image_names
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles
from .common.output_files import JsonEntry, format_frame_stem, write_json_lists
from .common.parsers import JsonObject, SourceLocation, parse_int, require_type
from .common.sidecar import describe_video, parse_sequence_info
from .common.track_builder import MatchSequences, SequenceInfo, TrackBuilder, parse_shape_metadata
from .types import ExportSummary, format_count

# Import


def detect_youtube_vis(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the JSON files whose annotations each describe a whole video."""
    return coco.find_annotation_files(input_files, per_video=True)


def read_youtube_vis(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read each annotation as one track."""
    tables = {path: coco.read_tables(path, ("categories", "videos")) for path in paths}
    videos_by_path = {
        path: {
            video_id: _parse_video(input_files, entry, location)
            for video_id, (entry, location) in tables[path]["videos"].items()
        }
        for path in paths
    }
    builders = match_sequences(
        [sequence for videos in videos_by_path.values() for sequence, _ in videos.values()]
    )
    for path, videos in videos_by_path.items():
        categories = tables[path]["categories"]
        category_names = coco.parse_category_names(categories)
        coco.declare_categories(path, categories, IdScheme.YOUTUBE_VIS, match_sequences.stats)
        for annotation, location in coco.iter_annotations(path):
            with location:
                sequence, frame_numbers = coco.resolve_reference(videos, annotation, "video_id")
                if builder := builders.get(sequence):
                    category = coco.resolve_reference(category_names, annotation, "category_id")
                    _add_annotation(annotation, category, location, builder, frame_numbers)


def _parse_video(
    input_files: InputFiles, entry: JsonObject, location: SourceLocation
) -> tuple[SequenceInfo, list[int]]:
    """Return the video's sequence, and the frame number of each of its `file_names`."""
    with location:
        file_names = require_type(entry.get("file_names"), list, "file_names")
        names = list(map(coco.parse_image_path, file_names))
        if not names or parse_int(entry.get("length", len(names)), "length") != len(names):
            raise ValueError(f"length is {entry.get('length')}, for {len(names)} file_names")
    image_names = parse_image_names([name.stem for name in names])
    numbers = (image_names[name.stem].number for name in names)
    frame_numbers = [number for number in numbers if number is not None]
    if len(set(frame_numbers)) < len(names):
        frame_numbers = list(range(len(names)))
    names_by_number = dict(zip(frame_numbers, names, strict=True))
    if isinstance(source := entry.get("source"), dict):  # from this product's export
        sequence = parse_sequence_info(str(source.get("name")), source, location)
    else:
        sequence = parse_sequence_info(names[0].parent.name or input_files.title, entry, location)
        sequence.file_stems = {number: name.stem for number, name in names_by_number.items()}
        sequence.frame_count = len(names) if frame_numbers == list(range(len(names))) else None
    if directory := coco.find_image_directory(input_files, location.file, names):
        sequence.image_paths = {
            number: directory / name for number, name in names_by_number.items()
        }
    return sequence, frame_numbers


def _add_annotation(
    annotation: JsonObject,
    category: str,
    location: SourceLocation,
    builder: TrackBuilder,
    frame_numbers: Sequence[int],
) -> None:
    lists = {
        key: require_type(annotation.get(key) or [], list, key)
        for key in ("segmentations", "bboxes")
    }
    for key, values in lists.items():
        if values and len(values) != len(frame_numbers):
            raise ValueError(f"there are {len(values):,} {key} for {len(frame_numbers):,} frames")
    track = builder.get_or_create_track(object(), category, location)
    track.exported_id = str(annotation.get("id"))
    metadata = parse_shape_metadata({"score": annotation.get("score")})
    if coco.is_crowd(annotation):
        track.attributes = {CROWD_FLAG: True}
    geometries = zip_longest(*lists.values())
    for frame_number, (segmentation, bbox) in zip(frame_numbers, geometries, strict=False):
        geometry = coco.parse_geometry(segmentation, bbox, builder.size)
        builder.add_shape(track, frame_number, geometry, **metadata)


# Export


def write_youtube_vis(plan: ExportPlan) -> ExportSummary:
    """Write `instances.json` and `JPEGImages/` for each split, from the fully labelled frames."""
    selection = select_fully_masked_frames(plan)
    category_ids = plan.get_category_ids(IdScheme.YOUTUBE_VIS)
    mask_counts: list[int] = []  # one per annotation
    spare_ids = count(max(track.id for coverage in plan.coverages for track in coverage.runs) + 1)

    def iter_entries(videos: Sequence[tuple[VideoCoverage, FrameFlags]]) -> Iterator[JsonEntry]:
        for coverage, frame_flags in videos:
            frames = np.flatnonzero(frame_flags).tolist()
            list_indices = {frame: index for index, frame in enumerate(frames)}
            for track in coverage.runs:
                entries = _make_annotations(coverage, frame_flags, list_indices, track)
                for index, (entry, mask_count) in enumerate(entries):
                    mask_counts.append(mask_count)
                    entry_id = next(spare_ids) if index else track.id
                    yield {"id": entry_id, "category_id": category_ids[track.category]} | entry

    root = plan.output_directory
    for split in dict.fromkeys(coverage.split for coverage, _ in selection.by_video):
        videos = [video for video in selection.by_video if video[0].split == split]
        lists = {
            "categories": plan.get_category_entries(IdScheme.YOUTUBE_VIS),
            "videos": (_make_video_entry(*video) for video in videos),
            "annotations": iter_entries(videos),
        }
        write_json_lists(root / split / "instances.json", lists)
    write_images(plan, [_make_image_export(root, *video) for video in selection.by_video])
    text = (
        f"Wrote {format_count(len(selection.by_video), 'video')} with "
        f"{format_count(len(mask_counts), 'object')}, on "
        f"{format_count(selection.frame_count, 'frame')}."
    )
    return selection.build_summary(text, sum(mask_counts))


def _get_file_name(coverage: VideoCoverage, frame: int) -> str:
    return f"{coverage.stem}/{format_frame_stem(coverage.video, frame)}.jpg"


def _make_image_export(root: Path, coverage: VideoCoverage, frame_flags: FrameFlags) -> ImageExport:
    directory = root / coverage.split / "JPEGImages"
    return ImageExport(
        coverage.video, frame_flags, lambda frame: [directory / _get_file_name(coverage, frame)]
    )


def _make_video_entry(coverage: VideoCoverage, frame_flags: FrameFlags) -> JsonEntry:
    video = coverage.video
    names = [_get_file_name(coverage, frame) for frame in np.flatnonzero(frame_flags).tolist()]
    return {
        "id": video.id,
        "width": video.width,
        "height": video.height,
        "length": len(names),
        "file_names": names,
        "source": {"name": video.name} | describe_video(video),
    }


def _make_annotations(
    coverage: VideoCoverage, frame_flags: FrameFlags, list_indices: Mapping[int, int], track: Track
) -> Iterator[tuple[JsonEntry, int]]:
    """Yield the track's annotations without their ids, each with its number of masks.

    `iscrowd` applies to a whole annotation, so a track that is ignored on some frames has two.
    """
    shapes_by_flag: defaultdict[bool, list[Shape]] = defaultdict(list)
    for shape in coverage.iter_track_shapes(track, frame_flags, coverage.get_track_span(track)):
        if shape.rle:
            shapes_by_flag[is_ignored(track.attributes, shape.attributes)].append(shape)
    for is_crowd, shapes in sorted(shapes_by_flag.items()):
        entry = {"video_id": coverage.video.id, "iscrowd": int(is_crowd)}
        yield entry | _encode_shapes(coverage.video, list_indices, shapes), len(shapes)


def _encode_shapes(
    video: Video, list_indices: Mapping[int, int], shapes: Iterable[Shape]
) -> JsonEntry:
    lists: dict[str, list[object]] = {
        key: [None] * len(list_indices) for key in ("segmentations", "bboxes", "areas")
    }
    for shape in shapes:
        if shape.rle and shape.box:
            (x0, y0, x1, y1), index = shape.box, list_indices[shape.frame]
            lists["segmentations"][index] = coco.encode_uncompressed_rle(shape.rle)
            lists["bboxes"][index] = [x0, y0, x1 - x0, y1 - y0]
            lists["areas"][index] = shape.rle.area
    sizes: JsonEntry = {"width": video.width, "height": video.height, "length": 1}
    return sizes | lists
