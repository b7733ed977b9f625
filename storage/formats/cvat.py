"""CVAT for video 1.1.

The reader accepts the export of a task, a job or a project, and interpolates tracks as CVAT does.
The writer makes one task per video, with tracks of boxes or polygons: CVAT has no tracks of masks.
"""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import cv2
import numpy as np
from defusedxml.ElementTree import fromstring

from ..errors import AnnotatorError
from ..limits import check_attribute_count
from ..masks import Box, MaskPatch, Rle, Size, fill_runs, patch_to_rle, validate_counts
from ..records import Attributes, AttributeSpec, AttributeValue, Origin, Shape, Track, Visibility
from ..video import MAX_FRAMES, MAX_SIDE
from .attribute_declarations import (
    RESERVED_PREFIX,
    Declaration,
    format_declaration,
    format_value,
    parse_declarations,
    parse_value,
    widen_specs,
)
from .categories import CategoryEntry
from .common.export_plan import ExportPlan, VideoCoverage, summarize_visible_shapes
from .common.image_writer import ImageExport, write_images
from .common.input_files import InputFiles, list_images
from .common.output_files import create_text_file, format_coordinate, write_lines
from .common.parsers import (
    XML_LINE_ATTRIBUTE,
    SourceLocation,
    XmlFragment,
    iter_xml_fragments,
    parse_float,
    parse_int,
    quote_value,
)
from .common.polygons import Polygon, parse_polygon, rasterize_interior, trace_edge_polygons
from .common.rotated_boxes import RotatedBox, record_rotated_box, rotate_points
from .common.sidecar import parse_sequence_info
from .common.track_builder import (
    ImportStats,
    MatchSequences,
    ParsedTrack,
    SequenceInfo,
    ShapeMetadata,
    TrackBuilder,
    parse_shape_metadata,
)
from .types import ExportSummary, find_directories_containing, join_sentences

_UNTRACKED_ORIGIN = "untracked"  # of an outside shape that starts a gap, not an absence
_GEOMETRY_TAGS = ("box", "polygon", "ellipse", "mask")
_BOX_FIELDS = ("xtl", "ytl", "xbr", "ybr")
_ELLIPSE_POINT_COUNT = 180
_SNIFF_BYTES = 4096
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_XML_ESCAPES = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}


type _LabelDeclarations = dict[str, AttributeSpec]  # by attribute name
type _DeclarationTable = Mapping[tuple[str, str], AttributeSpec]  # by label and name


@dataclass(frozen=True, slots=True)
class _Geometry:
    """A box's four corners, or a polygon, before its rotation and its scaling to the video."""

    points: Polygon
    is_box: bool
    degrees: float
    scale: tuple[float, float]

    def interpolate_to(self, other: _Geometry, fraction: float) -> _Geometry | None:
        """Interpolate linearly, turning the shorter way, or return None if point counts differ."""
        if self.points.shape != other.points.shape:
            return None
        turn = (other.degrees - self.degrees + 180) % 360 - 180
        points = self.points + (other.points - self.points) * fraction
        return replace(self, points=points, degrees=self.degrees + turn * fraction)

    def add_to_track(
        self, builder: TrackBuilder, track: ParsedTrack, frame: int, metadata: ShapeMetadata
    ) -> None:
        points = rotate_points(self.points, self.degrees).round(6) if self.degrees else self.points
        points = points * self.scale
        rle = None if self.is_box else rasterize_interior([points], builder.size)
        if self.is_box and self.degrees:
            rotated_box = RotatedBox.from_box(_get_bounds(self.points * self.scale), self.degrees)
            attributes = {**metadata["attributes"], **record_rotated_box(rotated_box, builder)}
            metadata = metadata | ShapeMetadata(attributes=attributes)
        builder.add_shape(track, frame, rle or _get_bounds(points), **metadata)


