"""Training: recipes, optimisers and the one loop."""

from nanotab.training.loop import Budget, Callback, Run
from nanotab.training.losses import query_loss
from nanotab.training.optimisers import Optimiser
from nanotab.training.recipe import Recipe

__all__ = ["Budget", "Callback", "Optimiser", "Recipe", "Run", "query_loss"]
