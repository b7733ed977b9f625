"""Conversion of a torch module into the files that `OpenVinoNetwork` runs."""

import contextlib
import io
import logging
import operator
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

from ..types import Arrays
from .openvino_backend import import_without_telemetry

# Quantizing anything but the matrix products with weights costs accuracy and saves no time.
UNQUANTIZED_OPS = (
    "Add",
    "Convolution",
    "GroupConvolution",
    "MVN",
    "Multiply",
    "ReduceMax",
    "ScaledDotProductAttention",
    "Subtract",
)


def convert_module(
    module: torch.nn.Module,
    samples: Sequence[Arrays],
    path: Path,
    weight_bits: int | None,
    *,
    unquantized_ops: Sequence[str] = UNQUANTIZED_OPS,
) -> None:
    """Export `module` to OpenVINO's format, optionally quantized.

    Args:
        module: Takes batched tensors.
        samples: Example and calibration inputs, without a batch axis. An axis whose length differs
            between them becomes dynamic, and must be longer than 1 in the first sample.
        path: The XML file to write. The weights go beside it.
        weight_bits: 7 or 8, or None to keep floats.
        unquantized_ops: The types of OpenVINO operations that keep floats in any case.
    """
    openvino = import_without_telemetry("openvino")
    batches = [tuple(array[None] for array in sample) for sample in samples]
    shapes = [_infer_shape(arrays) for arrays in zip(*batches, strict=True)]
    example = tuple(torch.tensor(array) for array in batches[0])
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        model = openvino.convert_model(
            _export_program(module, example, shapes),
            input=list(map(openvino.PartialShape, shapes)),
            extension=[_make_pow_extension(openvino)],
        )
        if weight_bits is not None:
            model = _quantize_model(model, batches, weight_bits, unquantized_ops)
    openvino.save_model(model, path, compress_to_fp16=False)


def _infer_shape(arrays: Sequence[Any]) -> list[int]:
    """Return the arrays' common shape, with -1 for each axis in which they differ."""
    axis_lengths = zip(*(array.shape for array in arrays), strict=True)
    return [lengths[0] if len(set(lengths)) == 1 else -1 for lengths in axis_lengths]


def _export_program(
    module: torch.nn.Module, example: tuple[torch.Tensor, ...], shapes: Sequence[Sequence[int]]
) -> torch.export.ExportedProgram:
    dynamic_shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor, shape in zip(example, shapes, strict=True):
        dynamic_shapes[tensor] = {
            axis: Dim.DYNAMIC for axis, length in enumerate(shape) if length < 0
        }
    program = torch.export.export(module, example, dynamic_shapes=dynamic_shapes)
    # OpenVINO keeps the node names, by which `cast_matmuls_to_bf16` finds a module's operations.
    output_nodes = program.graph.output_node().all_input_nodes
    for node in program.graph.nodes:
        if node.op == "call_function" and node not in output_nodes:
            module_path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
            node.name = re.sub(r"\W", "_", f"in_{module_path}_{node.name}")
    return program


def _make_pow_extension(openvino: Any) -> Any:
    """Add a conversion rule for `operator.pow`, with which torch writes a square grid's size."""

    def convert_pow(node: Any) -> Any:
        base, exponent = node.get_input(0), node.get_input(1)
        return openvino.opset13.power(base, openvino.opset13.convert_like(exponent, base)).outputs()

    frontend = import_without_telemetry("openvino.frontend.pytorch")
    return frontend.ConversionExtension(str(operator.pow), convert_pow)


def _quantize_model(
    model: Any, batches: Sequence[Arrays], weight_bits: int, unquantized_ops: Sequence[str]
) -> Any:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # warns without CUDA
    nncf = import_without_telemetry("nncf")
    nncf.set_log_level(logging.ERROR)
    overflow_fix = nncf.OverflowFix.ENABLE if weight_bits == 7 else nncf.OverflowFix.DISABLE
    with contextlib.redirect_stdout(io.StringIO()):  # NNCF's progress bars cannot be disabled
        return nncf.quantize(
            model,
            nncf.Dataset(batches),
            subset_size=len(batches),
            model_type=nncf.ModelType.TRANSFORMER,
            ignored_scope=nncf.Scope(types=list(unquantized_ops), validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
        )