def _get_bounds(points: Polygon) -> Box:
    (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x0, y0, x1, y1


@dataclass(frozen=True, slots=True, kw_only=True)
class _TrackElement:
    """One child of a `<track>`."""

    frame: int
    geometry: _Geometry | Rle | None
    is_outside: bool
    is_explicit: bool  # from this product's export, which writes every absence and every gap
    is_untracked: bool
    metadata: ShapeMetadata
    location: SourceLocation


@dataclass(frozen=True, slots=True, kw_only=True)
class _Task:
    sequence: SequenceInfo
    start: int
    stop: int | None  # None for the end of the video
    step: int
    offset: int  # a project numbers frames consecutively across the tasks of a subset


# Import


def detect_cvat(input_files: InputFiles, *, is_named: bool) -> list[Path]:
    """Return the XML files that start with `<annotations>`."""
    named_paths = input_files.match_input_file(".xml") if is_named else []
    return named_paths or list(filter(_is_cvat_file, input_files.find_by_suffix(".xml")))


def read_cvat(
    paths: Sequence[Path], input_files: InputFiles, match_sequences: MatchSequences
) -> None:
    """Read the tracks of boxes, polygons, ellipses and masks of each task."""
    metas = {path: _read_meta(path) for path in paths}
    tasks_by_path = {path: _read_tasks(*meta) for path, meta in metas.items()}
    builders = match_sequences(
        [task.sequence for tasks in tasks_by_path.values() for task in tasks.values()]
    )
    for path, tasks in tasks_by_path.items():
        labels = _read_labels(*metas[path])
        match_sequences.stats.declare_categories(labels)
        declarations = {
            (label.name, spec.name): spec for label in labels for spec in label.attributes or ()
        }
        shapes = _iter_track_fragments(path, match_sequences.stats)
        for track_element, fragments in groupby(shapes, key=lambda fragment: fragment.parent):
            task_id = track_element.get("task_id")
            task = tasks.get(None) or tasks.get(task_id)
            if task is None:
                location = SourceLocation(path, int(track_element.get(XML_LINE_ATTRIBUTE, 0)))
                raise location.make_error(
                    f"the track's task, {quote_value(task_id)}, is not in the file"
                )
            if builder := builders.get(task.sequence):
                _read_track(track_element, fragments, task, builder, declarations)


def _is_cvat_file(path: Path) -> bool:
    with SourceLocation(path), path.open("rb") as file:
        return b"<annotations" in file.read(_SNIFF_BYTES).replace(b"\0", b"")  # also in UTF-16


def _iter_fragments(path: Path) -> Iterator[XmlFragment]:
    for fragment in iter_xml_fragments(path, ["track"]):
        if fragment.element.tag == "image":
            raise fragment.location.make_error(
                'this is "CVAT for images". Export "CVAT for video" or COCO'
            )
        yield fragment


def _iter_track_fragments(path: Path, stats: ImportStats) -> Iterator[XmlFragment]:
    for fragment in _iter_fragments(path):
        if fragment.parent.tag == "track":
            yield fragment
        elif (tag := fragment.element.tag) not in ("version", "meta"):
            stats.add_warning("Left out {} outside any track.", "element", example=f"<{tag}>")


def _read_meta(path: Path) -> tuple[Element, SourceLocation]:
    for fragment in _iter_fragments(path):
        if fragment.element.tag == "meta":
            return fragment.element, fragment.location
    return Element("meta"), SourceLocation(path)


def _read_tasks(meta: Element, location: SourceLocation) -> dict[str | None, _Task]:
    """Return a project's tasks by id. The single task of any other file has the key None."""
    project_tasks = meta.findall("project/tasks/task")
    single_task = next((child for child in meta if child.tag in ("task", "job")), Element("task"))
    offsets: Counter[str] = Counter()
    tasks: dict[str | None, _Task] = {}
    list_files = cache(_list_frame_files)  # a project's tasks share directories
    with location:
        for element in project_tasks or [single_task]:
            subset = _get_child_text(element, "subset") or "default"
            task = _read_task(element, meta, location, offsets[subset])
            directory = location.file.with_name("images")
            files = list_files(directory) or (
                list_files(directory / subset) if subset.isalnum() else _FrameFiles([], {})
            )
            is_image_task = _get_child_text(element, "mode") == "annotation"
            _assign_image_paths(task, files, is_image_task=is_image_task)
            if project_tasks:
                task.sequence.frame_numbers = range(task.start, task.stop or 0, task.step)
            offsets[subset] += task.start + task.step * _get_child_int(element, "size")
            tasks[_get_child_text(element, "id") if project_tasks else None] = task
    return tasks


def _read_task(element: Element, meta: Element, location: SourceLocation, offset: int) -> _Task:
    step_match = re.search(r"step\s*=\s*([1-9]\d{0,6})", _get_child_text(element, "frame_filter"))
    step = int(step_match[1]) if step_match else 1
    start, frame_count = _get_child_int(element, "start_frame"), _get_child_int(element, "size")
    last_frame = max(_get_child_int(element, "stop_frame"), start + (frame_count - 1) * step)
    stop = last_frame + 1 if frame_count or last_frame else None
    video_fields = {
        child.tag: child.text
        for child in (
            *meta.findall("original_size/*"),
            *element.findall("original_size/*"),
            *element.findall("clicktrack/*"),
        )
    }
    source = _get_child_text(element, "source") or _get_child_text(meta, "source")
    name = source or _get_child_text(element, "name") or location.file.parent.name
    sequence = parse_sequence_info(name, video_fields, location)
    sequence.may_be_resized, sequence.is_named_after_file = True, bool(source)
    sequence.min_frame_count = range(start, stop, step)[-1] + 1 if stop and stop > start else 0
    return _Task(sequence=sequence, start=start, stop=stop, step=step, offset=offset)


class _FrameFiles(NamedTuple):
    paths: Sequence[Path]  # in natural order
    paths_by_number: Mapping[int, Path]  # those that are named as CVAT names a video's frames


def _list_frame_files(directory: Path) -> _FrameFiles:
    paths = list_images(directory)
    matches = ((re.fullmatch(r"frame_(\d{6,9})", path.stem), path) for path in paths)
    return _FrameFiles(paths, {int(match[1]): path for match, path in matches if match})


def _assign_image_paths(task: _Task, files: _FrameFiles, *, is_image_task: bool) -> None:
    """Find each frame's image. A task of images keeps their own names, which mean nothing."""
    frames, offset = range(task.start, task.stop or MAX_FRAMES, task.step), task.offset
    sequence, numbered = task.sequence, files.paths_by_number
    if len(files.paths) == len(frames) and (is_image_task or not numbered):
        paths = sorted(files.paths, key=lambda path: path.name)
        sequence.image_paths = dict(zip(frames, paths, strict=True))
        sequence.is_sorted_as_text = paths != files.paths
    elif is_image_task and files.paths and not (numbered and task.start + offset in numbered):
        raise ValueError(
            f"the task has {len(frames):,} images, but {files.paths[0].parent} has "
            f"{len(files.paths):,}, so it is ambiguous which is which frame. Export it as COCO"
        )
    elif len(frames) > len(numbered):  # iterate over the smaller: a project may have many tasks
        sequence.image_paths = {
            number - offset: path for number, path in numbered.items() if number - offset in frames
        }
        sequence.is_sorted_as_text = is_image_task and not numbered
    else:
        sequence.image_paths = {
            frame: numbered[frame + offset] for frame in frames if frame + offset in numbered
        }


def _read_labels(meta: Element, location: SourceLocation) -> list[CategoryEntry]:
    """Return the declared labels, except the points of skeletons."""
    try:
        return [
            CategoryEntry(
                _get_child_text(label, "name"),
                colour=_get_child_text(label, "color") or None,
                attributes=parse_declarations(map(_read_declaration, label.iter("attribute"))),
            )
            for label in meta.iter("label")
            if not _get_child_text(label, "parent")
        ]
    except AnnotatorError as error:
        raise location.make_error(error) from error


def _read_declaration(element: Element) -> Declaration:
    return Declaration(
        name=_get_child_text(element, "name"),
        mutable=_get_child_text(element, "mutable").lower() == "true",
        input_type=_get_child_text(element, "input_type") or "text",
        default_value=_get_child_text(element, "default_value"),
        values=_get_child_text(element, "values").split("\n"),
    )


def _get_child_text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _get_child_int(element: Element, tag: str) -> int:
    value = parse_int(_get_child_text(element, tag) or 0, f"<{tag}>")
    if not 0 <= value <= MAX_FRAMES:
        raise ValueError(f"<{tag}> should be from 0 to {MAX_FRAMES:,}, but is {quote_value(value)}")
    return value


def _read_track(
    track_element: Element,
    fragments: Iterable[XmlFragment],
    task: _Task,
    builder: TrackBuilder,
    declarations: _DeclarationTable,
) -> None:
    frames = range(task.start, task.stop or builder.video.frame_count, task.step)
    track, elements = None, []
    for fragment in fragments:
        with fragment.location:
            if fragment.element.tag not in _GEOMETRY_TAGS:
                builder.add_warning("Left out {} of points, lines, cuboids or skeletons.", "track")
                return
            if not (label := track_element.get("label")):
                raise ValueError("the track has no label")
            track = track or builder.get_or_create_track(object(), label, fragment.location)
            elements.append(_read_shape(fragment, track, task, frames, builder.size, declarations))
            builder.stats.check_capacity(len(elements))
    if track:
        elements.sort(key=lambda element: element.frame)
        if track_element.get("source") == "auto":  # a model's track that nobody has edited
            for element in elements:
                element.metadata["is_predicted"] = True
        if len(elements) == 1:
            elements += _restore_closing_element(elements[0], task, frames)
        _interpolate_track(elements, track, frames, builder)


def _restore_closing_element(
    element: _TrackElement, task: _Task, frames: range
) -> list[_TrackElement]:
    """Return the outside element that ends a shape of one frame, where CVAT omits it.

    CVAT omits it on the last frames, and in a project compares the project's frame number for that.
    """
    next_frame = element.frame + task.step
    if element.is_explicit or element.is_outside or next_frame + task.offset < frames.stop - 1:
        return []
    metadata = ShapeMetadata(is_predicted=element.metadata.get("is_predicted", False))
    return [replace(element, frame=next_frame, is_outside=True, metadata=metadata)]


def _read_shape(
    fragment: XmlFragment,
    track: ParsedTrack,
    task: _Task,
    frames: range,
    video_size: Size,
    declarations: _DeclarationTable,
) -> _TrackElement:
    fields, task_size = fragment.element.attrib, task.sequence.size or video_size
    frame = parse_int(fields.get("frame"), "frame") - task.offset
    is_outside = fields.get("outside") in ("1", "true")
    is_occluded = fields.get("occluded") in ("1", "true")
    is_end_marker = is_outside and frame == frames.start + len(frames) * frames.step
    if frame not in frames and not is_end_marker:
        raise ValueError(
            f"frame {frame} is not one of the task's, which go from {frames.start} to "
            f"{frames.stop - 1} in steps of {frames.step}"
        )
    reserved, attributes = _read_attributes(fragment.element, track, declarations)
    is_explicit = "origin" in reserved
    metadata = parse_shape_metadata(reserved) | ShapeMetadata(attributes=attributes)
    if is_outside:
        is_hidden = is_occluded and is_explicit
        metadata["visibility"] = Visibility.FULLY_OCCLUDED if is_hidden else Visibility.OUT_OF_VIEW
    elif is_occluded:
        metadata["visibility"] = Visibility.PARTLY_OCCLUDED
    if fields.get("keyframe") in ("0", "false") and not is_outside:
        metadata["origin"], metadata["accepted"] = Origin.INTERPOLATED, False
    if max(task_size) > MAX_SIDE or min(task_size) < 1:
        raise ValueError(
            f"each side of the task's original_size should be from 1 to {MAX_SIDE:,}, but it is "
            f"{task_size[0]}x{task_size[1]}"
        )
    geometry: _Geometry | Rle | None
    if fragment.element.tag == "mask":
        geometry = None if is_outside else _parse_mask(fields, task_size, video_size)
    else:
        scale = video_size[0] / task_size[0], video_size[1] / task_size[1]
        geometry = _parse_geometry(fragment.element.tag, fields, scale)
    return _TrackElement(
        frame=frame,
        geometry=geometry,
        is_outside=is_outside,
        is_explicit=is_explicit,
        is_untracked=is_outside and reserved.get("origin") == _UNTRACKED_ORIGIN,
        metadata=metadata,
        location=fragment.location,
    )


def _read_attributes(
    shape_element: Element, track: ParsedTrack, declarations: _DeclarationTable
) -> tuple[dict[str, str], dict[str, AttributeValue]]:
    """Return the reserved and the mutable attributes, and store the immutable ones on `track`."""
    reserved = {}
    mutable: dict[str, AttributeValue] = {}
    immutable: dict[str, AttributeValue] = {}
    for attribute in shape_element.findall("attribute"):
        name, text = attribute.get("name", ""), attribute.text or ""
        if name.startswith(RESERVED_PREFIX):
            reserved[name.removeprefix(RESERVED_PREFIX)] = text
        elif spec := declarations.get((track.category or "", name)):
            if (value := parse_value(text, spec.type)) is not None:
                (mutable if spec.per_frame else immutable)[name] = value
        else:
            mutable[name] = text
    track.description = reserved.get("description", track.description)
    track.attributes = {**immutable, **track.attributes}
    check_attribute_count(len(track.attributes))  # they are copied for each shape
    return reserved, mutable


def _parse_geometry(tag: str, fields: Mapping[str, str], scale: tuple[float, float]) -> _Geometry:
    if tag == "polygon":
        points = parse_polygon(fields.get("points", "").strip("; ").replace(";", ",").split(","))
    elif tag == "box":
        x0, y0, x1, y1 = (parse_float(fields.get(name), name) for name in _BOX_FIELDS)
        points = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    else:
        cx, cy, rx, ry = (parse_float(fields.get(name), name) for name in ("cx", "cy", "rx", "ry"))
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINT_COUNT, endpoint=False)
        points = np.column_stack((cx + rx * np.cos(angles), cy + ry * np.sin(angles)))
    return _Geometry(
        points, tag == "box", parse_float(fields.get("rotation", 0), "rotation"), scale
    )


