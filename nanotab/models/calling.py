"""One way to call any model, a learner's own included.

A model is `model(x, y_context) -> logits`. It is told the class count and which columns are
categories only if it has a keyword for them, and needs neither.
"""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


def accepted(function: Callable[..., Any], **hints: Any) -> dict[str, Any]:
    """Those hints that `function` has a keyword for."""
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {name: hint for name, hint in hints.items() if takes_any or name in parameters}


def leading_logits(logits: Tensor, n_classes: int | None) -> Tensor:
    """Class k is logit k, in the loss and in prediction alike. Spare outputs are dropped."""
    if n_classes is not None and logits.shape[-1] < n_classes:
        raise ValueError(
            f"The table has {n_classes} classes, but this model has only {logits.shape[-1]} "
            "outputs. Pretrain it with more outputs, or use a tied model (such as the default "
            "classifier), which takes any number."
        )
    return logits[..., :n_classes]


def query_logits(
    model: nn.Module, x: Tensor, y_context: Tensor, n_classes: int | None, categorical: Tensor | None
) -> Tensor:
    hints = accepted(model.forward, n_classes=n_classes, categorical=categorical)
    return leading_logits(model(x, y_context, **hints), n_classes)


def predicts_numbers(model: nn.Module) -> bool:
    """A regression model is one that has bucket `edges` for its logits."""
    return hasattr(model, "edges")
