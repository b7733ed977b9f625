"""Compares the Python API, CLI help and HTTP requests with those of the last release.

The JSON files beside this one hold the released interface. An intended change to it is recorded
with `--record-contract`, and needs an entry in the changelog.
"""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest
import typer.main

from annotator.cli import app
from tests.support.server import FAKE_MODELS_COMMAND, Server

# Parameters and fields that exist for the application's own use, and are in no documentation.
INTERNAL_PARAMETERS = {"self", "start_engine", "open_reader"}


@pytest.fixture
def check_contract(request):
    """Compare `describe(name)` with the recorded value, for each name in a JSON file."""

    def compare_with_recording(file_name, describe):
        path = Path(__file__).with_name(file_name)
        expected = json.loads(path.read_text(encoding="utf-8"))
        actual = {name: describe(name) for name in expected}
        if request.config.getoption("record_contract"):
            lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in actual.items())
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        else:
            assert actual == expected

    return compare_with_recording


def describe_python_name(qualified_name):
    """Return a callable's parameters and defaults, a constant's value, or "attribute"."""
    owner_name, _, name = qualified_name.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    if inspect.isclass(owner) and name in getattr(owner, "__dataclass_fields__", ()):
        return "attribute"
    value = getattr(owner, name)
    if inspect.isdatadescriptor(value):
        return "attribute"
    if not callable(value):
        return repr(value)
    if inspect.isclass(value) and issubclass(value, Exception):
        return "exception"
    return [
        format_parameter(parameter)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in INTERNAL_PARAMETERS
    ]


def format_parameter(parameter):
    text = f"{parameter.kind.description} {parameter.name}"
    if parameter.default is parameter.empty:
        return text
    is_literal = isinstance(parameter.default, str | int | float | tuple | None)
    return f"{text}={parameter.default!r}" if is_literal else f"{text}=..."


def get_help_text(command_line):
    command = typer.main.get_command(app)
    context = command.context_class(command, info_name="annotator", terminal_width=100)
    for name in command_line.split()[1:]:
        command = command.commands[name]
        context = command.context_class(command, info_name=name, parent=context)
    return command.get_help(context)


def inline_schema(node, components):
    """Resolve references and drop prose, so that renaming a model changes nothing."""
    if isinstance(node, list):
        return [inline_schema(item, components) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = components[node["$ref"].rpartition("/")[2]] | node
    return {
        key: inline_schema(value, components)
        for key, value in node.items()
        if not (key in ("$ref", "title", "description") and isinstance(value, str))
    }


def test_python_signatures_match_release(check_contract):
    check_contract("python.json", describe_python_name)


def test_cli_help_matches_release(check_contract):
    check_contract("cli.json", lambda command: re.sub(r"\s+", " ", get_help_text(command)))


def test_http_requests_match_release(check_contract, tmp_path):
    with Server(tmp_path, command=FAKE_MODELS_COMMAND) as server:
        openapi = server.http.get("/api/openapi.json").json()

    def describe_route(route):
        method, path = route.split()
        operation = openapi["paths"][path][method.lower()]
        parameters = operation.get("parameters", [])
        request = {
            "parameters": sorted(parameters, key=lambda parameter: parameter["name"]),
            "body": operation.get("requestBody"),
        }
        return inline_schema(request, openapi["components"]["schemas"])

    check_contract("http.json", describe_route)
