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
# # Metrics
#
# A diffusion model gives no likelihood to a sentence, so it is judged by what it writes. Each metric
# below can be fooled, and most depend on how they are measured. The manual has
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
# far *below* real text has a fault too. The thesis that this book rebuilds {cite:p}`dolman2023` reports the mean over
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
# to find a sample's size.](hidden.ipynb)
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
