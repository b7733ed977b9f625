"""DAVIS 2016 and 2017: parallel trees of frames and label images, and lists of the splits."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from ..errors import AnnotatorError
from ..masks import label_image_to_rles, rle_to_patch
from ..records import Track
from ..video.frame_order import select_frame_files
from ..video.images import read_image_size
from ..video.source import list_source_files
from .common.export_plan import ExportPlan, FrameFlags, VideoCoverage, select_fully_masked_frames
from .common.image_names import parse_image_names
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles, list_images
from .common.output_files import format_frame_stem, write_lines
from .common.parsers import SourceLocation, read_lines
from .common.sidecar import SidecarLoader, describe_sequence, write_sidecar
from .common.track_builder import (
    MatchSequences,
    ParsedTrack,
    SequenceInfo,
    TrackBuilder,
    find_sibling_video,
    map_numbers_to_images,
)
from .label_images import VOID, list_label_images, read_label_image, write_label_image
from .types import ClipLayout, ExportSummary, MaskClip, format_count, format_tracks

_RESOLUTION_DIRECTORY = "480p"  # where loaders look, whatever the actual resolution
_VALIDATION_LISTS = ("2017/val.txt", "2016/val.txt", "480p/val.txt")
_MAX_GREY_LEVELS = 32  # in an image that has white; more indicate one anti-aliased object


# Import


def detect_davis(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the directories of label images."""
    directories = list(dict.fromkeys(path.parent for path in input_files.find_by_suffix(".png")))
    conventional = [
        directory
        for directory in directories
        if _find_annotations_root(directory) or directory.name == "masks"
    ]
    if input_files.path not in directories:
        preferred = [path for path in conventional if path.parent.name == _RESOLUTION_DIRECTORY]
        return preferred or conventional
    return directories if is_named else conventional


