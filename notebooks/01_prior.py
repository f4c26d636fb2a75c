# %% [markdown]
# # 01 · Where do endless training tables come from?
#
# A tabular foundation model is pretrained on a new table at every turn, and nobody owns that many.
# So we write a program that makes them up. It is called the **prior**, because it says what we
# believe tables are like before we see yours. You will build one in four steps.
#
# **You need:** NumPy, and what a layer of a neural network is.
# **Time:** 25 minutes; the cells run in about 15 seconds on two CPU cores.
#
# ![Random columns pass through a random network to give scores, which are cut into classes; the last rows' labels are hidden](../visuals/prior.png)

# %%
from dataclasses import replace

import numpy as np
import pandas as pd

from nanotab import Batch, MLPPrior
from nanotab.priors import mlp
from nanotab.teaching import exercise, explore, plots, set_up, show_source

set_up()

# %% [markdown]
# ## One table, by hand
#
# **Step 1: columns.** Eight rows of two random numbers. The generator `rng` is the only source of
# chance, so one seed always gives the same table.

# %%
rng = np.random.default_rng(4)
x = rng.normal(size=(8, 2))
table = pd.DataFrame(x, columns=["column 0", "column 1"])
table

# %% [markdown]
# **Step 2: a hidden rule.** Any random function would do. A small network (a multilayer perceptron, or MLP) with random
# weights is a handy one. It is never trained: it *is* the truth behind this table.
#
# **Step 3: scores.** The rule gives each row a number, and we add noise, because real columns never
# tell the whole story.

# %%
first, second = rng.normal(size=(2, 16)), rng.normal(size=16) / 4


def rule(x):
    return np.tanh(x @ first) @ second  # (rows, 2) -> (rows, 16) -> (rows,)


table["score"] = rule(x) + 0.1 * rng.normal(size=8)
table

# %% [markdown]
# **Step 4: classes.** Sort the rows by score and cut the list.
#
# **Predict:** why cut by *rank*, and not where the score crosses zero?

# %%
table["label"] = (table.score.rank() > 5).astype(int)
assert table.label.sum() == 3
table.sort_values("score")

# %% [markdown]
# A random network's scores might all lie on one side of zero, which would leave one class. Cutting by
# rank gives the class sizes we ask for, whatever the scores' scale.
#
# The model will see neither the rule nor the scores. It gets the first rows with their labels, the
# **context**, and must guess the labels of the rest, the **queries**. Here is the same rule with more rows.

# %% alt="Left: points shaded by a hidden score. Right: the same points in two classes, split along a contour of that score."
many = rng.normal(size=(300, 2))
score = rule(many) + 0.1 * rng.normal(size=300)
label = (score > np.quantile(score, 5 / 8)).astype(int)

left, right = plots.panels(2, size=(3.6, 3.2))
left.figure.colorbar(left.scatter(*many.T, c=score, s=18), label="score")
left.set(title="The hidden scores", xlabel="column 0", ylabel="column 1")
plots.scatter(right, many, label, "What the model is shown")

# %% [markdown]
# The border between the classes is a contour line of the rule, frayed by the noise.
#
# ## Many tables at once
#
# The package takes the same steps for a whole **batch** of tables, each with weights of its own.
# Read the shape comments: B tables, R rows, C columns.

# %%
show_source(mlp.random_network)

# %%
show_source(mlp.cut_into_classes)

# %% [markdown]
# The last two lines are new: they shuffle the class ids. Without them class 0 would always mean "low
# score", a shortcut that no real table offers. Apart from that, the package should cut our eight rows
# as we did.

# %%
five_eighths = MLPPrior(classes=(2, 2), cuts=(5 / 8, 5 / 8))
labels, _ = mlp.cut_into_classes(five_eighths, rng, table.score.to_numpy()[None])
assert (labels[0] == table.label).all() or (labels[0] == 1 - table.label).all()
labels[0], table.label.to_numpy()

# %% [markdown]
# A prior's settings live in a config. Call it with a generator, and you get a `Batch`. We draw two
# columns, because a flat picture of three would hide part of the pattern.

# %% alt="Eight tables from the prior. Most of their class borders are nearly straight."
prior = MLPPrior(tables=8, rows=(150, 150), columns=(2, 2))
batch = prior(np.random.default_rng(2))
print(f"x {tuple(batch.x.shape)}, y {tuple(batch.y.shape)}, the first {batch.n_context} rows are context")
plots.gallery(batch)

# %% [markdown]
# Eight tables, eight rules. Notice how many of the borders are nearly straight.
#
# ## Knobs
#
# `weight_scale` multiplies the rule's weights, and `activation` is the function between its layers.
#
# **Predict:** which knob will bend the borders, and which will blur them?


# %% alt="Three tables drawn with large weights, whose class borders are bent."
def knobs(weight_scale=3.0, layers=1, noise=0.0, classes=3, activation="tanh", seed=0):
    config = replace(
        prior, tables=3, weight_scale=weight_scale, layers=(layers, layers),
        noise=(noise, noise), classes=(classes, classes), activations=(activation,),
    )  # fmt: skip
    plots.gallery(config(np.random.default_rng(seed)))


