"""MCITrack weights that move a box by a known amount on every frame."""

import numpy as np
import torch

from annotator.models.mcitrack.config import MINI_VARIANT
from annotator.models.mcitrack.modeling.model import MCITrack

DRIFTING_WEIGHTS_NAME = "mcitrack-drifting"


def save_drifting_weights(path, drift_fraction=0.02):
    """Save weights that keep a square box's size and move it right by a fraction of its width."""
    torch.manual_seed(0)
    weights = MCITrack(MINI_VARIANT).state_dict()
    # sigmoid(-log 3) is a quarter of the search crop, which is the box. The box is 1.5 cells wide.
    biases = {"ctr": [2.0], "size": [-np.log(3)] * 2, "offset": [1 + 1.5 * drift_fraction, 1.0]}
    for branch, bias in biases.items():
        weights[f"decoder.conv5_{branch}.weight"].zero_()
        weights[f"decoder.conv5_{branch}.bias"].copy_(torch.tensor(bias))
    torch.save({"net": weights}, path)
    return path
