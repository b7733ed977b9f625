"""Simulated corrections, with a tracker whose errors are scripted."""

import json

import PIL.Image
import pytest

from annotator import AnnotatorError
from annotator.evaluation.interactive import Round, compute_gap_closed, evaluate_interactive
from annotator.inference import requests
from tests.annotator.evaluation.builders import write_box_dataset, write_mask_dataset
from tests.support.scripted_tracker import make_square_mask

DRIFT_FRAMES = range(4, 10)


def has_drifted(state, frame):
    return frame in DRIFT_FRAMES and state.keyframe not in DRIFT_FRAMES


@pytest.fixture(autouse=True)
def _drifting_tracker(tracker, monkeypatch):
    """Drift with low confidence on `DRIFT_FRAMES`, unless the keyframe is among them."""
    monkeypatch.setattr(requests, "_BATCH_SECONDS", 60)
    tracker.script = lambda state, frame: (
        (70, 0.3) if has_drifted(state, frame) else (state.column, 0.95)
    )


@pytest.mark.parametrize("write_dataset", [write_mask_dataset, write_box_dataset])
def test_doubt_policy_corrects_drift_that_even_policy_misses(
    run_eval, tmp_path, tracker, write_dataset
):
    plot_path = tmp_path / "plot.png"
    options = "--json", "--rounds", 1, "--plot", plot_path
    report = json.loads(run_eval("interactive", write_dataset(tmp_path), *options))
    first_pass = {"corrections": 0, "accuracy": pytest.approx(100 * 53 / 59), "frames_retracked": 0}
    doubt, even, worst = (report["mean"][name] for name in ("doubt", "even", "worst"))
    assert doubt[0] == even[0] == worst[0] == first_pass
    assert even[1] == first_pass | {"corrections": 1, "frames_retracked": 20}
    assert (doubt[1]["accuracy"], worst[1]["accuracy"]) == (100, 100)
    # Backward to the start, forward over the drift, then the matches that stop re-propagation.
    assert worst[1]["frames_retracked"] == 6 + 2 + 10
    assert report["mean"]["gap_closed"] == 1
    assert [state.keyframe for state in tracker.starts].count(0) == 1
    with PIL.Image.open(plot_path) as plot:
        assert plot.size == (1350, 630)


def test_doubt_policy_misses_confident_drift(run_eval, tmp_path, tracker):
    tracker.script = lambda state, frame: (
        70 if has_drifted(state, frame) else 20,
        0.9 if frame == 50 else 0.95,
    )
    output = run_eval("interactive", write_mask_dataset(tmp_path), "--rounds", 1)
    row = output.splitlines()[2].split()
    assert row == ["clip", "89.8", "89.8", "(19)", "89.8", "(20)", "100.0", "(18)", "0%"]


def test_doubt_policy_prefers_short_deep_confidence_drop_to_long_shallow_one(tmp_path, tracker):
    tracker.script = lambda state, frame: (20, 0.3 if 24 < frame < 28 else 0.9 - frame // 45 / 5)
    evaluate_interactive(write_mask_dataset(tmp_path), rounds=1)
    assert [state.keyframe for state in tracker.starts[:2]] == [0, 26]


@pytest.mark.parametrize(("worst", "expected"), [(82, 0.5), (80.02, None), (79, None)])
def test_gap_closed_requires_minimum_gap(worst, expected):
    accuracies = {"doubt": 81, "even": 80, "worst": worst}
    curves = {name: [Round(accuracy, 0)] for name, accuracy in accuracies.items()}
    assert compute_gap_closed(curves) == expected


def test_even_policy_divides_clip_equally(tmp_path, tracker):
    evaluate_interactive(write_mask_dataset(tmp_path), rounds=3)
    assert {15, 29, 44} <= {state.keyframe for state in tracker.starts}


def test_curves_handle_late_and_absent_objects_and_excess_rounds(tmp_path):
    def draw_labels(frame):
        return make_square_mask(20) * (frame != 2) + 2 * make_square_mask(50) * (frame > 1)

    curves = evaluate_interactive(write_mask_dataset(tmp_path, draw_labels, frame_count=4)).mean
    for curve in curves.values():
        assert len(curve) == 6
        assert curve[0].accuracy == pytest.approx(100 * (2 / 3 + 1) / 2)
        assert curve[-1].accuracy == 100


def test_failed_correction_raises(tmp_path, tracker):
    tracker.script = lambda state, frame: (20, 0.9) if state.keyframe == 0 else 1 / 0
    with pytest.raises(AnnotatorError, match="clip: division by zero"):
        evaluate_interactive(write_mask_dataset(tmp_path, frame_count=6))


def test_invalid_input_is_rejected_before_tracking(run_eval, tmp_path, tracker):
    with pytest.raises(AnnotatorError, match=r"Found no clips.*DAVIS.*GOT-10k"):
        run_eval("interactive", tmp_path)
    with pytest.raises(AnnotatorError, match="at least one round"):
        run_eval("interactive", write_mask_dataset(tmp_path), "--rounds", 0)
    with pytest.raises(AnnotatorError, match="no directory"):
        run_eval("interactive", tmp_path, "--plot", tmp_path / "missing/plot.png")
    assert tracker.steps == []
