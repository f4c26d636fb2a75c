"""What every prior returns: a batch of tables of one shape.

Axes: B tables, R rows (the first `n_context` are the context, the rest are queries), C columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Tensor | np.ndarray


@dataclass(init=False)
class Batch:
    """Tables with their labels. NumPy arrays are accepted, and become tensors.

    Whole-number labels are classes 0 .. n_classes - 1. Fractional labels are a number to
    predict, and leave `n_classes` at None.
    """

    x: Tensor  # (B, R, C); NaN marks a missing cell
    y: Tensor  # (B, R)
    n_context: int
    n_classes: int | None
    categorical: Tensor | None  # (B, C); True where a column holds category codes
    # Causal priors only. No model is shown the last two; a loss may use them.
    treatment: Tensor | None  # (B, R), 0 or 1: as observed in the context, as set in the queries
    outcomes: Tensor | None  # (B, R, 2): each row's label under either arm
    responds: Tensor | None  # (B, C); True where a column descends from the treatment

    def __init__(
        self,
        x: Array,
        y: Array,
        n_context: int,
        n_classes: int | None = None,
        categorical: Array | None = None,
        treatment: Array | None = None,
        outcomes: Array | None = None,
        responds: Array | None = None,
    ) -> None:
        self.x, self.y = torch.as_tensor(x, dtype=torch.float32), torch.as_tensor(y)
        self.n_context, self.n_classes = int(n_context), n_classes
        self.categorical, self.responds = optional(categorical, torch.bool), optional(responds, torch.bool)
        self.treatment, self.outcomes = optional(treatment, torch.long), optional(outcomes, torch.float32)
        if self.x.ndim != 3 or self.y.shape != self.x.shape[:2]:
            raise ValueError(
                "A batch needs x of shape (tables, rows, columns) and y of shape (tables, rows), "
                f"not {tuple(self.x.shape)} and {tuple(self.y.shape)}."
            )
        if self.treatment is not None and self.treatment.shape != self.y.shape:
            raise ValueError(f"treatment needs y's shape, (tables, rows), not {tuple(self.treatment.shape)}.")
        if not 0 < self.n_context < self.x.shape[1]:
            raise ValueError(
                f"n_context={self.n_context} must leave at least one context row and one query "
                f"among the {self.x.shape[1]} rows."
            )
        if self.n_classes is None and self.y.is_floating_point():
            self.y = self.y.float()
            return
        self.y = self.y.long()
        lowest, highest = int(self.y.min()), int(self.y.max())
        self.n_classes = max(highest + 1, 2) if self.n_classes is None else int(self.n_classes)
        if lowest < 0 or highest >= self.n_classes:
            raise ValueError(
                f"Class ids must lie in 0..{self.n_classes - 1}, but run from {lowest} to {highest}."
            )

    @property
    def y_context(self) -> Tensor:
        return self.y[:, : self.n_context]

    @property
    def y_query(self) -> Tensor:
        return self.y[:, self.n_context :]

    def to(self, device: torch.device | str) -> "Batch":
        moved: dict[str, Any] = {name: t.to(device) for name, t in vars(self).items() if torch.is_tensor(t)}
        return replace(self, **moved)


def optional(values: Array | None, dtype: torch.dtype) -> Tensor | None:
    return None if values is None else torch.as_tensor(values, dtype=dtype)


# A prior turns a random generator into a batch. Ours are frozen configs that can be called;
# a plain function does just as well.
Prior = Callable[[np.random.Generator], Batch]
