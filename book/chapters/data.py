# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Data
#
# The thesis that this book rebuilds {cite:p}`dolman2023` generates text from two corpora, and we keep both.
#
# **E2E** {cite:p}`novikova2017` holds descriptions of restaurants, written by crowd workers from short
# lists of facts. A few names and phrases make up nearly all of it. It has no labels, and is the easy
# task.
#
# **SST** {cite:p}`socher2013` holds sentences from film reviews, whose sentiment was rated by Mechanical
# Turk workers. We use two classes, negative and positive. It is small and varied, so it is the hard task.
# Its labels also let us test controlled generation.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study

study = open_study(results)

# %%
corpora = study.records("corpora")
splits = pd.concat({name: pd.DataFrame(own["splits"]).T for name, own in corpora.items()})
page.table(
    splits[["sentences", "distinct"]].rename_axis(["corpus", "split"]),
    "The number of sentences in each split, and how many of them are distinct.",
)

# %%
counts = pd.DataFrame({k: pd.Series(own["sentences_by_length"]) for k, own in corpora.items()})
shares = (100 * counts / counts.sum()).rename_axis("words and marks").reset_index()
shares = shares.melt("words and marks", var_name="corpus", value_name="sentences, %").dropna()
page.figure(
    charts.lines(shares, "words and marks", "sentences, %", by="corpus"),
    "Lengths of the training sentences, counting words and punctuation marks.",
)
known = {name: own["test_text"][-1]["memorisation"] for name, own in corpora.items()}

# %% [markdown] tags=["conclusion"]
# Of the test text's 4-grams, {eval}`f"{known['e2e']:.0%}"` are in the training text on E2E, and
# {eval}`f"{known['sst']:.0%}"` on SST. That is what a perfect model would score on
# [memorisation](metrics.ipynb), the fraction of generated 4-grams that occur in the training text. So that metric
# means little until it is compared with real text's score.
#
# **E2E's test split has a different distribution from its training text.** A *detector*, which is a linear classifier, tells the two apart
# {eval}`f"{study.scores.detector['tuned-e2e', 'reference']:.0%}"` of the time. So it is better to score a model against a held-out
# part of the training text, as we do for our [model with one vector for each sentence](sentence.ipynb).

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.scores.detector["tuned-e2e", "reference"] > 0.85

# %% [markdown]
# Settings are chosen on the validation split, and scores are reported on the test split. The thesis used a copy
# of E2E with spaces around its punctuation, and we use the original text, which changes perplexity. You can also
# train on [your own text](../manual/own-data.md).
