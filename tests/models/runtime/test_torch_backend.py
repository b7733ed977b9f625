import numpy as np
import pytest
import torch

from annotator.models.runtime.torch_backend import TorchNetwork
from annotator.models.types import ModelError


class Doubler(torch.nn.Module):
    """Doubles its input, and runs out of memory on a batch larger than `capacity`."""

    def __init__(self, capacity):
        super().__init__()
        self.capacity = capacity
        self.batch_shapes = []

    def forward(self, values):
        if len(values) > self.capacity:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        self.batch_shapes.append(tuple(values.shape))
        return 2 * values


def run_samples(module, lengths):
    """Check the outputs for samples of these lengths, and return the batches' shapes."""
    samples = [(np.full(length, index, np.float32),) for index, length in enumerate(lengths)]
    outputs = TorchNetwork(module, torch.device("cpu"), torch.float32)(samples)
    for (values,), (doubled,) in zip(samples, outputs, strict=True):
        np.testing.assert_array_equal(doubled, 2 * values)
    return module.batch_shapes


def test_samples_of_equal_shape_share_batch():
    assert run_samples(Doubler(capacity=16), [3, 5, 3, 3, 5]) == [(3, 3), (2, 5)]


def test_out_of_memory_halves_batch_size():
    assert run_samples(Doubler(capacity=3), [4] * 10) == [(2, 4)] * 5


def test_out_of_memory_for_one_sample_raises_model_error():
    with pytest.raises(ModelError, match="too little free memory"):
        run_samples(Doubler(capacity=0), [4, 4])


def test_out_of_memory_releases_graphs_of_other_networks():
    other_network = TorchNetwork(Doubler(capacity=1), torch.device("cpu"), torch.float32)
    other_network._graphs[()] = "uses the remaining memory"

    class BlockedDoubler(Doubler):
        def forward(self, values):
            self.capacity = 0 if other_network._graphs else 1
            return super().forward(values)

    assert run_samples(BlockedDoubler(capacity=0), [4]) == [(1, 4)]
