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
# sentence: its *latent*. {cite:t}`lovelace2022` train a diffusion model, the *denoiser*, to generate latents, and leave
# spelling and grammar to the decoder. This is also the method of {cite:t}`dolman2023`, which we call *the thesis*. Where
# the thesis leaves a detail out, we follow the first code release of Lovelace et al. The code on this page is the package's own.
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
# The forward process, which adds the noise, assumes data of about unit variance. So the encoder's states $h$ are centred in
# each dimension, and divided by one standard deviation for all of them:
#
# $$x = (h - \mu) / \sigma .$$
#
# We compute $\mu$ and $\sigma$ from 1,000 random training sentences, whereas Lovelace et al. use the first batch. A latent is as
# long as its sentence, so sampling begins by drawing a length from those in the training set.
#
# How exact must a generated latent be? To find out, we add noise to real sentences' latents and decode them.

# %%
damaged = pd.DataFrame(study.record("diagnostics/sst-bart_base")["conditions"])
kept = damaged.query("condition == 'components'").set_index("level")["exact_match"]
noised = damaged.query("condition != 'components'").fillna({"level": 0})
page.figure(
    charts.lines(noised.rename(columns={"level": "noise"}), "noise", ["exact_match", "bleu"]),
    "How well BART-base reconstructs sentences from noised latents. The noise is in units of the "
    "latents' standard deviation, and the text is the validation split of SST (film reviews).",
)

# %% [markdown] tags=["conclusion"]
# BART tolerates noise of half the latents' standard deviation, and little more. The denoiser has to be that accurate.
# It also has to be wide: BART reconstructs {eval}`f"{kept[384]:.0%}"` of the sentences from 384 of its latents' principal components, and {eval}`f"{kept[128]:.0%}"` from 128.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
exact = noised.set_index("level")["exact_match"]
assert exact[0.5] > 0.8 > 0.1 > exact[1.0]

# %% [markdown]
# ## Training
#
# Training noises a latent $x$ to a random timestep $t$, which gives $z_t$, and asks the denoiser to estimate $x$ from it:
#
# $$\mathcal L = \mathbb E_{x, t, \epsilon}\, \lVert \hat x_\theta(z_t, t) - x \rVert_1 .$$
#
# ```{literalinclude} ../../ldlm_core/models/latent_diffusion.py
# :pyobject: LatentDiffusionLM.sentence_losses
# :dedent: 4
# ```
#
# ```{literalinclude} ../../ldlm_core/models/diffusion.py
# :pyobject: training_estimate
# ```
#
# The denoiser is a Pre-LN transformer without a causal mask, with T5's relative position bias and GeGLU
# feed-forward layers. We write its size as width × layers. It has three inputs besides $z_t$:
#
# | Input | How it enters | Why |
# |---|---|---|
# | The timestep | Scales and shifts each feed-forward's output | One network serves every level of noise |
# | Its own previous estimate (self-conditioning) | Cross-attention, on half of the training steps | It can refine an estimate, instead of starting again {cite:p}`chen2023` |
# | A class label | Cross-attention | The label controls the text. One label in ten is hidden in training, so the model also works without one |
#
# The loss is L1, as in the thesis's Table A.1. Its equation 3.1 has L2, which the setting `loss` also offers. The optimiser is AdamW
# with warm-up, cosine decay and gradient clipping. Sampling uses an exponential moving average of the weights. The average copies the
# weights for the first 100 steps, and $k$ steps later its decay is $1 - (1 + k)^{-3/4}$, up to the cap `ema_decay`. A step's batch, noise and
# dropout follow from the seed and the step's number. So a run that is killed, and resumed on the same CPU with the same
# micro-batch size (`batch_tokens`), ends on the same weights, bit for bit.

