"""A study's two arms: which one is the control, and whether their rows resemble each other."""

from collections.abc import Sequence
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


def arm_odds(study: Context, shown: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
    """The log of how much commoner rows like each of `x` are among the treated than among the controls.

    A classifier judges that from some `shown` rows of each arm. The arms' sizes play no part, so it
    is 0 everywhere in a fair lottery, even one that treats 1%.
    """
    rows = np.concatenate([arm[:300] for arm in shown])
    arms = study.treatment[rows]
    classifier = Context("mini", study.x[rows], arms, 2, study.categorical, "cpu")
    return classifier.logits(x).diff().numpy()[:, 0] - np.diff(np.log(np.bincount(arms)))


def overlap(study: Context) -> float:
    """The share of rows that have counterparts in the other arm."""
    shown, hidden = zip(*halves(np.random.default_rng(0), study.treatment), strict=True)
    rows = np.concatenate([arm[:1000] for arm in hidden])
    has_counterparts = np.abs(arm_odds(study, shown, study.x[rows])) < np.log(LOPSIDED)
    stands_for = np.bincount(study.treatment) / np.bincount(study.treatment[rows])
    return float(np.average(has_counterparts, weights=stands_for[study.treatment[rows]]))
