"""Box and mask metrics, against reference implementations and edge cases."""

import cv2
import numpy as np
import PIL.Image
import pytest

from annotator.evaluation.metrics import BoxScore, MaskScore
from annotator.evaluation.vos import find_scored_frames, score_masks
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import read_box_clips, read_mask_clips
from annotator.storage.formats.label_images import read_label_image
from annotator.storage.formats.types import MaskClip
from tests.support.reference_implementations import run_reference_code

SCORE_WITH_VOS_BENCHMARK = """
    from vos_benchmark.benchmark import VideoEvaluator

    _, j, f = VideoEvaluator(given["truth"], given["predictions"], given["skip_last"])("clip")
    answer = {object_id: [j[object_id], f[object_id]] for object_id in j}
"""
SCORE_WITH_GOT10K = """
    import numpy as np
    from got10k.experiments import ExperimentOTB

    otb = ExperimentOTB.__new__(ExperimentOTB)  # its constructor downloads the dataset
    otb.nbins_iou, otb.nbins_ce = 21, 51
    curves = [otb._calc_curves(*otb._calc_metrics(*np.array(clip))) for clip in given]
    answer = [[100 * success.mean(), 100 * precision[20]] for success, precision in curves]
"""


def save_masks(directory, images):
    directory.mkdir(parents=True)
    files = [directory / f"{frame:05}.png" for frame in range(len(images))]
    for path, labels in zip(files, images, strict=True):
        PIL.Image.fromarray(np.asarray(labels, np.uint8)).save(path)
    return MaskClip(directory.name, directory, directory, files)


def draw_synthetic_masks(_):
    """Two discs that cross the frame's edges, one of which leaves and comes back."""
    images = np.zeros((8, 90, 160), np.uint8)
    for frame, labels in enumerate(images):
        cv2.circle(labels, (130 + 4 * frame, 70), 25, 1, cv2.FILLED)
        if frame not in (3, 4, 5):
            cv2.circle(labels, (10 + frame, 10), 15, 2, cv2.FILLED)
    return images


def make_mask_loader(data, name):
    def load_masks(request):
        (clip,) = read_mask_clips(request.getfixturevalue("shared_data") / data, [name])
        return [read_label_image(path) for path in clip.mask_files[:8]]

    return load_masks


@pytest.mark.parametrize("skip_last", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        draw_synthetic_masks,
        make_mask_loader("davis-short", "kite-surf"),
        make_mask_loader("vos", "schoolgirls-240p"),
    ],
    ids=["drawn", "greyscale", "seven objects"],
)
def test_mask_scores_agree_with_vos_benchmark(request, tmp_path, masks, skip_last):
    ground_truth = masks(request)
    predictions = [
        np.roll(ground_truth[max(frame - 1, 0)], frame, axis=1)
        for frame in range(len(ground_truth))
    ]
    clip = save_masks(tmp_path / "truth/clip", ground_truth)
    save_masks(tmp_path / "predictions/clip", predictions)
    scores = score_masks(
        clip,
        find_scored_frames(clip, skip_last=skip_last),
        lambda object_id, frame: predictions[frame] == object_id,
    )

    if not skip_last:  # the package skips both ends or neither
        clip.mask_files[0].unlink()
    inputs = {
        "truth": tmp_path / "truth",
        "predictions": tmp_path / "predictions",
        "skip_last": skip_last,
    }
    reference_scores = run_reference_code(SCORE_WITH_VOS_BENCHMARK, inputs)
    assert {
        str(object_id): pytest.approx([score.j, score.f], abs=0.01)
        for object_id, score in scores.items()
    } == reference_scores
    assert 10 < MaskScore.from_mean(scores.values()).j < 90


def test_box_scores_agree_with_got10k(shared_data):
    rng = np.random.default_rng(0)
    scores, inputs = [], []
    for clip in read_box_clips(shared_data / "sot"):
        ground_truth = np.array(clip.boxes)
        predictions = np.round(ground_truth + np.tile(rng.normal(0, 12, (len(ground_truth), 2)), 2))
        predictions[0] = ground_truth[0]
        score = BoxScore.from_boxes(list(map(tuple, predictions)), clip.boxes)
        scores.append(pytest.approx([score.success_auc, score.precision], abs=0.01))
        inputs.append(
            [
                np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
                for boxes in (predictions, ground_truth)
            ]
        )
    assert scores == run_reference_code(SCORE_WITH_GOT10K, inputs)


def test_box_score_skips_true_absence_and_penalises_false_absence():
    box = (0, 0, 10, 10)
    score = BoxScore.from_boxes([box, box, None, None], [box, None, None, box])
    assert (score.success_curve, score.precision) == ((50,) * 20 + (0,), 50)


def test_box_score_counts_absence_and_normalises_by_true_box():
    box, right, below = (0, 0, 100, 10), (19, 0, 119, 10), (0, 3, 100, 13)
    score = BoxScore.from_boxes([box, right, below, box], [box, box, box, None], count_absent=True)
    assert (score.success_curve[0], score.precision, score.normalised_precision) == (75, 75, 50)
    assert BoxScore.from_boxes([None], [box]) == BoxScore((0,) * 21, 0, 0)


def test_late_object_is_scored_after_its_first_mask(tmp_path):
    clip = save_masks(tmp_path / "clip", [[[1, 0, 0]], [[1, 2, 0]], [[1, 2, 0]], [[1, 2, 3]]])
    scored_frames = find_scored_frames(clip)
    assert scored_frames == {1: range(1, 4), 2: range(2, 4)}
    scores = score_masks(
        clip,
        scored_frames,
        lambda object_id, _: np.array([[0, 1, 0]], bool) if object_id == 2 else None,
    )
    assert scores == {1: MaskScore(0, 0), 2: MaskScore(100, 100)}


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([[[0, 0]], [[0, 0]]], "no object"),
        ([[[1, 0]]], "no object with a later frame"),
        ([[[1, 0]], [[1]]], r"00001\.png is not the same size"),
    ],
)
def test_find_scored_frames_rejects_unscorable_masks(tmp_path, images, cause):
    with pytest.raises(AnnotatorError, match=cause):
        find_scored_frames(save_masks(tmp_path / "clip", images))
