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
# # Data and metrics
#
# A diffusion model gives no likelihood to a sentence, so it is judged by how closely what it writes resembles a corpus. This page
# describes the corpora and the metrics. Each metric can be fooled, and most depend on how they are measured. The manual has
# [the exact definitions](../manual/scoring.md#the-metrics).

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import numpy as np
import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study
from ldlm_core.evaluation import diversity
from ldlm_core.evaluation.metrics import mauve_score

study = open_study(results)

# %% [markdown]
# ## The corpora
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
# *memorisation*, the fraction of generated 4-grams that occur in the training text. So that metric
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

# %% [markdown]
# ## MAUVE
#
# MAUVE {cite:p}`pillutla2021` measures how closely the distribution of generated sentences matches that of real ones. A
# pretrained GPT-2 {cite:p}`radford2019`, which we call the *oracle*, turns each sentence into a vector. The vectors are clustered, and the two
# sets become histograms $P$ and $Q$. For each mixture $R = \lambda P + (1 - \lambda) Q$ there is a point
#
# $$\big(e^{-5\,\mathrm{KL}(Q \,\Vert\, R)},\; e^{-5\,\mathrm{KL}(P \,\Vert\, R)}\big),$$
#
# and MAUVE is the area under the curve of those points. It is 1 for equal histograms. It falls both
# when a model writes what people don't, and when it fails to write what they do.
#
# There is one cluster for every ten sentences, so a small sample gives a coarse and noisy picture. Here
# two Gaussian clouds stand in for the oracle's vectors, and are moved apart:


# %%
def mauve_of_clouds(n, distance, seed):
    real, generated = np.random.default_rng(seed).normal(size=(2, n, 8))
    generated[:, 0] += distance
    return mauve_score(generated, real, repeats=1)


draws = [(n, distance, seed) for n in (100, 500) for distance in range(4) for seed in range(5)]
clouds = pd.DataFrame(
    [(f"n = {draw[0]}", draw[1], mauve_of_clouds(*draw)) for draw in draws],
    columns=["size", "distance, in s.d.", "mauve"],
)
page.figure(
    charts.lines(clouds, "distance, in s.d.", "mauve", by="size"),
    "MAUVE between two simulated Gaussian clouds of n points each, with five random seeds.",
    by=(),
)

# %% [markdown]
# **Scores from different sample sizes, or from different oracles, can't be compared.** So this book gives each
# run's scores at one size, its largest.
#
# ## The judge, and the detectors
#
# The oracle's vector is its hidden state at a sentence's last token, so it is very sensitive to the final full stop
# {cite:p}`he2023`. We therefore compute a second MAUVE from BERT's hidden states, averaged over the whole sentence, and
# call BERT the *judge*. [The next chapter](seeing.ipynb) shows why we trust the judge's MAUVE more.
#
# MAUVE can reach real text's score while the samples still have obvious faults. A *detector* is a
# logistic regression that tries to tell samples from real sentences, using the oracle's vectors or the judge's. Its
# cross-validated accuracy is 0.5 when it can't.
#
# ## Perplexity
#
# Perplexity is the exponential of the oracle's mean negative log-likelihood, for a sentence of $T$ tokens:
#
# $$\exp\Big(-\frac1T \sum_{i=1}^{T} \log p(w_i \mid w_{<i})\Big).$$
#
# Lower is usually called better, but a dull or looping sentence has the lowest perplexity of all. So a model
# far *below* real text has a fault too. The thesis reports the mean over
# sentences. One garbled sentence can dominate that mean, so we report the median.
#
# ## Diversity and memorisation
#
# Diversity is the product of the fractions of distinct n-grams, pooled over the sample:
#
# $$\prod_{k=2}^{4} \frac{\text{distinct } k\text{-grams}}{\text{all } k\text{-grams}} .$$

# %%
varied = ["The plot limps along.", "A warm and clever film.", "Nobody here is having fun."]
diversity(varied), diversity(varied + varied)

# %% [markdown]
# More sentences give more chances to repeat, so diversity falls as the sample grows. [That can be used
# to find a sample's size.](seeing.ipynb)
#
# Memorisation is the fraction of a sample's 4-grams that occur in the training text. Nonsense scores well
# on both diversity and memorisation. The aim is to match real text, not to beat it.
#
# ## Class alignment
#
# To measure how well a class label controls the text, generate sentences for each label $i$, and take their MAUVE $M_{ij}$
# against the real sentences of each class $j$. Class alignment is
#
# $$\frac{\text{mean of } M_{ii}}{\text{mean of } M_{ij},\ i \ne j} .$$
#
# It is 1 if the label does nothing. Positive and negative reviews have most of their words in common, so even
# real text scores little more than 1, and a ratio of two small MAUVEs is very noisy. We therefore also report how often
# the label is *obeyed*: the fraction of samples to which a sentiment classifier gives the requested label.
