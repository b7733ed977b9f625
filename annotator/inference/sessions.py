"""State that the model process keeps between requests: tracker states and image features."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
from cachetools import LRUCache

from annotator.models.sam.prompts import ImageFeatureCache, MaskCandidate
from annotator.models.types import Estimate, Lazy, ReferenceFrame, Tracker
from annotator.storage.masks import Box, Rle
from annotator.storage.records import Origin, Shape, Visibility
from annotator.storage.video import ReaderPool
from annotator.storage.video.source import FrameReader, Image, VideoSource

if TYPE_CHECKING:
    from annotator.models.gcr.predictor import ClickPredictor

EDGE_MARGIN_PIXELS = 2  # a box this close to the border of the image touches it
_THUMBNAIL_SIZE = (16, 16)
_MIN_CUT_DIFFERENCE = 25  # the mean absolute difference of consecutive thumbnails, out of 255
_FRAME_CACHE_SIZE = 8

type _FrameKey = tuple[str, int]  # a `VideoSource.pixel_key` and a frame index


class TrackedShape(NamedTuple):
    """A tracker's output for one track on one frame."""

    shape: Shape
    identity_uncertain: bool  # the tracker cannot confirm the object; always true if it is absent
    follows_cut: bool = False  # the frame begins another shot; computed only if an object is lost


@dataclass(slots=True)
class _TrackedObject:
    state: Any
    has_masks: bool
    last_box: Box


