"""Numbers and dates as people write them: "$1,200", "3,5", "12%", "31/01/2024"."""

import re
import unicodedata

import numpy as np
import pandas as pd

# In a column of numbers or dates these mean "no value". Among categories they stay as written.
NO_VALUE = frozenset(
    ["", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "missing", "unknown", "?", ".", "-", "--"]
    + ["\N{EN DASH}", "\N{EM DASH}", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"]
)
DAY_AND_MONTH = r"(\d{1,2})([./-])(\d{1,2})[./-](?:\d{4}|\d{2})(?:[ T,].*)?"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = "|".join(
    [
        r"\d{4}[./-]\d{1,2}[./-]\d{1,2}(?:[ T].*)?",
        r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])",
        r"\d{1,2}[./-]\d{1,2}[./-](?:\d{4}|\d{2})(?:[ T,].*)?",
        rf"\d{{1,2}}\.?[ -]{MONTH},?[ -](?:\d{{4}}|\d{{2}})(?: .*)?",
        rf"{MONTH} \d{{1,2}},? \d{{4}}(?: .*)?",
    ]
)


def distinct_text(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """A column's distinct values as tidy text, and each row's position among them.

    The last entry is "", which missing rows point to. 1, 1.0 and " 1" all become "1".
    """
    try:
        position, values = pd.factorize(column)
    except TypeError:  # lists and dicts cannot be hashed
        position, values = pd.factorize(column.map(str, na_action="ignore"))
    return position, pd.Series([*map(spell, values), ""], dtype=object)


def spell(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    return text.lower() if text.lower() in ("true", "false") else text


def has_value(text: pd.Series) -> pd.Series:
    return ~text.str.lower().isin(NO_VALUE)


def to_numbers(text: pd.Series, decimal: str = ".") -> pd.Series:
    """NaN wherever the text is not a number written with that decimal mark."""
    group = r"[,' \u00a0\u202f]" if decimal == "." else r"[.' \u00a0\u202f]"
    text = text.str.replace(r"\s*[$€£¥₹]\s*", "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # an accountant's negative
    is_percent = text.str.endswith("%")
    text = text.str.rstrip("% \u00a0\u202f")
    is_grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal}]\d*)?")
    text = text.where(~is_grouped, text.str.replace(group, "", regex=True))
    if decimal == ",":
        text = text.str.translate(str.maketrans(",.", ".,"))
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    clock = text[numbers.isna()].str.extract(r"^(\d{1,2}):([0-5]\d)(?::([0-5]\d))?$").astype(float)
    numbers = numbers.fillna(clock[0] + clock[1] / 60 + clock[2].fillna(0) / 3600)  # 08:15 is 8.25
    return numbers.where(~is_percent, numbers / 100)


def marked_numbers(text: pd.Series) -> tuple[list[str], list[str], list[str]]:
    """Values that need a decimal point, those that need a comma, and those that could be either."""
    text = text[text.str.contains(r"[.,]\d")]
    if text.empty:
        return [], [], []
    # Only the pattern of digits and marks matters, and a long table has few of those.
    position, patterns = pd.factorize(text.str.translate(str.maketrans("23456789", "11111111")))
    point, comma = (to_numbers(pd.Series(patterns, dtype=object), mark).to_numpy()[position] for mark in ".,")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    doubtful = by_point & by_comma & (point != comma)
    return list(text[by_point & ~by_comma]), list(text[by_comma & ~by_point]), list(text[doubtful])


def looks_like_dates(text: pd.Series) -> bool:
    """Nearly all of it, in one order of day and month or the other. Codes such as 31.45.20 do not."""
    text = text.head(1000)
    if not (len(text) and text.str.fullmatch(DATE).mean() >= 0.9):
        return False
    return (to_dates(text, True).notna() | to_dates(text, False).notna()).mean() >= 0.9


def is_day_first(text: pd.Series, name: object) -> bool | None:
    """Whether 03/04/2024 is in April, judged by the whole column. None if no date has that form."""
    parts = text.str.extract(f"^{DAY_AND_MONTH}$").dropna()
    if parts.empty:
        return None
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first.max() > 12) != (second.max() > 12):
        return bool(first.max() > 12)
    if first.max() <= 12 and ((parts[1] == ".").all() or (first == second).all()):
        return True  # nobody writes the month first with dots
    raise ValueError(
        f"Column {name!r} has dates such as {text[parts.index[0]]!r}, and nothing shows whether the "
        "day or the month comes first. Write them as 2024-01-31, or convert them with "
        "pandas.to_datetime(..., dayfirst=...)."
    )


def to_dates(text: pd.Series, day_first: bool | None) -> pd.Series:
    """NaT wherever the text is not a date. An offset is dropped: dates keep their wall-clock time."""
    text = text.where(text.str.fullmatch(DATE), "")
    order = r"\4-\3-\1\5" if day_first else r"\4-\1-\3\5"
    text = text.str.replace(r"^(\d{1,2}[./-]\d{1,2}[./-])(\d{2})\b", widen_year, regex=True)
    text = text.str.replace(r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}),?(.*)", order, regex=True)
    text = text.str.replace(r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d:?\d\d)$", r"\1", regex=True)
    return pd.to_datetime(text, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)


def widen_year(match: re.Match[str]) -> str:
    return f"{match[1]}{19 if int(match[2]) >= 69 else 20}{match[2]}"  # the POSIX rule
