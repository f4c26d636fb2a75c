# %% [markdown]
# # 05 · Can you beat logistic regression on QSAR?
#
# The QSAR table (quantitative structure-activity relationship) describes 1,055 molecules by 41 numbers each, and asks which ones biodegrade (Mansouri and others, 2013).
# Prior Labs' cookbook, which set this challenge, scores 0.733 on it. Logistic regression scores 0.920.
#
# **The challenge:** change the prior, the training or the architecture, so that a pretrained model beats logistic
# regression on QSAR over ten splits, and stays within 0.01 of its mean over iris, wine and breast cancer.
# **The rule:** no real row may enter pretraining.
#
# **You need:** lessons 01 to 04.
# **Time:** as long as you like; an attempt takes under a minute on two CPU cores.

# %%
import numpy as np
import pandas as pd
from scipy.stats import skew

import nanotab
from nanotab import Batch, MLPPrior, Optimiser, PFNConfig, Recipe, TiedConfig
from nanotab.priors import mlp
from nanotab.teaching import exercise, explore, plots, set_up, stored
from nanotab.teaching.challenge import Challenge

set_up()
challenge = Challenge()  # without QSAR on this machine, it says so and uses a stand-in
challenge.table, {name: round(float(value), 3) for name, value in challenge.baseline.items()}

# %% [markdown]
# ## Know your opponent
#
# **Predict:** in which ways will a table of molecules differ from the tables of lesson 01?


# %%
def profile(x):
    x = x[:, x.std(0) > 0]
    correlation = np.abs(np.corrcoef(x.T) - np.eye(x.shape[1]))
    return {
        "rows": len(x),
        "columns": x.shape[1],
        "share of whole-number columns": (x == x.round()).all(0).mean(),
        "share of cells that are zero": (x == 0).mean(),
        "median skewness": np.median(np.abs(skew(x))),
        "correlation with the nearest column": correlation.max(0).mean(),
    }


real, made_up = challenge.table.X.to_numpy(float), MLPPrior()(np.random.default_rng(0)).x[0].numpy()
profiles = pd.DataFrame({challenge.table.name: profile(real), "the prior": profile(made_up)})
assert (profiles.iloc[:, 0] > 2 * profiles.iloc[:, 1]).all()
profiles


# %% alt="Left: one skewed column of the table against the prior's bell curve. Right: the table's correlation matrix, with many strong entries."
def inspect(column=4):
    left, right = plots.panels(2, size=(4.4, 3.2))
    values = real[:, column]
    left.hist(
        (values - values.mean()) / (values.std() or 1),
        30,
        density=True,
        label=challenge.table.X.columns[column],
    )
    z = np.linspace(-3, 3)
    left.plot(z, np.exp(-(z**2) / 2) / 2.507, color=plots.RED, label="any column of the prior")
    left.set(xlabel="z-score", ylabel="density", title="One column")
    left.legend()
    plots.heatmap(right, challenge.table.X.corr().fillna(0), "Correlations", "column", "column", signed=True)


inspect()

# %%
explore(inspect, column=(0, real.shape[1] - 1, 1))

# %% [markdown]
# Longer, wider, skewed, full of counts and zeros, and correlated. Any of these *could* be why the cookbook's model fails.
# Which of them *is*, only an experiment can say.
#
# ## Your prior, your recipe
#
# These two cells are yours to edit. They start as the cookbook's prior, with a model small enough to try ideas on.


# %%
def my_prior(rng):
    n_tables, n_rows, n_columns = 50, 50, 3
    n_context = rng.integers(10, 48)
    x = rng.normal(size=(n_tables, n_rows, n_columns))

    config = MLPPrior()  # its knobs for networks and cuts apply here
    score = mlp.random_network(config, rng, x)
    score += rng.uniform(0, 0.3, (n_tables, 1)) * rng.normal(size=score.shape)
    y, n_classes = mlp.cut_into_classes(config, rng, score)
    return Batch(x, y, n_context, n_classes)


# %%
my_recipe = Recipe(
    "my first attempt",
    prior=my_prior,
    model=PFNConfig(blocks=3, width=32, heads=2, hidden=64),
    optimiser=Optimiser("schedulefree", lr=6e-3, warmup_steps=30),
    steps=250,
)
run = nanotab.pretrain(my_recipe, seed=0)
challenge.submit(my_recipe.name, run.model)

# %% [markdown]
# Every attempt is kept in a file beside this notebook. Give each a name that says what you changed, and change one thing
# at a time. The bars show the spread over splits; another seed can move a small model further than that.

# %% alt="Each attempt's AUC against five milestones, the highest of which is logistic regression."
challenge.plot()
challenge.attempts

