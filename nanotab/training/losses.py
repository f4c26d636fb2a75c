"""What pretraining minimises: the model's surprise at the queries' true labels."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from nanotab.models.bars import BarDistribution
from nanotab.models.calling import predicts_numbers, query_logits
from nanotab.models.scaling import standardise_target
from nanotab.priors.batch import Batch

Loss = Callable[[nn.Module, Batch], Tensor]


def query_loss(model: nn.Module, batch: Batch) -> Tensor:
    """The mean negative log-likelihood of the queries' labels, in nats."""
    if predicts_numbers(model) != (batch.n_classes is None):
        raise ValueError(
            "The prior and the model disagree on the task. Whole-number labels need a classifier, "
            "and fractional labels need a model built with regression=True."
        )
    logits = query_logits(model, batch.x, batch.y_context, batch.n_classes, batch.categorical)
    if batch.n_classes is not None:
        return F.cross_entropy(logits.flatten(0, 1), batch.y_query.flatten())
    # Far out in a half-normal tail, one label would outweigh all the others.
    target = standardise_target(batch.y_query, batch.y_context).clamp(-20, 20)
    return -BarDistribution(logits.float(), model.get_buffer("edges")).log_density(target[..., None]).mean()
