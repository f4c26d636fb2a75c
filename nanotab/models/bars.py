"""The bar distribution: a histogram whose two outer bars are half-normal tails.

It turns predicting a number into predicting a class (which bucket?), and can take any shape.
Axes: Q rows (or any leading axes), N buckets, P points at which a row is evaluated.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.special import ndtr, ndtri

HALF_NORMAL_MEDIAN = 0.6744897501960817


def equal_mass_edges(n_buckets: int) -> Tensor:
    """Edges (N + 1,) for standardised labels, with the same mass in every bucket.

    The mass is that of a Student's t with two degrees of freedom, which is close to the prior's
    labels pooled: narrow buckets in the middle, and reach for the rare label that is far out.
    """
    u = torch.arange(n_buckets + 1, dtype=torch.float64) / n_buckets
    u[0], u[-1] = 0.5 / n_buckets, 1 - 0.5 / n_buckets  # a tail's edge is its median
    return (0.7 * (2 * u - 1) / (2 * u * (1 - u)).sqrt()).float()


@dataclass(frozen=True)
class BarDistribution:
    """One distribution per row. Values to evaluate are a number, (P,) for all rows, or (Q, P)."""

    logits: Tensor  # (Q, N)
    edges: Tensor  # (N + 1,), rising

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(-1)

    @cached_property
    def tail_scales(self) -> Tensor:
        """Chosen so that half of a tail's mass lies within its bucket's width: (2,)."""
        return self.edges.diff()[[0, -1]] / HALF_NORMAL_MEDIAN

    def mean(self) -> Tensor:
        return self.probabilities @ self._bucket_means()  # (Q,)

    def std(self) -> Tensor:
        within = self.edges.diff().square() / 12  # the variance of a flat bar
        within[[0, -1]] = self.tail_scales.square() * (1 - 2 / math.pi)  # and of a half-normal
        between = (self._bucket_means() - self.mean()[..., None]).square()
        return (self.probabilities * (within + between)).sum(-1).sqrt()  # (Q,)

    def log_density(self, y: object) -> Tensor:
        y, bucket = self._locate(y)
        left, right = self.tail_scales
        in_tail = (bucket == 0) | (bucket == len(self.edges) - 2)
        scale = torch.where(bucket == 0, left, right)
        beyond = torch.where(bucket == 0, self.edges[1] - y, y - self.edges[-2]) / scale
        half_normal = (math.sqrt(2 / math.pi) / scale).log() - beyond.square() / 2
        within = torch.where(in_tail, half_normal, -self.edges.diff()[bucket].log())
        return self.logits.log_softmax(-1).gather(-1, bucket) + within  # (Q, P)

    def density(self, y: object) -> Tensor:
        return self.log_density(y).exp()

    def cdf(self, y: object) -> Tensor:
        y, bucket = self._locate(y)
        left, right = self.tail_scales
        part = (y - self.edges[bucket]) / self.edges.diff()[bucket]  # of the bucket, below y
        part = torch.where(bucket == 0, 2 * ndtr((y - self.edges[1]) / left), part)
        last = bucket == len(self.edges) - 2
        part = torch.where(last, 2 * ndtr((y - self.edges[-2]) / right) - 1, part)
        return self._mass_below().gather(-1, bucket) + self.probabilities.gather(-1, bucket) * part

    def mass_in(self, edges: Tensor) -> Tensor:
        """The probability of each bucket between other `edges`. The outer two are open-ended."""
        below = F.pad(F.pad(self.cdf(edges[1:-1]), (1, 0)), (0, 1), value=1)
        return below.diff().clamp_min(0)

    def quantiles(self, levels: object) -> Tensor:
        """The inverse of `cdf`: (Q, P)."""
        levels, below = self._for_each_row(levels), self._mass_below()
        bucket = (torch.searchsorted(below, levels, right=True) - 1).clamp_min(0)
        mass = self.probabilities.gather(-1, bucket).clamp_min(1e-30)
        part = ((levels - below.gather(-1, bucket)) / mass).clamp(1e-7, 1 - 1e-7)
        left, right = self.tail_scales
        y = self.edges[bucket] + part * self.edges.diff()[bucket]
        y = torch.where(bucket == 0, self.edges[1] + left * ndtri(part / 2), y)
        last = bucket == len(self.edges) - 2
        return torch.where(last, self.edges[-2] - right * ndtri((1 - part) / 2), y)

    def sample(self, n_samples: int, generator: torch.Generator | None = None) -> Tensor:
        return self.quantiles(torch.rand(*self.logits.shape[:-1], n_samples, generator=generator))

    def _bucket_means(self) -> Tensor:
        means = (self.edges[:-1] + self.edges[1:]) / 2
        reach = self.tail_scales * math.sqrt(2 / math.pi)  # the mean of a half-normal
        means[0], means[-1] = self.edges[1] - reach[0], self.edges[-2] + reach[1]
        return means

    def _mass_below(self) -> Tensor:
        return F.pad(self.probabilities.cumsum(-1)[..., :-1], (1, 0))  # (Q, N)

    def _for_each_row(self, values: object) -> Tensor:
        points = torch.atleast_1d(torch.as_tensor(values, dtype=self.logits.dtype))
        return points.to(self.logits.device).expand(*self.logits.shape[:-1], -1).contiguous()

    def _locate(self, values: object) -> tuple[Tensor, Tensor]:
        y = self._for_each_row(values)
        return y, torch.bucketize(y, self.edges[1:-1], right=True)