# %% [markdown]
# ## Hints
#
# Open one at a time. Each builds on the one before.
#
# <details><summary><b>Hint 1:</b> what is each step spent on?</summary>
#
# Fifty tables a step is more than the optimiser needs, ten context rows teach little, and a model that has only met three
# columns has no idea what to do with more. Try 10 tables of 64 rows, 32 to 51 of them context, with
# `n_columns = rng.integers(2, 7)`. Steps get cheaper, so take 1,200.
# </details>
#
# <details><summary><b>Hint 2:</b> is it learning as fast as it could?</summary>
#
# Use `Optimiser("muon", lr=5e-3, warmup_steps=20)`, which gives every direction of a weight matrix's update the same
# length, and `learn_unknown_label=True` in the model.
# </details>
#
# <details><summary><b>Hint 3:</b> what does logistic regression know that your model must discover?</summary>
#
# How to weigh 41 correlated columns against each other. nanoTabPFN has to invent that from averages. Use
# `model=TiedConfig()`, which has regression built in and only learns to steer it.
# </details>
#
# <details><summary><b>The obvious idea</b> that does not pay in a minute</summary>
#
# Making the prior *look like* QSAR, with many correlated columns. Harder tables give a noisier signal and dearer steps, and
# in so short a run a small nanoTabPFN gains nothing from them. It takes a much longer run; see lesson 06.
# </details>
#
# We measured each hint on QSAR, with three seeds and 90 seconds of one CPU core per run.

# %%
names = {
    "a higher learning rate": "no hint",
    "classroom's prior": "hint 1",
    "Muon": "hint 2",
    "the tied model on the MLP prior": "hint 3",
    "correlated columns": "hint 2 and the obvious idea",
}
hints = stored("ladder").set_index("name").loc[list(names)].rename(index=names).reset_index()

# %% alt="AUC on QSAR for three seeds of each hint. Only hint 3 passes the line of logistic regression."
baseline = (
    stored("classification").query("group == 'qsar' and estimator == 'logistic regression'").roc_auc.mean()
)
plots.spread(
    hints, "name", "qsar_auc", {"logistic regression": baseline}, label="AUC on QSAR, mean of ten splits"
)

# %%
means = hints.groupby("name").qsar_auc.mean()
assert means["no hint"] < means["hint 1"] < means["hint 2"] < baseline < means["hint 3"]
on_others = hints.groupby("name").suite_auc
assert (
    on_others.max()["no hint"]
    < on_others.min()["hint 1"]
    <= on_others.max()["hint 1"]
    < on_others.min()["hint 2"]
)
assert means["hint 2 and the obvious idea"] < means["hint 2"]

# %% [markdown]
# Hint 3 decides it. On QSAR, hints 1 and 2 mostly remove bad seeds, so one run may not show them; on 16 other tables, each one's
# worst seed beats the best seed before it. Since these hints were picked with QSAR in view, QSAR flatters them,
# as it will flatter your best attempt. Lesson 06 checks on other tables.
#
# ## Exercises
#
# **1. Correlate the columns (10 minutes).** Write `correlated(rng, shape)`, which returns columns of the given
# (tables, rows, columns) shape that go together about as strongly as QSAR's. Then try it in `my_prior`.


# %%
@exercise(
    hint="Draw two or three hidden factors per row, multiply by a random matrix per table, and add a little noise."
)
def check_correlated(correlated):
    x = np.asarray(correlated(np.random.default_rng(0), (8, 200, 10)))
    assert x.shape == (8, 200, 10), "the shape is not the one asked for"
    nearest = np.mean([profile(table)["correlation with the nearest column"] for table in x])
    assert 0.5 < nearest < 0.98, (
        f"a column's correlation with its nearest is {nearest:.2f}; aim for 0.5 to 0.98"
    )


# %%
def correlated(rng, shape):
    # Solution
    n_tables, n_rows, n_columns = shape
    factors = rng.normal(size=(n_tables, n_rows, 3))
    return factors @ rng.normal(size=(n_tables, 3, n_columns)) + 0.5 * rng.normal(size=shape)


check_correlated(correlated)

# %% tags=["solution"]
check_correlated.verify(correlated, wrong=lambda rng, shape: rng.normal(size=shape))

# %% [markdown]
# **2. Win (20 minutes).** Pass `challenge.submit(...)`'s result to the check.


# %%
@exercise(hint="Follow the three hints, in order.")
def check_win(attempt):
    assert attempt["solved"], f"it has reached: {attempt['milestone']}"


# %%
# Solution
prior = MLPPrior(tables=10, rows=(64, 64), columns=(2, 6), context_share=(0.5, 0.8))
all_hints = Recipe("all three hints", prior, TiedConfig(), Optimiser("muon", lr=5e-3, warmup_steps=20), 1200)
attempt = challenge.submit(all_hints.name, nanotab.pretrain(all_hints).model)
check_win(attempt)

# %% tags=["solution"]
check_win.verify(attempt, wrong=challenge.submit(my_recipe.name, run.model))
attempt

# %% [markdown]
# ## What you saw
#
# A gap, several suspects, and a way to question them one at a time. Lesson 06 does that in full, and opens up the model of
# hint 3. In a class, hand in a file that defines `recipe`, and it is ranked on splits that nobody has seen
# ([how](../docs/teaching.md)).
