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
# The thesis {cite:p}`dolman2023` has no baseline: it compares diffusion models only with each other. Its method diffuses *token
# latents*, an encoder's vector for each token. The `tuned` preset is the best that we could make of that method on two CPU cores.
# Our baseline is GPT-2, fine-tuned on the same corpus for the same time. The corpora are SST (film reviews) and E2E (restaurant descriptions).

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
# **No. GPT-2 writes better text on both corpora.** On SST a *detector*, a linear classifier, tells GPT-2's sentences from real ones
# {eval}`f"{sst.detector['baseline']:.0%}"` of the time, and ours {eval}`f"{sst.detector['model']:.0%}"` of the time, where 50% is chance. With
# classifier-free guidance, our sentences match a requested label more often than GPT-2's. This result led us to [one vector for the sentence](sentence.ipynb).

# %% [markdown]
# ## The match
#
# | Part | The thesis | `tuned` |
# |---|---|---|
# | Timestep and class | The timestep modulates the feed-forward layers, and the class enters by cross-attention | Both modulate every layer norm {cite:p}`peebles2023` |
# | Self-conditioning | Through cross-attention | Concatenated to the input |
# | Attention | Heads of width 64 | Heads of width 32, initialised to favour nearby tokens. Each token knows its distance to the end |
# | Optimiser | AdamW | Muon {cite:p}`jordan2024` for the blocks' matrices |
# | Decoder | Frozen, as pretrained | Fine-tuned on latents with the denoiser's own errors |
# | Decoding | Beam search | Nucleus sampling |
#
# The setting `denoiser: compact` selects the first three rows.

# %%
require({"tuned-sst", "tuned-e2e"} <= set(study.runs.index), "runs named tuned-sst and tuned-e2e")
columns = ["mauve", "judge_mauve", "detector", "perplexity_median", "diversity", "memorisation"]
match = study.scores.loc[["tuned-sst", "tuned-e2e"], columns].dropna()
page.table(
    match,
    "Samples scored against test text. The judge's scores use BERT, and the others GPT-2. Each "
    "score is from one sampling seed, with n = 1,000.",
)
page.sentences(
    [(k, text) for k in ("model", "baseline") for text in study.first("tuned-sst", 3, k)],
    "The first samples of the run tuned-sst, and of its baseline.",
)

# %% [markdown] tags=["conclusion"]
# Our sentences have the words of a review, but often no sense, and their perplexity is twice real text's. On E2E
# the detector says little, since it tells even training text from test text. The *floor*, the score of what the decoder writes from pure noise, is very low because this
# decoder never saw pure noise. It shows that the denoiser is needed, but not how much of the fluency is the decoder's.
#
# Each model was trained once. GPT-2 is also the *oracle*, the language model behind perplexity and MAUVE, so the baseline is scored by the model that it started from.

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
    "Control on SST: by a sentiment label, by a blend of two labels (a level), and by a template "
    "with gaps. Each label has 500 sentences, at a guidance weight of 3.",
)

# %% [markdown] tags=["conclusion"]
# Our model matches the label more often only because of guidance: without it, the baseline leads. Guidance lowers MAUVE. *Class alignment* is
# MAUVE against the requested class over MAUVE against the other, and a value above real text's means plainer sentiment than real reviews have, not better text. The same model also takes
# a blend of labels, and fills the gaps in a template, which a left-to-right model can't. The manual
# [shows each](../manual/control.md).

# %% tags=["conclusion", "hide-input"]
# What the text above claims
obeyed = sst.label_agreement
assert obeyed["model"] > obeyed["baseline"] > obeyed["unguided"]
assert sst.labelled_mauve["model"] < sst.labelled_mauve["unguided"]

# %% [markdown]
# ## What helped
#
# Each trial in `recipe_search.ipynb` changed a few settings of a small `base` model on SST. That model has the compact denoiser of width 256 and 4 layers,
# 600 steps of AdamW, a decoder fine-tuned on noised latents, 16 sampling steps and greedy decoding. `params/recipe-sst.yaml` has
# each trial's settings.

# %%
trials = pd.DataFrame(study.records("recipe/sst")).T.rename_axis("trial").infer_objects()
trials = trials.dropna(subset="mauve").sort_values("detector")
page.table(
    trials[["mauve", "mauve_sd", "detector", "label_agreement"]],
    "Trials on SST, scored against validation text with n = 500 and one training seed. The s.d. "
    "is over evaluation subsets.",
)

# %% [markdown] tags=["conclusion"]
# - **Sampling the words helps more than any change to the denoiser.** Under greedy decoding, pure noise (`floor`)
#   gets a higher MAUVE than the `base` model.
# - The Muon optimiser helps. The thesis's denoiser and the noisier `tan` schedule do harm.
# - Fine-tuning the decoder on the denoiser's own errors (`own-errors`) helps further.
# - **Training for four to seven times as long (`medium`, `full`) doesn't raise MAUVE.** Doubling the sampling steps does.
# - Guidance raises label agreement and lowers MAUVE. At a weight of 2, more than one sample in ten has the wrong label.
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
    "Trials on E2E: ways to sample from the preset's model (the trial named full), and learning "
    "rates for the baseline.",
)

# %% [markdown]
# The baseline's learning rate is the one with the lowest validation loss after 60 steps. The preset has the rate chosen for each of the two
# corpora. Search again for your own text.
