"""Priors: functions from a config and a random generator to a batch of synthetic tables."""

from nanotab.priors.batch import Batch, Prior
from nanotab.priors.messy import TIDY, MessyPrior
from nanotab.priors.mlp import MLPPrior

__all__ = ["TIDY", "Batch", "MLPPrior", "MessyPrior", "Prior"]
