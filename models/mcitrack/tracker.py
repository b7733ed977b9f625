"""MCITrack's step loop, which is the same on every device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..types import Arrays, Box, Estimate, Image, Mask, ModelError, Network, ReferenceFrame
from .box_decoding import BoxPrediction, decode_box
from .config import IDENTITY_UNCERTAIN_SCORE, UpdateSettings, Variant
from .crops import SEARCH_FACTOR, Square
from .state import BoxTrackState

BoxSegmenter = Callable[[Image, Sequence[Box]], list[Mask]]
# Each track's prediction and its next Mamba states.
StepResults = dict[BoxTrackState, tuple[BoxPrediction, Arrays]]


class MCITrackNetworks(NamedTuple):
    """The networks that `BoxTracker` calls, independent of the backend."""

    variant: Variant
    embed_template: Network  # pixels, box (4,) -> tokens (G * G / 4, C)
    # search crop, five templates' tokens, four states -> maps (5, G, G), four states
    full_precision_step: Network
    half_precision_step: Network | None  # the same, with 16-bit matrix products
    zero_states: Arrays


class BoxTracker:
    """A `Tracker` that predicts boxes, and calls `segment_boxes` for the tracks that need masks."""

    def __init__(
        self, networks: MCITrackNetworks, settings: UpdateSettings, segment_boxes: BoxSegmenter
    ) -> None:
        self._networks = networks
        self._settings = settings
        self._segment_boxes = segment_boxes

    def start(self, references: Sequence[ReferenceFrame], first_frame: int, /) -> BoxTrackState:
        """Return the state of one object; see `Tracker.start`."""
        template_side = self._networks.variant.template_side
        return BoxTrackState(references, first_frame, self._settings, template_side)

    def step(self, states: Sequence[BoxTrackState], image: Image) -> list[Estimate]:
        """Locate each object in the next frame, and update its state."""
        results = self.predict_boxes(states, image)
        for state, (prediction, mamba_states) in results.items():
            state.apply_prediction(image, prediction, mamba_states)
        boxes = {state: state.box.corners for state in states if state.has_masks}
        masks = self._segment_boxes(image, list(boxes.values())) if boxes else []
        masks_by_state = dict(zip(boxes, masks, strict=True))
        scores = {state: prediction.confidence for state, (prediction, _) in results.items()}
        return [
            Estimate(
                state.box.corners,
                masks_by_state.get(state),
                scores[state],
                identity_uncertain=scores[state] < IDENTITY_UNCERTAIN_SCORE,
            )
            for state in states
        ]

    def predict_boxes(self, states: Sequence[BoxTrackState], image: Image) -> StepResults:
        """Predict without advancing, and repeat precision-sensitive predictions in fp32."""
        networks = self._networks
        self._embed_templates(states)
        results: StepResults = {}
        if networks.half_precision_step:
            results = self._run_network(networks.half_precision_step, states, image)
        stable_states = {
            state
            for state, (prediction, _) in results.items()
            if not prediction.is_precision_sensitive
        }
        remaining_states = [state for state in states if state not in stable_states]
        results |= self._run_network(networks.full_precision_step, remaining_states, image)
        for prediction, _ in results.values():
            if not np.isfinite([*prediction.box, prediction.confidence]).all():
                raise ModelError(f"These {networks.variant.title} weights give NaN or infinity.")
        return results

    def _embed_templates(self, states: Sequence[BoxTrackState]) -> None:
        """Compute the tokens of the active templates that have none yet."""
        templates = dict.fromkeys(
            template
            for state in states
            for template in state.active_templates
            if template.tokens is None
        )
        outputs = self._networks.embed_template(
            [(template.pixels, np.array(template.box, np.float32)) for template in templates]
        )
        for template, (tokens,) in zip(templates, outputs, strict=True):
            template.tokens = tokens

    def _run_network(
        self, network: Network, states: Sequence[BoxTrackState], image: Image
    ) -> StepResults:
        squares = [Square.from_box(state.box, SEARCH_FACTOR) for state in states]
        samples = [
            (
                square.crop_image(image, self._networks.variant.search_side),
                *(template.tokens for template in state.active_templates),
                *(state.mamba_states or self._networks.zero_states),
            )
            for state, square in zip(states, squares, strict=True)
        ]
        return {
            state: (decode_box(outputs[0], state.box, square.side, image.shape), outputs[1:])
            for state, square, outputs in zip(states, squares, network(samples), strict=True)
        }
