"""Comparison of one runtime's networks with another's, on the inputs of a real run."""

from collections.abc import Sequence

import numpy as np
import torch

from annotator.models.types import Arrays, Network
from annotator.models.vos.networks import TrackerNetworks


def wrap_with_parity_check(
    reference: TrackerNetworks, tested: TrackerNetworks, errors: dict[str, float]
) -> TrackerNetworks:
    """Return networks that run both sets and return the outputs of `reference`.

    The maximum relative error of each network of `tested` is recorded in `errors`, by its name.
    """

    def wrap_network(name: str) -> Network:
        def run_both(samples: Sequence[Arrays]) -> list[Arrays]:
            expected_batch = getattr(reference, name)(samples)
            actual_batch = getattr(tested, name)(samples)
            for expected_outputs, actual_outputs in zip(expected_batch, actual_batch, strict=True):
                for expected, actual in zip(expected_outputs, actual_outputs, strict=True):
                    difference = torch.as_tensor(actual).float().cpu().numpy() - expected
                    error = np.linalg.norm(difference) / np.linalg.norm(expected)
                    errors[name] = float(np.max([errors.get(name, 0), error]))  # Propagates NaN.
            return expected_batch

        return run_both

    return TrackerNetworks(*map(wrap_network, TrackerNetworks._fields))
