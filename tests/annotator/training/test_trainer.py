"""The training loop and its files, on a linear model."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from annotator import AnnotatorError
from annotator.training.trainer import (
    Schedule,
    Trainer,
    load_batches,
    lock_run_directory,
    read_checkpoint,
    write_torch_file,
)


def make_trainer(events):
    """Return a trainer whose batch is its position, and which appends its calls to `events`."""
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())

    def compute_loss(position):
        events.append(("step", position, optimizer.param_groups[0]["lr"]))
        return 0 * model.weight.sum() + position

    return Trainer(
        model=model,
        optimizer=optimizer,
        max_gradient_norm=1,
        seed=0,
        worker_count=0,
        checkpoint_interval_seconds=1000,
        make_batch=int,
        compute_loss=compute_loss,
        get_learning_rates=lambda position: [position / 100],
        save_checkpoint=lambda position: events.append(("save", position)),
        on_step_start=lambda epoch_index, fraction: None,
        on_epoch_end=lambda epoch_index, loss: events.append(("epoch", epoch_index, loss)),
    )


def test_steps_that_cross_epoch_boundaries_save_and_report():
    events = []
    schedule = Schedule(
        epoch_count=3, epoch_length=5, start_position=4, step_length=4, rank_offset=2
    )
    make_trainer(events).run_schedule(schedule)
    assert events == [
        *[("step", 6, 0.04), ("save", 8), ("epoch", 0, 6)],
        *[("step", 10, 0.08), ("save", 12), ("epoch", 1, 10)],
        *[("step", 14, 0.12), ("save", 16), ("epoch", 2, 14)],
    ]


@pytest.mark.parametrize(("interval_seconds", "expected_positions"), [(1000, [3]), (-1, [1, 2, 3])])
def test_checkpoint_interval_saves_within_an_epoch(interval_seconds, expected_positions):
    events = []
    trainer = replace(make_trainer(events), checkpoint_interval_seconds=interval_seconds)
    trainer.run_schedule(Schedule(epoch_count=1, epoch_length=3))
    assert [values[0] for kind, *values in events if kind == "save"] == expected_positions
    assert events[-1] == ("epoch", 0, 1)


def test_divergence_raises_before_update_or_save():
    events = []
    trainer = make_trainer(events)
    trainer = replace(trainer, compute_loss=lambda _: trainer.model.weight.sum() * torch.nan)
    with pytest.raises(AnnotatorError, match="diverged: the gradient norm is nan"):
        trainer.run_schedule(Schedule(epoch_count=1, epoch_length=1))
    assert trainer.model.weight.isfinite().all()
    assert not events


def test_error_in_worker_process_has_no_traceback_in_its_message():
    def make_batch(position):
        raise AnnotatorError(f"Bad image {position}.")

    with pytest.raises(AnnotatorError, match=r"\ABad image 3\.\Z"):
        list(load_batches(make_batch, range(3, 4), worker_count=1))


def test_locked_run_directory_rejects_second_run(tmp_path):
    with lock_run_directory(tmp_path), pytest.raises(AnnotatorError, match="Another run"):
        lock_run_directory(tmp_path)


def test_failed_write_keeps_previous_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint.pt"
    write_torch_file(path, {"identity": {}, "net": 1})

    def fail_to_save(content, partial_path):
        partial_path.write_bytes(b"truncated")
        raise RuntimeError("No space left on device\nC++ stack trace")

    monkeypatch.setattr(torch, "save", fail_to_save)
    with pytest.raises(AnnotatorError, match=r"Cannot write .*: No space left on device\Z"):
        write_torch_file(path, {"identity": {}, "net": 2})
    assert read_checkpoint(path, weights_key="net")["net"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_checkpoint_of_other_command_is_rejected(tmp_path):
    write_torch_file(tmp_path / "checkpoint.pt", {"identity": {}, "net": 1})
    with pytest.raises(AnnotatorError, match="not from this command"):
        read_checkpoint(tmp_path / "checkpoint.pt", weights_key="head")
