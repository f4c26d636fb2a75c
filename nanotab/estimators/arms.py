"""A study's two arms: which one is the control, and whether their rows resemble each other."""

from typing import Any

import numpy as np
import pandas as pd

from nanotab.estimators.context import Context

CONTROL_WORDS = {
    "control", "controls", "ctrl", "placebo", "sham", "untreated", "not treated", "no treatment", "unexposed",
    "none", "no", "n", "false", "off", "without", "baseline", "standard", "usual care", "holdout", "old",
}  # fmt: skip
FEWEST_ROWS = 4  # in an arm, so that each half of it still has a spread
LOPSIDED = 20  # rows like this one are so many times commoner in one arm than in the other


class OverlapWarning(UserWarning):
    """Many rows have no counterpart in the other arm, so their effect is extrapolated."""


def read_arms(treatment: Any, n_rows: int, control: Any = None) -> tuple[list[Any], np.ndarray]:
    """The labels of the control and the treated arm, and a 0 or 1 for each row."""
    if np.ndim(treatment) == 2 and np.shape(treatment)[1] == 1:
        treatment = pd.DataFrame(treatment).iloc[:, 0]
    if np.ndim(treatment) != 1 or len(treatment) != n_rows:
        raise ValueError(
            f"treatment needs one label for each of the {n_rows} rows; its shape is {np.shape(treatment)}."
        )
    labels = pd.Series(treatment)
    if labels.isna().any():
        raise ValueError(f"The treatment is missing in {labels.isna().sum()} rows. Drop those rows.")
    arms = pd.Categorical(labels).remove_unused_categories().categories.tolist()  # sorted, or as declared
    if len(arms) == 1:
        raise ValueError(f"Every row is in the arm {arms[0]!r}. An effect needs rows from two arms.")
    if len(arms) > 2:
        raise ValueError(
            f"The treatment has {len(arms)} different values, such as {arms[:4]}; it must have two. "
            "Keep the rows of two arms. (The order is fit(X, treatment, y).)"
        )
    if control is not None and control not in arms:
        raise ValueError(f"control={control!r} is not one of the arms, {arms}.")
    # Sorted, "drug" would be the control for "placebo", and every effect would have the wrong sign.
    sounds_like_control = [str(arm).strip().lower().replace("_", " ") in CONTROL_WORDS for arm in arms]
    if control == arms[1] or (control is None and sounds_like_control == [False, True]):
        arms.reverse()
    treated = (labels == arms[1]).to_numpy(int)
    for arm, count in zip(arms, np.bincount(treated), strict=True):
        if count < FEWEST_ROWS:
            raise ValueError(f"The arm {arm!r} has {count} rows; each arm needs at least {FEWEST_ROWS}.")
    return arms, treated


def halves(rng: np.random.Generator, treated: np.ndarray) -> list[list[np.ndarray]]:
    """Row numbers in random order, as [arm][half]."""
    return [np.array_split(rng.permutation(np.flatnonzero(treated == arm)), 2) for arm in (0, 1)]


def overlap(x: np.ndarray, treated: np.ndarray, categorical: np.ndarray) -> float:
    """The share of rows that have counterparts in the other arm.

    A classifier is shown some rows of each arm, and tries to tell the arm of others. Its odds are
    corrected for the arms' sizes, so a fair lottery that treats 1% has full overlap.
    """
    arms = halves(np.random.default_rng(0), treated)
    shown = np.concatenate([first[:300] for first, _ in arms])
    context = Context("mini", x[shown], treated[shown], 2, categorical, "cpu")
    by_size = np.diff(np.log(np.bincount(treated[shown])))
    log_odds = [context.logits(x[second[:1000]]).diff().numpy() - by_size for _, second in arms]
    shares = [np.mean(np.abs(each) < np.log(LOPSIDED)) for each in log_odds]
    return float(np.average(shares, weights=np.bincount(treated)))
