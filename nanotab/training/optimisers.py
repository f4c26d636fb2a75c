"""The optimisers a recipe can name, and how their learning rate moves."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from nanotab.checks import check_number
from nanotab.training.muon import Muon

KINDS = ("schedulefree", "adam", "adamw", "muon")


@dataclass(frozen=True)
class Optimiser:
    """`adamw` and `muon` follow a cosine. `adam` keeps its rate, and `schedulefree` averages its weights."""

    kind: str = "schedulefree"
    lr: float = 4e-3
    warmup_steps: int = 30
    weight_decay: float = 0.0
    clip: float = 1.0  # the longest gradient allowed

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, not {self.kind!r}.")
        check_number("lr", self.lr, 1e-12)
        check_number("warmup_steps", self.warmup_steps, 0, whole=True)
        check_number("weight_decay", self.weight_decay, 0)
        check_number("clip", self.clip, 1e-12)

    def build(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if self.kind == "schedulefree":
            from schedulefree import AdamWScheduleFree

            optimiser = AdamWScheduleFree(weights, self.lr, weight_decay=self.weight_decay)
            optimiser.train()
            return [optimiser]
        if self.kind == "adam":
            return [torch.optim.Adam(weights, self.lr, weight_decay=self.weight_decay, fused=True)]
        # Muon takes the real matrices. Biases, gains and thin layers have too few directions.
        matrices = [w for w in weights if self.kind == "muon" and w.ndim == 2 and min(w.shape) >= 8]
        rest = [w for w in weights if not any(w is matrix for matrix in matrices)]
        optimisers: list[torch.optim.Optimizer] = []
        if matrices:
            optimisers.append(Muon(matrices, self.lr, self.weight_decay))
        if rest:
            optimisers.append(
                torch.optim.AdamW(rest, self.lr, (0.9, 0.98), weight_decay=self.weight_decay, fused=True)
            )
        return optimisers

    def rate(self, steps_taken: int, progress: float) -> float:
        """The learning rate after `steps_taken` steps of a budget that is `progress` spent."""
        warmth = min(1.0, (steps_taken + 1) / max(self.warmup_steps, 1))
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.kind in ("adamw", "muon") else 1.0
        return self.lr * warmth * decay