def _parse_mask(fields: Mapping[str, str], task_size: Size, video_size: Size) -> Rle | None:
    """Parse row-major run lengths over the mask's own box, and scale them to `video_size`."""
    left, top, width, height = (
        parse_int(fields.get(name), name) for name in ("left", "top", "width", "height")
    )
    if not (0 <= left < left + width <= task_size[0] and 0 <= top < top + height <= task_size[1]):
        raise ValueError(f"the mask reaches outside the {task_size[0]}x{task_size[1]} frame")
    counts = np.array([parse_int(run, "each run") for run in fields.get("rle", "").split(",")], int)
    validate_counts(counts, (width, height))
    pixels = fill_runs(counts.cumsum(), width * height).reshape(height, width)
    if task_size != video_size:
        corners = np.array([[left, top], [left + width, top + height]]) * video_size / task_size
        (left, top), (right, bottom) = corners.round().astype(int).tolist()
        if left == right or top == bottom:
            return None
        resized = cv2.resize(
            pixels, (right - left, bottom - top), interpolation=cv2.INTER_NEAREST_EXACT
        )
        pixels = resized.astype(np.uint8)
    return patch_to_rle(MaskPatch(left, top, pixels), video_size)


def _interpolate_track(
    elements: Sequence[_TrackElement], track: ParsedTrack, frames: range, builder: TrackBuilder
) -> None:
    """Add shapes as CVAT shows them: each moves toward the next, and the last one persists."""
    first = elements[0]
    if not (first.is_explicit or first.metadata.get("is_predicted")) and first.frame > frames.start:
        with first.location:
            builder.add_shape(track, first.frame - frames.step, None)
    for element, successor in zip(elements, [*elements[1:], None], strict=True):
        if element.is_untracked or element.frame not in frames:
            continue
        stop = successor.frame if successor else frames.stop
        gap = range(element.frame + frames.step, stop, frames.step)
        with element.location:
            geometry = None if element.is_outside else element.geometry
            if isinstance(geometry, _Geometry):
                geometry.add_to_track(builder, track, element.frame, element.metadata)
            else:
                builder.add_shape(track, element.frame, geometry, **element.metadata)
            # Another tool's final outside shape marks the end of the track: one absence suffices.
            if element.is_outside and (successor or element.is_explicit):
                builder.stats.check_capacity(len(gap))
                for frame in gap:
                    builder.add_shape(track, frame, None, **element.metadata)
            elif isinstance(geometry, _Geometry):
                builder.stats.check_capacity(len(gap))
                _interpolate_frames(element, geometry, successor or element, gap, track, builder)


