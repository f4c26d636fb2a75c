"""Estimators: pretrained models behind scikit-learn's interface, for tables as people have them."""

from nanotab.estimators.classifier import NanoTabClassifier
from nanotab.estimators.regressor import NanoTabRegressor

__all__ = ["NanoTabClassifier", "NanoTabRegressor"]
