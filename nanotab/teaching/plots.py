"""The lessons' figures, in one colour-blind-safe style (Okabe and Ito's palette).

Each function draws a figure and leaves it open, for a notebook to show or a caller to add to.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from nanotab.priors import Batch

BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK, GREY = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#666666",
)  # fmt: skip
MARKERS = "os^DvP*X"  # so that classes differ in print, too
DASHES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))


def use_style() -> None:
    plt.rc("axes", prop_cycle=plt.cycler(color=COLOURS), titlesize=11)
    plt.rc("axes.spines", top=False, right=False)
    plt.rc("figure", dpi=90, figsize=(7, 3.4))
    plt.rc("figure.constrained_layout", use=True)
    plt.rc("legend", frameon=False, fontsize=9)


def panels(count: int, across: int = 4, size: tuple[float, float] = (2.6, 2.6), **shared: Any) -> list[Axes]:
    across = min(across, count)
    down = -(-count // across)
    _, grid = plt.subplots(down, across, figsize=(size[0] * across, size[1] * down), squeeze=False, **shared)
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def scatter(ax: Axes, x: Any, y: Any, title: str = "") -> None:
    """A table's first two columns, coloured by class."""
    x, y = np.asarray(x), np.asarray(y)
    for k in np.unique(y).astype(int):
        style = {"color": COLOURS[k % 8], "marker": MARKERS[k % 8], "edgecolors": "white", "linewidths": 0.4}
        ax.scatter(x[y == k, 0], x[y == k, 1], s=22, label=f"class {k}", **style)  # type: ignore[arg-type]
    ax.set(title=title, xlabel="column 0", ylabel="column 1", xticks=[], yticks=[])


def gallery(batch: Batch, titles: Sequence[str] = ()) -> None:
    """Each table of a two-column batch."""
    if batch.x.shape[2] != 2:
        raise ValueError("A flat picture of more columns hides the pattern. Draw tables with columns=(2, 2).")
    for number, ax in enumerate(panels(len(batch.x), size=(2.4, 2.3))):
        scatter(ax, batch.x[number], batch.y[number], titles[number] if titles else "")


def boundaries(estimators: Mapping[str, Any], X: Any, y: Any, across: int = 4) -> None:
    """Fit each estimator on a two-column table, and paint its probabilities behind the rows."""
    X, n = np.asarray(X), 32
    low, high = X.min(0) - 0.5, X.max(0) + 0.5
    grid = np.stack(np.meshgrid(*np.linspace(low, high, n).T), -1).reshape(-1, 2)
    for ax, (name, estimator) in zip(
        panels(len(estimators), across, (2.8, 2.8)), estimators.items(), strict=True
    ):
        probabilities = estimator.fit(X, np.asarray(y)).predict_proba(grid)
        colours = to_rgba_array([COLOURS[int(k) % 8] for k in estimator.classes_])
        chance = 1 / max(len(colours), 2)
        picture = colours[probabilities.argmax(1)]
        picture[:, 3] = (0.6 * (probabilities.max(1) - chance) / (1 - chance)).clip(0, 1)  # white: no idea
        extent = (low[0], high[0], low[1], high[1])
        ax.imshow(
            picture.reshape(n, n, 4), origin="lower", extent=extent, aspect="auto", interpolation="bilinear"
        )
        scatter(ax, X, y, name)


def heatmap(ax: Axes, values: Any, title: str, xlabel: str, ylabel: str, signed: bool = False) -> None:
    values = np.asarray(values, dtype=float)
    reach = np.nanmax(np.abs(values))
    colours = plt.get_cmap("RdBu_r" if signed else "Blues").with_extremes(bad="black")
    image = ax.imshow(
        values, colours, vmin=-reach * signed, vmax=reach, aspect="auto", interpolation="nearest"
    )
    if signed:
        ax.figure.colorbar(image, shrink=0.8)
    else:  # white is 0, so one number gives the scale; a colour bar would slow every redraw
        title += f"\n(darkest: {reach:.2g})"
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(7, integer=True))


def loss_curve(ax: Axes, losses: Any) -> None:
    loss = pd.Series(list(losses), range(1, len(losses) + 1), dtype=float)
    ax.plot(loss, color=SKY, alpha=0.35, linewidth=0.6, label="each step")
    ax.plot(loss.rolling(50, min_periods=1).mean(), label="mean of last 50")
    ax.set(xlabel="step", ylabel="loss (nats)", title="Synthetic tables")
    ax.legend(loc="upper right")


def curves(history: pd.DataFrame) -> None:
    """A run's loss and, if it was scored, its AUC on real tables."""
    scored = [name for name in history if name.startswith("auc ") and name != "auc mean"]
    axes = panels(1 + bool(scored), size=(4.8, 3))
    loss_curve(axes[0], history.loss)
    if scored:
        for name, marker in zip(scored, MARKERS, strict=False):
            known = history.dropna(subset=name)
            axes[1].plot(
                known.step, known[name], marker=marker, markersize=4, label=name.removeprefix("auc ")
            )
        axes[1].axhline(0.5, color=GREY, linestyle=":", label="chance")
        axes[1].set(xlabel="step", ylabel="ROC AUC", title="Real tables, never trained on")
        axes[1].legend()


def spread(
    results: pd.DataFrame,
    by: str,
    metric: str,
    lines: Mapping[str, float] | None = None,
    ax: Axes | None = None,
    label: str | None = None,
) -> None:
    """One line per value of `by`: a dot for each run and a bar at their mean. `lines` are baselines."""
    groups = results.groupby(by, sort=False)[metric]
    ax = ax or panels(1, size=(8, 1.2 + 0.34 * len(groups)))[0]
    for place, (_, values) in enumerate(groups):
        ax.plot(values, np.full(len(values), place), "o", color=BLUE, alpha=0.45, markersize=5)
        ax.plot(values.mean(), place, "|", color="black", markersize=14, markeredgewidth=2)
    for (name, value), dashes, colour in zip(
        (lines or {}).items(), DASHES, (RED, GREEN, PINK, GREY), strict=False
    ):
        ax.axvline(value, color=colour, linestyle=dashes, label=name)
    ax.set_yticks(range(len(groups)), [str(name) for name, _ in groups])
    ax.set(xlabel=label or metric.replace("_", " "), ylim=(len(groups) - 0.5, -0.5))
    ax.grid(axis="y", alpha=0.25)
    if lines:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(lines))


def density(ax: Axes, estimator: Any, x: np.ndarray, y: np.ndarray, title: str = "") -> None:
    """A fitted regressor's density over a one-column table, with its mean and the context rows."""
    across = np.linspace(x.min(), x.max(), 70)
    margin = 0.15 * np.ptp(y)
    up = np.linspace(y.min() - margin, y.max() + margin, 121)
    predicted = estimator.predict_distribution(across[:, None])
    mass = predicted.cdf(up).diff(dim=-1).numpy().T  # in each cell of the picture
    extent = (across[0], across[-1], up[0], up[-1])
    ax.imshow(mass**0.6, "Blues", origin="lower", extent=extent, aspect="auto", interpolation="bilinear")
    ax.plot(x, y, ".", color="black", markersize=2.5, label="context rows")
    ax.plot(across, predicted.mean(), color=RED, label="predicted mean")
    ax.set(xlabel="x", ylabel="y", title=title)
    ax.legend(loc="upper left")
