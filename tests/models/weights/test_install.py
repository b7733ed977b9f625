import subprocess
import sys
import types
import zipfile

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from annotator.models.mcitrack.config import MINI_VARIANT
from annotator.models.runtime.conversion_cache import get_converted_directory
from annotator.models.types import ModelError
from annotator.models.weights.checkpoints import IGNORED_CLASSES, read_tensors, write_tensors
from annotator.models.weights.install import add_weights
from annotator.models.weights.registry import (
    find_added_weights,
    list_added_weights,
    remove_added_weights,
)
from tests.support.mcitrack_weights import make_seeded_weights

TOKEN_KEY = "encoder.body.search_token"


@pytest.fixture(autouse=True)
def _isolate_weights_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path / "weights"))


@pytest.fixture(scope="module")
def weights():
    return make_seeded_weights(MINI_VARIANT)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "MCITRACK_ep0300.pth.tar"


def save_as_published(weights, path):
    """Save with instances of the authors' classes, whose modules are gone when it is read."""
    with pytest.MonkeyPatch.context() as patch:
        instances = []
        for qualified_name in IGNORED_CLASSES:
            module_name, _, class_name = qualified_name.rpartition(".")
            for name in ("lib", module_name):
                if name not in sys.modules:
                    patch.setitem(sys.modules, name, types.ModuleType(name))
            stats_class = type(class_name, (), {"__module__": module_name})
            setattr(sys.modules[module_name], class_name, stats_class)
            instances.append(stats_class())
            instances[-1].history = [0.5, instances[:-1]]
        optimizer = torch.optim.AdamW([torch.zeros(1)]).state_dict()
        extras = {"epoch": 300, "constructor": None, "stats": instances, "optimizer": optimizer}
        torch.save({"net": weights, **extras}, path)


def assert_rejected(path, message_pattern, **options):
    with pytest.raises(ModelError, match=message_pattern) as error_info:
        add_weights(path, **options)
    assert "\n" not in str(error_info.value)
    assert not list((path.parent / "weights").rglob("*.safetensors*"))


def assert_stored(entry, weights):
    torch.testing.assert_close(read_tensors(entry.path)[0], weights, atol=0, rtol=0)


def make_conversion(entry):
    return get_converted_directory(entry.name, "", [entry.path], lambda _: None, lambda *_: None)


def test_published_checkpoint_is_stored_as_safetensors(weights, path):
    save_as_published(weights, path)
    entry = add_weights(path)
    assert (entry.name, entry.title) == ("mcitrack-m96", "MCITrack-M96")
    assert list_added_weights() == list_added_weights("mcitrack") == [entry]
    assert list_added_weights("other") == []
    assert_stored(entry, weights)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_gpu_checkpoint_is_read_with_or_without_compression(weights, path, compression):
    save_as_published(weights, path.with_name("original"))
    with (
        zipfile.ZipFile(path.with_name("original")) as original,
        zipfile.ZipFile(path, "w", compression) as archive,
    ):
        for name in original.namelist():
            content = original.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
            archive.writestr(name, content)
    assert compression or b"cuda:0" in path.read_bytes()
    assert_stored(add_weights(path), weights)


@pytest.mark.parametrize(
    ("is_zip", "message_pattern"), [(True, "unsafe.*open"), (False, "cannot be read safely")]
)
def test_pickled_code_is_not_run(weights, path, is_zip, message_pattern):
    class FileCreator:
        def __reduce__(self):
            return open, (str(path.with_name("marker")), "w")

    torch.save({"net": weights, "x": FileCreator()}, path, _use_new_zipfile_serialization=is_zip)
    assert_rejected(path, message_pattern)
    assert not path.with_name("marker").exists()


@settings(derandomize=True, deadline=None, max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.floats(0.001, 0.999), st.booleans())
def test_truncated_file_is_rejected(weights, path, fraction, is_torch):
    if is_torch:
        save_as_published(weights, path)
    else:
        write_tensors(path, weights, {})
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    assert_rejected(path, "truncated")


def test_missing_file_is_rejected(path):
    assert_rejected(path, "No such file")


@pytest.mark.parametrize(
    ("content", "message_pattern"),
    [(b"", "is empty"), (b"<!DOCTYPE html>", "web page"), (b'{"abc": {}}', "is neither")],
)
def test_file_of_other_format_is_rejected(path, content, message_pattern):
    path.write_bytes(content)
    assert_rejected(path, message_pattern)


