"""Contexts longer than one neighbourhood. Time and memory are in benchmarks/large.py."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from nanotab import NanoTabClassifier, NanoTabRegressor


def chessboard(n_rows, seed):
    X = np.random.default_rng(seed).uniform(0, 14, (n_rows, 2))
    return X, (np.floor(X).sum(1) % 2).astype(int)


def test_more_rows_keep_helping():
    scores = [
        NanoTabClassifier().fit(*chessboard(n, 0)).score(*chessboard(1000, 1)) for n in (1000, 3000, 9000)
    ]
    assert scores[0] + 0.02 < scores[1] < scores[2] - 0.02


def test_a_rare_class_at_the_end_of_a_sorted_table_survives():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(6000, 4)), 4 + 0.3 * rng.normal(size=(8, 4))]
    fitted = NanoTabClassifier().fit(X, np.r_[X[:6000, 0] > 0, [2] * 8])
    assert (fitted.predict(4 + 0.3 * rng.normal(size=(20, 4))) == 2).mean() > 0.9


def test_a_long_table_of_a_few_distinct_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(5000, 1))
    y = rng.random(5000) < 0.2 + 0.5 * X[:, 0]
    np.testing.assert_allclose(
        NanoTabClassifier().fit(X, y).predict_proba([[0], [1]])[:, 1], [0.2, 0.7], atol=0.05
    )


# The labels' spread is 5.6. A noiseless rule gets a weak ridge, which magnifies float32's rounding, by an
# amount that depends on the CPU. In float64 only a real difference could show.
@pytest.mark.parametrize(("float64_cells", "tolerance"), [(10**6, 1e-8), (0, 0.05)])
def test_a_row_lands_in_the_same_neighbourhood_alone_or_in_company(float64_cells, tolerance, monkeypatch):
    monkeypatch.setattr("nanotab.estimators.context.FEW_CELLS", float64_cells)
    X, _ = chessboard(4000, 0)
    fitted = NanoTabRegressor().fit(X, np.sin(X[:, 0]) * X[:, 1])
    alone = [fitted.predict(X[[row]])[0] for row in range(20)]
    np.testing.assert_allclose(alone, fitted.predict(X)[:20], rtol=0, atol=tolerance)


def test_the_few_columns_that_matter_are_found_among_many():
    X = np.random.default_rng(0).normal(size=(900, 800))
    y = X[:, 17] + X[:, 700] > 0
    assert (
        roc_auc_score(y[600:], NanoTabClassifier().fit(X[:600], y[:600]).predict_proba(X[600:])[:, 1]) > 0.95
    )
