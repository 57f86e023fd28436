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
# # A diffusion model of sentences
#
# BART {cite:p}`lewis2020` was trained to restore damaged text, so its decoder can rebuild a sentence
# from its encoder's states. Those states, a vector for each token, are a continuous stand-in for the
# sentence: its *latent*. {cite:t}`lovelace2022` train a diffusion model to generate latents, and leave
# spelling and grammar to the decoder. This is the method of {cite:t}`dolman2023`, and what its text leaves
# out follows their first release. The code on this page is the package's own.
#
# ```{figure} ../figures/pipeline.svg
# :figclass: ldlm-diagram
# :alt: In training, a sentence is encoded and noised, and the denoiser estimates the clean latent. In sampling, the denoiser refines noise step by step, and the decoder turns the result into text.
#
# Only the denoiser is trained. The encoder is needed for training alone, and the decoder for sampling alone.
# ```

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

# %% [markdown]
# ## The latent
#
# The forward process assumes data of about unit variance. So the encoder's states $h$ are centred in
# each dimension, and divided by one standard deviation for all of them:
#
# $$x = (h - \mu) / \sigma .$$
#
# Both come from the whole training set, where Lovelace et al. take them from the first batch. A latent is as
# long as its sentence, so sampling begins by drawing a length from those in the training set.
#
# How exact must a generated latent be? Add noise to real sentences' latents, and decode them:

# %%
damaged = pd.DataFrame(study.record("diagnostics/sst-bart_base")["conditions"])
noised = damaged.query("condition != 'components'").fillna({"level": 0})
page.figure(
    charts.lines(noised.rename(columns={"level": "noise"}), "noise", ["exact_match", "bleu"]),
    "BART-base reads its own latents under noise, in units of their spread. SST's validation text.",
)

# %% [markdown] tags=["conclusion"]
# BART forgives noise of half the latents' spread, and little more. That is the denoiser's task.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
exact = noised.set_index("level")["exact_match"]
assert exact[0.5] > 0.8 > 0.1 > exact[1.0]

# %% [markdown]
# ## Training
#
# Noise a latent to a random timestep, and ask the denoiser for it back:
#
# $$\mathcal L = \mathbb E_{x, t, \epsilon}\, \lVert \hat x_\theta(z_t, t) - x \rVert_1 .$$
#
# ```{literalinclude} ../../ldlm_core/diffusion.py
# :pyobject: diffusion_loss
# ```
#
# The denoiser is a Pre-LN transformer without a causal mask, with T5's relative position bias and GeGLU
# feed-forwards. Its size is written width × layers. Beside $z_t$ it is told three things:
#
# | Input | How it enters | Why |
# |---|---|---|
# | The timestep | Scales and shifts each feed-forward's output | One network serves every level of noise |
# | Its own previous guess | Cross-attention, on half of the training steps | It can refine a guess, instead of starting again {cite:p}`chen2023` |
# | A label | Cross-attention | Control. One label in ten is hidden in training, so it can do without |
#
# The loss is L1, as in the thesis's Table A.1; its equation 3.1 has L2, which is a setting. The optimiser is AdamW
# with warm-up, cosine decay and clipping. Sampling uses an average of the weights: a copy for 100 steps, and $k$
# steps later a decay of $1 - (1 + k)^{-3/4}$. A step's batch, noise and dropout follow from the seed and the
# step's number, so on one CPU a run that is killed and resumed ends on the same weights, bit for bit.

# %%
history = study.history("laptop-sst").melt("step", ["loss", "validation_loss"], "text", "L1 loss")
history["text"] = history["text"].map({"loss": "training", "validation_loss": "validation"})
page.figure(
    charts.lines(history.dropna(), "step", "L1 loss", by="text"),
    "The loss of the run laptop-sst. Most of it can't be learnt: in heavy noise, the sentence is unknown.",
)

# %% [markdown]
# ## Sampling
#
# The sampler is [the last chapter's](background.ipynb), over evenly spaced timesteps:
#
# ```{literalinclude} ../../ldlm_core/diffusion.py
# :pyobject: ddim
# ```
#
# The decoder then reads the last guess. The [gallery](gallery.ipynb) decodes every guess on the way.
#
# | `decoding` | Search |
# |---|---|
# | `beam` | 4 beams, as in the thesis |
# | `nucleus` | Sampling from the top 95% of the probability |
# | `greedy` | The likeliest token |
# | `sample` | Sampling from the top 90% |
#
# All four write no trigram twice. The first two, which are the published ones, also have a repetition penalty of
# 1.2. The others have none, because it would keep BART from ending its sentence, and they stop 20 tokens past the
# latent's length unless `length_bound` is off. An empty output is counted and drawn again, up to three times.
#
# A model that can denoise with a label $y$ and without one can exaggerate the difference {cite:p}`ho2022`. The
# thesis has $w = 1$, and so do our grids.
#
# $$\hat x = \hat x_\varnothing + w\,(\hat x_y - \hat x_\varnothing).$$
#
# ## Adapting the encoder with LoRA
#
# BART's latents weren't made for diffusion, and might be improved by training the encoder along with
# the denoiser. LoRA {cite:p}`hu2021` makes that cheap. A weight matrix $W$ stays frozen, and a product
# of two thin matrices, of rank 8, is learnt beside it:
#
# $$W' = W + BA .$$
#
# ```{figure} ../figures/lora.svg
# :figclass: ldlm-diagram
# :alt: In training, the input passes through a frozen matrix W and, beside it, through two thin trained matrices A and B; the results are added. Afterwards one matrix, W plus BA, does the same work.
#
# $B$ starts at zero, so training starts from the pretrained model. Afterwards $BA$ is added into $W$, and costs nothing.
# ```
#
# There is a trap. The encoder makes the denoiser's target, so it can lower the loss by
# [giving every sentence the same latent](hidden.ipynb). Our `stable`
# objective differs from that `naive` one in three ways:
#
# - The gradient stops at the target.
# - The gradient through the input rises from zero over the first quarter of the adapting steps.
# - The frozen decoder must rebuild the sentence from the latent with noise of s.d. 0.5 added.
#
# The adapters sit on the query and value projections, and train for `adapt_share` of the steps, in the middle of
# training. A run warns when its latents' spread or its exact round trips fall below half of the frozen encoder's.
#
# ## Tuning the decoder
#
# The decoder has only ever read perfect latents, and a denoiser's are not perfect. The thesis leaves it
# **frozen**. We also give it rank-16 adapters, and teach it to write a sentence $s$ from a damaged latent. That
# is the **tuned** decoder:
#
# $$\mathcal L = -\log p\big(s \mid \operatorname{damage}(x)\big).$$
#
# ```{literalinclude} ../../ldlm_core/latents/adaptation.py
# :pyobject: noise_and_swaps
# ```
#
# This damage doesn't depend on the denoiser, so all of a grid's cells with one encoder share one decoder. The
# other kind, `decoder_corruption: denoiser`, noises a latent and lets the run's own denoiser sample it back.
#
# Tuning makes the decoder partly a language model of the corpus, which could write passable text from any
# input. So beside every tuned decoder we report its *floor*: what it writes from pure noise.