# %%
history = study.history("laptop-sst").melt("step", ["loss", "validation_loss"], "text", "L1 loss")
history["text"] = history["text"].map({"loss": "training", "validation_loss": "validation"})
page.figure(
    charts.lines(history.dropna(), "step", "L1 loss", by="text"),
    "The loss of the run laptop-sst, a small model of SST. Most of the loss is irreducible, "
    "because heavy noise leaves the sentence unknown.",
)

# %% [markdown]
# ## Sampling
#
# The sampler is DDIM, from [the background chapter](background.ipynb), over evenly spaced timesteps:
#
# ```{literalinclude} ../../ldlm_core/models/diffusion.py
# :pyobject: ddim
# ```
#
# The decoder then turns the last estimate into text, by one of four methods. The [gallery](gallery.ipynb) decodes the earlier estimates too.
#
# | `decoding` | Search |
# |---|---|
# | `beam` | 4 beams, as in the thesis |
# | `nucleus` | Sampling from the top 95% of the probability |
# | `greedy` | The likeliest token |
# | `sample` | Sampling from the top 90% |
#
# All four forbid a repeated trigram. The first two, which are the published ones, also have a repetition penalty of
# 1.2. The others have none, because it would also penalise BART's EOS token, and they stop 20 tokens past the
# latent's length unless `length_bound` is off. An empty output is counted and sampled again, up to three times.
#
# *Classifier-free guidance* {cite:p}`ho2022` strengthens a label $y$. It scales the difference between the estimates with and
# without the label by a weight $w$. The thesis has $w = 1$, which is no guidance, and so do our grids of experiments.
#
# $$\hat x = \hat x_\varnothing + w\,(\hat x_y - \hat x_\varnothing).$$
#
# ## A lighter denoiser
#
# Beyond the replication we use a denoiser of our own, `compact`, and train its blocks' matrices with Muon {cite:p}`jordan2024`. The timestep and the class modulate every layer norm
# {cite:p}`peebles2023`, and the previous estimate joins the input, so it needs no cross-attention. Its heads start out favouring nearby tokens, and each token knows its distance to the sentence's end.
# The preset `tuned` combines it with a tuned decoder and sampled words.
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
# giving every sentence the same latent. The `naive` objective, which is the diffusion loss alone, allows this
# collapse. Our `stable` objective differs from it in four ways:
#
# - No gradient reaches the encoder through the target.
# - The gradient through the denoiser's input rises from zero over the first quarter of the steps in which the encoder trains.
# - The frozen decoder must rebuild the sentence from the latent with noise of s.d. 0.5 added. In [the flow model](flow.ipynb), the token head must.
# - Each batch of latents is given the mean and the spread that the frozen encoder's have, and the gradient passes through both. The noise has a fixed
#   size, so the encoder would otherwise gain merely by growing its latents. After training, one scale and one shift do the same.
#
# The adapters sit on the query and value projections, and train for the fraction `adapt_share` of the steps, in the middle of
# training. A run warns when its latents' standard deviation, or the fraction of sentences that are reconstructed exactly, falls
# below half of the frozen encoder's.
#
# ## Tuning the decoder
#
# The decoder has only ever read perfect latents, and a denoiser's are not perfect. The thesis leaves it
# **frozen**, as it was pretrained. We also fine-tune it, with rank-16 LoRA adapters, to write a sentence $s$ from a damaged latent. That
# is the **tuned** decoder:
#
# $$\mathcal L = -\log p\big(s \mid \operatorname{damage}(x)\big).$$
#
# ```{literalinclude} ../../ldlm_core/models/decoder_tuning.py
# :pyobject: noise_and_swaps
# ```
#
# This damage doesn't depend on the denoiser, so experiments with the same encoder and corpus share one tuned decoder. The
# alternative, `decoder_corruption: denoiser`, noises a latent and lets the run's own denoiser restore it, errors included.
#
# Tuning makes the decoder partly a language model of the corpus, which could write passable text from any
# input. So beside every tuned decoder we report its *floor*: the score of the text that it writes from pure noise.
