"""Checks which libraries each model module needs at import."""

import subprocess
import sys

APPLICATION_LIBRARIES = "av decord fastapi gradio nncf openvino platformdirs pycocotools sqlalchemy"
TORCH_LIBRARIES = "nncf timm torch torchvision transformers"
# Tracking on a CPU, and everything that the web process imports.
TORCH_FREE_PATTERN = (
    r"types|geometry|weights\.(hub|registry|staging|\w*checksums)"
    r"|runtime\.(devices|openvino_backend|conversion_cache)"
    r"|(vos|mcitrack)(\.(?!modeling)\w+)?|sam\.prompts|gcr\.config"
)
IMPORT_SCRIPT = r"""
import importlib, pkgutil, re, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import annotator.models as models
for module in pkgutil.walk_packages(models.__path__, "annotator.models."):
    if re.fullmatch(sys.argv[2], module.name.removeprefix("annotator.models.")):
        print(importlib.import_module(module.name).__name__)
"""


def import_model_modules(blocked_libraries, name_pattern):
    command = [sys.executable, "-c", IMPORT_SCRIPT, blocked_libraries, name_pattern]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def test_models_import_without_application_libraries():
    assert "annotator.models.gcr.predictor" in import_model_modules(APPLICATION_LIBRARIES, ".*")


def test_tracking_modules_import_without_torch():
    module_names = import_model_modules(TORCH_LIBRARIES, TORCH_FREE_PATTERN)
    assert "annotator.models.vos.tracker" in module_names
