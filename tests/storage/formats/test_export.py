"""Behaviour common to all export formats: errors, progress, and the output directory."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats import FORMATS
from tests.storage.formats.fake_datasets import make_single_video_dataset, run_export
from tests.support.requirements import ROOT

DOG_DATASET = make_single_video_dataset(dog="###")
CAT_DATASET = make_single_video_dataset(cat="##")


def read_tree(directory):
    return {
        path.relative_to(directory): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def test_unknown_format_error_lists_known_formats(tmp_path):
    with pytest.raises(AnnotatorError, match=r"'voc'.*coco, lasot, .* or archive"):
        run_export("voc", DOG_DATASET, tmp_path)


def test_export_rejects_unlabelled_dataset(tmp_path):
    with pytest.raises(AnnotatorError, match="no object has been labelled"):
        run_export("coco", make_single_video_dataset(dog="..."), tmp_path / "out")
    assert not read_tree(tmp_path)


@pytest.mark.parametrize("format", [name for name in FORMATS if name not in ("csv", "mp4")])
def test_image_progress_increases_to_one(tmp_path, format):
    reports = []
    run_export(format, DOG_DATASET, tmp_path, lambda *report: reports.append(report))
    fractions = [fraction for stage, fraction in reports if stage == "Writing images"]
    assert fractions == [0, 1 / 3, 2 / 3, 1]


def test_mp4_export_reports_no_label_or_image_stage(tmp_path):
    stages = set()
    run_export("mp4", DOG_DATASET, tmp_path, lambda stage, _: stages.add(stage.split()[0]))
    assert stages == {"Reading", "Drawing"}


@pytest.mark.parametrize("format", FORMATS)
def test_export_replaces_previous_export_completely(tmp_path, format):
    run_export("lasot", DOG_DATASET, tmp_path / "reused")
    run_export(format, CAT_DATASET, tmp_path / "reused")
    run_export(format, CAT_DATASET, tmp_path / "deep" / "fresh")
    assert read_tree(tmp_path / "reused") == read_tree(tmp_path / "deep" / "fresh")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["deep", "reused"]


def test_export_replaces_export_with_legacy_manifest(tmp_path):
    run_export("coco", DOG_DATASET, tmp_path)
    (tmp_path / ".clicktrack-export").rename(tmp_path / ".clicktrack-export.json")
    run_export("coco", CAT_DATASET, tmp_path)
    assert [path.name for path in tmp_path.glob("*.json")] == ["annotations.json"]


def test_output_can_be_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_export("coco", DOG_DATASET, Path())
    run_export("coco", CAT_DATASET, Path())
    assert len(list(Path("images").iterdir())) == 2


def test_output_can_be_symlink_to_empty_file_system(tmp_path):
    (tmp_path / "drive" / "lost+found").mkdir(parents=True)
    (tmp_path / "out").symlink_to(tmp_path / "drive")
    run_export("coco", DOG_DATASET, tmp_path / "out")
    assert (tmp_path / "out").is_symlink()
    assert (tmp_path / "drive" / "annotations.json").is_file()
    assert (tmp_path / "drive" / "lost+found").is_dir()


@pytest.mark.parametrize(
    "name", ["notes.txt", "images/mine.jpg", "annotations.json", "images/clip_mp4-000000.jpg"]
)
@pytest.mark.parametrize("exported_before", [False, True])
def test_export_never_overwrites_added_or_edited_file(tmp_path, name, exported_before):
    if exported_before:
        run_export("coco", DOG_DATASET, tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = read_tree(tmp_path)
    with pytest.raises(AnnotatorError, match=f"it holds '{name}'"):
        run_export("coco", CAT_DATASET, tmp_path)
    assert read_tree(tmp_path) == before


def test_export_never_overwrites_file_added_during_export(tmp_path):
    def save_notes(stage, fraction):
        if stage == "Writing images" and fraction == 1:
            (tmp_path / "notes.txt").write_text("mine")

    with pytest.raises(AnnotatorError, match=r"notes\.txt"):
        run_export("coco", DOG_DATASET, tmp_path, save_notes)
    assert read_tree(tmp_path) == {Path("notes.txt"): b"mine"}


@pytest.mark.parametrize(
    ("output_path", "cause"), [("file", "it is a file"), ("file/out", "Cannot write")]
)
def test_export_reports_invalid_output_path(tmp_path, output_path, cause):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(AnnotatorError, match=cause):
        run_export("coco", DOG_DATASET, tmp_path / output_path)
    assert read_tree(tmp_path) == {Path("file"): b"mine"}


@pytest.mark.parametrize("output_path", ["earlier", "missing/too"])
def test_interrupted_export_changes_nothing(tmp_path, output_path):
    def interrupt_export(stage, fraction):
        if fraction:
            raise KeyboardInterrupt

    run_export("coco", DOG_DATASET, tmp_path / "earlier")
    before = read_tree(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run_export("coco", CAT_DATASET, tmp_path / output_path, interrupt_export)
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize(
    ("method", "failing_suffix"), [("write_bytes", "000001.jpg"), ("rename", "cat")]
)
def test_write_error_preserves_previous_export(tmp_path, monkeypatch, method, failing_suffix):
    run_export("coco", DOG_DATASET, tmp_path)
    before, original_method = read_tree(tmp_path), getattr(Path, method)

    def raise_disk_full(path, argument):
        if path.name.endswith(failing_suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_method(path, argument)

    monkeypatch.setattr(Path, method, raise_disk_full)
    with pytest.raises(AnnotatorError, match="No space left on device"):
        run_export("lasot", CAT_DATASET, tmp_path)
    assert read_tree(tmp_path) == before


def test_export_removes_staging_directory_of_killed_export(tmp_path):
    script = (
        "import os, pathlib, sys;"
        "from tests.storage.formats.fake_datasets import make_single_video_dataset, run_export;"
        "run_export('coco', make_single_video_dataset(dog='###'), pathlib.Path(sys.argv[1]),"
        " lambda stage, fraction: fraction and os._exit(9))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, tmp_path / "out"], cwd=ROOT).returncode == 9
    )
    assert not (tmp_path / "out").exists()
    run_export("coco", DOG_DATASET, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_concurrent_export_to_same_directory_is_rejected(tmp_path):
    def export_again(stage, fraction):
        if stage == "Writing images" and fraction == 1:
            with pytest.raises(AnnotatorError, match="Another export"):
                run_export("coco", CAT_DATASET, tmp_path)

    run_export("coco", DOG_DATASET, tmp_path, export_again)
    assert len(list(tmp_path.glob("images/*"))) == 3