def _interpolate_frames(
    start: _TrackElement,
    start_geometry: _Geometry,
    end: _TrackElement,
    frames: range,
    track: ParsedTrack,
    builder: TrackBuilder,
) -> None:
    metadata = start.metadata | ShapeMetadata(origin=Origin.INTERPOLATED, accepted=False)
    end_geometry = end.geometry if isinstance(end.geometry, _Geometry) else start_geometry
    for frame in frames:
        fraction = (frame - start.frame) / max(end.frame - start.frame, 1)
        if geometry := start_geometry.interpolate_to(end_geometry, fraction):
            geometry.add_to_track(builder, track, frame, metadata)
        else:
            builder.add_warning("Left {} untracked, between polygons of unlike points.", "frame")


# Export


def write_cvat(plan: ExportPlan) -> ExportSummary:
    """Write `annotations.xml`, `labels.json` and `images/` for each video."""
    summary, coverages = summarize_visible_shapes(plan, "task")
    image_exports = []
    for coverage in coverages:
        directory = plan.output_directory / coverage.split / coverage.stem
        _write_task(plan, coverage, directory / "annotations.xml")
        image_exports.append(_make_image_export(coverage, directory / "images"))
    write_images(plan, image_exports)
    text = join_sentences(
        summary.text,
        f"CVAT has no unknown state, so those frames are outside, with {RESERVED_PREFIX}origin "
        f"{_UNTRACKED_ORIGIN!r}: label them before you export training data from CVAT."
        if summary.unfinished
        else "",
        "In CVAT, make one task for each video, paste its labels.json into the Raw labels, and "
        "upload that video's ZIP file or annotations.xml.",
    )
    return replace(summary, text=text)


