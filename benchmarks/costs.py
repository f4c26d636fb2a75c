"""Time, memory and cache size of the three shipped classifiers, against rows and columns."""

from typing import Any

import numpy as np
import torch
from common import measured, store

import nanotab

MODELS = {"nanoTabPFN": "classroom", "TabPFN-3": "tabpfn3", "tied": "base"}
SHAPES = [(250, 20), (1000, 20), (4000, 20), (10_000, 20), (1000, 5), (1000, 80), (1000, 320)]


def n_bytes(item: Any) -> int:
    if isinstance(item, torch.Tensor):
        return item.nbytes
    return sum(map(n_bytes, item)) if isinstance(item, tuple | list) else 0


def cost(name: str, n_rows: int, n_columns: int) -> dict[str, Any]:
    X = np.random.default_rng(0).normal(size=(n_rows + 1000, n_columns))
    estimator = nanotab.NanoTabClassifier(MODELS[name])
    figures = measured(lambda: estimator.fit(X[1000:], X[1000:, 0] > 0).predict_proba(X[:1000]))
    cache = n_bytes(estimator.context_.memory) / 1e6
    return {"model": name, "rows": n_rows, "columns": n_columns, **figures, "cache MB": cache}


if __name__ == "__main__":
    for name in MODELS:  # the first call of each pays for loading it
        cost(name, 300, 10)
    store("costs", [cost(name, *shape) for name in MODELS for shape in sorted(SHAPES)])
