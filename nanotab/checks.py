"""The checks that configs run on themselves, so that a bad knob fails where it is set."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    kind = Integral if whole else Real
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):  # type: ignore[arg-type,operator]
        noun = "a whole number" if whole else "a number"
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {noun} {bounds}, not {value!r}.")


def check_counts(config: object, *names: str) -> None:
    """Each named field of `config` is a positive whole number."""
    for name in names:
        check_number(name, getattr(config, name), 1, whole=True)


def check_range(name: str, pair: object, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"{name} must be a pair (smallest, largest), not {pair!r}.")
    for end in pair:
        check_number(f"Each end of {name}", end, low, high, whole=whole)
    if pair[0] > pair[1]:
        raise ValueError(f"{name} must be (smallest, largest), but {pair[0]} is above {pair[1]}.")


def check_choices(name: str, chosen: object, known: Collection[str]) -> None:
    """`chosen` is a non-empty tuple of names out of `known`."""
    if not isinstance(chosen, tuple | list) or not chosen or any(c not in known for c in chosen):
        raise ValueError(f"{name} must be a tuple of names out of {tuple(known)}, not {chosen!r}.")
