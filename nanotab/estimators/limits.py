"""How large a table may be. Beyond these an estimator refuses at once, rather than run out of memory."""

MOST_ROWS = 1_000_000
MOST_COLUMNS = 5_000
MOST_CLASSES = 1_000
MOST_CELLS = 30_000_000  # rows x columns
MOST_ROW_CLASSES = 10_000_000  # rows x classes
# Any model but the tied ones attends over the whole context, with a vector in every cell.
MOST_ROWS_UNTIED = 10_000
MOST_CELLS_UNTIED = 500_000


def check_size(n_rows: int, n_columns: int, n_classes: int = 1, long: bool = True) -> None:
    fewer_rows = "Fit on a random sample of the rows." if long else "The default model takes far more."
    for size, most, what, remedy in [
        (n_columns, MOST_COLUMNS, "columns", "Select the useful ones first, for instance with SelectKBest."),
        (n_rows, MOST_ROWS if long else MOST_ROWS_UNTIED, "rows", fewer_rows),
        (n_rows * n_columns, MOST_CELLS if long else MOST_CELLS_UNTIED, "cells", fewer_rows),
        (n_classes, MOST_CLASSES, "classes", "If the target is a quantity, use NanoTabRegressor."),
        (max(n_rows, n_columns) * n_classes, MOST_ROW_CLASSES, "rows x classes", fewer_rows),
    ]:
        if size > most:
            raise ValueError(f"The table has {size:,} {what}; the limit is {most:,}. {remedy}")
