"""Responses match both openapi.json and the keys of the last release.

`released_responses.json` holds the status, media type and JSON structure of each response in
`api_scenario`. An intended change is recorded with `--record-contract`.
"""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks as openapi_checks

from annotator import Project
from annotator.web.status import ChangeMonitor, ServerStatus
from tests.annotator.web.api_scenario import call_every_route
from tests.support.app_client import add_role_accounts, create_client
from tests.support.fake_models import start_fake_engine
from tests.support.scripted_tracker import make_square_mask, write_clip
from tests.support.server import FAKE_MODELS_COMMAND, Server

RELEASED_RESPONSES_PATH = Path(__file__).with_name("released_responses.json")
# The event stream never ends, /relink searches any path, and the others would sign the test out.
UNFUZZED_PATHS = "^/api/(events|relink|sign-out|accounts/(remove|role|password))"
RESPONSE_CHECKS = [
    schemathesis.checks.not_a_server_error,
    openapi_checks.status_code_conformance,
    openapi_checks.content_type_conformance,
]


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    """The app's OpenAPI document, and the scenario's responses by label."""
    directory = tmp_path_factory.mktemp("scenario")
    status = ServerStatus(lambda message, fraction: None)
    poll_last_change_id = ChangeMonitor.poll_last_change_id

    async def poll_once(monitor, max_age_seconds):
        status.is_shutting_down = True  # ends the event stream, which TestClient reads whole
        return await poll_last_change_id(monitor, max_age_seconds)

    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        Project.open(directory / "project", start_engine=start_fake_engine) as project,
        create_client(project, status) as client,
    ):
        monkeypatch.setattr(ChangeMonitor, "poll_last_change_id", poll_once)
        monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(directory / "weights"))  # none are added
        openapi = client.get("/api/openapi.json").json()
        return openapi, call_every_route(client, project, directory / "clip", monkeypatch)


def get_media_type(response):
    return response.headers.get("content-type", "").partition(";")[0]


def parse_body(response):
    """Return the JSON of a response or of its first event, or None for other media types."""
    if get_media_type(response) == "text/event-stream":
        return json.loads(re.search(r"^data: (.*)$", response.text, re.MULTILINE)[1])
    return response.json() if get_media_type(response) == "application/json" else None


def describe_json(value):
    """Replace each scalar by its JSON type, and each list by its distinct element descriptions."""
    match value:
        case dict():
            return {key: describe_json(item) for key, item in value.items()}
        case list():
            descriptions = {json.dumps(describe_json(item), sort_keys=True) for item in value}
            return [json.loads(description) for description in sorted(descriptions)]
        case bool():
            return "boolean"
        case int() | float():
            return "number"
        case str():
            return "string"
    return None


def iter_operations(openapi):
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            yield method.upper(), path, operation


def find_operation(openapi, request):
    (operation,) = (
        operation
        for method, path, operation in iter_operations(openapi)
        if method == request.method
        and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), request.url.path)
    )
    return operation


def list_schema_errors(openapi, schema, value):
    validator = jsonschema.Draft202012Validator(schema | {"components": openapi["components"]})
    return [error.message for error in validator.iter_errors(value)]


def is_constrained(schema):
    """Return whether a JSON schema, and each schema within it, says what its values are."""
    if "anyOf" in schema:
        return all(map(is_constrained, schema["anyOf"]))
    if schema.get("type") == "array":
        return all(map(is_constrained, schema.get("prefixItems") or [schema.get("items", {})]))
    if schema.get("type") == "object":
        extra_values = schema.get("additionalProperties", True)
        if isinstance(extra_values, dict):
            return is_constrained(extra_values)
        return not extra_values and all(map(is_constrained, schema["properties"].values()))
    return "type" in schema or "$ref" in schema


def test_responses_have_released_keys_and_types(scenario, request):
    _, responses = scenario
    actual = {
        label: [response.status_code, get_media_type(response), describe_json(parse_body(response))]
        for label, response in responses.items()
    }
    if request.config.getoption("record_contract"):
        lines = (f"{json.dumps(label)}: {json.dumps(value)}" for label, value in actual.items())
        RELEASED_RESPONSES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    assert actual == json.loads(RELEASED_RESPONSES_PATH.read_text(encoding="utf-8"))


def test_scenario_succeeds_on_every_route(scenario):
    openapi, responses = scenario
    covered_ids = {
        find_operation(openapi, response.request)["operationId"]
        for response in responses.values()
        if response.is_success
    }
    assert covered_ids == {operation["operationId"] for *_, operation in iter_operations(openapi)}


def test_scenario_responses_match_openapi(scenario):
    openapi, responses = scenario
    for label, response in responses.items():
        operation = find_operation(openapi, response.request)
        content = operation["responses"][str(response.status_code)].get("content", {"": {}})
        media_type = get_media_type(response)
        assert media_type in content or "*/*" in content, label
        if media_type == "application/json":
            schema = content[media_type]["schema"]
        elif media_type == "text/event-stream":
            schema = content[media_type]["schema"]["properties"]["data"]["contentSchema"]
        else:
            continue
        assert list_schema_errors(openapi, schema, parse_body(response)) == [], label


def test_every_json_response_has_schema(scenario):
    openapi, _ = scenario
    for method, path, operation in iter_operations(openapi):
        for status, response in operation["responses"].items():
            assert ("content" in response) == (status != "204"), (method, path, status)
            if json_content := response.get("content", {}).get("application/json"):
                assert is_constrained(json_content["schema"]), (method, path, status)
    for name, schema in openapi["components"]["schemas"].items():
        if not name.startswith("Body_") and not name.endswith("Request"):
            assert is_constrained(schema), name


@pytest.mark.slow
def test_generated_requests_get_documented_responses(project, tmp_path):
    video = project.add_video(write_clip(tmp_path / "clip"))
    for category in ("dog", "cat"):
        track = project.add_track(video, 1, category, mask=make_square_mask(5))
    project.propagate(track, wait=False)
    headers = add_role_accounts(project)["admin"]
    with Server(project.folder, command=FAKE_MODELS_COMMAND) as server:
        openapi = server.http.get("/api/openapi.json", headers=headers).json()
        schema = schemathesis.openapi.from_dict(openapi).exclude(path_regex=UNFUZZED_PATHS)
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) > 50
        for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
            send_generated_requests(openapi, operation, server.url, headers, 25)


def send_generated_requests(openapi, operation, url, headers, example_count):
    @settings(
        max_examples=example_count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(), st.booleans())
    def send_request(case, use_existing_ids):
        if use_existing_ids:  # random ids nearly always end in a 404
            case.path_parameters = dict.fromkeys(case.path_parameters or (), 1)
        case.headers = dict(headers)
        response = case.call_and_validate(url, checks=RESPONSE_CHECKS, timeout=120)
        # schemathesis's own check of the body rejects `prefixItems`, which describes tuples.
        responses = openapi["paths"][operation.path][operation.method]["responses"]
        content = responses[str(response.status_code)].get("content", {})
        if json_content := content.get("application/json"):
            errors = list_schema_errors(openapi, json_content["schema"], response.json())
            assert errors == [], operation.label

    send_request()
