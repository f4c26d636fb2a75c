"""Tables as spreadsheets save them: finding the header, the separator and the decimal mark.

Reading bytes is left to `csv`, pandas and openpyxl. A `Sheet` keeps each cell twice: as it was
written, to be handed back untouched, and as the value it stands for.
"""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nanotab.estimators import text as words
from nanotab.estimators.limits import MOST_COLUMNS
from nanotab.files import replacing

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
MOST_BYTES = 1_000_000_000


@dataclass(frozen=True, eq=False)
class Sheet:
    written: pd.DataFrame
    separator: str = ","
    decimal: str = "."

    def values(self) -> pd.DataFrame:
        """The cells, with every column of numbers or dates converted. Empty cells are missing."""
        return pd.DataFrame({name: self.convert(column) for name, column in self.written.items()})

    def convert(self, column: pd.Series) -> pd.Series:
        position, text = words.distinct_text(column)
        valued = words.has_value(text)
        numbers = words.to_numbers(text, self.decimal)
        if self.decimal == ",":  # a spreadsheet's own numbers have no locale
            numbers = numbers.fillna(words.to_numbers(text))
        cells = text.where(text != "", None).where(numbers.isna(), numbers)
        if numbers[valued].notna().all():
            cells = numbers
        elif words.looks_like_dates(text[valued]):
            try:  # settled on the whole file here, since one fold of it might be ambiguous
                dates = words.to_dates(text, words.is_day_first(text, column.name))
                cells = dates if dates[valued].notna().all() else cells
            except ValueError:
                pass  # the estimator says so, unless its training rows settle it
        return cells.iloc[position].reset_index(drop=True)


