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
# # Can token latents beat a fine-tuned GPT-2?
#
# The thesis has no baseline: it compares diffusion models only with each other. The `tuned` preset is the best
# that we could make of its method on two CPU cores, and its rival is GPT-2, fine-tuned on the same corpus for the
# same time.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import page
from book.helpers.chapter import open_study, require

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
sst, e2e = study.scores.loc["tuned-sst"], study.scores.loc["tuned-e2e"]

# %% [markdown] tags=["conclusion"]
# **No. GPT-2 writes better text on both corpora.** On SST a detector tells its sentences from real ones
# {eval}`f"{sst.detector['baseline']:.0%}"` of the time, and ours {eval}`f"{sst.detector['model']:.0%}"`. With
# guidance, ours obey a label more often. This result led us to [one vector for the sentence](sentence.ipynb).

# %% [markdown]
# ## The match
#
# | Part | The thesis | `tuned` |
# |---|---|---|
# | Time and class | Modulated feed-forwards; cross-attention | Both modulate every layer norm {cite:p}`peebles2023` |
# | Self-conditioning | Through cross-attention | Concatenated to the input |
# | Attention | Heads of 64 | Heads of 32, which start local; each token knows its distance to the end |
# | Optimiser | AdamW | Muon {cite:p}`jordan2024` for the blocks' matrices |
# | Decoder | Frozen | Tuned on the denoiser's own errors |
# | Decoding | Beams | Sampled |
#
# The first three rows are `denoiser: compact`.

# %%
require({"tuned-sst", "tuned-e2e"} <= set(study.runs.index), "runs named tuned-sst and tuned-e2e")
columns = ["mauve", "detector", "perplexity_median", "diversity", "memorisation"]
match = study.scores.loc[["tuned-sst", "tuned-e2e"], columns].dropna()
page.table(match, "Against test text, by GPT-2. n = 1,000, as the mean of three sampling seeds.")
page.sentences(
    [(k, text) for k in ("model", "baseline") for text in study.first("tuned-sst", 3, k)],
    "The first samples of tuned-sst.",
)

# %% [markdown] tags=["conclusion"]
# Our sentences have the words of a review, but often no sense, and their perplexity is twice real text's. On E2E
# the detector can't rank much, since it tells even training text from test text. The floor is very low because this
# decoder never saw noise: it shows that the denoiser is needed, but not how much of the fluency is the decoder's.
#
# Each side was trained once. GPT-2 is also the oracle, so the baseline is judged by the model that it started from.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert all(own.mauve["baseline"] > own.mauve["model"] for own in (sst, e2e))
assert sst.detector["baseline"] < sst.detector["model"]
assert 1.8 < sst.perplexity_median["model"] / sst.perplexity_median["reference"] < 2.3

# %% [markdown]
# ## Control

# %%
require("tuned-sst" in study.runs.index, "run named tuned-sst")
control = ["label_agreement", "labelled_mauve", "class_alignment", "level_spearman", "infill_kept"]
page.table(
    study.scores.loc["tuned-sst"][control].dropna(how="all"),
    "Labels, levels and templates on SST. 500 sentences for each label, at a guidance of 3.",
)

# %% [markdown] tags=["conclusion"]
# Our lead in obedience is guidance's: without it, the baseline obeys more often. Guidance costs MAUVE. An alignment
# above real text's means plainer sentiment than real reviews have, not better text. The same model also takes a label
# by degrees, and fills the gaps in a template, which a left-to-right model can't. The manual
# [shows each](../manual/control.md).

# %% tags=["conclusion", "hide-input"]
# What the text above claims
obeyed = sst.label_agreement
assert obeyed["model"] > obeyed["baseline"] > obeyed["unguided"]
assert sst.labelled_mauve["model"] < sst.labelled_mauve["unguided"]

# %% [markdown]
# ## What helped
#
# `recipe_search.ipynb` changed a small base model on SST, a few settings at a time: the compact denoiser at 256 × 4,
# 600 steps of AdamW, a decoder tuned on noise, 16 sampling steps and greedy decoding. `params/recipe-sst.yaml` has
# each trial's settings.

# %%
trials = pd.DataFrame(study.records("recipe/sst")).T.rename_axis("trial").infer_objects()
trials = trials.dropna(subset="mauve").sort_values("detector")
page.table(
    trials[["mauve", "mauve_sd", "detector", "label_agreement"]],
    "Trials on SST, against validation text. n = 500, with one training seed; the s.d. is over draws.",
)

# %% [markdown] tags=["conclusion"]
# - **Sampling the words helps more than any change to the denoiser.** Under greedy decoding, pure noise (`floor`)
#   gets a higher MAUVE than the `base` model.
# - Muon helps. The thesis's denoiser and the noisier `tan` schedule do harm.
# - A decoder tuned on the denoiser's `own-errors` helps again.
# - **Four to seven times the training (`medium`, `full`) doesn't raise MAUVE.** Twice the sampling steps do.
# - Guidance buys obedience with MAUVE. At a weight of 2, more than one label in ten is disobeyed.
#
# Self-conditioning and the denoiser's shape are not shown to matter. No training setting was searched on E2E.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
mauve, detector = trials["mauve"], trials["detector"]
denoisers = ["muon", "cosine", "wide", "no-self-conditioning"]
assert mauve["sample"] > mauve[denoisers].max() and mauve["floor"] > mauve["base"]
assert mauve["muon"] > mauve["base"] > mauve[["tan", "thesis-denoiser"]].max()
assert mauve["own-errors"] > mauve[["muon-sample", "medium", "full"]].max()
assert mauve["full-32-steps"] > mauve["full"] and mauve["medium-32-steps"] > mauve["medium"]
assert trials.label_agreement["medium-guidance-2"] < 0.9 < trials.label_agreement["full-guidance-3"]

# %% tags=["hide-input"]
on_e2e = pd.DataFrame(study.records("recipe/e2e")).T.rename_axis("trial").infer_objects()
page.table(
    on_e2e[["mauve", "mauve_sd", "detector", "memorisation", "validation_loss"]],
    "Trials on E2E: ways to sample the preset's model, which is full, and the baseline's rates.",
)

# %% [markdown]
# The baseline's rate is the one with the lowest validation loss after 60 steps. The preset has SST's, which would
# wrong the baseline on E2E: add `-p baseline_learning_rate 6e-4` there, and search again for your own text.
