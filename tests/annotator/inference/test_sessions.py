"""The priority of clicks over other work, with the fake models."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from annotator.inference.registry import ModelRegistry
from annotator.inference.requests import (
    PrepareClickRequest,
    PreviewClickRequest,
    SegmentBoxesRequest,
)
from annotator.models.sam.prompts import Click
from tests.support.fake_models import FakeModelLoader


@pytest.fixture
def models():
    registry = ModelRegistry(FakeModelLoader(), lambda *_: None)
    with closing(registry.reader_pool):
        yield registry


def preview_click(models, video, frame):
    return PreviewClickRequest(video.source, frame, Click(20, 16), None).run(models)


def test_preview_needs_prepared_frame_and_idle_model(models, video):
    assert preview_click(models, video, 0) is None
    PrepareClickRequest(video.source, 0).run(models)
    with models.click_session.lock_for_click(video.source, 1):
        assert preview_click(models, video, 0) is None
    assert preview_click(models, video, 0).box == (12, 8, 28, 24)


def test_least_recently_prepared_frame_is_evicted(models, video):
    for frame in (*range(8), 0, 8):
        PrepareClickRequest(video.source, frame).run(models)
    assert [frame for frame in range(9) if preview_click(models, video, frame) is None] == [1]


def test_background_request_waits_for_click(models, video):
    request = SegmentBoxesRequest(video.source, 0, [(0, 0, 9, 9)])
    request.run(models)  # so that only the click can delay the next run
    with ThreadPoolExecutor() as executor:
        with models.click_session.lock_for_click(video.source, 0):
            future = executor.submit(request.run, models)
            with pytest.raises(TimeoutError):
                future.result(0.3)
        assert [rle.box for rle in future.result(60)] == [(0, 0, 9, 9)]
