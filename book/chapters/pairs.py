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
# # What does diffusion add when there is a source?
#
# Many tasks turn a source text into a target. In the E2E challenge {cite:p}`novikova2017` the source is a list of facts, such as
# `name[The Mill], eatType[pub]`, and the target describes that restaurant. Two of [our latent spaces](latents.ipynb) can
# [learn from such pairs](../manual/pairs.md):
#
# - With **a sentence vector**, the language model that decodes the vector, which we call the *writer*, also reads the source. The
#   source says what to say, and the vector is a *plan* for how to say it.
# - With **token latents**, the denoiser cross-attends to the source, as in the 2023 version of {cite:t}`lovelace2022`.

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

study = open_study(results)

# %% [markdown]
# ## Describing the facts
#
# The *slot error rate* counts the facts that are missing, wrong or added, over the facts that were asked for. The rows with shuffled sources
# score each output as if it had been written for another source, which is what a model that ignored its source would get.

# %%
metrics = ["reference_bleu", "chrf", "rouge_l", "slot_error_rate"]
models = {"Sentence vector": "describe-e2e", "Token latents": "describe-e2e-tokens"}
rows = {}
for title, model in models.items():
    seeds = study.task(f"{model}-describe")
    shuffled = pd.DataFrame(seeds["shuffled_sources"].tolist())
    rows[title] = {"seeds": len(seeds), **seeds[metrics].mean()}
    rows[f"{title}, shuffled sources"] = {"seeds": len(seeds), **shuffled[metrics].mean()}
scores = pd.DataFrame.from_dict(rows, orient="index")
page.table(
    scores.rename_axis("model"),
    "E2E's 630 test sources, as means over training seeds. BLEU is lower-cased, against all of a "
    "source's references. The E2E challenge computes ROUGE-L in another way, which reads higher.",
)

# %% tags=["conclusion", "remove-input"]
vector, _, tokens, ignored = (own for _, own in scores.iterrows())

# %% [markdown] tags=["conclusion"]
# **The sentence model matches the BLEU of the challenge's baseline, and gets more facts wrong**, with a BLEU of
# {eval}`f"{vector.reference_bleu:.1f}"` and a slot error rate of {eval}`f"{vector.slot_error_rate:.1%}"`. The published figures are 65.9 and
# 3.6% for that baseline, TGen, and 66.2 and 1.3% for the winner, Slug. Our regular expressions for finding facts are close to the challenge's,
# and not the same. The model writes three drafts by beam search, and keeps the one that is most like the other two (minimum Bayes risk by chrF).
#
# **Token latents do far worse at this size.** Their denoiser does read the source: its BLEU is {eval}`f"{tokens.reference_bleu:.1f}"`, and
# {eval}`f"{ignored.reference_bleu:.1f}"` with shuffled sources. But it repeats and garbles phrases, and its slot error rate is
# {eval}`f"{tokens.slot_error_rate:.0%}"`. It trained for only 1,200 steps on 8,000 pairs, so this says little about the published size,
# which `params/describe-e2e-gpu.yaml` has and we have not run.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert abs(vector.reference_bleu - 65.9) < 1.5
assert 2 * ignored.reference_bleu < tokens.reference_bleu < vector.reference_bleu / 2

# %% [markdown]
# ## Are sampled plans a better source of variety?
#
# There are two ways to get different descriptions of the same facts. One samples a plan, and decodes it greedily. The setting
# `writer_noise` blurs the plan, so the lower it is, the more closely the writer follows each plan and the more the outputs differ. The other way hides the plan from the same writer, and samples words at a temperature.
# If diffusion helps, then at equal variety the plans should keep a higher BLEU, or make fewer errors.

# %%
curves = pd.concat(map(pd.DataFrame, study.task("describe-e2e-diversity")["rows"]))
curves = curves.groupby(["way", "setting"], as_index=False).mean()
page.figure(
    charts.lines(curves, "draft_bleu", ["reference_bleu", "slot_error_rate"], by="way"),
    "Quality against variety, for single drafts of 120 test sources, from one training seed. The "
    "lower the BLEU between two drafts, the more they vary.",
)

# %% tags=["conclusion", "remove-input"]
plans, heated = (own.sort_values("draft_bleu") for _, own in curves.groupby("way"))
gaps = {
    metric: abs(
        plans[metric] - np.interp(plans["draft_bleu"], heated["draft_bleu"], heated[metric])
    )
    for metric in ("reference_bleu", "slot_error_rate")
}

# %% [markdown] tags=["conclusion"]
# **No: the two curves nearly coincide.** At equal variety they differ by at most {eval}`f"{gaps['reference_bleu'].max():.1f}"` in BLEU and
# {eval}`f"{100 * gaps['slot_error_rate'].max():.1f}"` points of slot errors, and neither stays ahead. A temperature gives the same
# variety with no denoiser.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert gaps["reference_bleu"].max() < 2.5 and gaps["slot_error_rate"].max() < 0.015

# %% [markdown]
# ## Can a guide set the style?
#
# A temperature can't be told what kind of variety is wanted, and a plan can. A *guide* is a small classifier, here of plans, that steers
# sampling toward one class. We fit one to tell single sentences from several, and one to tell long descriptions from short ones among those that state
# the same number of facts.

# %%
styles = pd.concat(map(pd.DataFrame, study.task("describe-e2e-style")["rows"]))
styles = styles.groupby("style", sort=False)
page.table(
    styled := styles[["one_sentence", "words", "slot_error_rate", "reference_bleu"]].mean(),
    "Guided plans for 120 test sources, with one greedy draft each, from one training seed. One "
    "sentence is the fraction of descriptions that are a single sentence.",
)
page.sentences(
    styles["outputs"].first().str[0].items(), "The first source's description in each style."
)

# %% tags=["conclusion", "remove-input"]
single, words, errors = (styled[k] for k in ("one_sentence", "words", "slot_error_rate"))

# %% [markdown] tags=["conclusion"]
# **A guide sets the style, but brevity costs facts.** The guide toward one sentence raises such descriptions from
# {eval}`f"{single['no guide']:.0%}"` to {eval}`f"{single['one sentence']:.0%}"`, and the guides for length move the mean between {eval}`words["short"]` and
# {eval}`words["long"]` words. Longer descriptions make no more errors than unguided ones. Short ones raise the slot error rate from
# {eval}`f"{errors['no guide']:.0%}"` to {eval}`f"{errors['short']:.0%}"`. Even the unguided rate is far above the first table's, because here
# the writer follows one sampled plan closely, with no beam search and no choice among drafts.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert errors[["long", "several sentences"]].max() <= errors["no guide"] < errors["one sentence"]
assert errors["no guide"] > 1.5 * vector.slot_error_rate
