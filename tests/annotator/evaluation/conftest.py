import pytest
from typer.testing import CliRunner

from annotator.cli.evaluate import app


@pytest.fixture
def run_eval():
    """Run `annotator eval` with the given arguments, and return its standard output."""

    def run_eval(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run_eval
