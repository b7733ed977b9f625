"""Construction of an object's state from its reference frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..geometry import (
    FloatArray,
    MaskCrop,
    compute_mask_box,
    dilate_mask,
    get_image_bounds,
    make_window_around,
)
from ..types import Mask, ReferenceFrame
from .appearance import Appearance, compute_appearances
from .box_offset import BoxOffset
from .box_to_mask import clip_mask_to_box
from .confidence import ConfidenceEstimator, MaskStats
from .config import TrackerConfig
from .memory import FrameMemory, MemoryBank, prune_tokens
from .motion import MotionModel
from .networks import (
    FIRST_CANDIDATE_INDEX,
    LOGIT_STRIDE,
    DecoderOutput,
    ImageFeatures,
    TrackerNetworks,
)
from .shot_cuts import make_thumbnail
from .state import AlternativeHypothesis, Hypothesis, TrackState


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _EncodedReference:
    """A reference frame with the networks' outputs for a tight window around the object."""

    source: ReferenceFrame
    mask: Mask  # of the whole frame: the source's own, or else SAM's for its box
    mask_crop: MaskCrop
    features: ImageFeatures
    memory: FrameMemory
    pointer: FloatArray
    appearance: Appearance

    @property
    def is_keyframe(self) -> bool:
        return self.source.is_keyframe

    @property
    def stats(self) -> MaskStats:
        return MaskStats(self.source.box, self.mask_crop.area)

    def count_frames_to(self, frame_index: int) -> int:
        return abs(frame_index - self.source.frame)


