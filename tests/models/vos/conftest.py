import functools

import pytest

from annotator.models.vos import load_tracker
from annotator.models.weights import hub
from annotator.storage.formats import read_mask_clips
from annotator.storage.video.source import ignore_progress
from tests.models.vos.scenes import LabeledClip
from tests.support.clips import read_frames, read_masks


@pytest.fixture(scope="session")
def checkpoint():
    return hub.fetch_model(hub.DEFAULT_SAM_MODEL, hub.SAM_MODELS, ignore_progress)


@pytest.fixture(scope="session")
def mask_tracker(checkpoint):
    """The tracker with SAM 2.1's real weights."""
    return load_tracker(checkpoint, "balanced", ignore_progress)


@pytest.fixture(scope="session")
def load_clip(shared_data):
    @functools.cache
    def load_davis_clip(name):
        (clip,) = read_mask_clips(shared_data / "davis-short", [name])
        return LabeledClip(read_frames(clip), *read_masks(clip).values())

    return load_davis_clip


@pytest.fixture
def road(load_clip):
    """A background image without a salient object."""
    return load_clip("drift-chicane").frames[0]
