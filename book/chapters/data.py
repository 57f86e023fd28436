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
# The thesis has two tasks, and we keep both.
#
# **E2E** {cite:p}`novikova2017` holds descriptions of restaurants, written by crowd workers from short
# lists of facts. A few names and phrases make up nearly all of it. It has no labels, and is the easy
# task.
#
# **SST** {cite:p}`socher2013` holds sentences from film reviews, whose sentiment was rated by Mechanical
# Turk workers. We use two classes, negative and positive. It is small and varied, and is the hard task
# and the test of control.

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
page.table(splits[["sentences", "distinct"]].rename_axis(["corpus", "split"]), "The splits.")

# %%
counts = pd.DataFrame({k: pd.Series(own["sentences_by_length"]) for k, own in corpora.items()})
shares = (100 * counts / counts.sum()).rename_axis("words and marks").reset_index()
shares = shares.melt("words and marks", var_name="corpus", value_name="sentences, %").dropna()
page.figure(
    charts.lines(shares, "words and marks", "sentences, %", by="corpus"),
    "Lengths of the training sentences.",
)
known = {name: own["test_text"][-1]["memorisation"] for name, own in corpora.items()}

# %% [markdown] tags=["conclusion"]
# Of the test text's 4-grams, {eval}`f"{known['e2e']:.0%}"` are in the training text on E2E, and
# {eval}`f"{known['sst']:.0%}"` on SST. That is what a perfect model would score on
# [memorisation](metrics.ipynb), so the metric means little until it is read beside real text's.
#
# **E2E's test split is another distribution than its training text.** A detector tells the two apart
# {eval}`f"{study.scores.detector['tuned-e2e', 'reference']:.0%}"` of the time. So a model of the training text
# is better judged against training text that was held out, as our [sentence model](sentence.ipynb) is.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.scores.detector["tuned-e2e", "reference"] > 0.85

# %% [markdown]
# Settings are chosen on the validation split, and scores are reported on the test split. The thesis used a copy
# of E2E with spaces around its punctuation, and we use the original text, which changes perplexity. You can also
# train on [your own text](../manual/own-data.md).
