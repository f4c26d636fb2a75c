"""Muon (Keller Jordan and others, 2024): momentum, with every direction given the same length.

A weight matrix's gradient is dominated by a few directions. Muon levels them, so the rare ones
are learned too. torch has a Muon of its own, but it takes matrices one at a time in bfloat16;
at our sizes, stacking those of one shape in float32 is several times faster on a CPU.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value of (stack, rows, columns) close to 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:  # x @ x.T is cheaper on the short side
        return orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """For matrices only. Steps are scaled to AdamW's size, so one learning rate serves both."""

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float = 0.0, momentum: float = 0.93
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            lr, momentum = group["lr"], group["momentum"]
            for shape, weights in by_shape.items():
                gradients = [weight.grad for weight in weights]
                averages = [self.average(weight) for weight in weights]
                torch._foreach_lerp_(averages, gradients, 1 - momentum)
                ahead = torch.stack(gradients).lerp_(torch.stack(averages), momentum)  # Nesterov
                updates = list(orthogonalise(ahead).contiguous())
                torch._foreach_mul_(weights, 1 - lr * group["weight_decay"])
                torch._foreach_add_(weights, updates, alpha=-lr * 0.2 * max(shape) ** 0.5)

    def average(self, weight: Tensor) -> Tensor:
        if not self.state[weight]:
            self.state[weight]["average"] = torch.zeros_like(weight)
        return self.state[weight]["average"]
