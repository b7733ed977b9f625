import shutil
import subprocess
import sys

import pytest

from annotator.models.types import ModelError
from annotator.models.vos import load_tracker
from annotator.storage.video.source import ignore_progress


@pytest.mark.usefixtures("mask_tracker")
def test_converted_tracker_loads_without_torch(checkpoint):
    code = f"""
import sys, pathlib
from annotator.models.vos import has_gpu, load_tracker
load_tracker(pathlib.Path({str(checkpoint)!r}), None, print)
assert has_gpu() or not {{"torch", "transformers", "nncf"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_unknown_quality_error_lists_presets(checkpoint):
    with pytest.raises(ModelError, match=r"'superb'.*fast, balanced, best"):
        load_tracker(checkpoint, "superb", ignore_progress)


def test_truncated_checkpoint_raises_one_line_error(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path / "weights"))
    shutil.copy(checkpoint / "config.json", tmp_path)
    with (checkpoint / "model.safetensors").open("rb") as file:
        (tmp_path / "model.safetensors").write_bytes(file.read(100_000))
    with pytest.raises(ModelError, match="Cannot load the model in") as error_info:
        load_tracker(tmp_path, None, ignore_progress)
    assert "\n" not in str(error_info.value)
