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

import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study
from ldlm_core.evaluation import diversity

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
known = {name: own["test_text"][-1]["memorisation"] for name, own in corpora.items()}

# %% [markdown] tags=["conclusion"]
# Of the test text's 4-grams, {eval}`f"{known['e2e']:.0%}"` are in the training text on E2E, and
# {eval}`f"{known['sst']:.0%}"` on SST. That is what a perfect model would score on
# *memorisation*, the fraction of generated 4-grams that occur in the training text. So that metric
# means little until it is compared with real text's score.
#
# **E2E's test split has a different distribution from its training text.** A *detector*, which is a linear classifier, tells the two apart
# {eval}`f"{study.scores.detector['tuned-e2e', 'reference']:.0%}"` of the time. So it is better to score a model against a held-out
# part of the training text, as we do for [our own models](flow.ipynb).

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
# There is one cluster for every ten sentences, so a small sample gives a coarse and noisy picture.
# **Scores from different sample sizes, or from different oracles, can't be compared.** So this book gives each
# run's scores at one size, its largest.
#
# ## The judge, and the detectors
#
# The oracle's vector is its hidden state at a sentence's last token, so it is very sensitive to the final full stop
# {cite:p}`he2023`. We therefore compute a second MAUVE from BERT's hidden states, averaged over the whole sentence, and
# call BERT the *judge*. [A test below](#what-the-metrics-see) shows why we trust the judge's MAUVE more.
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
# to find a sample's size.](replication.ipynb#the-thesiss-sample-size)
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
#
# ## What the metrics see
#
# To test the metrics, we damaged 500 validation sentences of SST in known ways, and scored them against 500 others.

# %% [markdown] tags=["conclusion"]
# **With GPT-2's features, MAUVE penalises a missing full stop as much as shuffled words. With BERT's, it tells the two apart.** Neither
# notices copied training text, and a repeated phrase barely moves either, so we also report simple counts of those faults.

# %% tags=["hide-input"]
scores = study.table("calibration/sst")
mauves = scores.query("metric in ['mauve', 'judge_mauve']")
ruined = mauves.query("dose in [0, 1]").pivot_table("value", "damage", "oracle", sort=False)
page.table(
    ruined,
    "MAUVE with each model's features, when every sentence is damaged. Words are shuffled within a "
    'sentence, and swapped between sentences. "Marks spaced" and "spaces moved" change only the '
    'spaces around punctuation, and "20 sentences" repeats the same twenty.',
)

# %% tags=["hide-input"]
kinds = ["last stop dropped", "words shuffled", "words swapped", "phrase repeated"]
doses = mauves.query("damage in @kinds and oracle != 'distilbert'")
doses = doses.rename(columns={"dose": "fraction damaged", "value": "mauve"})
page.figure(
    charts.lines(doses, "fraction damaged", "mauve", by="damage", across="oracle"),
    "MAUVE as more of the sentences are damaged.",
)

# %% [markdown] tags=["conclusion"]
# Without its final full stop, real text gets a MAUVE of {eval}`ruined.gpt2["last stop dropped"]` from GPT-2 and
# {eval}`ruined.bert["last stop dropped"]` from BERT. With its words shuffled it gets
# {eval}`ruined.gpt2["words shuffled"]` and {eval}`ruined.bert["words shuffled"]`. We chose BERT as the *judge*, the model behind our second MAUVE, because its score
# falls further than DistilBERT's for each kind of broken sentence. Spacing changes no score, since both sets of sentences
# are [put into ordinary typography](../manual/scoring.md#spacing) first.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
broken = ["words shuffled", "words swapped", "phrase repeated", "half a sentence"]
assert ruined.gpt2["last stop dropped"] <= ruined.gpt2["words shuffled"] < 0.1
assert ruined.bert["last stop dropped"] > 0.8 > 0.1 > ruined.bert["words shuffled"]
assert (ruined.bert[broken] < ruined.distilbert[broken]).all()
assert ruined.loc[["training text", "phrase repeated"]].min(axis=None) > 0.8
assert (ruined.loc[["marks spaced", "spaces moved"]] - ruined.loc["none"]).abs().max(
    axis=None
) < 0.02

# %% tags=["hide-input"]
others = ["detector", "judge_detector", "copied", "repetition", "unfinished", "diversity"]
rest = scores.query("metric in @others and dose in [0, 1] and oracle != 'distilbert'")
caught = rest.pivot_table("value", "damage", "metric", sort=False)[others]
page.table(
    caught,
    "The other metrics, when every sentence is damaged. A detector is a linear classifier that "
    "tells damaged from real text by GPT-2's features, or by the judge's (BERT's). "
    "An accuracy of 0.5 is chance.",
)

# %% [markdown] tags=["conclusion"]
# Only `copied`, the fraction of sentences that occur in the training text, reveals copying. A detector finds any systematic difference,
# even a missing full stop, so read it beside `unfinished`, the fraction of sentences with no final punctuation.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert caught.copied["training text"] == 1 > 0.55 > caught.detector["training text"]
assert caught.judge_detector["last stop dropped"] > 0.9

# %% [markdown]
# ## Does it make sense?
#
# **No metric here checks that a sentence makes sense.** So a language model read the first 20 samples of each model, shuffled among each other and among real sentences, without
# knowing what wrote them. It accepted a sentence that a person might have written, with small slips allowed. These counts are *model-labelled*, and no person checked them. With so few
# sentences, two counts must differ by about six before the difference means much. `scripts/blind_reading.py` makes the sheets, and has the exact question.

# %% tags=["hide-input"]
page.table(
    study.reading("sense").rename_axis(["run or corpus", "variant"]).to_frame("sense"),
    "The samples that make sense, in a model-labelled reading. The chapters give each count beside "
    "the same model's MAUVE.",
)
