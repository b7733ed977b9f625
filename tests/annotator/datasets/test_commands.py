"""The `import`, `export`, `masks` and `relink` commands."""

import json

import pytest

from annotator.cli import main
from tests.annotator.datasets.builders import write_files, write_frames


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_frames(tmp_path / "clip", 4)
    rows = "".join(f"{frame},1,5,5,4,4,1,1,1\n{frame},2,9,9,4,4,1,3,1\n" for frame in range(1, 5))
    write_files(tmp_path, {"gt.txt": rows, "bad.txt": "9,1,5,5,4,4"})

    def run_command(command):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        out, err = capsys.readouterr()
        return out + (err.splitlines()[-1] if exit_info.value.code else "")

    return run_command


def test_import_and_export_commands_apply_options(run_command, tmp_path):
    assert "no file or directory gone.txt" in run_command("import gone.txt")
    assert not (tmp_path / "labels").exists()
    assert "bad.txt, line 1" in run_command("import mot bad.txt --video clip")
    assert run_command("list") == ""
    assert (
        run_command("import gt.txt --video clip")
        == "Imported 2 objects with 8 shapes as MOT, into clip. Took the class names from MOT17. "
        "Others go in labels.txt, beside the rows.\n"
    )
    assert "others as background" in run_command("export coco out --category car")

    options = "--category CAR --others-as-background --step 2 --no-pictures --accepted-only"
    assert run_command(f"export coco out {options} --split 0/1 --group day=cl*") == (
        "Wrote 2 images with 2 annotations. Each segmentation of 'car' (object 2 in clip) is only "
        "its box: turn boxes into masks before you train on masks. Split: 1 video in val.\n"
    )
    coco = json.loads((tmp_path / "out/annotations/instances_val.json").read_bytes())
    assert [entry["frame_id"] for entry in coco["images"]] == [0, 2]
    assert [entry["name"] for entry in coco["categories"]] == ["car"]
    assert "like 80,10,10" in run_command("export coco out --split most")
    assert "no dog with boxes alone" in run_command("masks clip --category dog")


def test_list_reports_moved_video_and_relink_restores_it(run_command, tmp_path):
    run_command("add clip")
    (tmp_path / "clip").rename("elsewhere")
    assert "it is missing" in run_command("list")
    assert "does not hold clip" in run_command("relink labels")
    assert run_command("relink elsewhere").endswith("elsewhere\nEvery video is in its place.\n")
