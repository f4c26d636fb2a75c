"""Is a teacher worth its cost? `mini`'s recipe with and without one, for equal time on one core.

The teacher's forward pass takes about half of each step, so the student alone takes twice the steps.
"""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from common import arguments, store, suite

import nanotab
from nanotab.training import query_loss

MINI = nanotab.RECIPES["mini"]


def scores(model: Any) -> dict[str, Any]:
    board = nanotab.scoreboard({"it": nanotab.NanoTabClassifier(model)}, suite(), baseline=False)
    with torch.no_grad():
        losses = [
            query_loss(model, MINI.prior(np.random.default_rng([seed, 5]))).item() for seed in range(60)
        ]
    return {
        "prior loss": np.mean(losses),
        "suite AUC": board.roc_auc.mean(),
        "suite log loss": board.log_loss.mean(),
    }


def cost_of_a_step(recipe: nanotab.Recipe) -> float:
    """In processor time, which other programs do not change."""
    run = nanotab.pretrain(recipe, steps=1, device="cpu", progress=False)
    started = time.process_time()
    run.resume(steps=30)
    return (time.process_time() - started) / 30


if __name__ == "__main__":
    steps = arguments(__doc__, steps=MINI.steps).steps
    torch.set_num_threads(1)
    alone = replace(MINI, loss=query_loss)
    equal = round(steps * cost_of_a_step(MINI) / cost_of_a_step(alone))
    taught = nanotab.load("mini") if steps == MINI.steps else nanotab.pretrain(MINI, steps=steps).model
    models: dict[str, Any] = {
        "base, the teacher": nanotab.load("base"),
        "mini": taught,
        "no teacher, equal compute": nanotab.pretrain(alone, steps=equal, device="cpu").model,
    }
    store(
        "distillation",
        [{"model": name, "steps": m.provenance["steps"], **scores(m)} for name, m in models.items()],
    )