def read_sheet(
    path: Path, names: list[str], decimal: str | None = None, encoding: str = "utf-8-sig"
) -> Sheet:
    """Read a CSV or xlsx file. Its header is the first row that holds most of `names`."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over the limit of {MOST_BYTES // 10**6:,} MB.")
    return parse_upload(path.name, path.read_bytes(), names, decimal, encoding)


def parse_upload(
    file_name: str, content: bytes, names: list[str], decimal: str | None = None, encoding: str = "utf-8-sig"
) -> Sheet:
    try:
        if file_name.lower().endswith((".xlsx", ".xlsm", ".xls", ".ods")):
            return parse_workbook(content, names, decimal)
        return parse_csv(content.decode(encoding), names, decimal)
    except UnicodeError as error:
        raise ValueError(
            f"{file_name} is not {encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8' or xlsx, or "
            "name its encoding (--encoding cp1252, or utf-16)."
        ) from error
    except (ValueError, LookupError) as error:
        raise ValueError(f"{file_name}: {error}") from error


def parse_csv(text: str, names: list[str], decimal: str | None = None) -> Sheet:
    def rows(separator: str) -> Any:
        stream = io.StringIO(text.removeprefix("\ufeff"), newline="")
        return csv.reader(stream, delimiter=separator, skipinitialspace=True)

    try:
        starts = {s: [row for _, row in zip(range(HEADER_WITHIN), rows(s), strict=False)] for s in SEPARATORS}
        separator = max(SEPARATORS, key=lambda s: max((fit(row, names) for row in starts[s]), default=(0, 0)))
        find_header(starts[separator], names)  # refuse before reading it all
        cells = list(rows(separator))
    except csv.Error as error:
        raise ValueError(f"it cannot be read as CSV ({error}). Look for an unclosed quote.") from error
    if text.count('"') % 2 and any("\n" in cell for row in cells for cell in row):
        raise ValueError("a quote is opened and never closed, so the rows after it run together.")
    written = below_header(cells, names)
    return Sheet(written, separator, decimal or find_decimal(written, separator))


def parse_workbook(content: bytes, names: list[str], decimal: str | None) -> Sheet:
    try:
        pages = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # openpyxl has many ways to say "not a workbook"
        raise ValueError("it cannot be read as a workbook. Save it as xlsx or CSV.") from error
    grids = {title: page.fillna("").to_numpy().tolist() for title, page in pages.items()}
    fits = {
        title: max((fit(row, names)[0] for row in grid[:HEADER_WITHIN]), default=0)
        for title, grid in grids.items()
    }
    best = [title for title in grids if fits[title] == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise ValueError(
            f"the sheets {best} could each be the table. Save the one you mean as a file of its own."
        )
    written = below_header(grids[best[0]], names)
    return Sheet(written, decimal=decimal or find_decimal(written, ","))


def fit(row: list[Any], names: list[str]) -> tuple[int, int]:
    """How much a row looks like the header: the names it holds, then the cells it fills."""
    cells = [words.spell(cell) for cell in row]
    filled = sum(map(bool, cells))
    return len(set(names) & set(cells)) if filled > 1 or len(names) == 1 else 0, filled


def find_header(rows: list[list[Any]], names: list[str]) -> int:
    fits = [fit(row, names) for row in rows[:HEADER_WITHIN]]
    if not any(filled for _, filled in fits):
        raise ValueError("it is empty.")
    most_found, most_filled = (max(part) for part in zip(*fits, strict=True))
    if not most_found:
        header = next(
            row for row, (_, filled) in zip(rows, fits, strict=False) if filled >= most_filled - 1 and filled
        )
        wanted = f"column {names[0]!r}" if len(names) == 1 else f"header with the columns {names[:8]}"
        raise ValueError(f"it has no {wanted}. Its columns seem to be {[str(cell) for cell in header[:30]]}.")
    # A title may mention the target too, but fills fewer cells than the header does.
    widest = max(filled for found, filled in fits if found == most_found)
    return next(i for i, (found, filled) in enumerate(fits) if found == most_found and filled > 0.75 * widest)


def below_header(rows: list[list[Any]], names: list[str]) -> pd.DataFrame:
    """The table without title rows, blank rows, blank margins and repeats of its header."""
    start = find_header(rows, names)
    header = [words.spell(cell) for cell in rows[start]]
    if len(header) > 2 * MOST_COLUMNS:
        raise ValueError(f"it has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.")
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise ValueError(f"more than one column is named {twice[0]!r}. Give each its own name.")
    body = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if row == rows[start] or not any(str(cell).strip() for cell in row):
            continue
        if any(row[len(header) :]):
            raise ValueError(
                f"row {number} has {len(row)} cells, but the header has {len(header)}. A cell that "
                "holds the separator needs quotes around it."
            )
        if len(row) == 1 and len(header) > 2:
            raise ValueError(
                f"row {number} ({row[0][:40]!r}) is not a row of the table. Remove notes below it."
            )
        body.append(row[: len(header)] + [""] * (len(header) - len(row)))
    if not body:
        raise ValueError("it has a header but no rows.")
    table = pd.DataFrame(
        body, columns=[name or f"Unnamed: {i}" for i, name in enumerate(header)], dtype=object
    )
    return table.loc[:, [bool(name) or (table.iloc[:, i] != "").any() for i, name in enumerate(header)]]


def find_decimal(written: pd.DataFrame, separator: str) -> str:
    """One file has one decimal mark, so a clear column settles it for a doubtful one."""
    cells = pd.Series(written.head(20_000).to_numpy().ravel()).drop_duplicates()
    text = cells[cells.map(type) == str].astype(object).str.strip()  # noqa: E721
    text = text[text.str.contains(r"[.,]\d")]
    point, comma = words.to_numbers(text, "."), words.to_numbers(text, ",")
    only_point, only_comma = text[point.notna() & comma.isna()], text[comma.notna() & point.isna()]
    doubtful = text[point.notna() & comma.notna() & (point != comma)]
    if len(doubtful) and len(only_point) and len(only_comma):
        problem = f"it has both {only_point.iloc[0]!r} and {only_comma.iloc[0]!r}, so"
    elif len(doubtful) and separator == ";" and not len(only_point) and not len(only_comma):
        problem = "nothing shows which decimal mark it uses, so"
    else:
        return "," if len(only_comma) > len(only_point) else "."
    raise ValueError(f"{problem} {doubtful.iloc[0]!r} can be read two ways. Say --decimal . or --decimal ,")


def write_sheet(sheet: Sheet, path: Path) -> None:
    """As xlsx if the name ends so, else as CSV in the sheet's own separator and decimal mark."""
    with replacing(path) as scratch:
        if path.suffix.lower() == ".xlsx":
            write_workbook(sheet, scratch)
        else:  # Excel needs the byte-order mark to recognise UTF-8 that is not plain ASCII
            text = to_csv(sheet)
            scratch.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def to_csv(sheet: Sheet) -> str:
    def as_text(cell: Any) -> str:
        if isinstance(cell, float):
            return "" if pd.isna(cell) else f"{cell:.15g}".replace(".", sheet.decimal)
        return str(cell)

    def guarded(column: pd.Series) -> pd.Series:
        """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
        text = column.map(as_text).astype(object)
        risky = text[text.str.match(r"\s*[=+@-].|[\t\r]")].str.strip()
        risky = risky[words.to_numbers(risky, ".").isna() & words.to_numbers(risky, ",").isna()]
        return text.where(~text.index.isin(risky.index), "'" + text)

    header = guarded(sheet.written.columns.to_series(index=range(sheet.written.shape[1])))
    return sheet.written.apply(guarded).to_csv(
        sep=sheet.separator, header=list(header), index=False, lineterminator="\n"
    )


def write_workbook(sheet: Sheet, path: Path) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    def cells(column: pd.Series) -> pd.Series:
        """Plain numbers from a CSV become numbers. Codes such as 007 or of 16 digits stay text."""
        text = column.map(str)
        is_plain = text.str.fullmatch(rf"-?(0|[1-9]\d{{0,14}})([{sheet.decimal}]\d+)?") & (
            column.map(type) == str
        )
        return column.astype(object).where(~is_plain, words.to_numbers(text.astype(object), sheet.decimal))

    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        try:
            sheet.written.apply(cells).to_excel(writer, index=False)
        except IllegalCharacterError as error:
            raise ValueError(
                "A cell holds a control character, which xlsx cannot. Write CSV instead."
            ) from error
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type == "f":  # openpyxl takes any text that starts with = for a formula
                    cell.data_type, cell.quotePrefix = "s", True
