"""What happens to a table on its way to you. Each function takes and returns one table (R, C)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from nanotab.priors.draws import log_uniform, normal


def duplicate_columns(rng: Generator, z: np.ndarray) -> np.ndarray:
    """Some columns become copies of others, exact or nearly so."""
    n_rows, n_columns = z.shape
    copied = rng.random(n_columns) < rng.uniform(0.05, 0.4)
    source = np.where(copied, rng.integers(n_columns, size=n_columns), np.arange(n_columns))
    blur = log_uniform(rng, 0.01, 0.3) * (rng.random() < 0.7)
    return z[:, source] + blur * copied * normal(rng, n_rows, n_columns)


def relatives(rng: Generator, n_rows: int) -> Callable[[np.ndarray], np.ndarray]:
    """Rows come in families: repeat visits, similar molecules, or the same record twice.

    Returns a function that pulls each row of any (R, ...) array towards its family's founder.
    """
    has_family = rng.random(n_rows) < rng.uniform(0.1, 1)
    n_founders = max(2, int(n_rows / log_uniform(rng, 2, 15)))
    founder = np.where(has_family, rng.integers(n_founders, size=n_rows), np.arange(n_rows))
    order = rng.permutation(n_rows)  # else founders would all be context rows
    own = log_uniform(rng, 0.05, 0.7) * (rng.random() < 0.8)
    return lambda values: ((1 - own**2) ** 0.5 * values[founder] + own * values)[order]


def add_outliers(rng: Generator, x: np.ndarray, numeric: np.ndarray) -> np.ndarray:
    """A few numeric cells are far off, as after a slipped decimal point."""
    hit = (rng.random(x.shape) < log_uniform(rng, 0.001, 0.02)) & numeric
    return x + hit * normal(rng, *x.shape) * x.std(0) * log_uniform(rng, 3, 30)


def lose_cells(rng: Generator, x: np.ndarray, felt: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Cells go missing: at random, by their own value, or for a reason tied to the target."""
    n_rows, n_columns = x.shape
    reason = rng.integers(3, size=n_columns)
    urge = normal(rng, n_rows, n_columns) + (reason == 1) * felt * normal(rng, n_columns)
    urge += (reason == 2) * (0.5 * score[:, None] * normal(rng, n_columns) + normal(rng, n_rows, 1))
    affected = rng.random(n_columns) < rng.uniform(0.1, 1)
    lost = affected & (urge > rng.uniform(0.3, 3, n_columns))
    return np.where(lost, np.nan, x)
