"""Conversion to OpenVINO, and inference on the converted networks."""

import os
import platform
import subprocess
import sys
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from annotator.models.mcitrack.build import BF16_LAYERS
from annotator.models.runtime import openvino_backend
from annotator.models.runtime.export import convert_module
from annotator.models.runtime.openvino_backend import (
    OpenVinoNetwork,
    Precision,
    cast_matmuls_to_bf16,
    get_cpu_precision,
    import_without_telemetry,
)

# Every weight and input is near the top of its range, where 8-bit sums saturate without VNNI.
# The layer is quantized even on a processor that would keep floats, so that NNCF always runs.
CONVERSION_SCRIPT = """
import pathlib, sys
import numpy as np, torch
from annotator.models.runtime.export import convert_module
from annotator.models.runtime.openvino_backend import OpenVinoNetwork, get_cpu_precision

network_events = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, _: event in network_events and print(event))
torch.manual_seed(0)
layer = torch.nn.Linear(64, 64).requires_grad_(False)
layer.weight.uniform_(0.9, 1)
samples = [(torch.rand(row_count, 64).numpy(),) for row_count in (8, 16)]
precision, path = get_cpu_precision(), pathlib.Path(sys.argv[1])
convert_module(layer, samples, path, precision.weight_bits or 7)
inputs = 0.8 + torch.rand(5, 64) / 6
((actual,),) = OpenVinoNetwork(path, precision.float_type)([(inputs.numpy(),)])
np.testing.assert_allclose(actual, layer(inputs), rtol=0.03)
assert not any(name.startswith("openvino_telemetry.") for name in sys.modules)
print(precision)
"""


def convert_in_subprocess(tmp_path, **variables):
    """Return the script's output, and the files that it left in an empty home directory.

    The environment is a user's, because NNCF disables its telemetry under pytest or in CI anyway.
    """
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= {"HOME": str(home_directory), **variables}
    command = [sys.executable, "-c", CONVERSION_SCRIPT, tmp_path / "layer.xml"]
    result = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    return result.stdout.strip(), list(home_directory.iterdir())


@pytest.mark.slow
def test_conversion_opens_no_connection_and_writes_nothing_to_home(tmp_path):
    assert convert_in_subprocess(tmp_path) == (str(get_cpu_precision()), [])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="limits an x86 processor")
def test_processor_without_vnni_or_bf16_gives_correct_results(tmp_path):
    output, _ = convert_in_subprocess(tmp_path, ONEDNN_MAX_CPU_ISA="AVX2")
    device_name = openvino_backend._get_core().get_property("CPU", "FULL_DEVICE_NAME")
    assert output == str(Precision("f32", None if "AMD" in device_name else 7))


@pytest.mark.parametrize(
    ("device_name", "expected_bits"), [("AMD Ryzen 5 3600", None), ("Intel(R) Core(TM) i5", 7)]
)
def test_precision_without_bf16_depends_on_vendor(device_name, expected_bits, monkeypatch):
    float32 = import_without_telemetry("openvino").Type.f32
    properties = {"FULL_DEVICE_NAME": device_name, "INFERENCE_PRECISION_HINT": float32}
    core = SimpleNamespace(get_property=lambda _, key: properties[key])
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(openvino_backend, "_get_core", lambda: core)
    assert get_cpu_precision() == Precision("f32", expected_bits)


def test_precision_on_arm_is_unquantized(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert get_cpu_precision() == Precision("f32", None)


def test_precision_cache_key_is_stable():
    assert str(Precision("bf16", 8)) == "Precision(floats='bf16', weight_bits=8)"


def test_bf16_applies_only_to_matmuls_of_matching_modules(tmp_path):
    def make_block():
        layers = OrderedDict(attn=torch.nn.Linear(4, 6), out=torch.nn.Linear(6, 4))
        return torch.nn.Sequential(layers)

    blocks = torch.nn.Sequential(make_block(), make_block())
    module = torch.nn.Sequential(OrderedDict(blocks=blocks))
    convert_module(module, [(np.ones(4, np.float32),)], tmp_path / "blocks.xml", None)
    model = import_without_telemetry("openvino").Core().read_model(tmp_path / "blocks.xml")
    cast_matmuls_to_bf16(model, BF16_LAYERS)
    matmuls = [node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul"]
    assert [node.get_element_type().get_type_name() for node in matmuls] == ["bf16", "f32"] * 2


def test_truncated_compiled_network_is_recompiled(tmp_path):
    samples = [(np.arange(4, dtype=np.float32) - 2,)]
    convert_module(torch.nn.ReLU(), samples, tmp_path / "relu.xml", None)
    OpenVinoNetwork(tmp_path / "relu.xml", "f32")(samples)
    (compiled_path,) = (tmp_path / "compiled").glob("*.blob")
    first_half = compiled_path.read_bytes()[: compiled_path.stat().st_size // 2]
    compiled_path.unlink()
    compiled_path.write_bytes(first_half)
    ((actual,),) = OpenVinoNetwork(tmp_path / "relu.xml", "f32")(samples)
    assert actual.tolist() == [0, 0, 0, 1]


def test_compiled_network_with_altered_weights_is_recompiled(tmp_path):
    module = torch.nn.Linear(8, 8).requires_grad_(requires_grad=False)
    samples = [(np.ones(8, np.float32),)]
    convert_module(module, samples, tmp_path / "linear.xml", None)
    ((expected,),) = OpenVinoNetwork(tmp_path / "linear.xml", "f32")(samples)
    (compiled_path,) = (tmp_path / "compiled").glob("*.blob")
    content, weight_bytes = compiled_path.read_bytes(), module.weight.numpy().tobytes()
    assert weight_bytes in content
    compiled_path.unlink()
    compiled_path.write_bytes(content.replace(weight_bytes, bytes(len(weight_bytes))))
    ((actual,),) = OpenVinoNetwork(tmp_path / "linear.xml", "f32")(samples)
    assert actual.tolist() == expected.tolist()
