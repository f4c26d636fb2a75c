"""From the reference cookbook's set-up to ours, one change a rung.

Lesson 06 reads these recipes, and `benchmarks/ladder.py` trains each on the same budget.
"""

from dataclasses import replace
from typing import Any

from nanotab.models import TiedConfig
from nanotab.priors import TIDY, MessyPrior
from nanotab.recipes import CLASSROOM, QUICK, REFERENCE
from nanotab.training import Optimiser, Recipe


def vary(recipe: Recipe, part: str, **knobs: Any) -> Recipe:
    """The recipe with some knobs of its "prior", "model" or "optimiser" turned."""
    return replace(recipe, **{part: replace(getattr(recipe, part), **knobs)})


def climb() -> dict[str, Recipe]:
    rungs = {"the cookbook's set-up": REFERENCE}

    def add(name: str, recipe: Recipe) -> Recipe:
        rungs[name] = recipe
        return recipe

    last = add("a small model", vary(REFERENCE, "model", blocks=3, width=32, heads=2, hidden=64))
    last = add("a higher learning rate", replace(last, optimiser=CLASSROOM.optimiser))
    last = add("classroom's prior", replace(last, prior=CLASSROOM.prior))
    last = add("an unknown-label embedding", vary(last, "model", learn_unknown_label=True))
    last = add("Muon", replace(last, optimiser=Optimiser("muon", lr=5e-3, warmup_steps=20)))
    last = add("up to 16 columns", vary(last, "prior", columns=(2, 16)))
    small: dict[str, Any] = {
        "rows_per_batch": 640,
        "rows": (64, 64),
        "columns": (2, 16),
        "classes": (2, 3),
        "context_share": (0.5, 0.8),
    }
    last = add("correlated columns", replace(last, prior=replace(TIDY, correlated=0.75, **small)))
    last = add("the whole messy prior", replace(last, prior=MessyPrior(**small)))
    last = add("the tied model", replace(last, model=TiedConfig(blocks=("neighbours", "neighbours"))))
    last = add("ridge reads", replace(last, model=QUICK.model))
    add("longer, wider tables", replace(last, prior=QUICK.prior))
    return rungs


RUNGS = climb()
# Off the ladder: the architecture without the better prior, and nanoTabPFN given far more time.
TIED_ON_MLP = replace(RUNGS["Muon"], model=QUICK.model)
LONG_RUN = Recipe(
    "nanoTabPFN, long run",
    prior=MessyPrior(rows_per_batch=2000, rows=(40, 400), columns=(2, 40), classes=(2, 3)),
    model=replace(CLASSROOM.model, blocks=4, width=64, heads=4, hidden=128),  # type: ignore[type-var]
    optimiser=Optimiser("muon", lr=3e-3, warmup_steps=100, weight_decay=0.03),
    steps=6000,
)
