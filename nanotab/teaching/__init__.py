"""The lessons' plumbing: plots, widgets, exercise checks and stored results.

Nothing else in the package imports this one, so `import nanotab` needs no Jupyter.
"""

from nanotab.teaching import plots
from nanotab.teaching.exercises import exercise
from nanotab.teaching.notebook import LiveCurves, set_up, show_source
from nanotab.teaching.results import stored
from nanotab.teaching.widgets import Trainer, explore

__all__ = ["LiveCurves", "Trainer", "exercise", "explore", "plots", "set_up", "show_source", "stored"]
