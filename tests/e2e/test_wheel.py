"""Builds the wheel from the working tree, and runs it outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

from annotator import Project
from tests.support.browser import CHROMIUM_PATH, MODEL_TIMEOUT_MS, Editor, launch_chromium
from tests.support.requirements import ROOT, require
from tests.support.server import Server

# Loaded by every Python process of the product. It logs and blocks any use of the network.
NETWORK_BLOCKER = """
import sys

def block_network(event, arguments):
    host = {"socket.getaddrinfo": lambda: arguments[0], "socket.connect": lambda: arguments[1][0]}
    if event in host and host[event]() != "127.0.0.1":
        print(event, arguments, file=open("network.log", "a"), flush=True)
        raise OSError("offline")

open("network.log", "a").close()
sys.addaudithook(block_network)
"""


def run_command(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def source_paths():
    """The files that git tracks or would track, so that uncommitted changes are tested too."""
    require((ROOT / ".git").exists(), "this is not a git checkout")
    paths = run_command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return [path for path in paths.splitlines() if (ROOT / path).exists()]


@pytest.fixture(scope="module")
def wheel_path(source_paths, tmp_path_factory):
    source_directory, output_directory = map(tmp_path_factory.mktemp, ("source", "wheel"))
    for path in source_paths:
        (source_directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, source_directory / path, follow_symlinks=False)
    options = ["--no-deps", "--no-build-isolation", "-w", output_directory]
    run_command(sys.executable, "-m", "pip", "wheel", *options, source_directory)
    return next(output_directory.glob("*.whl"))


def test_wheel_contains_every_source_file_under_one_package(source_paths, wheel_path):
    expected = {
        f"annotator/{path.removeprefix('annotator/')}"
        for path in source_paths
        if path.startswith(("annotator/", "models/", "storage/"))
    }
    with ZipFile(wheel_path) as archive:
        actual = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert actual == expected - {"annotator/models", "annotator/storage"}


@pytest.mark.slow
def test_installed_wheel_runs_main_job_offline(wheel_path, tmp_path):
    require(CHROMIUM_PATH, "Chromium is not on PATH, nor named by $CHROMIUM")
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    pip = [sys.executable, "-m", "pip", "--python", python]
    run_command(*pip, "install", "--no-deps", wheel_path, **options)
    # Reuse this environment's libraries, which take gigabytes, but not its copy of the product.
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site_packages = Path(run_command(python, "-c", code).strip())
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("models", "storage"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a module of the user')")
    code = "import annotator.models as models; print(models.__file__)"
    assert Path(run_command(python, "-c", code, **options)).is_relative_to(site_packages)

    with Project.open(tmp_path / "project") as project:
        project.load_click_models()  # downloads the weights while the network is allowed
    (tmp_path / "sitecustomize.py").write_text(NETWORK_BLOCKER)
    options["env"]["PYTHONPATH"] = str(tmp_path)
    command = [python.with_name("annotator")]
    with (
        Server(tmp_path / "project", command=command, **options) as server,
        launch_chromium() as browser,
    ):
        editor = Editor(browser, f"{server.url}#video=1&frame=124")
        editor.page.set_default_timeout(MODEL_TIMEOUT_MS)
        editor.page.get_by_label("Category of the new object").fill("rabbit")
        editor.click(450, 450)
        editor.go_to_frame(120)
        editor.press("[")
        editor.page.get_by_role("button", name="Track rabbit").click()
        editor.wait_until_saved()
        editor.wait_until_tracked()
    run_command(*command, "export", "coco", "out", "--project", "project", **options)
    annotations = json.loads((tmp_path / "out" / "annotations.json").read_text())["annotations"]
    assert len(annotations) == 12
    assert all(100_000 < annotation["area"] < 160_000 for annotation in annotations)
    assert (tmp_path / "network.log").read_text() == ""
