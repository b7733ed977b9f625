"""Export bugs that users report in other tools, tested here on every format."""

import pytest

from tests.annotator.datasets.builders import (
    FORMATS,
    MASK_FORMATS,
    add_stored_track,
    list_visible_shapes,
    make_ring_and_island_mask,
    write_frames,
)
from tests.support.edge_case_videos import load_corpus


def export_and_import(
    project, target_project, video, output_directory, format, *, masks=False, step=1
):
    """Return the shapes that `target_project` has after importing a labels-only export."""
    project.export(format, output_directory, pictures=False, step=step)
    copy = target_project.add_video(video.source.path)
    target_project.import_labels(output_directory)
    imported_shapes = list_visible_shapes(target_project, copy, masks=masks)
    target_project.undo(None)
    return imported_shapes


def test_export_omits_absent_and_deleted_shapes_and_keeps_holes(project, target_project, tmp_path):
    video = project.add_video(write_frames(tmp_path / "clip", 8))
    hidden, ended, deleted = (
        add_stored_track(
            project,
            video,
            name,
            {frame: make_ring_and_island_mask(row, frame) for frame in range(8)},
        )
        for row, name in ((0, "hidden"), (10, "ended"), (20, "deleted"))
    )
    project.mark_absent(hidden, range(2, 4), occluded=True)
    project.mark_absent(ended, 5, onward=True)
    project.delete(deleted)
    project.mark_absent(hidden, 6)
    project.undo(video)

    frames = {"hidden": (0, 1, 4, 5, 6, 7), "ended": range(5)}
    expected = sorted(
        (frame, name) for name, visible_frames in frames.items() for frame in visible_frames
    )
    for format in FORMATS:
        masks = format in MASK_FORMATS
        imported_shapes = export_and_import(
            project, target_project, video, tmp_path / "out", format, masks=masks
        )
        assert [shape[:2] for shape in imported_shapes] == expected, format
        assert imported_shapes == list_visible_shapes(project, video, masks=masks), format


@pytest.mark.parametrize("step", [1, 4])
def test_rotated_video_labels_keep_frame_and_coordinates(project, target_project, tmp_path, step):
    video = project.add_video(load_corpus()[0] / "rotate_90.mp4")
    frames = range(3, 14)
    boxes = {frame: (frame, video.height - 20, frame + 9, video.height - frame) for frame in frames}
    add_stored_track(project, video, "card", boxes)
    expected = [(frame, "card", boxes[frame]) for frame in frames if frame % step == 0]
    for format in ("coco", "lasot", "got10k", "mot", "yolo", "cvat"):
        imported_shapes = export_and_import(
            project, target_project, video, tmp_path / "out", format, step=step
        )
        assert imported_shapes == expected, format
