"""Test-time training: a few more steps of the one training loop, with the user's table as the prior."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from torch import nn

from nanotab.priors import Batch
from nanotab.training import Budget, Optimiser, Recipe, Run

OPTIMISER = Optimiser("adamw", lr=3e-4, warmup_steps=0)
MOST_ROWS = 1000  # per step


@dataclass(frozen=True, eq=False)
class OwnRows:
    """A prior with one table, which it splits afresh each time: 80% context, 20% queries."""

    x: np.ndarray
    y: np.ndarray
    n_classes: int | None
    categorical: np.ndarray

    def __call__(self, rng: Generator) -> Batch:
        # Line each class up in random order, from 0 towards 1, and sort all rows by that place.
        # Any leading share is then stratified, and every class has a row at the very front.
        strata = self.y if self.n_classes else np.zeros(len(self.y))
        place = np.empty(len(strata))
        for stratum in np.unique(strata):
            rows = np.flatnonzero(strata == stratum)
            place[rows] = rng.permutation(len(rows)) / len(rows)
        rows = place.argsort(kind="stable")[: max(MOST_ROWS, 2 * (self.n_classes or 1))]
        n_context = min(max(int(0.8 * len(rows)), self.n_classes or 1), len(rows) - 1)
        return Batch(
            self.x[None, rows], self.y[None, rows], n_context, self.n_classes, self.categorical[None]
        )


def adapt(model: nn.Module, rows: OwnRows, steps: int, device: str) -> nn.Module:
    """Returns an adapted copy of `model`."""
    if len(rows.y) <= max(rows.n_classes or 0, 2):  # no row can be spared as a query
        return model
    run = Run(Recipe("adapted", rows, model, OPTIMISER), Budget(steps), device=device).resume()
    if run.status == "interrupted":  # half a `fit` is no `fit`
        raise KeyboardInterrupt
    return run.model
