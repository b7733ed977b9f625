"""Runs third-party readers and scorers, which are installed in a separate environment."""

import json
import os
import subprocess
import sysconfig
import textwrap
from tempfile import TemporaryDirectory

from tests.support.requirements import ROOT, require

PYTHON = ROOT / ".venv-peers" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
WRAPPER = """
import json, sys
sys.path += sys.argv[1:]
given = json.load(sys.stdin)
{code}
print()
print(json.dumps(answer, default=lambda array: array.tolist()))
"""
# No window, telemetry, update check, download or package installation.
ENVIRONMENT = {
    "MPLBACKEND": "agg",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "HF_HUB_OFFLINE": "1",
}


def run_reference_code(code, given, *, needs_torch=False):
    """Run code that reads `given` and sets `answer`. Both are passed as JSON.

    With `needs_torch`, packages that the second environment lacks come from this one.
    """
    require(PYTHON.exists(), "run tests/run.py --install to create .venv-peers")
    extra_paths = [sysconfig.get_path("platlib")] if needs_torch else []
    with TemporaryDirectory() as directory:
        process = subprocess.run(
            [PYTHON, "-I", "-c", WRAPPER.format(code=textwrap.dedent(code)), *extra_paths],
            input=json.dumps(given, default=str),
            cwd=directory,
            env=os.environ | ENVIRONMENT | {"YOLO_CONFIG_DIR": directory},
            capture_output=True,
            text=True,
        )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])