def find_task_directories(root: Path) -> list[Path]:
    """Return an export's tasks. CVAT loads every XML file of an upload into one task."""
    return find_directories_containing(root, "*/annotations.xml", "*/*/annotations.xml")


def _make_image_export(coverage: VideoCoverage, directory: Path) -> ImageExport:
    frame_flags = coverage.make_flags([])
    frame_flags[:: coverage.options.step] = True
    # CVAT writes frames as PNG under these names, and Datumaro looks for no others.
    return ImageExport(
        coverage.video,
        frame_flags,
        lambda frame: [directory / f"frame_{frame:06}.png"],
        as_png=True,
    )


def _write_task(plan: ExportPlan, coverage: VideoCoverage, path: Path) -> None:
    # The tracks come last in the file, but their values determine the declarations before them.
    declarations = {
        category.name: {spec.name: spec for spec in category.attributes}
        for category in plan.categories
    }
    with (
        create_text_file(path) as file,
        TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as buffer,
    ):
        for track in coverage.list_visible_tracks():
            buffer.write(f'  <track id="{track.id}" label="{_escape_text(track.category)}">\n')
            buffer.writelines(_iter_shape_elements(coverage, track, declarations[track.category]))
            buffer.write("  </track>\n")
        task = _format_task(plan, coverage, declarations)
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n')
        file.write(f"  <version>1.1</version>\n  <meta>{task}</meta>\n")
        buffer.seek(0)
        shutil.copyfileobj(buffer, file)
        file.write("</annotations>\n")
    # An upload ignores the labels in <meta>, and drops the attributes that its task lacks.
    labels = list(map(_convert_label_to_json, fromstring(task).iter("label")))
    write_lines(path.with_name("labels.json"), [json.dumps(labels, indent=1)])


