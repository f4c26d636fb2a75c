"""nanotab: pretrain a tabular foundation model on a laptop, and understand every tensor in it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from nanotab.callbacks import Scoring
    from nanotab.checkpoints import CheckpointError, load, save
    from nanotab.datasets import load_table
    from nanotab.estimators import NanoTabClassifier, NanoTabRegressor
    from nanotab.evaluation import scoreboard, summarise
    from nanotab.models import PFNConfig, TabPFN3Config, TiedConfig
    from nanotab.peers import baselines
    from nanotab.pretraining import pretrain
    from nanotab.priors import Batch, MessyPrior, MLPPrior
    from nanotab.recipes import RECIPES
    from nanotab.tracing import trace
    from nanotab.training import Optimiser, Recipe, Run

# Names are imported on first use: torch takes seconds to load, and `--help` should not wait for it.
_HOMES = {
    "baselines": "peers",
    "Scoring": "callbacks",
    "CheckpointError": "checkpoints", "load": "checkpoints", "save": "checkpoints",
    "load_table": "datasets",
    "NanoTabClassifier": "estimators", "NanoTabRegressor": "estimators",
    "scoreboard": "evaluation", "summarise": "evaluation",
    "PFNConfig": "models", "TabPFN3Config": "models", "TiedConfig": "models",
    "pretrain": "pretraining",
    "Batch": "priors", "MessyPrior": "priors", "MLPPrior": "priors",
    "RECIPES": "recipes",
    "trace": "tracing",
    "Optimiser": "training", "Recipe": "training", "Run": "training",
}  # fmt: skip
__all__ = [
    "RECIPES", "Batch", "CheckpointError", "MLPPrior", "MessyPrior", "NanoTabClassifier", "NanoTabRegressor",
    "Optimiser", "PFNConfig", "Recipe", "Run", "Scoring", "TabPFN3Config", "TiedConfig", "baselines",
    "load", "load_table", "pretrain", "save", "scoreboard", "summarise", "trace",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nanotab' has no attribute {name!r}")
    return getattr(import_module(f"nanotab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
