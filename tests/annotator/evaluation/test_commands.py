"""`eval vos` and `eval sot` with the scripted tracker, so that every score is known exactly."""

import json

import PIL.Image
import pytest

from annotator import AnnotatorError, Project
from annotator.evaluation import ClickStart, evaluate_sot
from annotator.inference.requests import PredictMaskRequest
from tests.annotator.evaluation.builders import write_box_dataset, write_mask_dataset
from tests.support.scripted_tracker import make_square_mask

FRAME_COUNT = 4

pytestmark = pytest.mark.usefixtures("tracker")


def draw_two_objects(frame):
    """Object 2 enters on frame 1, and has moved by half its width on the last frame."""
    column = 55 if frame == FRAME_COUNT - 1 else 50
    return make_square_mask(20) + 2 * make_square_mask(column) * (frame > 0)


@pytest.fixture
def davis(tmp_path):
    write_mask_dataset(tmp_path, frame_count=FRAME_COUNT, name="one")
    return write_mask_dataset(tmp_path, draw_two_objects, FRAME_COUNT, name="two [b]")


@pytest.fixture
def got10k(tmp_path):
    return write_box_dataset(tmp_path, frame_count=FRAME_COUNT, absent_frames=[0])


@pytest.fixture
def forbid_model_loading(monkeypatch):
    monkeypatch.setattr(Project, "load_tracker", lambda *_: pytest.fail("loaded a model"))


def test_vos_json_has_object_clip_and_mean_scores(run_eval, davis):
    report = json.loads(run_eval("vos", davis, "--json", "--quality", "fast"))
    moved_j = 100 * (1 + 1 / 3) / 2
    objects = [score for clip in report["clips"].values() for score in clip["objects"].values()]
    assert [score["j"] for score in objects] == pytest.approx([100, 100, moved_j])
    assert report["mean"]["j"] == pytest.approx((200 + moved_j) / 3)
    assert report["mean_of_clips"]["j"] == pytest.approx((100 + (100 + moved_j) / 2) / 2)
    assert (report["quality"], report["init"], report["mean"]["frames"]) == ("fast", "truth", 6)
    assert " ".join(report) == "tracker quality model init skip_last mean mean_of_clips clips"


def test_vos_table_lists_selected_clips(run_eval, davis):
    output = run_eval("vos", davis, "--clip", "two [b]", "--skip-last")
    header, _, clip, _, mean = map(str.split, output.splitlines())
    assert header == ["Clip", "J", "F", "J&F", "Frames/s"]
    assert clip[:-1] == ["two", "[b]", "100.0", "100.0", "100.0"]
    assert mean == ["Mean", *clip[2:]]


def test_sot_starts_at_first_visible_frame_and_draws_plot(run_eval, got10k):
    report = json.loads(run_eval("sot", got10k, "--json", "--plot", got10k / "success.png"))
    assert report["clips"] == {"clip": report["mean"]}
    assert (report["mean"]["frames"], report["mean"]["precision"]) == (2, 100)
    assert report["mean"]["success_auc"] == pytest.approx(100 * 20 / 21)
    assert " ".join(report) == "tracker quality model init count_absent mean clips"
    with PIL.Image.open(got10k / "success.png") as plot:
        assert plot.size == (1200, 720)


def test_vos_error_names_clip_with_wrong_mask_size(run_eval, tmp_path):
    write_mask_dataset(tmp_path, lambda frame: make_square_mask(20)[::2, ::2], FRAME_COUNT)
    with pytest.raises(AnnotatorError, match=r"^clip: .*32 rows"):
        run_eval("vos", tmp_path)


@pytest.mark.usefixtures("forbid_model_loading")
def test_vos_rejects_missing_mask_before_loading(run_eval, davis):
    (davis / "Annotations/480p/two [b]/2.png").unlink()
    with pytest.raises(AnnotatorError, match=r"labels 3 frames, but .* has 4"):
        run_eval("vos", davis)


@pytest.mark.usefixtures("forbid_model_loading")
def test_sot_rejects_clip_without_visible_object_before_loading(run_eval, got10k):
    (got10k / "clip/absence.label").write_text("1\n" * FRAME_COUNT)
    with pytest.raises(AnnotatorError, match=r"groundtruth\.txt has no box"):
        run_eval("sot", got10k)


@pytest.mark.usefixtures("forbid_model_loading")
@pytest.mark.parametrize(("plot", "message"), [("a.doc", r"\.png"), ("x/a.png", "no directory")])
def test_sot_rejects_invalid_plot_path_before_loading(run_eval, got10k, plot, message):
    with pytest.raises(AnnotatorError, match=message):
        run_eval("sot", got10k, "--plot", got10k / plot)


def test_click_start_prefers_given_then_listed_then_lasot_prompt():
    start = ClickStart({"dog": "puppy, lead"})
    objects = [("dog", 1), ("dog", 3), ("cows", 1), ("kite-10", 1), ("clip", 1)]
    prompts = [start.get_text_prompt(clip, object_id) for clip, object_id in objects]
    assert prompts == ["puppy", "lead", "cow", "kite", "object"]
    with pytest.raises(AnnotatorError, match="not among the clips"):
        start.validate_clip_names(["cows"])


def test_failed_click_outside_frame_starts_from_nearest_pixel(tmp_path, tracker, monkeypatch):
    monkeypatch.setattr(PredictMaskRequest, "run", lambda *_: None)
    report = evaluate_sot(write_box_dataset(tmp_path, "-30,10,40,10", 5), start=ClickStart())
    assert 0 < report.mean.success_auc < 25
    assert [state.column for state in tracker.starts] == [0]
    assert (report.as_json()["init"], report.as_json()["click_model"]) == ("click", "gcr")
