from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from annotator.models.runtime.conversion_cache import get_converted_directory
from annotator.models.types import ModelError
from annotator.models.weights.checksums import MANIFEST_FILE

NETWORK_FILES = {"encode.xml": b'<net><data offset="4" size="4"/></net>', "encode.bin": b"01234567"}


@pytest.fixture
def get_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path / "weights"))
    (tmp_path / "source").write_bytes(b"weights")
    return lambda convert, cache_key="1": get_converted_directory(
        "test", cache_key, [tmp_path / "source"], convert, lambda *_: None
    )


def write_network(output_directory):
    for name, content in NETWORK_FILES.items():
        (output_directory / name).write_bytes(content)


@pytest.fixture
def convert():
    return Mock(side_effect=write_network)


def test_conversion_runs_once_for_each_key_and_source(get_directory, convert, tmp_path):
    with ThreadPoolExecutor(4) as executor:
        (first_directory,) = set(executor.map(get_directory, [convert] * 4))
    assert convert.call_count == 1
    assert get_directory(convert, cache_key="2") != first_directory
    (tmp_path / "source").write_bytes(b"Weights")
    assert get_directory(convert) != first_directory


@pytest.mark.parametrize(
    ("error", "expected_type"), [(OSError, ModelError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_files_of_interrupted_conversion_are_deleted(get_directory, tmp_path, error, expected_type):
    def fail_conversion(output_directory):
        write_network(output_directory)
        raise error("No space left on device")

    with pytest.raises(expected_type, match="No space left"):
        get_directory(fail_conversion)
    assert list(tmp_path.rglob("encode.*")) == []


@pytest.mark.parametrize(
    ("has_manifest", "name", "content"),
    [
        (True, "encode.bin", b"01234X67"),
        (True, "encode.bin", None),
        (True, "encode.xml", NETWORK_FILES["encode.xml"].replace(b"4", b"2")),
        (False, "encode.bin", b"0123456"),
        (False, "encode.bin", None),
        (False, "encode.xml", NETWORK_FILES["encode.xml"][:-3]),
        (False, "encode.xml", None),
    ],
)
def test_damaged_conversion_is_rebuilt(get_directory, convert, has_manifest, name, content):
    directory = get_directory(convert)
    assert get_directory(convert) == directory
    if not has_manifest:
        (directory / MANIFEST_FILE).unlink()
    if content is None:
        (directory / name).unlink()
    else:
        (directory / name).write_bytes(content)
    assert (get_directory(convert) / name).read_bytes() == NETWORK_FILES[name]
    assert convert.call_count == 2


def test_complete_conversion_without_manifest_is_kept_and_then_verified(get_directory, convert):
    directory = get_directory(convert)
    (directory / MANIFEST_FILE).unlink()
    assert (get_directory(convert), convert.call_count) == (directory, 1)
    (directory / "encode.bin").write_bytes(b"76543210")
    assert (get_directory(convert), convert.call_count) == (directory, 2)
