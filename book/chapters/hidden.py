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
# # What do the thesis's numbers hide?
#
# Three things in the thesis that this book rebuilds {cite:p}`dolman2023` look different once they are measured directly. Its code was not
# available to us, so what we say about that code is inferred.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, page, published
from book.helpers.chapter import open_study
from notebooks.helpers import displays

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# **The thesis's tables fit samples of 100 sentences, not the stated 1,000. Fine-tuning the encoder in the obvious way destroys its latents, the vectors that
# stand for a sentence. And T5, which often writes German in the thesis, does so from real sentences' latents too, so diffusion is not the cause.**

# %% [markdown]
# ## The sample size
#
# The thesis says that its metrics use 1,000 sentences. It also publishes the n-gram diversity of real text,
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
# The published figure is nearest to ours at n = {eval}`nearest.n["e2e"]` on E2E, and at
# n = {eval}`nearest.n["sst"]` on SST. This matters because [MAUVE](metrics.ipynb), the score for how closely samples resemble real text, is coarse and noisy
# on a small sample. A model can then seem to match real text, or even to beat it, when a larger sample would tell them apart.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (nearest["n"] == 100).all()

# %% [markdown]
# ## A loss that falls for the wrong reason
#
# Suppose that the diffusion loss also trains the encoder, with nothing else changed. The loss is
# $\lVert \hat x_\theta(z_t) - x \rVert$, the denoiser's error in recovering the latent $x$ from its noised copy $z_t$. Since the encoder makes $x$, the loss is lowest when every sentence has
# the same latent. We compare two runs of `params/short-lora-sst.yaml`, which fine-tune the encoder with LoRA and differ only in [their objective](model.ipynb):
# the `naive` one above, or our `stable` one, which is designed to prevent this collapse.

# %%
twins = pd.concat(
    study.history(f"short-{objective}-sst").assign(objective=objective)
    for objective in ("stable", "naive")
).dropna(subset="latent_spread")
last = twins.groupby("objective").last()
page.figure(
    charts.lines(twins, "step", ["loss", "latent_spread", "round_trip"], by="objective"),
    "Fine-tuning the encoder under each objective. The latents' spread is relative to the "
    "pretrained encoder's. A round trip encodes a validation sentence and decodes it again.",
)

# %% [markdown] tags=["conclusion"]
# Judged by its loss, the naive run is far better than the stable one: {eval}`last.loss["naive"]` against
# {eval}`last.loss["stable"]`. Yet its decoder can no longer reconstruct a single sentence.
#
# The thesis's LoRA models score much as those without LoRA do, so they can't have collapsed. Yet the thesis mentions
# nothing that would prevent a collapse. The training loop that it builds on {cite:p}`lovelace2022` runs the
# encoder without gradients, so LoRA adapters added there would never be updated. That would give exactly the thesis's null
# result for LoRA. We can't know whether this is what happened.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert last.loss["naive"] < last.loss["stable"] / 2
assert last.round_trip["naive"] == 0 and last.round_trip["stable"] > 0.9

# %% [markdown]
# ## T5's German
#
# The thesis suggests that a sentence and its German translation lie close together in T5's latent space,
# so that the denoiser's small errors tip one into the other. The notebook
# `latent_diagnostics.ipynb` tests this directly, by leaving the denoiser out. It encodes a real sentence, damages its latent by a known
# amount or not at all, and decodes it.

# %%
clean = {}
for record in study.records("diagnostics").values():
    clean[record["encoder"]] = record["conditions"][0]
    page.figure(
        displays.round_trips_under_damage(record),
        f"Round trips through {record['encoder']} on {record['dataset']}, when latents are noised "
        "or reduced to their first principal components. Bands are 95% intervals.",
    )

# %% [markdown] tags=["conclusion"]
# From undamaged latents, {eval}`f"{clean['t5_small']['not_english']:.0%}"` of what T5-small writes is not English, and
# no diffusion is involved. T5 was trained to translate, and with no prefix to name the task its decoder has to
# guess what is wanted. [Fine-tuning the decoder](encoder.ipynb) teaches it the task. BART reconstructs
# {eval}`f"{clean['bart_base']['exact_match']:.0%}"` of the sentences exactly, but not from only a few of its latents'
# principal components. So a denoiser narrower than about 384 dimensions can't represent those latents.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert clean["t5_small"]["not_english"] > 0.2 > 0.01 > clean["bart_base"]["not_english"]
kept = pd.DataFrame(study.record("diagnostics/sst-bart_base")["conditions"]).set_index("level")
assert kept.exact_match[384] > 0.95 > kept.exact_match[256] > 0.1 > kept.exact_match[128]
