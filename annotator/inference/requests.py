"""The requests that an engine executes, and their results. All of them are picklable."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from annotator.inference.errors import WorkerLostError
from annotator.inference.registry import ModelRegistry
from annotator.inference.sessions import ClickSession, TrackedShape, TrackingSession
from annotator.models.sam.prompts import Click, ImageFeatureCache, NotReadyError
from annotator.storage.masks import Box, Rle
from annotator.storage.records import Shape, TrackerSettings
from annotator.storage.video.source import VideoSource

_BATCH_SECONDS = 0.25  # short enough for live progress, long enough to amortise each commit
_SEGMENTER_INPUT_SIZE = 512


class Request[Result](Protocol):
    """A unit of work for the models."""

    def run(self, models: ModelRegistry) -> Result:
        """Do the work, in the process that holds `models`."""
        ...


class SelectedCandidate(NamedTuple):
    """One of the candidate masks for a prompt."""

    rle: Rle
    candidate_index: int
    candidate_count: int
    resets_prompt: bool  # the mask ignores the earlier clicks and the prior mask


@dataclass(frozen=True, slots=True)
class Proposal:
    """An object that was found by its category name."""

    rle: Rle
    score: float  # the detector's, from 0 to 1

    @property
    def box(self) -> Box:
        """The bounding box of the mask."""
        return self.rle.box


@dataclass(frozen=True, slots=True)
class LoadTrackerRequest:
    """Load a tracker ahead of its first use."""

    settings: TrackerSettings

    def run(self, models: ModelRegistry) -> None:
        """Load the tracker, unless it is loaded."""
        models.get_tracker(self.settings)


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackFramesRequest:
    """Track objects through the leading part of `frames`, for about `_BATCH_SECONDS`."""

    session_id: str
    settings: TrackerSettings
    source: VideoSource
    frames: range
    track_ids: Sequence[int]
    # By track id, for the tracks that must be initialised. The others continue from their states.
    reference_shapes: Mapping[int, Sequence[Shape]]

    def run(self, models: ModelRegistry) -> list[list[TrackedShape]]:
        """Return one list of shapes for each tracked frame. At least one frame is tracked."""
        session = self._get_session(models)
        session.seek_to_frame(self.frames.start, self.frames.step)
        for track_id, shapes in self.reference_shapes.items():
            session.start_track(track_id, shapes)
        session.retain_tracks(self.track_ids)
        deadline = time.monotonic() + _BATCH_SECONDS
        batch = []
        for _ in self.frames:
            models.click_session.wait_for_interactive_requests()
            batch.append(session.track_next_frame())
            if time.monotonic() > deadline:
                break
        return batch

    def _get_session(self, models: ModelRegistry) -> TrackingSession:
        if self.session_id not in models.tracking_sessions:
            if set(self.track_ids) - set(self.reference_shapes):
                raise WorkerLostError("The model worker was restarted.")
            models.tracking_sessions[self.session_id] = TrackingSession(
                models.get_tracker(self.settings), self.source, models.reader_pool(self.source)
            )
        return models.tracking_sessions[self.session_id]


@dataclass(frozen=True, slots=True)
class CloseSessionRequest:
    """Free the tracker states and the decoder of a tracking session."""

    session_id: str

    def run(self, models: ModelRegistry) -> None:
        """Discard the session, if it exists."""
        models.tracking_sessions.pop(self.session_id, None)


@dataclass(frozen=True, slots=True)
class LoadClickModelsRequest:
    """Load the click models ahead of the first click."""

    def run(self, models: ModelRegistry) -> None:
        """Load the models and warm them up."""
        models.click_session.get_predictor().warm_up()


@dataclass(frozen=True, slots=True)
class PrepareClickRequest:
    """Compute a frame's features, the slow part of a click, ahead of the click."""

    source: VideoSource
    frame: int

    def run(self, models: ModelRegistry) -> None:
        """Compute the features, unless a later request names another frame."""
        models.click_session.prefetch_features(self.source, self.frame)


@dataclass(frozen=True, slots=True, kw_only=True)
class PredictMaskRequest:
    """Predict a mask from clicks, a box, a prior mask and a text prompt."""

    source: VideoSource
    frame: int
    clicks: tuple[Click, ...]
    box: Box | None
    prior_mask: Rle | None
    text_prompt: str | None
    candidate_index: int  # taken modulo the number of candidates

    def run(self, models: ModelRegistry) -> SelectedCandidate | None:
        """Return the selected candidate, or None if the prompt has none."""
        with models.click_session.lock_for_click(self.source, self.frame) as features:
            return self.predict_mask(models.click_session, features)

    def predict_mask(
        self, session: ClickSession, features: ImageFeatureCache
    ) -> SelectedCandidate | None:
        """Do the work of `run`, for a caller that has locked `session`."""
        clicks, box, prior_mask, text = self.clicks, self.box, self.prior_mask, self.text_prompt
        candidates = session.get_candidates(
            (self.source.pixel_key, self.frame, clicks, box, prior_mask, text),
            lambda: session.get_predictor().predict_candidates(
                features, clicks, box, prior_mask.decode() if prior_mask else None, text
            ),
        )
        if not candidates:
            return None
        index = self.candidate_index % len(candidates)
        return SelectedCandidate(
            rle=Rle.encode(candidates[index].to_mask(features.image_bounds)),
            candidate_index=index,
            candidate_count=len(candidates),
            resets_prompt=candidates[index].ignores_previous_prompts,
        )


@dataclass(frozen=True, slots=True)
class PreviewClickRequest:
    """Predict the mask of a first click, if that is possible without waiting."""

    source: VideoSource
    frame: int
    click: Click
    text_prompt: str | None

    def run(self, models: ModelRegistry) -> Rle | None:
        """Return the mask, or None if the models are busy or the frame is not prepared."""
        request = PredictMaskRequest(
            source=self.source,
            frame=self.frame,
            clicks=(self.click,),
            box=None,
            prior_mask=None,
            text_prompt=self.text_prompt,
            candidate_index=0,
        )
        session = models.click_session
        with session.lock_for_preview(self.source, self.frame) as features:
            try:
                candidate = request.predict_mask(session, features) if features else None
            except NotReadyError:
                return None
        return candidate.rle if candidate else None


@dataclass(frozen=True, slots=True)
class FindAllRequest:
    """Find every object on a frame that matches a text prompt."""

    source: VideoSource
    frame: int
    text_prompt: str

    def run(self, models: ModelRegistry) -> list[Proposal]:
        """Return one proposal for each detection."""
        session = models.click_session
        features = session.get_features(self.source, self.frame)
        proposals = []
        for candidate in session.get_predictor().find_all(features, self.text_prompt):
            mask = candidate.to_mask(features.image_bounds)
            proposals.append(Proposal(Rle.encode(mask), candidate.score))
            session.wait_for_interactive_requests()
        return proposals


@dataclass(frozen=True, slots=True)
class SegmentBoxesRequest:
    """Turn the boxes on one frame into masks."""

    source: VideoSource
    frame: int
    boxes: Sequence[Box]

    def run(self, models: ModelRegistry) -> list[Rle]:
        """Return one mask for each box."""
        image = models.reader_pool(self.source).frame(self.frame)
        models.click_session.wait_for_interactive_requests()
        masks = models.segment_boxes(_SEGMENTER_INPUT_SIZE, image, self.boxes)
        return [Rle.encode(mask) for mask in masks]
