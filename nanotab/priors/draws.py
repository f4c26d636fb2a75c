"""Small random draws that the priors share."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator

Item = TypeVar("Item")


def between(rng: Generator, ends: Sequence[int]) -> int:
    """A whole number from ends[0] to ends[1], both included."""
    return int(rng.integers(ends[0], ends[1] + 1))


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """Every factor of two between `low` and `high` is equally likely."""
    return low * math.exp(rng.random() * math.log(high / low))


def log_between(rng: Generator, ends: Sequence[int]) -> int:
    """Like `between`, but small numbers are the more common, as they are in real tables."""
    return min(int(log_uniform(rng, ends[0], ends[1] + 1)), ends[1])


def pick(rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.random() * len(items))]


def normal(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def standardise(values: np.ndarray) -> np.ndarray:
    """Mean 0 and spread 1 down the rows; a constant column becomes 0."""
    centred = values - values[0]  # exact zeros for a constant column, which the mean would not give
    centred = centred - centred.sum(0) / len(values)
    return centred / (np.sqrt((centred * centred).sum(0) / len(values)) + 1e-6)


def ranks(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """0 for the smallest value along `axis`, 1 for the next, and so on."""
    return values.argsort(axis).argsort(axis)
