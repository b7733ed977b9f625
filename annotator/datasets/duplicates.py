"""Notices the objects of a dataset that the project has already, as after an earlier import.

Shapes are compared instead of files, so a renamed or converted file is noticed too. A stored shape
counts even if it has been edited since, but not if its import was undone or its track deleted.
"""

from collections import defaultdict
from dataclasses import replace

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.storage.db.shape_history import iter_box_versions
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import ParsedDataset, ParsedVideo
from annotator.storage.formats.common.track_builder import ImportStats
from annotator.storage.formats.types import format_count
from annotator.storage.masks import Box

type _ShapeKey = tuple[str | None, int, *tuple[float, ...]]  # category, frame, rounded box


def remove_duplicate_tracks(
    context: ProjectContext, dataset: ParsedDataset, stats: ImportStats
) -> ParsedDataset:
    """Return `dataset` without the tracks whose every shape is stored already.

    Raises:
        AnnotatorError: That leaves no track, or at least half of some other track is stored.
    """
    new_videos, duplicate_count = [], 0
    for parsed_video in dataset.videos:
        with context.database.read() as connection:
            fractions = _measure_stored_fractions(connection, parsed_video)
        pairs = list(zip(parsed_video.tracks, fractions, strict=True))
        for track, fraction in pairs:
            if 1 / 2 <= fraction < 1:
                raise track.location.make_error(
                    f"{fraction:.0%} of this object's shapes are in {parsed_video.video.name} "
                    "already. Undo the earlier import or delete that object first, or add it a "
                    "second time (--again)"
                )
        new_tracks = [track for track, fraction in pairs if fraction < 1]
        duplicate_count += len(pairs) - len(new_tracks)
        new_videos.append(replace(parsed_video, tracks=new_tracks))
    if duplicate_count and not any(video.tracks for video in new_videos):
        raise AnnotatorError(
            "These labels have been imported already: the project has their "
            f"{format_count(duplicate_count, 'object')}. Undo the earlier import first, or add "
            "them a second time (--again)."
        )
    if duplicate_count:
        stats.add_warning(
            "Left out {} that the project has already.", "object", count=duplicate_count
        )
    return replace(dataset, videos=new_videos)


def _measure_stored_fractions(connection: sa.Connection, parsed_video: ParsedVideo) -> list[float]:
    """Return, for each track, the fraction of its visible shapes that the video has already."""
    confidences_by_key: defaultdict[_ShapeKey, list[float]] = defaultdict(list)
    frames = {frame for track in parsed_video.tracks for frame in track.shapes}
    for category, frame, box, confidence in iter_box_versions(connection, parsed_video.video.id):
        if frame in frames:
            confidences_by_key[_make_key(category, frame, box)].append(confidence)
    if not confidences_by_key:
        return [0.0] * len(parsed_video.tracks)
    fractions = []
    for track in parsed_video.tracks:
        flags = [
            # Many formats have no confidence. Another one shows that it is another model's output.
            any(
                shape.confidence in (1, confidence)
                for confidence in confidences_by_key.get(
                    _make_key(track.category, frame, shape.box), ()
                )
            )
            for frame, shape in track.shapes.items()
            if shape.box
        ]
        fractions.append(sum(flags) / len(flags))
    return fractions


def _make_key(category: str | None, frame: int, box: Box) -> _ShapeKey:
    return category, frame, *(round(value, 2) for value in box)
