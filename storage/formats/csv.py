"""CSV: one row per visible or absent shape, safe to open in a spreadsheet."""

import csv
import json
from collections.abc import Iterator

from ..records import Shape
from .common.export_plan import ExportPlan, VideoCoverage, summarize_visible_shapes
from .common.output_files import create_text_file, format_coordinate
from .types import ExportSummary

_COLUMNS = (
    *("video", "frame", "track_id", "category", "x0", "y0", "x1", "y1", "area", "visibility"),
    *("origin", "confidence", "accepted", "attributes", "description", "split"),
)
# A spreadsheet evaluates a cell that starts with one of these. The last is the escape character.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_csv(plan: ExportPlan) -> ExportSummary:
    """Write `annotations.csv`."""
    summary, coverages = summarize_visible_shapes(plan, "video")
    # Without the byte order mark, Excel misreads all but ASCII.
    with create_text_file(plan.output_directory / "annotations.csv", encoding="utf-8-sig") as file:
        # In locales whose delimiter is a semicolon, an unquoted name could split into new cells.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        file.write(",".join(_COLUMNS) + "\r\n")
        for coverage in coverages:
            writer.writerows(_iter_rows(coverage))
    return summary


def _iter_rows(coverage: VideoCoverage) -> Iterator[tuple[object, ...]]:
    tracks = {track.id: track for track in coverage.list_visible_tracks()}
    video_name = _escape_formula(coverage.video.name)
    for shape in coverage.iter_shapes(coverage.selected_flags, with_absences=True):
        if (track := tracks.get(shape.track_id)) is None:
            continue
        attributes = {**track.attributes, **shape.attributes}
        yield (
            video_name,
            shape.frame,
            track.id,
            _escape_formula(track.category),
            *_format_box_and_area(shape),
            shape.visibility,
            shape.origin,
            shape.confidence,
            str(shape.accepted).lower(),
            json.dumps(attributes, ensure_ascii=False) if attributes else "",
            _escape_formula(track.description),
            coverage.split,
        )


def _format_box_and_area(shape: Shape) -> list[object]:
    if not shape.box:
        return [""] * 5
    x0, y0, x1, y1 = shape.box
    area = shape.rle.area if shape.rle else format_coordinate((x1 - x0) * (y1 - y0))
    return [*map(format_coordinate, shape.box), area]


def _escape_formula(text: str) -> str:
    is_formula = text.startswith(_FORMULA_PREFIXES) or text.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{text}" if is_formula else text
