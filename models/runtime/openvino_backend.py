"""Inference on the CPU with OpenVINO, and the choice of its precision."""

import functools
import importlib
import platform
import re
import sys
import threading
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..types import Arrays, ModelError
from ..weights.checksums import find_invalid_files, read_manifest, update_manifest
from ..weights.staging import delete_path
from .devices import is_bf16_allowed

MATMUL_OPS = ("MatMul", "ScaledDotProductAttention")

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class Precision:
    """The arithmetic in which converted networks run."""

    float_type: str  # "bf16" or "f32"
    weight_bits: int | None  # of the matrix products that may be quantized; None keeps floats

    def __str__(self) -> str:
        """Return this precision's part of a conversion cache key. The text must not change."""
        return f"Precision(floats={self.float_type!r}, weight_bits={self.weight_bits!r})"


class OpenVinoNetwork:
    """A converted `Network`, compiled for each combination of input shapes on first use.

    Args:
        path: The XML file that `export.convert_module` wrote.
        float_type: "bf16" or "f32".
        dynamic_inputs: Indices of the inputs whose first axis may vary without recompilation.
        fuse: Whether OpenVINO may generate kernels that span several operations.
        bf16_layers: A pattern of module names. If given, bf16 applies only to their matrix
            products.
    """

    def __init__(
        self,
        path: Path,
        float_type: str,
        *,
        dynamic_inputs: Container[int] = (),
        fuse: bool = True,
        bf16_layers: str | None = None,
    ) -> None:
        self._path = path
        self._bf16_layers = bf16_layers if float_type == "bf16" else None
        self._dynamic_inputs = dynamic_inputs
        # OpenVINO's cache key does not distinguish fused networks from unfused ones.
        self._cache_directory = path.parent / ("compiled" if fuse else "compiled-unfused")
        self._settings = {
            "CACHE_DIR": str(self._cache_directory),
            "INFERENCE_PRECISION_HINT": "dynamic" if self._bf16_layers else float_type,
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,  # video decoding and the web server share these cores
        } | ({} if fuse else {"SNIPPETS_MODE": "DISABLE"})
        self._requests: dict[Shapes, Any] = {}
        self._run_lock = threading.Lock()  # an inference request holds one run's buffers

    def __call__(self, samples: Sequence[Arrays]) -> list[Arrays]:
        """Run the samples one at a time."""
        with self._run_lock:
            return [self._run_sample(sample) for sample in samples]

    def _run_sample(self, sample: Arrays) -> Arrays:
        shapes = tuple(
            (-1, *array.shape[1:]) if index in self._dynamic_inputs else array.shape
            for index, array in enumerate(sample)
        )
        if shapes not in self._requests:
            self._requests[shapes] = self._compile_model(shapes).create_infer_request()
        outputs = self._requests[shapes].infer([array[None] for array in sample], share_inputs=True)
        return tuple(output[0] for output in outputs.to_tuple())

    def _compile_model(self, shapes: Shapes) -> Any:
        from filelock import FileLock

        try:
            model = _get_core().read_model(self._path)
            model.reshape({index: [1, *shape] for index, shape in enumerate(shapes)})
            if self._bf16_layers:
                cast_matmuls_to_bf16(model, self._bf16_layers)
            # OpenVINO neither writes its cache atomically nor verifies what it reads from it.
            directory = self._cache_directory
            with FileLock(f"{directory}.lock"):
                for name in find_invalid_files(directory, read_manifest(directory)):
                    delete_path(directory / name)
                compiled_model = _get_core().compile_model(model, "CPU", self._settings)
                update_manifest(directory, [path.name for path in directory.glob("*.blob")])
                return compiled_model
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().splitlines()[-1]
            raise ModelError(
                f"Cannot load {self._path} ({cause}). Delete its directory to convert it again."
            ) from error


def get_cpu_precision() -> Precision:
    """Return the fastest arithmetic that gives correct results on this processor."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return Precision("f32", None)  # OpenVINO emulates most int8 layers on ARM
    preferred_type = _get_core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    if preferred_type.get_type_name() == "bf16" and is_bf16_allowed():
        return Precision("bf16", 8)
    if "AMD" in _get_core().get_property("CPU", "FULL_DEVICE_NAME"):
        return Precision("f32", None)  # before Zen 4, int8 products are slower than fp32
    return Precision("f32", 7)  # without VNNI, sums of full 8-bit products saturate


def cast_matmuls_to_bf16(model: Any, layer_pattern: str) -> None:
    """Make some matrix products of an OpenVINO model run in bf16, in place.

    `layer_pattern` is searched for in the path of each product's torch module, with underscores in
    place of dots.
    """
    openvino = import_without_telemetry("openvino")
    for node in model.get_ordered_ops():
        if node.get_type_name() in MATMUL_OPS and re.search(layer_pattern, node.friendly_name):
            consumers = node.output(0).get_target_inputs()
            for port in node.inputs():
                downcast = openvino.opset13.convert(port.get_source_output(), openvino.Type.bf16)
                port.replace_source_output(downcast.output(0))
            node.validate_and_infer_types()
            upcast = openvino.opset13.convert(node.output(0), openvino.Type.f32)
            for port in consumers:
                port.replace_source_output(upcast.output(0))
    model.validate_nodes_and_infer_types()


def import_without_telemetry(module_name: str) -> Any:
    """Import OpenVINO or NNCF, which report their use unless their telemetry package is missing."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module(module_name)


@functools.cache
def _get_core() -> Any:
    return import_without_telemetry("openvino").Core()
