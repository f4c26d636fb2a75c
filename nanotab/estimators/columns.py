"""What kind of thing a user's column holds, and how each kind becomes numbers.

`understand` decides from the context rows alone. The reader it returns treats every later row
the same way, whatever rows come with it.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from nanotab.estimators import text as words

ID_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|index|uuid)$|^id[ _.-]|^unnamed: \d+$|^row[ _]?(no|num|number)?$)|[a-z](Id|ID)$"
)


@dataclass(frozen=True)
class Numbers:
    decimal: str = "."
    has_words: bool = False  # the context came as text, so a stray word is no surprise

    def __call__(self, column: pd.Series) -> np.ndarray:
        if is_plain_number(column.dtype):
            return column.to_numpy(float, na_value=np.nan)[:, None]
        if types.is_timedelta64_dtype(column):
            return column.dt.total_seconds().to_numpy(float)[:, None]
        position, text = words.distinct_text(column)
        numbers = words.to_numbers(text.replace({"true": "1", "false": "0"}), self.decimal)
        if not self.has_words:
            refuse_unread(column, text[numbers.isna()], "numbers")
        return numbers.to_numpy()[position, None]


@dataclass(frozen=True)
class Categories:
    codes: dict[str, int]  # a level seen once or never gets -1: new levels resemble the rare ones

    def __call__(self, column: pd.Series) -> np.ndarray:
        position, text = words.distinct_text(column)
        codes = [self.codes.get(level, -1) if level else np.nan for level in text]
        return np.array(codes, dtype=float)[position, None]


@dataclass(frozen=True)
class Dates:
    day_first: bool | None = None

    def __call__(self, column: pd.Series) -> np.ndarray:
        """Time itself, and the cycles within it: month, weekday and hour."""
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        if types.is_datetime64_any_dtype(column):
            when = column.dt.tz_localize(None)
        else:
            position, text = words.distinct_text(column)
            day_first = words.is_day_first(text, column.name) if self.day_first is None else self.day_first
            dates = words.to_dates(text, day_first)
            refuse_unread(column, text[dates.isna()], "dates")
            when = dates.iloc[position]
        seconds = (when - pd.Timestamp(0).as_unit("s")).dt.total_seconds()
        parts = [seconds, when.dt.month, when.dt.day_of_week, when.dt.hour + when.dt.minute / 60]
        return np.column_stack([part.to_numpy(float, na_value=np.nan) for part in parts])


@dataclass(frozen=True)
class Ignored:
    reason: str

    def __call__(self, column: pd.Series) -> np.ndarray:
        return np.empty((len(column), 0))


Reader = Numbers | Categories | Dates | Ignored


def understand(column: pd.Series) -> Reader:
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported: column {column.name!r} holds complex numbers.")
    if is_plain_number(column.dtype) or types.is_timedelta64_dtype(column):
        if column.isna().all():
            return Ignored("empty")
        return Ignored("an identifier") if is_identifier(column) else Numbers()
    if types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return Dates()

    position, text = words.distinct_text(column)
    if not isinstance(column.dtype, pd.CategoricalDtype):  # whoever said "category" meant it
        valued = words.has_value(text)
        if not valued.any():
            return Ignored("empty")
        if words.looks_like_dates(text[valued]):
            return Dates(words.is_day_first(text, column.name))
        point, comma, _ = words.marked_numbers(text)
        decimal = "," if len(comma) > len(point) else "."
        numbers = words.to_numbers(text, decimal)
        is_stray = (valued & numbers.isna()).to_numpy()
        # A few words among many different numbers ("<5", "pending") are gaps, not categories.
        if not is_stray.any() or (numbers.count() >= 10 and is_stray[position].mean() <= 0.1):
            values = pd.Series(numbers.to_numpy()[position], name=column.name)
            return Ignored("an identifier") if is_identifier(values) else Numbers(decimal, has_words=True)

    counts = pd.Series(text.to_numpy()[position]).value_counts().drop("", errors="ignore")
    if (counts == 1).all():
        return Ignored("no value occurs twice")
    return Categories({level: code for code, level in enumerate(sorted(counts.index[counts > 1]))})


def is_plain_number(dtype: object) -> bool:
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def is_identifier(column: pd.Series) -> bool:
    """Row numbers would leak the label of a sorted file, and mean nothing for new rows."""
    return (
        has_id_name(column.name)
        and is_plain_number(column.dtype)
        and len(column) >= 10
        and column.is_unique
        and bool((column.astype(float) % 1 == 0).all())
    )


def has_id_name(name: object) -> bool:
    return isinstance(name, str) and bool(ID_NAME.search(name))


def refuse_unread(column: pd.Series, unread: pd.Series, kind: str) -> None:
    unread = unread[words.has_value(unread)]
    if len(unread):
        raise ValueError(
            f"Column {column.name!r} holds {kind}, but {unread.iloc[0]!r} cannot be read as one of "
            "them. Correct it, or leave the cell empty."
        )
