"""A model together with the rows it has been shown: all that a fitted estimator is."""

import copy
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from nanotab.checkpoints import load
from nanotab.devices import pick_device
from nanotab.models import TiedModel
from nanotab.models.calling import accepted, leading_logits, query_logits

# Up to here double precision costs little, and a row gets the same answer alone or in company
# to twelve digits rather than six.
FEW_CELLS = 2_000
MANY_ROWS = 5_000  # from here, `fit` may take long enough to need a progress bar


@cache
def shipped(name: str, dtype: torch.dtype = torch.float32, device: str = "cpu") -> nn.Module:
    """One copy serves every estimator. Nothing may change it."""
    return load(name).to(device, dtype)


class Context:
    """`model` is a module on the CPU that nobody else will change, or a shipped name."""

    def __init__(
        self,
        model: nn.Module | str,
        x: np.ndarray,
        y: np.ndarray,
        n_classes: int | None,
        categorical: np.ndarray,
        device: str,
    ) -> None:
        self.source, self.n_classes, self.categorical = model, n_classes, categorical
        self.device = str(pick_device(device))
        self.can_cache = isinstance(model, str) or hasattr(model, "study")
        is_precise = self.can_cache and self.device == "cpu" and x.size <= FEW_CELLS
        self.dtype = torch.float64 if is_precise else torch.float32
        self.x, self.y = x.astype(np.float64 if is_precise else np.float32), y
        self.memory  # noqa: B018 (pay for the context now, in `fit`)

    @cached_property
    def model(self) -> Any:
        if isinstance(self.source, str):
            return shipped(self.source, self.dtype, self.device)
        is_ready = (self.device, self.dtype) == ("cpu", torch.float32)
        return self.source if is_ready else copy.deepcopy(self.source).to(self.device, self.dtype)

    @cached_property
    @torch.no_grad()
    def memory(self) -> Any:
        if not self.can_cache:
            return None
        hints = accepted(
            self.model.study, n_classes=self.n_classes, categorical=self.tensor(self.categorical)
        )
        x, y = self.tensor(self.x)[None], self.tensor(self.y)[None]
        if len(self.x) < MANY_ROWS or not isinstance(self.model, TiedModel):
            return self.model.study(x, y, **hints)
        model: Any = copy.deepcopy(self.model)  # the shared model must not carry our hooks
        with tqdm(desc="studying", total=len(model.blocks), delay=3, leave=False, ascii=True) as bar:
            for block in model.blocks:
                block.digest.register_forward_hook(lambda module, inputs, output: (bar.update(), output)[1])
            return model.study(x, y, **hints)

    @torch.no_grad()
    def logits(self, x_query: np.ndarray) -> Tensor:
        """(queries, columns) -> (queries, outputs), on the CPU in float64."""
        queries = self.tensor(x_query)[None]
        if self.can_cache:
            logits = leading_logits(self.model.answer(self.memory, queries), self.n_classes)
        else:
            x = torch.cat([self.tensor(self.x)[None], queries], dim=1)
            logits = query_logits(
                self.model, x, self.tensor(self.y)[None], self.n_classes, self.tensor(self.categorical)
            )
        if not logits.isfinite().all():
            raise FloatingPointError("The model returned logits that are not finite. Check its weights.")
        return logits[0].cpu().double()

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=self.dtype if array.dtype.kind == "f" else None, device=self.device)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no GPU tensors and no cache. Both come back at the next prediction."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "memory")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        try:
            pick_device(self.device)
        except ValueError:  # fitted on a GPU, opened on a laptop
            self.device = "cpu"
