"""`annotator serve` in a subprocess."""

import re
import subprocess
import sys
import time

import httpx
import psutil

REAL_MODELS_COMMAND = (sys.executable, "-m", "annotator")
FAKE_MODELS_COMMAND = (sys.executable, "-m", "tests.support.fake_models")
POLL_INTERVAL_SECONDS = 0.05
HTTP_TIMEOUT_SECONDS = 300  # a request may wait for models to be downloaded and converted


def wait_until(condition, timeout=120):
    """Poll `condition` for up to `timeout` seconds, and return its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


class Server:
    """A running server on a loopback port, with an HTTP client for it in `http`."""

    def __init__(
        self, project_directory, *arguments, port=0, command=REAL_MODELS_COMMAND, **popen_options
    ):
        self.project_directory = project_directory
        self.port = port
        self._command = [
            *command,
            "serve",
            *map(str, arguments),
            "--project",
            str(project_directory),
        ]
        self._popen_options = popen_options
        self.start()

    def start(self):
        """Start the process. A restart reuses the port, so that open pages reconnect."""
        command = [*self._command, "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, **self._popen_options
        )
        first_line = self.process.stdout.readline()
        match = re.search(r"http://127\.0\.0\.1:(\d+)/", first_line)
        assert match, f"the server printed no URL, but {first_line!r}"
        self.url, self.port = match[0], int(match[1])
        self.http = httpx.Client(base_url=self.url, timeout=HTTP_TIMEOUT_SECONDS, trust_env=False)

    def get_model_process(self):
        """Return the subprocess that runs the models, which must be the server's only child."""
        (model_process,) = psutil.Process(self.process.pid).children()
        return model_process

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.http.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
