"""What needs a running notebook: widgets, live curves, and the package's source on the page."""

import inspect
import io
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import torch

from nanotab.callbacks import Occasionally
from nanotab.teaching import plots
from nanotab.training import Run


def set_up() -> None:
    """One look for every lesson, and the same random numbers on every run."""
    plots.use_style()
    pd.set_option("display.precision", 3, "display.max_colwidth", 70, "display.width", 130)
    torch.set_printoptions(precision=2, sci_mode=False, linewidth=110)
    torch.manual_seed(0)


def show_source(*objects: Any) -> None:
    from IPython.display import Markdown, display

    source = "\n\n".join(textwrap.dedent(inspect.getsource(item)) for item in objects)
    display(Markdown(f"```python\n{source}```"))


def as_png(draw: Callable[..., object], *arguments: Any, **keywords: Any) -> bytes:
    """What `draw` plots, as an image. Its figure is closed, so that figures never pile up."""
    before = set(plt.get_fignums())
    try:
        draw(*arguments, **keywords)
        image = io.BytesIO()
        plt.gcf().savefig(image, format="png")
        return image.getvalue()
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)


def explore(draw: Callable[..., object], **knobs: Any) -> Any:
    """Controls for a plotting function's arguments: (low, high, step) is a slider, a list a menu.

    The picture is one image that is swapped in place, so it neither flickers nor jumps.
    """
    import ipywidgets as widgets

    defaults = inspect.signature(draw).parameters
    controls = {name: control(name, knob, defaults[name].default) for name, knob in knobs.items()}
    picture, problem = (
        widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"}),
        widgets.Label(),
    )

    def redraw() -> None:
        picture.value = as_png(draw, **{name: each.value for name, each in controls.items()})

    def on_change(change: object) -> None:
        try:
            redraw()
            problem.value = ""
        except Exception as error:  # a notebook would hide it, and leave the old picture standing
            problem.value = f"{type(error).__name__}: {error}"

    for each in controls.values():
        each.observe(on_change, "value")
    redraw()
    return widgets.VBox(
        [widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), problem, picture]
    )


def control(name: str, knob: Any, value: Any) -> Any:
    import ipywidgets as widgets

    look = {"value": value, "description": name.replace("_", " "), "style": {"description_width": "initial"}}
    if isinstance(knob, bool):
        return widgets.Checkbox(**look, layout={"width": "auto"})
    if isinstance(knob, list):
        return widgets.Dropdown(options=knob, **look)
    slider = widgets.IntSlider if all(isinstance(end, int) for end in knob) else widgets.FloatSlider
    return slider(min=knob[0], max=knob[1], step=knob[2], continuous_update=False, **look)


class LiveCurves(Occasionally):
    """A callback that redraws a run's curves in place while it trains."""

    def __init__(self, share: float = 0.05) -> None:
        super().__init__(self.redraw, share, least_gap=1.0)
        self.handle: Any = None

    def redraw(self, run: Run) -> None:
        from IPython.display import Image, display

        image = Image(as_png(plots.curves, run.history))
        if self.handle is None:
            self.handle = display(image, display_id=True)
        else:
            self.handle.update(image)
        if run.status != "running":  # a resumed run draws under the cell that resumes it
            self.handle = None
