"""Checks shared by the readers' tests.

Run as a module, it checks the web reader. That needs its own process, because it imports decord.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np

from annotator.storage.video import open_reader, open_web_reader, probe
from annotator.storage.video.source import ignore_progress
from tests.support.edge_case_videos import read_test_pattern


def read_pattern_index(image):
    """Return the frame index that the image's test pattern encodes."""
    return read_test_pattern(image).index


def find_mismatched_frames(source, reader):
    """Return the frames that differ between a shuffled read and a sequential decode."""
    indices = range(source.frame_count)
    expected_images = list(open_reader(source).frames(indices))
    mismatches = []
    for index in random.Random(0).sample(indices, len(indices)):
        image = reader.frame(index)
        if not (image.flags.c_contiguous and np.array_equal(image, expected_images[index])):
            mismatches.append(index)
        if index % 2:
            reader.close()  # otherwise the cache would soon hold the whole video
    return mismatches


def check_web_reader(index_directory, paths):
    """Return, by file name, whether decord read the file and which frames mismatched."""
    report = {}
    for path in paths:
        source = probe(path, index_directory, ignore_progress)
        reader = open_web_reader(source)
        reader.frame(0)
        used_decord = getattr(reader, "_decord", None) is not None
        report[path.name] = {
            "used_decord": used_decord,
            "decord_exact": source.decord_exact,
            # Without decord the web reader is `PyAvReader`, which another test checks.
            "mismatches": find_mismatched_frames(source, reader) if used_decord else [],
        }
    return report


if __name__ == "__main__":
    index_directory, *paths = map(Path, sys.argv[1:])
    print(json.dumps(check_web_reader(index_directory, paths)))
