"""Batched inference in torch, for CUDA and MPS."""

import copy
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from itertools import starmap
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from ..types import Arrays, ModelError

MAX_BATCH_SIZE = 16

# Clicks and tracking run on different threads, and one would corrupt the other's graph capture.
_RUN_LOCK = threading.Lock()
_NETWORKS: WeakSet[TorchNetwork] = WeakSet()


class TorchNetwork:
    """A `Network` that batches samples of equal shape. On CUDA, each batch shape is one graph.

    Args:
        module: Takes and returns batched tensors. In fp32 it is moved, not copied, to `device`.
        device: Where it runs.
        dtype: The autocast type, or float32 for no autocast.
        keep_on_device: Whether outputs stay on a GPU as tensors.
        host_outputs: Indices of the outputs that become NumPy arrays despite `keep_on_device`.
    """

    def __init__(
        self,
        module: nn.Module,
        device: torch.device,
        dtype: torch.dtype,
        *,
        keep_on_device: bool = False,
        host_outputs: Container[int] = (),
    ) -> None:
        self._module = _cast_weights(module, dtype).to(device).eval()
        self._device = device
        self._dtype = dtype
        self._keep_on_device = keep_on_device and device.type != "cpu"
        self._host_outputs = host_outputs
        self._graphs: dict[tuple[torch.Size, ...], _CudaGraph] = {}
        self._graph_pool: Any = None
        self.batch_limit = MAX_BATCH_SIZE
        with _RUN_LOCK:
            _NETWORKS.add(self)

    def __call__(self, samples: Sequence[Arrays]) -> list[Arrays]:
        """Run the samples, halving the batch size whenever the device runs out of memory."""
        with _RUN_LOCK:
            return self._run_in_batches(samples)

    def _run_in_batches(self, samples: Sequence[Arrays]) -> list[Arrays]:
        indices_by_shapes = defaultdict(list)
        for index, sample in enumerate(samples):
            indices_by_shapes[tuple(tuple(array.shape) for array in sample)].append(index)
        outputs: dict[int, Arrays] = {}
        for pending_indices in indices_by_shapes.values():
            while pending_indices:
                batch_indices = pending_indices[: self.batch_limit]
                if results := self._try_run_batch([samples[index] for index in batch_indices]):
                    outputs.update(zip(batch_indices, results, strict=True))
                    del pending_indices[: len(batch_indices)]
                else:
                    self._free_memory(len(batch_indices))
        return [outputs[index] for index in range(len(samples))]

    def _try_run_batch(self, samples: Sequence[Arrays]) -> list[Arrays] | None:
        """Return None if the device runs out of memory."""
        try:
            return self._run_batch(samples)
        except RuntimeError as error:  # MPS has no specific exception for this
            if "out of memory" not in str(error):
                raise
            return None

    def _free_memory(self, failed_batch_size: int) -> None:
        """Release every network's graphs, which hold buffers for shapes no longer in use."""
        had_graphs = any(network._graphs for network in _NETWORKS)
        for network in _NETWORKS:
            network._graphs.clear()
            network._graph_pool = None
        torch.cuda.empty_cache()
        if failed_batch_size == 1 and not had_graphs:
            raise ModelError("The GPU has too little free memory. Choose a faster quality.")
        self.batch_limit = failed_batch_size // 2 or self.batch_limit

    @torch.inference_mode()
    def _run_batch(self, samples: Sequence[Arrays]) -> list[Arrays]:
        inputs = [self._stack_inputs(arrays) for arrays in zip(*samples, strict=True)]
        is_cuda = self._device.type == "cuda"
        outputs = self._replay_graph(inputs) if is_cuda else self._forward(*inputs)
        return list(zip(*starmap(self._export_output, enumerate(outputs)), strict=True))

    def _export_output(self, index: int, output: Tensor) -> Any:
        if self._keep_on_device and index not in self._host_outputs:
            return output.clone()  # the next replay overwrites a graph's outputs
        return self._allocate_host_tensor(output.shape, torch.float32).copy_(output.float()).numpy()

    def _stack_inputs(self, arrays: Sequence[Any]) -> Tensor:
        if isinstance(arrays[0], Tensor):
            return torch.stack(list(arrays))
        dtype = getattr(torch, arrays[0].dtype.name)
        batch = self._allocate_host_tensor((len(arrays), *arrays[0].shape), dtype)
        np.stack(arrays, out=batch.numpy())
        return batch.to(self._device, non_blocking=self._device.type == "cuda")

    def _allocate_host_tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Pin the memory on CUDA: it then transfers several times faster, and asynchronously."""
        return torch.empty(shape, dtype=dtype, pin_memory=self._device.type == "cuda")

    def _forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self._dtype == torch.float32:
            outputs = self._module(*inputs)
        else:  # autocast's weight cache would be freed while a captured graph still uses it
            with torch.autocast(self._device.type, self._dtype, cache_enabled=False):
                outputs = self._module(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def _replay_graph(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            self._graph_pool = self._graph_pool or torch.cuda.graph_pool_handle()
            self._graphs[shapes] = _CudaGraph(self._forward, inputs, self._graph_pool)
        return self._graphs[shapes].replay(inputs)


class _CudaGraph:
    """A forward pass that is captured for one combination of input shapes."""

    def __init__(
        self, forward: Callable[..., tuple[Tensor, ...]], inputs: Sequence[Tensor], pool: Any
    ) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        # Kernels select their algorithms in a warm-up run, which must be on another stream.
        warm_up_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        warm_up_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up_stream):
            forward(*self._inputs)
        torch.cuda.current_stream().wait_stream(warm_up_stream)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=pool, capture_error_mode="thread_local"):
            self._outputs = forward(*self._inputs)

    def replay(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._outputs


def _cast_weights(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Return a copy with the weights cast that autocast would otherwise cast on every run."""
    if dtype == torch.float32:
        return module
    cast_module = copy.deepcopy(module)
    for layer in cast_module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.to(dtype)
    return cast_module
