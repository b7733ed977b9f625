"""Model names, the functions that load them, and the loaded models of one process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from annotator.inference.sessions import ClickSession, TrackingSession
from annotator.models.gcr.config import DEFAULT_CLICK_MODEL, validate_click_model
from annotator.models.mcitrack import config as mcitrack
from annotator.models.types import QUALITIES, Box, Image, Lazy, Mask, ModelError, Progress, Tracker
from annotator.models.vos.box_to_mask import segment_boxes
from annotator.models.weights import hub
from annotator.models.weights.registry import AddedWeights, find_added_weights, list_added_weights
from annotator.storage.errors import AnnotatorError
from annotator.storage.records import TrackerSettings
from annotator.storage.video import ReaderPool

if TYPE_CHECKING:
    from annotator.models.gcr.predictor import ClickPredictor

# The side of SAM's input, by quality, when it turns MCITrack's boxes into masks.
_SEGMENTER_INPUT_SIZES = {"fast": 384, None: 512, "balanced": 512, "best": 768}

# (input_size, image, boxes) -> one mask for each box.
type BoxSegmenter = Callable[[int, Image, Sequence[Box]], list[Mask]]
# (sam_model, box_segmenter, quality, progress) -> tracker. Equal loaders load equal trackers.
type TrackerLoader = Callable[[str, BoxSegmenter, str | None, Progress], Tracker[Any]]


class ModelLoader(Protocol):
    """A source of models. It is sent to worker processes, so it must be picklable and hashable."""

    def load_tracker(
        self, settings: TrackerSettings, box_segmenter: BoxSegmenter, progress: Progress
    ) -> Tracker[Any]:
        """Load a tracker. One that predicts only boxes gets its masks from `box_segmenter`."""
        ...

    def load_click_predictor(self, progress: Progress) -> ClickPredictor:
        """Load the model that turns clicks, boxes and text into masks."""
        ...

    def load_box_segmenter(self, progress: Progress) -> BoxSegmenter:
        """Load the model that turns many boxes into masks."""
        ...


@dataclass(frozen=True, slots=True)
class ModelConfig:
    """The `ModelLoader` of the real models. `sam_model` and `text_model` may be directories."""

    sam_model: str = hub.DEFAULT_SAM_MODEL
    text_model: str = hub.DEFAULT_WORD_MODEL
    click_model: str = DEFAULT_CLICK_MODEL

    @classmethod
    def resolve(
        cls, sam_model: str, text_model: str, click_model: str = DEFAULT_CLICK_MODEL
    ) -> ModelConfig:
        """Validate the names without loading anything, and make directories absolute."""
        try:
            return cls(
                hub.resolve_model(sam_model, hub.SAM_MODELS),
                hub.resolve_model(text_model, hub.OPEN_VOCABULARY_MODELS),
                validate_click_model(click_model),
            )
        except ModelError as error:
            raise AnnotatorError(str(error)) from error

    def load_tracker(
        self, settings: TrackerSettings, box_segmenter: BoxSegmenter, progress: Progress
    ) -> Tracker[Any]:
        """Load the tracker that `settings` names."""
        tracker_loader = get_tracker_loader(settings.tracker)
        return tracker_loader(self.sam_model, box_segmenter, settings.quality, progress)

    def load_click_predictor(self, progress: Progress) -> ClickPredictor:
        """Load `click_model` with its SAM and its open-vocabulary detector."""
        from annotator.models.gcr.predictor import build_click_predictor

        return build_click_predictor(self.sam_model, self.text_model, self.click_model, progress)

    def load_box_segmenter(self, progress: Progress) -> BoxSegmenter:
        """Load the tracker networks of `sam_model`, to be prompted with boxes."""
        from annotator.models.vos import load_networks

        directory = hub.fetch_model(self.sam_model, hub.SAM_MODELS, progress)
        return partial(segment_boxes, load_networks(directory, progress))


class ModelRegistry:
    """The models, sessions and video readers of one process. Each model loads on first use."""

    def __init__(self, model_loader: ModelLoader, progress: Progress) -> None:
        self.reader_pool = ReaderPool()
        self.tracking_sessions: dict[str, TrackingSession] = {}
        self.click_session = ClickSession(Lazy(self._load_click_predictor), self.reader_pool)
        self._model_loader = model_loader
        self._progress = progress
        self._load_lock = threading.Lock()
        self._box_segmenter = Lazy(self._load_box_segmenter)
        self._trackers: dict[TrackerSettings, tuple[TrackerLoader, Tracker[Any]]] = {}

    def get_tracker(self, settings: TrackerSettings) -> Tracker[Any]:
        """Return the tracker for `settings`, loading it again if its weights have been replaced."""
        validate_tracker_settings(settings.tracker, settings.quality)
        tracker_loader = get_tracker_loader(settings.tracker)

        def is_loaded() -> bool:
            return settings in self._trackers and self._trackers[settings][0] == tracker_loader

        if not is_loaded():
            with self._lock_for_loading("Loading the tracker"):
                if not is_loaded():
                    tracker = self._model_loader.load_tracker(
                        settings, self.segment_boxes, self._progress
                    )
                    self._trackers[settings] = tracker_loader, tracker
        return self._trackers[settings][1]

    def segment_boxes(self, input_size: int, image: Image, boxes: Sequence[Box]) -> list[Mask]:
        """Return one mask for each box. `input_size` is the side of the network's input."""
        return self._box_segmenter()(input_size, image, boxes)

    def _load_click_predictor(self) -> ClickPredictor:
        with self._lock_for_loading("Loading the click model"):
            return self._model_loader.load_click_predictor(self._progress)

    def _load_box_segmenter(self) -> BoxSegmenter:
        with self._lock_for_loading("Loading the mask model"):
            return self._model_loader.load_box_segmenter(self._progress)

    @contextmanager
    def _lock_for_loading(self, progress_message: str) -> Iterator[None]:
        # transformers patches torch while it loads a network, so loads must not overlap.
        with self._load_lock:
            self._progress(progress_message, None)
            try:
                yield
            finally:
                self._progress("", None)