def _convert_label_to_json(label: Element) -> dict[str, object]:
    """Return a `<label>` as CVAT's Raw label editor takes it."""
    attributes = [
        {
            **{key: element.findtext(key) for key in ("name", "input_type", "default_value")},
            "mutable": _get_child_text(element, "mutable").lower() == "true",
            "values": element.findtext("values", "").split("\n"),
        }
        for element in label.iter("attribute")
    ]
    fields = {key: label.findtext(key) for key in ("name", "color", "type")}
    return {**fields, "attributes": attributes}


def _iter_shape_elements(
    coverage: VideoCoverage, track: Track, declarations: _LabelDeclarations
) -> Iterator[str]:
    """Yield each shape as a keyframe, since CVAT discards the others and interpolates again."""
    step, selected_flags = coverage.options.step, coverage.selected_flags
    tag = "polygon" if track.has_masks else "box"
    immutable = dict(track.attributes)
    if track.description:
        immutable[f"{RESERVED_PREFIX}description"] = track.description
    widen_specs(declarations, immutable, per_frame=False)
    previous_names: set[str] = set()

    def format_shape(frame: int, attributes: Attributes, *, outside: bool, occluded: bool) -> str:
        widen_specs(declarations, attributes, per_frame=True)
        values = {**immutable, **attributes}
        if not outside:  # CVAT carries a value forward until a keyframe replaces it
            for name in sorted(previous_names - values.keys()):
                values[name] = False if declarations[name].type == "checkbox" else ""
            previous_names.clear()
        previous_names.update(attributes)
        children = "".join(
            f'<attribute name="{_escape_text(name)}">'
            f"{_escape_text(format_value(value))}</attribute>"
            for name, value in values.items()
        )
        flags = f'keyframe="1" outside="{outside:d}" occluded="{occluded:d}"'
        return f'    <{tag} frame="{frame}" {flags} {geometry} z_order="0">{children}</{tag}>\n'

    def format_gap_start(frame: int) -> str:
        attributes = {f"{RESERVED_PREFIX}origin": _UNTRACKED_ORIGIN}
        return format_shape(frame, attributes, outside=True, occluded=False)

    # An outside shape also needs coordinates: the last visible ones, or else the first.
    visible_ranges = (run.frames for run in coverage.runs[track] if run.is_visible)
    first = next(frame for frames in visible_ranges for frame in frames if selected_flags[frame])
    (first_shape,) = coverage.labelled_video.iter_shapes([track], range(first, first + 1))
    geometry = _format_geometry(first_shape)
    previous: Shape | None = None
    next_frame = 0  # the first one after those of `previous`
    for shape, frames in coverage.iter_track_runs(track):
        if previous and next_frame < shape.frame:
            yield format_gap_start(next_frame)
            previous = None
        if shape.box:
            geometry = _format_geometry(shape)
        if shape.box or not previous or _get_absence_key(previous) != _get_absence_key(shape):
            occluded = shape.visibility in (Visibility.PARTLY_OCCLUDED, Visibility.FULLY_OCCLUDED)
            attributes = {
                **shape.attributes,
                f"{RESERVED_PREFIX}origin": shape.origin.value,
                f"{RESERVED_PREFIX}confidence": shape.confidence,
                f"{RESERVED_PREFIX}accepted": shape.accepted,
            }
            yield format_shape(shape.frame, attributes, outside=not shape.box, occluded=occluded)
        previous, next_frame = shape, frames[-1] + step
    if previous and next_frame < coverage.video.frame_count:
        yield format_gap_start(next_frame)