class TrackingSession:
    """A tracker's pass through a video in one direction: its objects' states and its decoder."""

    def __init__(self, tracker: Tracker[Any], source: VideoSource, reader: FrameReader) -> None:
        self._tracker = tracker
        self._source = source
        self._reader = reader
        self._objects: dict[int, _TrackedObject] = {}  # by track id
        self._remaining_frames = range(0)
        self._images: Iterator[Image] = iter(())
        self._previous_image: Image | None = None  # None after a seek

    def seek_to_frame(self, frame: int, direction: int) -> None:
        """Make `frame` the next one to track. The decoder is kept if it is already there."""
        frames = range(frame, self._source.frame_count if direction > 0 else -1, direction)
        # Ranges of one element are equal whatever their steps.
        if frames != self._remaining_frames or direction != self._remaining_frames.step:
            self._remaining_frames, self._images = frames, self._reader.frames(frames)
            self._previous_image = None

    def start_track(self, track_id: int, reference_shapes: Sequence[Shape]) -> None:
        """Initialise a track's state from `reference_shapes`, replacing any that it has."""
        references = [
            ReferenceFrame(
                frame=shape.frame,
                image=self._reader.frame(shape.frame),
                box=shape.box,
                mask=shape.mask,
                is_keyframe=shape.is_anchor,
            )
            for shape in reference_shapes
            if shape.box
        ]
        self._objects[track_id] = _TrackedObject(
            state=self._tracker.start(references, self._remaining_frames.start),
            has_masks=references[0].mask is not None,
            last_box=references[-1].box,
        )

    def retain_tracks(self, track_ids: Sequence[int]) -> None:
        """Discard the state of every track that is not in `track_ids`."""
        self._objects = {track_id: self._objects[track_id] for track_id in track_ids}

    def track_next_frame(self) -> list[TrackedShape]:
        """Run the tracker on the next frame, and return one shape for each track."""
        states = [tracked_object.state for tracked_object in self._objects.values()]
        image = next(self._images)
        estimates = self._tracker.step(states, image)
        tracked_shapes = [
            self._convert_estimate(track_id, estimate)
            for track_id, estimate in zip(self._objects, estimates, strict=True)
        ]
        if not all(tracked.shape.box for tracked in tracked_shapes) and self._follows_cut(image):
            tracked_shapes = [tracked._replace(follows_cut=True) for tracked in tracked_shapes]
        self._remaining_frames, self._previous_image = self._remaining_frames[1:], image
        return tracked_shapes

    def _follows_cut(self, image: Image) -> bool:
        """Return whether `image`, of the frame being tracked, differs from the previous one."""
        frames, previous_image = self._remaining_frames, self._previous_image
        if previous_image is None:
            previous_image = self._reader.frame(frames.start - frames.step)
        first, second = (
            cv2.resize(frame_image[::4, ::4], _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
            for frame_image in (previous_image, image)
        )
        return bool(cv2.absdiff(first, second).mean() >= _MIN_CUT_DIFFERENCE)

    def _convert_estimate(self, track_id: int, estimate: Estimate) -> TrackedShape:
        tracked_object = self._objects[track_id]
        box, rle = estimate.box, None
        if tracked_object.has_masks and estimate.mask is not None:
            rle = Rle.encode(estimate.mask)
            box = rle.box
        if box is None or box[0] >= box[2] or box[1] >= box[3]:
            box, rle, confidence = None, None, 0.0
            # Only a guess of the kind. `tracking.exits` decides whether the object is absent.
            was_at_edge = self._touches_edge(tracked_object.last_box)
            visibility = Visibility.OUT_OF_VIEW if was_at_edge else Visibility.FULLY_OCCLUDED
        else:
            tracked_object.last_box = box
            visibility, confidence = Visibility.VISIBLE, float(estimate.confidence)
        shape = Shape(
            track_id=track_id,
            frame=self._remaining_frames.start,
            box=box,
            rle=rle,
            visibility=visibility,
            origin=Origin.MODEL,
            confidence=confidence,
            direction=self._remaining_frames.step,
            shape_consistency=estimate.shape_consistency,
        )
        return TrackedShape(shape, identity_uncertain=box is None or estimate.identity_uncertain)

    def _touches_edge(self, box: Box) -> bool:
        x0, y0, x1, y1 = box
        return min(x0, y0, self._source.width - x1, self._source.height - y1) <= EDGE_MARGIN_PIXELS


class ClickSession:
    """The click predictor, the features of recent frames, and the priority of clicks.

    A user waits for each interactive request (a click or a preview), so they run one at a time,
    and all other work calls `wait_for_interactive_requests` between its steps.
    """

    def __init__(self, predictor: Lazy[ClickPredictor], reader_pool: ReaderPool) -> None:
        self._predictor = predictor
        self._reader_pool = reader_pool
        self._interactive_lock = threading.Lock()
        self._idle_event = threading.Event()  # set while `_interactive_lock` is free
        self._idle_event.set()
        self._frame_cache: LRUCache[_FrameKey, Lazy[ImageFeatureCache]] = LRUCache(
            _FRAME_CACHE_SIZE
        )
        self._frame_cache_lock = threading.Lock()
        self._prefetch_lock = threading.Lock()
        self._prefetch_target: _FrameKey | None = None
        self._last_prediction: tuple[Hashable, list[MaskCandidate]] = (None, [])

    def get_predictor(self) -> ClickPredictor:
        """Return the click predictor, loading it on first use."""
        return self._predictor()

    def get_features(self, source: VideoSource, frame: int) -> ImageFeatureCache:
        """Return the feature cache of a frame, decoding the frame if it is not cached."""
        features = Lazy(lambda: ImageFeatureCache(self._reader_pool(source).frame(frame)))
        with self._frame_cache_lock:
            features = self._frame_cache.setdefault((source.pixel_key, frame), features)
        return features()

    def prefetch_features(self, source: VideoSource, frame: int) -> None:
        """Compute a frame's features in steps, and stop if a later call names another frame."""
        self._prefetch_target = frame_key = (source.pixel_key, frame)
        predictor = self.get_predictor()
        with self._prefetch_lock:
            if self._prefetch_target != frame_key:
                return
            for run_step in predictor.get_prefetch_steps(self.get_features(source, frame)):
                self.wait_for_interactive_requests()
                if self._prefetch_target != frame_key:
                    return
                run_step()

    @contextmanager
    def lock_for_click(self, source: VideoSource, frame: int) -> Iterator[ImageFeatureCache]:
        """Run an interactive request on a frame's features, waiting for whatever it needs."""
        self.get_predictor()  # before locking, so that tracking continues while it loads
        with self._lock_interactive(blocking=True):
            yield self.get_features(source, frame)

    @contextmanager
    def lock_for_preview(
        self, source: VideoSource, frame: int
    ) -> Iterator[ImageFeatureCache | None]:
        """Run an interactive request on non-blocking features, or yield None rather than wait."""
        with self._frame_cache_lock:
            features = self._frame_cache.get((source.pixel_key, frame))
        if not (features and features.is_ready and self._predictor.is_ready):
            yield None
            return
        with self._lock_interactive(blocking=False) as is_locked:
            yield features().as_non_blocking() if is_locked else None

    def get_candidates(
        self, prompt_key: Hashable, predict: Callable[[], list[MaskCandidate]]
    ) -> list[MaskCandidate]:
        """Return `predict()`, or the previous result if `prompt_key` is unchanged.

        A click often repeats its preview. Call this only inside an interactive request.
        """
        if self._last_prediction[0] != prompt_key:
            self._last_prediction = (prompt_key, predict())
        return self._last_prediction[1]

    def wait_for_interactive_requests(self) -> None:
        """Block until the running interactive request, if any, ends, leaving the CPU to it."""
        self._idle_event.wait()

    @contextmanager
    def _lock_interactive(self, *, blocking: bool) -> Iterator[bool]:
        if not self._interactive_lock.acquire(blocking):
            yield False
            return
        try:
            self._idle_event.clear()
            yield True
        finally:
            self._idle_event.set()
            self._interactive_lock.release()