@dataclass(frozen=True, slots=True)
class TrackerInfo:
    """A tracker that a user can select."""

    name: str
    title: str
    missing: str | None = None  # how to get its weights, if they have not been added


def list_trackers() -> list[TrackerInfo]:
    """List every tracker, including the published MCITrack variants whose weights are missing."""
    trackers = {"sam2": TrackerInfo("sam2", "SAM 2.1")}
    for variant in mcitrack.PUBLISHED_VARIANTS:
        missing = (
            f"{variant.title} needs its authors' weights: download MCITRACK_ep0300.pth.tar for "
            f"{variant.name} from {mcitrack.DOWNLOAD_PAGE} and run `annotator weights add FILE`."
        )
        trackers[variant.weights_name] = TrackerInfo(variant.weights_name, variant.title, missing)
    for weights in list_added_weights(mcitrack.KIND):
        has_default_name = weights.name == weights.title.lower()
        title = weights.title if has_default_name else f"{weights.name} ({weights.title})"
        trackers[weights.name] = TrackerInfo(weights.name, title)
    return list(trackers.values())


def validate_tracker_settings(tracker: str, quality: str | None) -> TrackerSettings:
    """Return the settings, or raise `AnnotatorError` if `tracker` or `quality` is unusable."""
    get_tracker_loader(tracker)
    if quality is not None and quality not in QUALITIES:
        raise AnnotatorError(f"Unknown quality {quality!r}. Choose from: {', '.join(QUALITIES)}.")
    return TrackerSettings(tracker, quality)


def get_tracker_loader(tracker: str) -> TrackerLoader:
    """Return the loader for `tracker`. `NAME@BENCHMARK` selects MCITrack's update settings.

    Raises:
        AnnotatorError: The name or the benchmark is unknown, or the weights are missing.
    """
    if tracker in TRACKERS:
        return TRACKERS[tracker]
    name, separator, benchmark = str(tracker).partition("@")
    weights = find_added_weights(name, mcitrack.KIND)
    if weights is None:
        missing_by_name = {info.name: info.missing for info in list_trackers()}
        raise AnnotatorError(
            missing_by_name.get(name)
            or f"Unknown tracker {tracker!r}. Choose from: {', '.join(missing_by_name)}."
        )
    if separator and benchmark not in mcitrack.BENCHMARK_SETTINGS:
        benchmarks = ", ".join(mcitrack.BENCHMARK_SETTINGS)
        raise AnnotatorError(f"Unknown settings {benchmark!r}. Choose from: {benchmarks}.")
    benchmark = benchmark or mcitrack.DEFAULT_BENCHMARK
    return _MCITrackLoader(weights, weights.path.stat().st_mtime_ns, benchmark)


@dataclass(frozen=True, slots=True)
class _MCITrackLoader:
    weights: AddedWeights
    mtime_ns: int  # makes the loader of replaced weights compare unequal
    benchmark: str

    def __call__(
        self, sam_model: str, box_segmenter: BoxSegmenter, quality: str | None, progress: Progress
    ) -> Tracker[Any]:
        from annotator.models.mcitrack.build import load_tracker

        predict_masks = partial(box_segmenter, _SEGMENTER_INPUT_SIZES[quality])
        return load_tracker(self.weights, self.benchmark, quality, predict_masks, progress)


def _load_sam2_tracker(
    sam_model: str, box_segmenter: BoxSegmenter, quality: str | None, progress: Progress
) -> Tracker[Any]:
    from annotator.models.vos import load_tracker

    return load_tracker(hub.fetch_model(sam_model, hub.SAM_MODELS, progress), quality, progress)


# The trackers whose weights are downloaded on demand. Any other name refers to added weights.
TRACKERS: dict[str, TrackerLoader] = {"sam2": _load_sam2_tracker}