def _get_absence_key(shape: Shape) -> object:
    """Return what must be equal for consecutive absences to share one element."""
    return shape.visibility, shape.origin, shape.accepted, dict(shape.attributes)


def _format_geometry(shape: Shape) -> str:
    if shape.rle:
        (polygon,) = trace_edge_polygons(shape.rle, joined=True)
        points = ("%d,%d;" * len(polygon)) % tuple(polygon.ravel().tolist())
        return f'points="{points[:-1]}"'
    coordinates = zip(_BOX_FIELDS, shape.box or (), strict=True)
    return " ".join(f'{name}="{format_coordinate(value)}"' for name, value in coordinates)


def _format_task(
    plan: ExportPlan, coverage: VideoCoverage, declarations: Mapping[str, _LabelDeclarations]
) -> str:
    video, source, step = coverage.video, coverage.video.source, coverage.options.step
    frames = range(0, video.frame_count, step)
    labels = (
        _format_element(
            "label",
            _format_fields(name=category.name, color=category.colour, type="any"),
            _format_declarations(declarations[category.name]),
        )
        for category in plan.categories
    )
    return _format_element(
        "task",
        _format_fields(
            id=video.id,
            name=video.name,
            size=len(frames),
            mode="interpolation",
            overlap=0,
            subset=coverage.split or "default",
            start_frame=0,
            stop_frame=frames[-1],
            frame_filter=f"step={step}" if step > 1 else "",
            source=video.name,
        ),
        _format_element("original_size", _format_fields(width=video.width, height=video.height)),
        _format_element(
            "clicktrack",
            _format_fields(
                length=video.frame_count, fps=source.fps, fingerprint=source.fingerprint
            ),
        ),
        _format_element("labels", *labels),
    )


def _format_declarations(declarations: _LabelDeclarations) -> str:
    elements = []
    for declaration in map(format_declaration, declarations.values()):
        fields = _format_fields(**{**declaration, "values": "\n".join(declaration["values"])})
        elements.append(_format_element("attribute", fields))
    return _format_element("attributes", *elements)


def _format_element(tag: str, *children: str) -> str:
    return f"\n<{tag}>{''.join(children)}</{tag}>"


def _format_fields(**values: object) -> str:
    return "".join(_format_element(tag, _escape_text(str(value))) for tag, value in values.items())


@lru_cache(maxsize=256)
def _escape_text(text: str) -> str:
    return escape(_INVALID_XML_CHARACTER.sub("\ufffd", text), _XML_ESCAPES)
