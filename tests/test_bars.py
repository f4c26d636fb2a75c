import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

from nanotab import MessyPrior
from nanotab.models.bars import BarDistribution, equal_mass_edges
from nanotab.models.scaling import standardise_target

seeds = st.integers(0, 2**32)


def random_bars(seed):
    rng = np.random.default_rng(seed)
    return BarDistribution(
        torch.tensor(rng.normal(size=(1, 5))), torch.tensor(rng.uniform(0.2, 2, 6).cumsum())
    )


def integral(bars, weight=lambda y: 1, up_to=60):
    ends = [-50, *[edge for edge in bars.edges[1:-1].tolist() if edge < up_to], up_to]
    return sum(
        quad(lambda y: weight(y) * bars.density(y).item(), *pair)[0] for pair in itertools.pairwise(ends)
    )


@pytest.mark.parametrize("seed", range(3))
def test_everything_agrees_with_the_integrated_density(seed):
    bars = random_bars(seed)
    mean = bars.mean().item()
    assert integral(bars) == pytest.approx(1)
    assert integral(bars, lambda y: y) == pytest.approx(mean)
    assert integral(bars, lambda y: (y - mean) ** 2) ** 0.5 == pytest.approx(bars.std().item())
    for level in (0.001, 0.3, 0.6, 0.999):  # both tails, and between
        y = bars.quantiles(level).item()
        assert integral(bars, up_to=y) == pytest.approx(level)


@given(seeds)
def test_the_cdf_undoes_the_quantiles(seed):
    bars, levels = random_bars(seed), torch.linspace(1e-4, 1 - 1e-4, 200, dtype=torch.float64)
    quantiles = bars.quantiles(levels)
    assert (quantiles.diff() > 0).all()
    torch.testing.assert_close(bars.cdf(quantiles)[0], levels)


def test_half_a_tail_lies_within_its_bucket():
    bars = random_bars(0)
    assert bars.cdf(bars.edges[0]).item() == pytest.approx(bars.probabilities[0, 0].item() / 2)


def test_samples_follow_the_cdf():
    bars = random_bars(0)
    samples = bars.sample(5000, torch.Generator().manual_seed(0))[0]
    assert stats.kstest(samples, lambda y: bars.cdf(y)[0].numpy()).pvalue > 0.01


def test_the_priors_labels_fill_the_buckets_about_equally():
    batches = [MessyPrior(classes=None)(np.random.default_rng(seed)) for seed in range(60)]
    z = torch.cat([standardise_target(b.y_query, b.y_context).flatten() for b in batches])
    shares = torch.bucketize(z, equal_mass_edges(10)[1:-1]).bincount() / len(z)
    assert ((shares > 0.1 / 1.6) & (shares < 0.1 * 1.6)).all()
