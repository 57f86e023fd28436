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
# Three things in {cite:t}`dolman2023` look different once they are measured directly. Its code was not
# available to us, so what we say of it is inference.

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
# **Its tables fit samples of 100, not 1,000. Adapting the encoder in the obvious way destroys the latents. And T5's
# German needs no diffusion.**

# %% [markdown]
# ## The sample size
#
# The thesis says that its metrics use 1,000 sentences. It also publishes the diversity of real text,
# which needs no model, and which falls steadily as the sample grows. So that figure can be read
# backwards, to the sample's size.

# %%
corpora, stated = study.records("corpora"), published.real_text()["diversity"]
real = pd.concat(pd.DataFrame(own["test_text"]).assign(task=k) for k, own in corpora.items())
real["gap"] = (real["diversity"] - real["task"].map(stated)).abs()
nearest = real.sort_values("gap").groupby("task").first()
page.figure(
    charts.lines(real, "n", "diversity", across="task", log_x=True, real=stated),
    "Diversity of real test text against the sample's size. The dashed line is the thesis's figure for it.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# The published figure is nearest to ours at n = {eval}`nearest.n["e2e"]` on E2E, and at
# n = {eval}`nearest.n["sst"]` on SST. This matters because [MAUVE on a small sample](metrics.ipynb) is coarse and
# noisy. A model can then seem to match real text, or even to beat it, when a larger sample would tell them apart.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (nearest["n"] == 100).all()

# %% [markdown]
# ## A loss that falls for the wrong reason
#
# Let the diffusion loss train the encoder, with nothing else changed. The loss is
# $\lVert \hat x_\theta(z_t) - x \rVert$, and the encoder makes $x$. It is least when every sentence has
# the same latent. Two runs of `params/short-lora-sst.yaml` differ in [their objective](model.ipynb) alone.

# %%
twins = pd.concat(
    study.history(f"short-{objective}-sst").assign(objective=objective)
    for objective in ("stable", "naive")
).dropna(subset="latent_spread")
last = twins.groupby("objective").last()
page.figure(
    charts.lines(twins, "step", ["loss", "latent_spread", "round_trip"], by="objective"),
    "An encoder adapting under each objective. The spread is relative to the frozen encoder's, and a "
    "round trip encodes and decodes a validation sentence.",
)

# %% [markdown] tags=["conclusion"]
# Judged by its loss, the naive run is far the better: {eval}`last.loss["naive"]` against
# {eval}`last.loss["stable"]`. Yet its decoder can no longer read one sentence back.
#
# The thesis's LoRA models score much as those without LoRA do, so they can't have collapsed. Yet it mentions
# nothing that would prevent it. The training loop that it builds on {cite:p}`lovelace2022` runs the
# encoder without gradient, and adapters added there would never move. That would give exactly its null
# result. Whether it is what happened, we can't know.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert last.loss["naive"] < last.loss["stable"] / 2
assert last.round_trip["naive"] == 0 and last.round_trip["stable"] > 0.9

# %% [markdown]
# ## T5's German
#
# The thesis suggests that a sentence and its German translation lie close together in T5's latent space,
# so that the denoiser's small errors tip one into the other. There is a direct test, which
# `latent_diagnostics.ipynb` makes: leave the denoiser out. Encode a real sentence, damage its latent by a known
# amount or not at all, and decode it.

# %%
clean = {}
for record in study.records("diagnostics").values():
    clean[record["encoder"]] = record["conditions"][0]
    page.figure(displays.round_trips_under_damage(record), "Round trips. Bands are 95% intervals.")

# %% [markdown] tags=["conclusion"]
# From clean latents, {eval}`f"{clean['t5_small']['not_english']:.0%}"` of what T5-small writes is not English. That
# owes nothing to diffusion. T5 was trained to translate, and with no prefix to name the task its decoder has to
# guess what is wanted. [Tuning the decoder](encoder.ipynb) tells it. BART returns
# {eval}`f"{clean['bart_base']['exact_match']:.0%}"` of the sentences exactly, but not from a few of its latents'
# principal components: a denoiser narrower than about 384 can't carry them.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert clean["t5_small"]["not_english"] > 0.2 > 0.01 > clean["bart_base"]["not_english"]
kept = pd.DataFrame(study.record("diagnostics/sst-bart_base")["conditions"]).set_index("level")
assert kept.exact_match[384] > 0.95 > kept.exact_match[256] > 0.1 > kept.exact_match[128]
