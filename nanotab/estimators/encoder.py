"""The one table encoder: a DataFrame as it comes, to the numbers that every model takes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from nanotab.estimators.columns import (
    Categories,
    Ignored,
    Numbers,
    Reader,
    has_id_name,
    is_plain_number,
    understand,
)

FARTHEST = 1e9  # in typical deviations; its square still fits in float32


def as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise ValueError(
                f"The table has {X.shape[0]} rows and {X.shape[1]} columns; it needs some of each."
            )
        return X
    array = check_array(X, dtype=None, accept_sparse="csr", ensure_all_finite=False)
    return pd.DataFrame(array.toarray() if sparse.issparse(array) else array, copy=False)


class TableEncoder:
    """Learns from the context rows how to read each column. Calling it reads any rows that way."""

    def __init__(self, context: pd.DataFrame) -> None:
        is_empty = context.isna().all().to_numpy()
        self.readers: list[Reader] = [
            Numbers()
            if is_plain_number(dtype) and not (empty or has_id_name(name))
            else understand(context.iloc[:, i])
            for i, (name, dtype, empty) in enumerate(
                zip(context.columns, context.dtypes, is_empty, strict=True)
            )
        ]
        self.names = list(context.columns)
        self.ignored = {
            name: reader.reason
            for name, reader in zip(context.columns, self.readers, strict=True)
            if isinstance(reader, Ignored)
        }
        parts = self.read(context)
        self.categorical = np.repeat(
            [isinstance(reader, Categories) for reader in self.readers]
            + [False] * (len(parts) - len(self.readers)),
            [part.shape[1] for part in parts],
        )
        # Timestamps, tiny units and 1e39 do not survive float32 unless they are rescaled first.
        # Medians, because one wild cell must not squash the others.
        values = finite(np.hstack(parts))
        self.centre = median(values)
        with np.errstate(over="ignore"):
            deviation = np.abs(values - self.centre)
        scale = median(np.where(deviation > 0, deviation, np.nan))
        self.scale = np.where(scale > 0, scale, 1)

    def __call__(self, rows: pd.DataFrame) -> np.ndarray:
        """(rows, encoded columns) in float64, with NaN for missing and infinite cells."""
        with np.errstate(over="ignore"):
            values = (finite(np.hstack(self.read(rows))) - self.centre) / self.scale
        return values.clip(-FARTHEST, FARTHEST, out=values)

    def read(self, rows: pd.DataFrame) -> list[np.ndarray]:
        """One array per column."""
        # Taking a pandas column costs more than reading it, so plain numbers go in one block.
        plain = [
            i
            for i, dtype in enumerate(rows.dtypes)
            if isinstance(self.readers[i], Numbers) and is_plain_number(dtype)
        ]
        block = rows.iloc[:, plain].to_numpy(float, na_value=np.nan)
        ready = dict(zip(plain, block.T[..., None], strict=True))
        parts = [ready[i] if i in ready else read(rows.iloc[:, i]) for i, read in enumerate(self.readers)]
        nothing_left = all(isinstance(reader, Ignored) for reader in self.readers)
        return [*parts, np.zeros((len(rows), 1))] if nothing_left else parts


def finite(values: np.ndarray) -> np.ndarray:
    values[np.isinf(values)] = np.nan
    return values


def median(values: np.ndarray) -> np.ndarray:
    """Each column's middle known value, or 0 if it has none. Far quicker than np.nanmedian."""
    middle = np.maximum((~np.isnan(values)).sum(0) - 1, 0) // 2
    return np.nan_to_num(np.sort(values, axis=0)[middle, np.arange(values.shape[1])])
