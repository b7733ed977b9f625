"""LaSOT export."""

from pathlib import Path

import pytest

from annotator.storage.errors import AnnotatorError
from tests.storage.formats.fake_datasets import (
    make_single_box_dataset,
    make_single_video_dataset,
    read_frame_index,
    run_export,
)
from tests.support.reference_implementations import run_reference_code

# The package's constructor is broken and knows only the official names; its parser works.
READ_WITH_GOT10K = """
    from got10k.datasets import LaSOT

    lasot = LaSOT.__new__(LaSOT)
    lasot.return_meta = True
    lasot.seq_names = open(f"{given}/training_set.txt").read().split()
    directories = [f"{given}/{name.split('-')[0]}/{name}" for name in lasot.seq_names]
    lasot.seq_dirs = [f"{directory}/img" for directory in directories]
    lasot.anno_files = [f"{directory}/groundtruth.txt" for directory in directories]
    answer = {name: lasot[name] for name in lasot.seq_names}
"""


def test_got10k_toolkit_reads_export(tmp_path):
    run_export(
        "lasot",
        make_single_video_dataset(**{"hot-air balloon": ".x#ox#.", "dog": "##.o##."}),
        tmp_path,
    )
    sequences = run_reference_code(READ_WITH_GOT10K, tmp_path)

    frame_indices = {
        name: list(map(read_frame_index, files)) for name, (files, _, _) in sequences.items()
    }
    assert frame_indices == {"hot_air_balloon-1": [2, 3, 4, 5], "dog-1": [0, 1], "dog-2": [4, 5]}
    files, boxes, meta = sequences["hot_air_balloon-1"]
    assert Path(files[0]).name == "00000001.jpg"
    assert boxes == [[3, 2, 7, 5], [0, 0, 0, 0], [0, 0, 0, 0], [6, 2, 7, 5]]
    assert meta == {
        "full_occlusion": [0, 1, 0, 0],
        "out_of_view": [0, 0, 1, 0],
        "nlp": "hot-air balloon",
    }
    assert (tmp_path / "testing_set.txt").read_text() == ""


@pytest.mark.parametrize(
    ("box", "expected_line"),
    [
        ((0, 0, 40, 24), "1,1,40,24"),
        ((1.4, 2.6, 10.6, 7.2), "2,4,10,4"),
        ((-5, -5, 99, 99), "1,1,40,24"),
        ((39.7, 5.1, 39.9, 5.2), "40,6,1,1"),
    ],
)
def test_boxes_are_positive_one_based_integers(tmp_path, box, expected_line):
    run_export("lasot", make_single_box_dataset(box), tmp_path)
    assert (tmp_path / "dog/dog-1/groundtruth.txt").read_text() == f"{expected_line}\n"


def test_summary_names_split_and_truncated_tracks(tmp_path):
    summary = run_export(
        "lasot", make_single_video_dataset(dog="###x.", cat="#x.x#", hen="###.."), tmp_path
    )
    assert summary.text.startswith("Wrote 4 sequences of 3 objects, from 5 frames.")
    assert "'cat' (object 2 in clip.mp4) and 'hen' (object 3 in clip.mp4)" in summary.text


def test_sequences_get_independent_copies_of_shared_frame(tmp_path):
    run_export("lasot", make_single_video_dataset(dog="##", cat=".#"), tmp_path)
    (tmp_path / "dog/dog-1/img/00000002.jpg").write_bytes(b"edited in place")
    assert read_frame_index(tmp_path / "cat/cat-1/img/00000001.jpg") == 1


def test_export_rejects_never_visible_objects(tmp_path):
    with pytest.raises(AnnotatorError, match="no object is visible"):
        run_export("lasot", make_single_video_dataset(dog="oxo"), tmp_path)
