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
# We damaged 500 of SST's validation sentences in known ways, and scored them against 500 others.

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
# **GPT-2's MAUVE punishes a missing full stop as hard as shuffled words. BERT's tells the two apart.** Neither
# notices copied training text, and a repeated phrase barely moves them, so simple counts stand beside them.

# %%
scores = study.table("calibration/sst")
mauves = scores.query("metric in ['mauve', 'judge_mauve']")
ruined = mauves.query("dose in [0, 1]").pivot_table("value", "damage", "oracle", sort=False)
page.table(ruined, "MAUVE by each reader, with every sentence damaged.")

# %%
kinds = ["last stop dropped", "words shuffled", "words swapped", "phrase repeated"]
doses = mauves.query("damage in @kinds and oracle != 'distilbert'")
doses = doses.rename(columns={"dose": "share damaged", "value": "mauve"})
page.figure(
    charts.lines(doses, "share damaged", "mauve", by="damage", across="oracle"),
    "MAUVE as more of the sentences are damaged.",
)

# %% [markdown] tags=["conclusion"]
# Without its last stop, real text gets {eval}`ruined.gpt2["last stop dropped"]` from GPT-2 and
# {eval}`ruined.bert["last stop dropped"]` from BERT. With its words shuffled it gets
# {eval}`ruined.gpt2["words shuffled"]` and {eval}`ruined.bert["words shuffled"]`. BERT is our judge because it
# falls further than DistilBERT under each kind of broken sentence. Spacing moves no score, since both sides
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
page.table(caught, "The other metrics, with every sentence damaged.")

# %% [markdown] tags=["conclusion"]
# Copies show in `copied` alone. A detector finds any regular difference, the missing stop too, so read it beside
# `unfinished`. **No metric here checks that a sentence makes sense.** Read the samples.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert caught.copied["training text"] == 1 > 0.55 > caught.detector["training text"]
assert caught.judge_detector["last stop dropped"] > 0.9

# %% [markdown]
# ## Under the thesis's protocol
#
# The thesis's oracle is GPT-2 Large, and [its tables fit n = 100](hidden.ipynb). Here are four of our runs,
# scored again in that way, as the mean of five draws.

# %%
columns = ["mauve", "perplexity", "diversity", "memorisation"]
again = wide(study.rescored("gpt2-large"))[columns]
page.table(again, "Our runs by GPT-2 Large, at n = 100. Each has one training seed.")
best = published.cells().sort_values("mauve").groupby("task").last()
theirs = pd.concat({"best model": best, "real text": published.real_text()}, names=["text"])
page.table(theirs[columns], "The thesis's best model, and its real text.", page.PUBLISHED)

# %% [markdown] tags=["conclusion"]
# Real text gets nearly the thesis's MAUVE, diversity and memorisation, so on those our rows can stand beside its
# own. Our perplexity of real text is lower, and can't. On SST, [our tuned recipe](tuned.ipynb) gets
# {eval}`again.mauve["tuned-sst", "model"]` against the published best of {eval}`best.mauve["sst"]`, and on E2E it
# falls short. It has a tuned decoder, which the thesis's models lack, and the published best was chosen by this very score.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
for task, real in published.real_text().iterrows():
    ours = again.loc[f"tuned-{task}", "reference"]
    assert all(abs(ours[k] - real[k]) < 1.3 * real[f"{k}_sd"] for k in columns if k != "perplexity")
    assert ours["perplexity"] < real["perplexity"]
assert again.mauve["tuned-e2e", "model"] < best.mauve["e2e"]
