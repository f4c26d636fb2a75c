"""What each of PredictLM's tricks gains and costs, table by table. Times are for one core."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from common import store, suite
from tables import held_out_classes, held_out_numbers

import nanotab
from nanotab import PREDICTLM, NanoTabClassifier, NanoTabRegressor


def tricks(make: Any, smaller: Any) -> dict[str, Any]:
    return {
        "zero-shot": make(),
        "test-time training": make(adapt_steps=15),
        "test-time training, PredictLM's way": make(adapt_steps=15, adaptation=PREDICTLM),
        "distilled student": make(smaller),
        "duo, zero-shot": nanotab.duo(smaller, make.default_model, adapt_steps=0),
        "duo, both adapted": nanotab.duo(smaller, make.default_model),
        "column orders": nanotab.over_column_orders(make()),
        "bagging": nanotab.bagged(make()),
    }


def small_regressor() -> Any:
    """None is shipped, so distil one briefly."""
    mini: Any = nanotab.RECIPES["mini"]
    recipe = replace(
        mini,
        prior=replace(mini.prior, classes=None, rows_per_batch=1000, rows=(16, 600)),
        model=replace(mini.model, regression=True),
        loss=nanotab.Distillation(nanotab.load("regression")),
    )
    return nanotab.pretrain(recipe, steps=500, progress=False).model


def board(group: str, entrants: dict[str, Any], tables: Any) -> pd.DataFrame:
    scores = nanotab.scoreboard(entrants, tables, baseline=False).assign(group=group)
    print(scores.groupby("estimator", sort=False).mean(numeric_only=True), flush=True)
    return scores


if __name__ == "__main__":
    torch.set_num_threads(1)
    for_classes = tricks(NanoTabClassifier, "mini") | {
        "isotonic calibration": nanotab.calibrated(NanoTabClassifier(), folds=3),
        "tabpfn3": NanoTabClassifier("tabpfn3"),
        "tabpfn3, column orders": nanotab.over_column_orders(NanoTabClassifier("tabpfn3")),
    }
    for_numbers = tricks(NanoTabRegressor, small_regressor())
    boards = [board("classes", for_classes, suite()), board("numbers", for_numbers, suite("regression"))]
    for group, entrants, tables in [
        ("held-out classes", for_classes, held_out_classes()),
        ("held-out numbers", for_numbers, held_out_numbers()),
    ]:
        boards.append(board(group, dict(list(entrants.items())[:2]), tables))
    store("adaptation", pd.concat(boards))
