"""Running a file of tests in new Linux namespaces, whose processes all end with the tests.

The tests get their own mounts, and no network but their own loopback interface.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tests.support.requirements import ROOT, require

TIMEOUT_SECONDS = 1100  # within a slow test's timeout

_UNSHARE = [
    "unshare",
    *([] if getattr(os, "geteuid", int)() == 0 else ["--map-root-user"]),
    *("--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
]


def assert_tests_pass_in_namespace(path):
    """Run the tests in `path`, and require that each of its test functions ran and passed.

    A skipped test counts as a missing requirement of the calling test.
    """
    has_programs = shutil.which("unshare") and shutil.which("ip")
    require(has_programs and not subprocess.call([*_UNSHARE, "true"]), "cannot create namespaces")
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory, "report.xml")
        pytest_command = [sys.executable, "-m", "pytest", "-x", "--tb=short", path]
        pytest_command.append(f"--junit-xml={report_path}")
        process = subprocess.run(
            [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh", *pytest_command],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert process.returncode == 0, process.stdout
        report = ElementTree.parse(report_path)
    reported_names = {case.get("name").partition("[")[0] for case in report.iter("testcase")}
    expected_names = set(re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE))
    assert reported_names == expected_names, process.stdout
    skip_reasons = [element.get("message") for element in report.iter("skipped")]
    require(not skip_reasons, "; ".join(skip_reasons))
