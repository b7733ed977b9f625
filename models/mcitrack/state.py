"""The state of one object in MCITrack: its box, its templates and its Mamba states."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..types import Arrays, Image, ReferenceFrame
from .box_decoding import BoxPrediction
from .config import TEMPLATE_COUNT, UpdateSettings
from .crops import Rectangle, crop_template


@dataclass(slots=True, eq=False)
class Template:
    """A crop of the object on one frame."""

    step_index: int  # frames from the nearest keyframe
    pixels: Image
    box: Rectangle  # as fractions of the crop
    tokens: Any = None  # computed once, when the template first becomes active


class BoxTrackState:
    """One object's state. The nearest keyframe is the fixed first template; others follow it."""

    def __init__(
        self,
        references: Sequence[ReferenceFrame],
        first_frame: int,
        settings: UpdateSettings,
        template_side: int,
    ) -> None:
        keyframes = [reference for reference in references if reference.is_keyframe]
        keyframes.sort(key=lambda keyframe: abs(first_frame - keyframe.frame))
        self._settings, self._template_side = settings, template_side
        # Counted from the keyframe, so that a resumed track updates templates on the same frames.
        self.step_index = abs(first_frame - keyframes[0].frame) - 1
        self.box = Rectangle.from_corners(references[-1].box)
        self.has_masks = keyframes[0].mask is not None
        self.mamba_states: Arrays | None = None  # None stands for zeros
        templates = [
            self._make_template(0, keyframe.image, Rectangle.from_corners(keyframe.box))
            for keyframe in keyframes
        ]
        self.active_templates = (templates + templates[:1] * TEMPLATE_COUNT)[:TEMPLATE_COUNT]
        self.template_bank = deque(self.active_templates, maxlen=settings.bank_capacity)

    def apply_prediction(
        self, image: Image, prediction: BoxPrediction, mamba_states: Arrays
    ) -> None:
        """Advance by one frame, and update the templates and states as the confidence allows."""
        settings, bank = self._settings, self.template_bank
        self.step_index += 1
        self.box = prediction.box
        is_reset = prediction.confidence < settings.state_threshold
        self.mamba_states = None if is_reset else mamba_states
        if prediction.confidence > settings.template_threshold:
            bank.append(self._make_template(self.step_index, image, self.box))
        if self.step_index % settings.update_interval == 0:
            stride = len(bank) // TEMPLATE_COUNT
            self.active_templates[1:] = [bank[index * stride] for index in range(1, TEMPLATE_COUNT)]

    def _make_template(self, step_index: int, image: Image, box: Rectangle) -> Template:
        return Template(step_index, *crop_template(image, box, self._template_side))
