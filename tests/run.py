"""Installs the product and its test tools beside the checkout, then runs the default test tier.

Needs only Python. Arguments go to pytest: `-m slow` selects the slow tier, and `-m ""` both.
With `--install` alone, no test runs.
"""

import hashlib
import os
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A file's tests stay in one worker, since they share servers and models. Reordering by test
# count would leave the longest files for last.
PYTEST_DEFAULTS = ["-n", "2", "--dist", "loadfile", "--no-loadscope-reorder", "-m", "not slow"]


def install_environment(name, requirements_file, *pip_arguments):
    """Return the Python of environment `name`, running pip if `requirements_file` has changed."""
    directory = ROOT / name
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    digest = hashlib.sha256((ROOT / requirements_file).read_bytes()).hexdigest()
    marker = directory / f"{Path(requirements_file).name}.sha256"
    if marker.exists() and marker.read_text() == digest:
        return python
    if not python.exists():
        venv.create(directory, with_pip=True, symlinks=os.name != "nt")
    print(f"Installing into {name}", flush=True)
    # Most of these gigabytes are never imported, so bytecode is compiled on first import.
    compile_option = "--compile" if sys.dont_write_bytecode else "--no-compile"
    command = [python, "-m", "pip", "install", "-q", compile_option, *pip_arguments]
    subprocess.run(command, cwd=ROOT, check=True)
    marker.write_text(digest)
    return python


def install_peer_environment():
    """Install the third-party readers that check the exports."""
    for path, options in (
        ("tests/peer-requirements.txt", []),
        ("tests/peer-requirements-no-deps.txt", ["--no-deps"]),
    ):
        install_environment(".venv-peers", path, *options, "-r", path)


def main():
    """Install both environments and run pytest."""
    with ThreadPoolExecutor() as executor:
        peer_install = executor.submit(install_peer_environment)
        python = install_environment(".venv", "pyproject.toml", "-e", ".[dev,postgres,ray]")
        peer_install.result()
    if sys.argv[1:] == ["--install"]:
        return
    # The workers share the cores, so idle OpenMP threads must not spin.
    environment = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}
    command = [python, "-m", "pytest", *PYTEST_DEFAULTS, *sys.argv[1:]]
    sys.exit(subprocess.run(command, cwd=ROOT, env=environment).returncode)


if __name__ == "__main__":
    main()
