"""Tables from a small causal graph: columns may cause the target, follow from it, or neither.

Axes: R rows, C columns, K outputs.
"""

import numpy as np
from numpy.random import Generator

from nanotab.priors.columns import independent
from nanotab.priors.draws import between, log_uniform, normal, pick, standardise
from nanotab.priors.functions import FAMILIES


def causal_graph(
    rng: Generator, n_rows: int, n_columns: int, n_outputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns columns (R, C) and the target's scores (R, K), both read off the graph's nodes.

    A node is a few numbers per row: a random function of one or two earlier nodes, plus noise.
    """
    n_nodes = between(rng, (2, 5))
    width = -(-n_columns // n_nodes) + between(rng, (1, 4))  # some of every node stays hidden
    nodes = [independent(rng, n_rows, width)]
    while len(nodes) < n_nodes:
        parents = np.hstack([pick(rng, nodes) for _ in range(between(rng, (1, 2)))])
        nodes.append(child(rng, parents, width) + log_uniform(rng, 0.03, 1) * normal(rng, n_rows, width))
    everything = np.hstack(nodes)
    shown = rng.permutation(everything.shape[1])[:n_columns]
    return standardise(everything[:, shown]), child(rng, pick(rng, nodes), n_outputs)


def child(rng: Generator, parents: np.ndarray, width: int) -> np.ndarray:
    strength = np.exp(normal(rng, parents.shape[1]))
    family = FAMILIES[pick(rng, ("linear", "linear", "network", "network", "trees"))]
    values = family(rng, parents, strength / np.linalg.norm(strength), width)
    return standardise(values).clip(-6, 6)
