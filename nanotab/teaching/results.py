"""Results too slow to make during a lesson. `python benchmarks/NAME.py` writes `stored("NAME")`."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "stored"


def stored(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")
