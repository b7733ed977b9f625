"""The tracker receives the image of exactly the frame that its result is stored on."""

import pytest

from annotator import Project
from annotator.inference.engine import LocalEngine
from annotator.models.types import Estimate
from tests.support.edge_case_videos import load_corpus, load_corpus_subset, read_test_pattern
from tests.support.fake_models import FakeModelLoader


class PatternTracker:
    """Encodes the rotation and frame index that each image shows in its box."""

    def start(self, references, frame):
        return None

    def step(self, states, image):
        pattern = read_test_pattern(image)
        return [Estimate((0, pattern.rotation, pattern.index + 1, 200), None, 1.0)]


class PatternModelLoader(FakeModelLoader):
    def load_tracker(self, settings, box_segmenter, progress):
        return PatternTracker()


def start_engine(model_config, progress):
    return LocalEngine(PatternModelLoader(), progress)


@pytest.mark.parametrize(
    ("load_videos", "expected_count"),
    [(load_corpus_subset, 5), pytest.param(load_corpus, 37, marks=pytest.mark.slow)],
)
def test_tracker_receives_correct_frames(tmp_path, database, load_videos, expected_count):
    directory, specs = load_videos()
    valid_specs = [spec for spec in specs if not spec.broken]
    assert len(valid_specs) == expected_count
    with Project.open(tmp_path, database=database, start_engine=start_engine) as project:
        for spec in valid_specs:
            expected = [(0, 0, spec.first_index + frame + 1, 200) for frame in range(spec.frames)]
            video = project.add_video(directory / spec.file)
            keyframe = spec.frames * 2 // 5
            box = expected[keyframe]
            track = project.add_track(video, keyframe, "pattern", box=box, boxes_only=True)
            project.propagate(track)
            assert [shape.box for shape in project.shapes(track).values()] == expected, spec.file