@pytest.mark.parametrize(
    ("member_names", "message_pattern"),
    [
        (["a.pth.tar"], "Unpack it"),
        (["data.pkl", "code/__torch__.py", "constants.pkl"], "a TorchScript program"),
    ],
)
def test_zip_archive_of_other_content_is_rejected(path, member_names, message_pattern):
    with zipfile.ZipFile(path, "w") as archive:
        for name in member_names:
            archive.writestr(f"model/{name}", "")
    assert_rejected(path, message_pattern)


def test_legacy_torch_format_is_rejected(weights, path):
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    assert_rejected(path, "before 1.6")


def test_invalid_state_dict_is_rejected(weights, path):
    nan_token = torch.full((64,), torch.nan).to(torch.float8_e4m3fn)
    for content, message_pattern in [
        ([1, 2], "no state dict"),
        (torch.nn.Linear(2, 2).state_dict(), "no known model"),
        ({key: weights[key] for key in weights.keys() - {TOKEN_KEY}}, "search_token is missing"),
        (weights | {"extra": torch.ones(1)}, "'extra' is an unexpected key"),
        (weights | {TOKEN_KEY: torch.ones(3)}, r"shape \[3\], expected \[64\]"),
        (weights | {TOKEN_KEY: nan_token}, "NaN or infinity"),
    ]:
        torch.save(content, path)
        assert_rejected(path, message_pattern)


def test_invalid_name_is_rejected(weights, path):
    torch.save(weights, path)
    assert_rejected(path, "must start with mcitrack-", name="mcitrack-/../up")


def test_altered_bytes_are_rejected(weights, path):
    torch.save(weights, path)
    token_bytes = weights[TOKEN_KEY].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(token_bytes, token_bytes[::-1]))
    assert_rejected(path, "checksum")


def test_different_weights_of_same_name_require_replace(weights, path):
    torch.save(weights, path)
    entry = add_weights(path)
    conversion_directory = make_conversion(entry)
    assert add_weights(path) == entry
    assert conversion_directory.exists()
    other_weights = weights | {TOKEN_KEY: torch.zeros(64)}
    torch.save(other_weights, path)
    with pytest.raises(ModelError, match="already added as mcitrack-m96"):
        add_weights(path)
    assert add_weights(path, "mcitrack-mine") == find_added_weights("mcitrack-mine")
    assert_stored(entry, weights)
    add_weights(path, replace=True)
    assert_stored(entry, other_weights)
    assert not conversion_directory.exists()


def test_damaged_entry_is_omitted_until_added_again(weights, path):
    torch.save(weights, path)
    entry = add_weights(path)
    token_bytes = weights[TOKEN_KEY].numpy().tobytes()
    entry.path.write_bytes(entry.path.read_bytes().replace(token_bytes, token_bytes[::-1]))
    assert find_added_weights(entry.name) is None
    assert add_weights(path) == find_added_weights(entry.name)
    assert_stored(entry, weights)


def test_removal_deletes_only_conversions_of_that_name(weights, path):
    torch.save(weights, path)
    names = "mcitrack-a", "mcitrack-a-b"
    conversion_directories = [make_conversion(add_weights(path, name)) for name in names]
    remove_added_weights("mcitrack-a")
    assert [entry.name for entry in list_added_weights()] == ["mcitrack-a-b"]
    assert [directory.exists() for directory in conversion_directories] == [False, True]
    with pytest.raises(ModelError, match="No weights are added as"):
        remove_added_weights("../added/mcitrack-a-b")


def test_failed_write_keeps_previous_file(weights, path):
    """`write_tensors` relies on safetensors for this."""
    resource = pytest.importorskip("resource")
    write_tensors(path, {"small": torch.ones(1)}, {})
    previous_content = path.read_bytes()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard_limit))
    try:
        with pytest.raises(ModelError, match="Cannot write"):
            write_tensors(path, weights, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert path.read_bytes() == previous_content
    assert list(path.parent.iterdir()) == [path]


def test_listing_weights_does_not_import_torch(weights, path):
    torch.save(weights, path)
    add_weights(path)
    code = (
        "import sys; from annotator.models.weights.registry import list_added_weights;"
        "assert list_added_weights()[0].name == 'mcitrack-m96' and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
