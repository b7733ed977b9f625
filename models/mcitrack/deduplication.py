"""Deduplication of equal templates, which shortens the token sequence.

A track starts with five copies of its keyframe. They share their position embeddings, so their
tokens stay equal through the network, and one copy with fivefold attention weight is equivalent.
"""

from collections import Counter

import numpy as np

from ..types import Arrays, Network
from .config import SEARCH_TO_TEMPLATE_AREA, TEMPLATE_COUNT


def make_deduplicating_network(dynamic_network: Network, full_network: Network) -> Network:
    """Wrap two compilations of a network that takes the output of `deduplicate_templates`.

    `full_network` runs the samples whose templates all differ, and `dynamic_network` the others.
    """

    def run_sample(sample: Arrays) -> Arrays:
        deduplicated = deduplicate_templates(sample)
        _, _, token_weights, *_ = deduplicated
        network = dynamic_network if token_weights.max() > 1 else full_network
        return network([deduplicated])[0]

    return lambda samples: list(map(run_sample, samples))


def deduplicate_templates(sample: Arrays) -> Arrays:
    """Turn (search crop, five templates, *states) into (search crop, tokens, weights, *states).

    A template's tokens have shape (T, C), and count as equal only if they are the same object. With
    K distinct templates, the tokens have shape (K * T, C). The weights have shape ((4 + K) * T,):
    the number of copies that each token represents, starting with the search crop's.
    """
    search_crop, *inputs = sample
    templates, mamba_states = inputs[:TEMPLATE_COUNT], inputs[TEMPLATE_COUNT:]
    distinct_templates = {id(template): template for template in templates}
    copy_counts, token_count = Counter(map(id, templates)), len(templates[0])
    token_weights = np.repeat(
        [1, *copy_counts.values()],
        [SEARCH_TO_TEMPLATE_AREA * token_count, *[token_count] * len(copy_counts)],
    )
    tokens = np.concatenate(list(distinct_templates.values()))
    return search_crop, tokens, token_weights.astype(np.float32), *mamba_states