class TrackInitializer:
    """Encodes reference frames, selects those that show the object, and builds its state."""

    def __init__(self, networks: TrackerNetworks, config: TrackerConfig) -> None:
        self._networks = networks
        self._config = config

    def create_state(self, sources: Sequence[ReferenceFrame], first_frame: int) -> TrackState:
        """Return the state of a track whose first step is at index `first_frame`."""
        references = [self._encode_reference(source) for source in sources]
        *earlier_keyframes, last_keyframe = _select_keyframes(references)
        if last_keyframe.source.mask is None:
            return self._create_box_track(references, first_frame)
        if (
            self._config.respect_removed_parts
            and earlier_keyframes
            and self._has_removed_part(last_keyframe, earlier_keyframes)
        ):  # the earlier keyframes would restore that part
            references = [
                reference for reference in references if reference not in earlier_keyframes
            ]
        return self._build_state(references, first_frame)

    def _create_box_track(
        self, references: Sequence[_EncodedReference], first_frame: int
    ) -> TrackState:
        """Build a state from boxes, of which any but the first may show an occluder."""
        config, first, last = self._config, references[0], references[-1]

        def are_compatible(reference: _EncodedReference, other: _EncodedReference) -> bool:
            return reference.appearance.is_compatible_with(other.appearance, config)

        if config.filter_occluded_keyframes:
            references = [
                reference
                for reference in references
                if reference in (first, last)
                or not reference.is_keyframe
                or are_compatible(reference, first)
                or are_compatible(reference, last)
            ]
        state = self._build_state(references, first_frame)
        if not last.is_keyframe:
            return state
        drawn_box, is_adjacent = last.source.box, last.count_frames_to(first_frame) == 1
        if is_adjacent and config.use_box_offset:
            mask_box = compute_mask_box(last.mask_crop.mask, last.mask_crop.window)
            state.hypothesis.box_offset = BoxOffset(drawn_box, mask_box or drawn_box, config)
        verified = [reference for reference in references[:-1] if are_compatible(reference, first)]
        has_mismatch = config.detect_keyframe_mismatch and not any(
            are_compatible(last, reference) for reference in verified
        )
        if config.use_alternative_hypothesis and verified and (is_adjacent or has_mismatch):
            state.alternative = AlternativeHypothesis(
                self._build_hypothesis(verified, first_frame, MotionModel(drawn_box, config)),
                keyframe_appearance_mismatch=has_mismatch,
            )
        return state

    def _build_state(self, references: Sequence[_EncodedReference], first_frame: int) -> TrackState:
        config, last = self._config, references[-1]
        motion = _replay_motion([reference.source for reference in references], config)
        return TrackState(
            config=config,
            is_box_track=_find_nearest_keyframe(references, first_frame).source.mask is None,
            hypothesis=self._build_hypothesis(references, first_frame, motion),
            last_mask=last.mask_crop,
            last_appearance=last.appearance,
            last_iou=config.initial_iou,
            last_thumbnail=make_thumbnail(last.source.image),
            trusted_area=last.mask_crop.area,
            mean_object_score=config.initial_object_score,
            lost_frame_count=max(0, last.count_frames_to(first_frame) - 1),
        )

    def _build_hypothesis(
        self, references: Sequence[_EncodedReference], first_frame: int, motion: MotionModel
    ) -> Hypothesis:
        config, memory = self._config, MemoryBank(self._config)
        nearest_keyframe = _find_nearest_keyframe(references, first_frame)
        for reference in references:
            step_index = -reference.count_frames_to(first_frame)
            if reference is nearest_keyframe and config.use_wide_keyframe_memory:
                memory.add_keyframe(self._encode_wide_memory(reference))
            if reference.is_keyframe:
                memory.add_keyframe(reference.memory)
                memory.add_keyframe_pointer(reference.pointer, step_index)
            else:
                memory.add_frame(reference.memory, reference.pointer, step_index, is_reliable=True)
        keyframes, last = _select_keyframes(references), references[-1]
        keyframe_stats = [keyframe.stats for keyframe in keyframes]
        return Hypothesis(
            memory=memory,
            motion=motion,
            confidence_estimator=ConfidenceEstimator(keyframe_stats, last.stats, config),
            keyframe_appearances=[keyframe.appearance for keyframe in keyframes],
            reliable_appearance=last.appearance,
        )

    def _has_removed_part(
        self, keyframe: _EncodedReference, earlier_keyframes: Sequence[_EncodedReference]
    ) -> bool:
        """Return whether `keyframe` omits a part that the earlier keyframes confidently predict."""
        config, memory = self._config, MemoryBank(self._config)
        for earlier in earlier_keyframes:
            memory.add_keyframe(earlier.memory)
            step_index = -earlier.count_frames_to(keyframe.source.frame)
            memory.add_keyframe_pointer(earlier.pointer, step_index)
        fine, middle, coarse = keyframe.features
        tokens = memory.get_tokens(len(coarse), step_index=0, reliable_only=False)
        ((conditioned,),) = self._networks.attend_memory([(coarse, *tokens)])
        output = DecoderOutput(*self._networks.decode_mask([(fine, middle, conditioned)])[0])
        best_index = FIRST_CANDIDATE_INDEX + output.ious[FIRST_CANDIDATE_INDEX:].argmax()
        predicted_mask = output.logits[best_index] > 0
        drawn_mask = keyframe.mask_crop.window.crop_mask(keyframe.mask, len(predicted_mask))
        removed = predicted_mask & ~dilate_mask(drawn_mask, config.removed_part_kernel_size)
        return bool(
            output.ious[best_index] > config.confident_iou
            and removed.sum() > config.min_removed_fraction * predicted_mask.sum()
        )

    def _encode_reference(self, source: ReferenceFrame) -> _EncodedReference:
        networks, config = self._networks, self._config
        mask = self._segment_box(source) if source.mask is None else source.mask
        window = make_window_around(source.box, get_image_bounds(mask), config.tight_margin)
        pixels = window.crop_image(source.image, config.reference_input_size)
        input_mask = window.crop_mask(mask, config.reference_input_size)
        (features,) = networks.encode_crops([pixels])
        memory = self._encode_memory(features, input_mask)
        (appearance,) = compute_appearances(networks, [(pixels, features.coarse, input_mask)])
        # The object pointer is that of the box prompt's candidate that differs least from the mask.
        (output,) = networks.prompt_with_boxes([(features, window, source.box)])
        cell_centers = slice(LOGIT_STRIDE // 2, None, LOGIT_STRIDE)
        differences = (output.logits > 0) != input_mask[cell_centers, cell_centers]
        return _EncodedReference(
            source=source,
            mask=mask,
            mask_crop=MaskCrop(window, mask[window.slices].copy()),
            features=features,
            memory=memory,
            pointer=output.pointers[differences.sum(axis=(1, 2)).argmin()],
            appearance=appearance,
        )

    def _encode_wide_memory(self, reference: _EncodedReference) -> FrameMemory:
        """Encode the object at re-detection's scale, with context to tell a part from the whole."""
        source, input_size = reference.source, self._config.redetection_input_size
        image_bounds = get_image_bounds(reference.mask)
        window = make_window_around(source.box, image_bounds, self._config.wide_margin)
        (features,) = self._networks.encode_crops([window.crop_image(source.image, input_size)])
        return self._encode_memory(features, window.crop_mask(reference.mask, input_size))

    def _encode_memory(self, features: ImageFeatures, input_mask: FloatArray) -> FrameMemory:
        ((grid,),) = self._networks.encode_memory([(features.coarse, input_mask)])
        return prune_tokens(grid, input_mask, self._config)

    def _segment_box(self, source: ReferenceFrame) -> Mask:
        """Return SAM's best mask inside the box, or the whole box if that mask is empty."""
        config, image_bounds = self._config, get_image_bounds(source.image)
        window = make_window_around(source.box, image_bounds, config.box_prompt_margin)
        pixels = window.crop_image(source.image, config.reference_input_size)
        (features,) = self._networks.encode_crops([pixels])
        (output,) = self._networks.prompt_with_boxes([(features, window, source.box)])
        logits = output.logits[output.ious.argmax()]
        return clip_mask_to_box(logits, window, source.box, image_bounds, max_overflow=0)


def _select_keyframes(references: Sequence[_EncodedReference]) -> list[_EncodedReference]:
    return [reference for reference in references if reference.is_keyframe]


def _find_nearest_keyframe(
    references: Sequence[_EncodedReference], frame_index: int
) -> _EncodedReference:
    keyframes = _select_keyframes(references)
    return min(keyframes, key=lambda keyframe: keyframe.count_frames_to(frame_index))


def _replay_motion(sources: Sequence[ReferenceFrame], config: TrackerConfig) -> MotionModel:
    """Fit a motion model to the run of consecutive frames at the end of `sources`."""
    motion = MotionModel(sources[0].box, config)
    for previous, source in pairwise(sources):
        if abs(source.frame - previous.frame) == 1:
            motion.update(source.box, is_trusted=True)
        else:
            motion = MotionModel(source.box, config)
    return motion
