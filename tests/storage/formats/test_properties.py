"""Property tests: exports of random labels and names match a frame-by-frame specification."""

import json
import ntpath
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from annotator.storage.formats.types import assign_file_names
from tests.storage.formats.fake_datasets import parse_dataset, read_frame_index, run_export

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=60)

EDGE_CASE_NAMES = [
    "a b",
    "a-b",
    "a/b",
    "a_b",
    "A_B",
    "a_b_2",
    "..",
    "CON",
    "nul.txt",
    "狗",
    "=1",
    "é" * 300,
]
names = st.sampled_from(EDGE_CASE_NAMES) | st.text(min_size=1, max_size=8)


def make_rows_strategy(length):
    pattern = st.text("###ox?..", min_size=length, max_size=length)
    return st.lists(st.tuples(names, pattern), min_size=1, max_size=3)


videos = st.dictionaries(
    names, st.integers(1, 10).flatmap(make_rows_strategy), min_size=1, max_size=2
)


def may_be_unlabelled(pattern, frame):
    if pattern[frame] != ".":
        return pattern[frame] == "?"
    nearest_symbols = pattern[:frame].rstrip(".")[-1:] + pattern[frame:].lstrip(".")[:1]
    return any(symbol != "x" for symbol in nearest_symbols)


@deterministic
@given(videos)
def test_coco_exports_exactly_fully_labelled_frames(videos):
    expected = {
        (name, frame): [category for category, pattern in rows if pattern[frame] == "#"]
        for name, rows in videos.items()
        for frame in range(len(rows[0][1]))
        if any(pattern[frame] != "." for _, pattern in rows)
        and not any(may_be_unlabelled(pattern, frame) for _, pattern in rows)
    }
    assume(expected)
    with TemporaryDirectory() as output_directory:
        run_export("coco", parse_dataset(videos), Path(output_directory))
        coco = json.loads(Path(output_directory, "annotations.json").read_bytes())
        frame_indices = [
            read_frame_index(Path(output_directory, "images", image["file_name"]))
            for image in coco["images"]
        ]
        assert len(list(Path(output_directory, "images").iterdir())) == len(expected)

    video_names = {video["id"]: video["name"] for video in coco["videos"]}
    categories = {category["id"]: category["name"] for category in coco["categories"]}
    assert expected == {
        (video_names[image["video_id"]], frame): [
            categories[annotation["category_id"]]
            for annotation in coco["annotations"]
            if annotation["image_id"] == image["id"]
        ]
        for image, frame in zip(coco["images"], frame_indices, strict=True)
    }


@deterministic
@given(videos)
def test_lasot_exports_exactly_contiguous_tracked_ranges(videos):
    expected = [
        (name, category, match.start(), match.group())
        for name, rows in videos.items()
        for category, pattern in rows
        for match in re.finditer("#[#ox]*", pattern)
    ]
    assume(expected)
    actual = []
    with TemporaryDirectory() as output_directory:
        run_export("lasot", parse_dataset(videos), Path(output_directory))
        for name, entry in json.loads(
            Path(output_directory, "sequences.json").read_bytes()
        ).items():
            directory = Path(output_directory, name.split("-")[0], name)
            first = entry["first_frame"]
            frame_indices = [read_frame_index(path) for path in sorted(directory.glob("img/*"))]
            assert frame_indices == list(range(first, first + entry["frame_count"]))
            flags = [
                (directory / file).read_text().strip().split(",")
                for file in ("full_occlusion.txt", "out_of_view.txt")
            ]
            pattern = "".join(
                {"00": "#", "10": "o", "01": "x"}[a + b] for a, b in zip(*flags, strict=True)
            )
            category = (directory / "nlp.txt").read_bytes().decode().removesuffix("\n")
            actual.append((entry["video"], category, first, pattern))
    assert actual == expected


@deterministic
@given(st.lists(names, unique=True))
@example(EDGE_CASE_NAMES)
def test_file_names_are_distinct_and_portable(names):
    file_names = list(assign_file_names(names).values())
    assert len({name.casefold() for name in file_names}) == len(names)
    for name in file_names:
        assert not re.search(r'[-.\s\x00-\x1f<>:"/\\|?*\[\]]', name)
        assert 0 < len(name.encode()) < 60
        assert not ntpath.isreserved(name)


def test_safe_names_are_unchanged():
    assert assign_file_names(["a b", "a_b", "狗", "कुत्ता"]) == {
        "a b": "a_b_2",
        "a_b": "a_b",
        "狗": "狗",
        "कुत्ता": "कुत्ता",
    }