knobs()

# %%
explore(
    knobs, weight_scale=(0.5, 8.0, 0.5), layers=(1, 5, 1), noise=(0.0, 1.0, 0.1),
    classes=(2, 5, 1), activation=list(mlp.ACTIVATIONS), seed=(0, 20, 1),
)  # fmt: skip

# %% [markdown]
# Large weights drive `tanh` into its bends, and noise blurs. With `identity`, no depth helps: a stack
# of linear maps is a linear map.
#
# ## How varied is it, really?
#
# Eyes are easy to fool, so measure. For each of 1,000 rules, what share of its scores' variance does
# a straight line explain?
#
# **Predict:** one rule in three uses `identity`. What share of all rules will be nearly straight?


# %%
def straightness(config):
    shares = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(10, 200, 3))
        for rows, score in zip(x, mlp.random_network(config, rng, x), strict=True):
            residual = np.linalg.lstsq(np.c_[rows, np.ones(200)], score)[1].sum()
            shares.append(1 - residual / (200 * score.var() + 1e-12))
    return np.array(shares)


# %% alt="Histogram of how linear the rules are. The default prior piles up near fully linear; the bent one spreads out below."
default, bent = straightness(MLPPrior()), straightness(MLPPrior(weight_scale=3, activations=("tanh", "sine")))
(ax,) = plots.panels(1, size=(7, 3))
ax.hist([default, bent], bins=20, range=(0, 1), label=["default", "large weights, tanh or sine"])
ax.set(xlabel="share of the variance that a straight line explains", ylabel="rules")
ax.legend()
print(f"Over 90% straight: {np.mean(default > 0.9):.0%} by default, {np.mean(bent > 0.9):.0%} when bent")
assert 0.4 < np.mean(default > 0.9) < 0.7
assert np.mean(bent > 0.9) < 0.1

# %% [markdown]
# About half. A model pretrained on this prior will expect simple borders. That suits many real
# tables and fails others: **a prior is a bet**, and the model inherits it.
#
# ## Exercises
#
# Each has a check. A blank exercise breaks nothing, and `check_rare.hint` gives a hint.
#
# **1. Turn a knob (3 minutes).** Make a prior whose tables all have two classes, the smaller of which
# holds at most 10% of the rows.


# %%
@exercise(hint="`cuts` is the range of quantiles at which the sorted rows are cut.")
def check_rare(prior):
    for seed in range(10):
        y = prior(np.random.default_rng(seed)).y
        assert y.max() == 1, "some tables have more than two classes"
        share = y.float().mean(1)
        assert (0.5 - (share - 0.5).abs()).max() <= 0.101, "some tables have no rare class"
        assert ((share > 0) & (share < 1)).all(), "some tables have only one class"


# %%
# Solution
rare = MLPPrior(classes=(2, 2), cuts=(0.9, 0.96))
check_rare(rare)

# %% tags=["solution"]
check_rare.verify(rare, wrong=MLPPrior(classes=(2, 2), cuts=(0.1, 0.9)))

# %% [markdown]
# **2. Write a prior (10 minutes).** Any function from a generator to a `Batch` is a prior. Write one
# whose rule is a one-question decision tree: for each table, pick a column, and label the rows that lie
# above that column's median.


# %%
@exercise(hint="Draw the column inside a loop over tables, and compare it with np.median of itself.")
def check_stumps(prior):
    batch = prior(np.random.default_rng(0))
    x, y = batch.x.numpy(), batch.y.numpy()
    above = x > np.median(x, axis=1, keepdims=True)
    decides = (above == y[..., None]).all(1) | (above != y[..., None]).all(1)  # (tables, columns)
    assert decides.any(1).all(), "in some table, no single column decides the label"
    assert decides.any(0).sum() > 1, "the same column decides in every table, so a model could memorise it"


# %%
def stumps(rng):
    x = rng.normal(size=(16, 50, 3))
    # Make y of shape (16, 50), then: return Batch(x, y, n_context=30)
    # Solution
    asked = np.stack([rows[:, rng.integers(3)] for rows in x])  # (16, 50)
    return Batch(x, asked > np.median(asked, axis=1, keepdims=True), n_context=30)


check_stumps(stumps)

# %% tags=["solution"]
x = rng.normal(size=(16, 50, 3))
always_column_0 = Batch(x, x[..., 0] > np.median(x[..., 0], axis=1, keepdims=True), n_context=30)
check_stumps.verify(stumps, wrong=lambda rng: always_column_0)

# %% [markdown]
# ## What you saw
#
# Random columns, a random rule, noise and a cut make a new learning problem in microseconds. This prior's
# columns are all independent bell curves, with no categories, counts or gaps; lesson 06 builds a
# messier one. Next, lesson 02 follows one of these tables through the model.