def read_davis(
    directories: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read each directory as one sequence, with a track for each pixel value."""
    sidecars = SidecarLoader(input_files)
    sequences = {}
    for directory in directories:
        mask_files = select_frame_files(
            [path for path in list_source_files(directory) if path.suffix.lower() == ".png"]
        )
        frame_files = _list_frame_files(directory)
        image_paths = _index_by_number(frame_files) or dict(enumerate(frame_files))
        numbered = _index_by_image_name(mask_files, image_paths) or _index_by_number(mask_files)
        mask_paths = numbered or dict(enumerate(mask_files))
        if image_paths and not numbered:
            location = SourceLocation(directory)
            image_paths = map_numbers_to_images(frame_files, list(mask_paths), location)
        if entry := sidecars.load_nearest(mask_files[0]).get(directory.name):
            sequence, categories = entry.get_sequence_info(), entry.fields.get("objects")
        else:
            sequence, categories = _make_sequence_info(directory, mask_paths, image_paths), None
        sequence.image_paths, sequence.is_numbered = image_paths, bool(numbered)
        sequences[sequence] = mask_paths, categories if isinstance(categories, dict) else {}
    for sequence, builder in match_sequences(list(sequences)).items():
        _read_masks(builder, *sequences[sequence])


def _find_annotations_root(directory: Path) -> Path | None:
    return next((parent for parent in directory.parents[:2] if parent.name == "Annotations"), None)


def _list_frame_files(mask_directory: Path) -> list[Path]:
    if root := _find_annotations_root(mask_directory):
        return list_images(root.with_name("JPEGImages") / mask_directory.relative_to(root))
    return []


def _index_by_number(paths: Sequence[Path]) -> dict[int, Path]:
    """Index by the frame number in each name; empty unless every file has a distinct one."""
    names = parse_image_names([path.stem for path in paths])
    index = {
        name.number: path
        for path in paths
        if (name := names[path.stem]).number is not None and not name.is_rank
    }
    return index if len(index) == len(paths) else {}


def _index_by_image_name(paths: Sequence[Path], image_paths: Mapping[int, Path]) -> dict[int, Path]:
    """Index by the number of the image with the same stem; empty unless every file has one."""
    numbers = {image_path.stem: number for number, image_path in image_paths.items()}
    index = {numbers[path.stem]: path for path in paths if path.stem in numbers}
    return index if len(index) == len(paths) else {}


def _make_sequence_info(
    directory: Path, mask_paths: Mapping[int, Path], image_paths: Mapping[int, Path]
) -> SequenceInfo:
    first_mask, is_beside_video = next(iter(mask_paths.values())), directory.name == "masks"
    sequence = SequenceInfo(
        name=directory.parent.name if is_beside_video else directory.name,
        location=SourceLocation(first_mask),
        size=read_image_size(first_mask),
        file_stems={number: path.stem for number, path in mask_paths.items()},
        video_file=find_sibling_video(directory) if is_beside_video else None,
    )
    if image_paths and list(image_paths) == list(range(len(image_paths))):
        sequence.frame_count = len(image_paths)
    return sequence


def _find_background_id(paths: Sequence[Path]) -> int:
    """Return 0 or, if the masks have no such pixel, as with a colour map, the border's value."""
    samples = (read_label_image(paths[index]) for index in {0, len(paths) // 2, len(paths) - 1})
    border_counts = np.zeros(VOID + 1, np.int64)
    for labels in samples:
        if not labels.all():
            return 0
        border = np.concatenate((labels[0], labels[-1], labels[:, 0], labels[:, -1]))
        border_counts += np.bincount(border, minlength=len(border_counts))
    return int(border_counts.argmax())


def _read_masks(
    builder: TrackBuilder, mask_paths: Mapping[int, Path], categories: Mapping[str, object]
) -> None:
    tracks: dict[int, ParsedTrack] = {}
    background_id = 0 if categories else _find_background_id(list(mask_paths.values()))
    if background_id:
        builder.add_warning("Took the border's colour as the background of {}.", "sequence")
    for frame_number, path in mask_paths.items():
        location = SourceLocation(path)
        with location:
            if (size := read_image_size(path)) != builder.size:
                raise ValueError(f"it is {size[0]}x{size[1]}, unlike {builder.video.name}")
            builder.mark_covered([frame_number])
            rles = dict(label_image_to_rles(read_label_image(path)))
            rles.pop(background_id, None)
            if VOID in rles and len(rles) > _MAX_GREY_LEVELS:
                raise ValueError(
                    "it has soft edges or is a photograph, and not one value an object"
                )
            for object_id in sorted(rles.keys() - tracks.keys()):
                category = categories.get(str(object_id))
                tracks[object_id] = builder.get_or_create_track(
                    (path, object_id), str(category) if category else None, location
                )
            for object_id, track in sorted(tracks.items()):
                builder.add_shape(track, frame_number, rles.get(object_id))


# Export


def write_davis(plan: ExportPlan) -> ExportSummary:
    """Write one sequence per video, with files named by frame index."""
    selection = select_fully_masked_frames(plan)
    root, videos = plan.output_directory, selection.by_video
    # Assigned for all videos first, so that too many objects fail before anything is written.
    object_ids_by_video = [_assign_object_ids(*video) for video in videos]
    entries, mask_count = {}, 0
    for (coverage, frame_flags), object_ids in zip(videos, object_ids_by_video, strict=True):
        directory = root / "Annotations" / _RESOLUTION_DIRECTORY / coverage.stem
        mask_count += _write_masks(directory, coverage, frame_flags, object_ids)
        categories = {object_id: track.category for track, object_id in object_ids.items()}
        entries[coverage.stem] = describe_sequence(coverage.video) | {"objects": categories}
    for split in {coverage.split for coverage, _ in videos}:
        names = (coverage.stem for coverage, _ in videos if coverage.split == split)
        write_lines(root / f"ImageSets/2017/{split or 'val'}.txt", names)
    write_sidecar(root, entries)
    write_images(plan, [_make_image_export(root, *video) for video in videos])
    text = (
        f"Wrote {format_count(len(entries), 'sequence')} with {format_count(mask_count, 'mask')}, "
        f"on {format_count(selection.frame_count, 'frame')}."
    )
    if late_tracks := [
        (track, coverage.video)
        for coverage, frame_flags in videos
        for track, frame in _find_first_frames(coverage, frame_flags).items()
        if frame_flags[:frame].any()
    ]:
        text += (
            " DAVIS's own scorer counts only the objects on a sequence's first frame, which omits "
            f"{format_tracks(late_tracks)}: score with vos-benchmark, or export YouTube-VIS."
        )
    return selection.build_summary(text, mask_count)


def _find_first_frames(coverage: VideoCoverage, frame_flags: FrameFlags) -> dict[Track, int]:
    """Return the first flagged frame on which each track is visible, if there is one."""
    first_frames = {}
    for track, runs in coverage.runs.items():
        for run in runs:
            if run.is_visible and (flags := frame_flags[run.start : run.stop]).any():
                first_frames[track] = run.start + int(flags.argmax())
                break
    return first_frames


def _assign_object_ids(coverage: VideoCoverage, frame_flags: FrameFlags) -> dict[Track, int]:
    """Number the tracks by first appearance: scorers count up to the first frame's highest id."""
    first_frames = _find_first_frames(coverage, frame_flags)
    tracks = sorted(first_frames, key=first_frames.__getitem__)
    if len(tracks) >= VOID:
        raise AnnotatorError(
            f"DAVIS holds at most {VOID - 1} objects a video, and {coverage.video.name} has "
            f"{len(tracks):,}. Choose fewer categories, or YouTube-VIS."
        )
    return {track: object_id for object_id, track in enumerate(tracks, 1)}


def _write_masks(
    directory: Path,
    coverage: VideoCoverage,
    frame_flags: FrameFlags,
    object_ids: Mapping[Track, int],
) -> int:
    """Write a label image per frame, with smaller masks on top, and return the mask count."""
    directory.mkdir(parents=True)
    video, mask_count = coverage.video, 0
    pixel_values = {track.id: object_id for track, object_id in object_ids.items()}
    shapes_by_frame = groupby(coverage.iter_shapes(frame_flags), key=lambda shape: shape.frame)
    next_group = next(shapes_by_frame, None)
    for frame in np.flatnonzero(frame_flags).tolist():
        labels = np.zeros((video.height, video.width), np.uint8)
        if next_group and next_group[0] == frame:
            patches = [
                (rle_to_patch(shape.rle), pixel_values[shape.track_id])
                for shape in next_group[1]
                if shape.rle
            ]
            for patch, value in sorted(patches, key=lambda pair: -np.count_nonzero(pair[0].pixels)):
                np.copyto(labels[patch.slices], value, where=patch.pixels.view(np.bool_))
            mask_count += len(patches)
            next_group = next(shapes_by_frame, None)
        write_label_image(directory / f"{format_frame_stem(video, frame)}.png", labels)
    return mask_count


def _make_image_export(root: Path, coverage: VideoCoverage, frame_flags: FrameFlags) -> ImageExport:
    directory, video = root / "JPEGImages" / _RESOLUTION_DIRECTORY / coverage.stem, coverage.video
    return ImageExport(
        video, frame_flags, lambda frame: [directory / f"{format_frame_stem(video, frame)}.jpg"]
    )


# Clips for evaluation


def _find_clips(root: Path) -> list[Path]:
    resolutions = list(root.glob("Annotations/*/"))
    if not resolutions or not (root / "JPEGImages").is_dir():
        return []
    mask_root = min(resolutions, key=lambda path: (path.name != _RESOLUTION_DIRECTORY, path.name))
    for list_name in _VALIDATION_LISTS:
        if (list_path := root / "ImageSets" / list_name).is_file():
            names = dict.fromkeys(map(_parse_clip_name, read_lines(list_path).values()))
            return [mask_root / name for name in names]
    return sorted(mask_root.glob("*/"))


def _parse_clip_name(line: str) -> str:
    # The first release lists every frame: "/JPEGImages/480p/dog/00000.jpg /Annotations/...".
    return PurePosixPath(line).parent.name or line


def _read_clip(mask_directory: Path) -> MaskClip:
    name, resolution = mask_directory.name, mask_directory.parent.name
    frame_directory = mask_directory.parents[2] / "JPEGImages" / resolution / name
    return MaskClip(name, frame_directory, mask_directory, list_label_images(mask_directory))


DAVIS_LAYOUT = ClipLayout("DAVIS", _find_clips, _read_clip)
