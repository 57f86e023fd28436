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
# # What do the metrics see?
#
# To test the metrics, we damaged 500 validation sentences of SST, a corpus of film reviews, in known ways, and scored them
# against 500 others. [MAUVE](metrics.ipynb), a score from 0 to 1 for how closely two sets of sentences match, uses the
# features of a pretrained model. We compare GPT-2, which we call the *oracle*, with BERT and DistilBERT.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, page, published
from book.helpers.chapter import open_study
from book.helpers.study import wide

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# **With GPT-2's features, MAUVE penalises a missing full stop as much as shuffled words. With BERT's, it tells the two apart.** Neither
# notices copied training text, and a repeated phrase barely moves either, so we also report simple counts of those faults.

# %%
scores = study.table("calibration/sst")
mauves = scores.query("metric in ['mauve', 'judge_mauve']")
ruined = mauves.query("dose in [0, 1]").pivot_table("value", "damage", "oracle", sort=False)
page.table(
    ruined,
    "MAUVE with each model's features, when every sentence is damaged. Words are shuffled within a "
    'sentence, and swapped between sentences. "Marks spaced" and "spaces moved" change only the '
    'spaces around punctuation, and "20 sentences" repeats the same twenty.',
)

# %%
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

# %% [markdown]
# ## What catches the rest

# %%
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
# **No metric here checks that a sentence makes sense.** Read the samples.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert caught.copied["training text"] == 1 > 0.55 > caught.detector["training text"]
assert caught.judge_detector["last stop dropped"] > 0.9

# %% [markdown]
# ## The thesis's sample size
#
# The thesis that this book rebuilds {cite:p}`dolman2023` says that its metrics use 1,000 sentences. It also publishes the n-gram diversity of real text,
# which needs no model, and which falls steadily as the sample grows. So we can infer the sample's size from that figure,
# on each of its corpora: restaurant descriptions (E2E) and film reviews (SST).

# %%
corpora, stated = study.records("corpora"), published.real_text()["diversity"]
real = pd.concat(pd.DataFrame(own["test_text"]).assign(task=k) for k, own in corpora.items())
real["gap"] = (real["diversity"] - real["task"].map(stated)).abs()
nearest = real.sort_values("gap").groupby("task").first()
page.figure(
    charts.lines(real, "n", "diversity", across="task", log_x=True, real=stated),
    "Diversity of real test text against the sample's size. The dashed line is the diversity that "
    "the thesis reports.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# **The thesis's tables fit samples of 100 sentences, not the stated 1,000.** The published figure is nearest to ours at n = {eval}`nearest.n["e2e"]` on E2E, and at
# n = {eval}`nearest.n["sst"]` on SST. This matters because MAUVE is coarse and noisy
# on a small sample. A model can then seem to match real text, or even to beat it, when a larger sample would tell them apart.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (nearest["n"] == 100).all()

# %% [markdown]
# ## Under the thesis's protocol
#
# The thesis uses GPT-2 Large as its oracle. Here are four of our runs, scored again by that model at n = 100,
# as the mean over five random subsets of their samples.

# %%
columns = ["mauve", "perplexity", "diversity", "memorisation"]
again = wide(study.rescored("gpt2-large"))[columns]
page.table(again, "Our runs, scored by GPT-2 Large at n = 100. Each has one training seed.")
best = published.cells().sort_values("mauve").groupby("task").last()
theirs = pd.concat({"best model": best, "real text": published.real_text()}, names=["text"])
page.table(
    theirs[columns],
    "The thesis's scores for its best model on each corpus, and for real text.",
    page.PUBLISHED,
)

# %% [markdown] tags=["conclusion"]
# Our real text gets nearly the same MAUVE, diversity and memorisation as the thesis's, so the two tables can be compared on those metrics.
# They can't be compared on perplexity, which is lower for our real text. On SST, [our best version of the thesis's method](tuned.ipynb) gets a MAUVE of
# {eval}`again.mauve["tuned-sst", "model"]` against the published best of {eval}`best.mauve["sst"]`. On E2E, the corpus of restaurant descriptions, it
# falls short. Our model has a fine-tuned decoder, which the thesis's models lack, and the published best was selected by this same score.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
for task, real in published.real_text().iterrows():
    ours = again.loc[f"tuned-{task}", "reference"]
    assert all(abs(ours[k] - real[k]) < 1.3 * real[f"{k}_sd"] for k in columns if k != "perplexity")
    assert ours["perplexity"] < real["perplexity"]
assert again.mauve["tuned-e2e", "model"] < best.mauve["e2e"]
