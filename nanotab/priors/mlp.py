"""The random-MLP prior: random columns, a random network, and classes cut from its output.

Axes: B tables, R rows, C columns, K classes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from nanotab.checks import check_choices, check_counts, check_number, check_range
from nanotab.priors.batch import Batch
from nanotab.priors.draws import between, normal, ranks

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda h: np.maximum(h, 0),
    "identity": lambda h: h,
    "sine": np.sin,
    "abs": np.abs,
}


@dataclass(frozen=True)
class MLPPrior:
    """Call it with a NumPy generator to get a `Batch`. A pair is a range to draw from."""

    tables: int = 16
    rows: tuple[int, int] = (50, 50)
    columns: tuple[int, int] = (3, 3)
    classes: tuple[int, int] = (2, 3)
    context_share: tuple[float, float] = (0.2, 0.94)  # 10 to 47 of 50 rows
    layers: tuple[int, int] = (1, 3)
    width: tuple[int, int] = (8, 32)
    activations: tuple[str, ...] = ("tanh", "relu", "identity")
    weight_scale: float = 1.0  # larger weights bend the function more
    sparsity: float = 0.3  # the share of hidden weights set to zero
    noise: tuple[float, float] = (0.0, 0.3)
    cuts: tuple[float, float] = (0.15, 0.85)  # the quantiles at which classes may be cut
    # True reproduces the reference cookbook, whose two-class tables may use ids {0, 2} or {1, 2}.
    gaps_in_ids: bool = False

    def __post_init__(self) -> None:
        check_counts(self, "tables")
        check_range("classes", self.classes, 2, whole=True)
        check_range("rows", self.rows, self.classes[1] + 1, whole=True)
        check_range("columns", self.columns, 1, whole=True)
        check_range("layers", self.layers, 0, whole=True)
        check_range("width", self.width, 1, whole=True)
        check_range("context_share", self.context_share, 0, 1)
        check_range("cuts", self.cuts, 0, 1)
        check_range("noise", self.noise, 0)
        check_number("weight_scale", self.weight_scale, 0.01, 100)
        check_number("sparsity", self.sparsity, 0, 0.99)
        check_choices("activations", self.activations, ACTIVATIONS)

    def __call__(self, rng: Generator) -> Batch:
        n_rows, n_columns = between(rng, self.rows), between(rng, self.columns)
        x = normal(rng, self.tables, n_rows, n_columns)  # (B, R, C)
        score = random_network(self, rng, x)  # (B, R)
        score += rng.uniform(*self.noise, (self.tables, 1)) * normal(rng, *score.shape)
        y, n_classes = cut_into_classes(self, rng, score)  # (B, R)
        ends = [min(max(round(share * n_rows), 1), n_rows - 1) for share in self.context_share]
        return Batch(x, y, between(rng, ends), n_classes)


def random_network(config: MLPPrior, rng: Generator, x: np.ndarray) -> np.ndarray:
    """Pass each table through a network of its own: (B, R, C) -> (B, R)."""
    n_tables, width = len(x), between(rng, config.width)
    activation = rng.choice(config.activations, n_tables)  # (B,)
    h = x
    for _ in range(between(rng, config.layers)):
        fan_in = h.shape[-1]
        weights = normal(rng, n_tables, fan_in, width) * config.weight_scale / fan_in**0.5
        weights *= rng.random(weights.shape) >= config.sparsity
        h = h @ weights + 0.1 * normal(rng, n_tables, 1, width)  # (B, R, width)
        for name in set(config.activations):
            h[activation == name] = ACTIVATIONS[name](h[activation == name])
    return (h @ normal(rng, n_tables, h.shape[-1], 1))[..., 0] / h.shape[-1] ** 0.5


def cut_into_classes(config: MLPPrior, rng: Generator, score: np.ndarray) -> tuple[np.ndarray, int]:
    """Sort each table's rows by score, cut at random quantiles, and shuffle the class ids."""
    n_tables, n_rows = score.shape
    n_ids = config.classes[1] if config.gaps_in_ids else between(rng, config.classes)
    cuts = rng.uniform(*config.cuts, (n_tables, 1, n_ids - 1)) * n_rows
    if config.gaps_in_ids:  # each table keeps only as many cuts as its own class count needs
        n_classes = rng.integers(config.classes[0], n_ids + 1, (n_tables, 1, 1))
        cuts = np.where(np.arange(1, n_ids) < n_classes, cuts, np.inf)
    band = (ranks(score, axis=1)[..., None] >= cuts).sum(-1)  # (B, R)
    ids = rng.random((n_tables, n_ids)).argsort(1)  # (B, K): else class 0 would always be "low"
    return np.take_along_axis(ids, band, axis=1), n_ids
