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
# # Does adapting the encoder help?
#
# If the encoder matters, then training it along with the denoiser should help. The thesis {cite:p}`dolman2023` tried that
# with [LoRA](model.ipynb), which trains small added matrices, called adapters, and found no effect. We measure the effect as a change in MAUVE, a score
# from 0 to 1 for how closely samples resemble real text. We compute it on GPT-2's features and on those of BERT, which we call the *judge*.
# Each model is scored with its decoder *frozen*, as in the thesis, and *tuned* to rebuild sentences from noised latents.
# The judge's MAUVE is left empty on E2E (restaurant descriptions), whose test text is so unlike its training text that the judge fails even real text.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd
from scipy.stats import binomtest

from book.helpers import charts, page, published
from book.helpers.chapter import open_study
from book.helpers.factorial import lora_gains

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
cells = study.cells.query("grid == 'answers'")
gains = pd.concat([lora_gains(cells, metric) for metric in ("mauve", "judge_mauve")], axis=1)
gains = gains.droplevel(["grid", "task", "doublings"]).sort_index()

# %% [markdown] tags=["conclusion"]
# **We don't know. The models on this page were trained under a faulty objective, which let the encoder grow its latents, so they don't test LoRA.**
# [The `stable` objective](model.ipynb) prevents that growth, and no study has used it yet. On SST (film reviews), with a tuned decoder, the faulty objective lowered MAUVE in each of six pairs of models. The mean change, with its
# 95% interval, is {eval}`study.effect("LoRA")` according to GPT-2, and {eval}`study.effect("LoRA", "judge_mauve")` according to BERT.
# In the thesis's tables LoRA has no effect: {eval}`study.effect("LoRA", grid="published")`.

# %%
page.effects(
    study.effects("LoRA", "mauve", "judge_mauve"),
    "The change in MAUVE when the encoder is trained with LoRA, instead of staying frozen",
)

# %% [markdown] tags=["conclusion"]
# ## Pair by pair
#
# We quote [our main study](comparing.ipynb). There, a *pair* is one model trained twice from the same seed, with LoRA and without. The adapters train for 600 of the
# 1,200 steps. As [the plan](plan.md) says, the effect is the mean of the pairs' differences, with a t interval:

# %% tags=["conclusion"]
import statsmodels.formula.api as smf

fit = smf.ols("mauve ~ 1", gains.loc["tuned"]).fit()
page.table(gains, "The change in MAUVE with LoRA, in each pair of models.")

# %% [markdown] tags=["conclusion"]
# Pairs with the same encoder agree far more closely than the two encoders do. With a tuned decoder, GPT-2 sees most of the harm in T5-small, and BERT sees most in BART.
# So the intervals are wider than the ±0.05 that we planned for, and the mean holds for these two encoders only.
#
# **With a frozen decoder, the effect's sign depends on the encoder**, so the mean over pairs says little. LoRA lowers BART's MAUVE by
# {eval}`-gains.mauve["frozen", "bart_base"].mean()`, and raises T5-small's by {eval}`gains.mauve["frozen", "t5_small"].mean()`. Every LoRA model was trained in bf16, and
# the partners with seeds 0 and 1 in fp32. That difference [shows no clear effect](comparing.ipynb) of its own.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect("LoRA", grid="published").is_within(0.05)
assert (fit.conf_int().iloc[0] - list(study.effect("LoRA")[1:])).abs().max() < 1e-9
assert all(study.effect("LoRA", metric).high < 0 for metric in gains)
assert list(gains.loc["tuned"].groupby("encoder").mean().idxmin()) == ["t5_small", "bart_base"]
assert len(gains.loc["tuned"]) == 6 and (gains.loc["tuned"] < 0).all(axis=None)
assert (gains.loc["frozen", "bart_base"] < 0).all(axis=None)
assert (gains.loc["frozen", "t5_small"] > 0).all(axis=None)

# %% [markdown]
# ## Did the adapters move?
#
# LoRA could also fail because the encoder never adapted. So `latent_diagnostics.ipynb` encodes validation sentences with each
# adapted encoder, and with the pretrained one. It measures how far the latents moved, and how often a *round trip* is exact, which
# means that the frozen decoder rebuilds the sentence from its latent.

# %% tags=["hide-input"]
adapted = {}
for run, record in study.records("diagnostics/adapted").items():
    before = study.record(f"diagnostics/{record['dataset']}-{record['encoder']}")
    adapted[run] = {
        "latent_shift": record["latent_shift"],
        "latent_spread": study.history(run)["latent_spread"].dropna().iloc[-1],
        "exact round trips, before": before["conditions"][0]["exact_match"],
        "after": record["conditions"][0]["exact_match"],
    }
adapted = pd.DataFrame(adapted).T.rename_axis("run")
page.table(
    adapted,
    "What LoRA did to each encoder. The shift and the spread are standard deviations, in units of "
    "the pretrained latents'.",
)
t5, bart = (adapted.filter(like=encoder, axis=0).mean() for encoder in ("t5", "bart"))

# %% [markdown] tags=["conclusion"]
# **The adapters moved the latents by at least {eval}`adapted["latent_shift"].min()` of their standard deviation.** For T5-small, exact round trips rose from
# {eval}`f"{t5['exact round trips, before']:.0%}"` to {eval}`f"{t5['after']:.0%}"`: the encoder learnt to make its frozen decoder copy, where
# that decoder [would otherwise often translate](encoder.ipynb). BART's decoder copied already, and had nothing to gain.
#
# The latents also grew: their spread is {eval}`bart["latent_spread"]` times the pretrained one for BART, and {eval}`t5["latent_spread"]` times for T5.
# Their objective asked the decoder to rebuild a sentence under noise of a fixed size, and larger latents are an easy way to do that. They
# weaken the diffusion's noise too, and the noise on which the decoder is tuned. **So these results are about that objective, and not about LoRA.**
# The thesis doesn't state its own.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert len(adapted) == len(gains.loc["tuned"]) and (adapted["latent_spread"] > 1.05).all()
assert t5["after"] > 0.9 and bart["exact round trips, before"] > 0.95

# %% [markdown] tags=["conclusion"]
# ## A loss that falls for the wrong reason
#
# Why not let the diffusion loss train the encoder, with nothing else changed? That loss is
# $\lVert \hat x_\theta(z_t) - x \rVert$, the denoiser's error in recovering the latent $x$ from its noised copy $z_t$. Since the encoder makes $x$, the loss is lowest when every sentence has
# the same latent. We compare two runs of `params/short-lora-sst.yaml`, which differ only in their objective:
# this `naive` one, or the one of the models above, which their records call `stable`.

# %% tags=["conclusion"]
twins = pd.concat(
    study.history(f"short-{objective}-sst").assign(objective=objective)
    for objective in ("stable", "naive")
).dropna(subset="latent_spread")
last = twins.groupby("objective").last()
page.figure(
    charts.lines(twins, "step", ["loss", "latent_spread", "round_trip"], by="objective"),
    "Fine-tuning the encoder under each objective. The latents' spread is relative to the "
    "pretrained encoder's.",
)

# %% [markdown] tags=["conclusion"]
# Judged by its loss, the naive run is far better than the stable one: {eval}`last.loss["naive"]` against
# {eval}`last.loss["stable"]`. Yet its decoder can no longer reconstruct a single sentence.
#
# The thesis's LoRA models score much as those without LoRA do, so they can't have collapsed. Yet the thesis mentions
# nothing that would prevent a collapse. The training loop that it builds on {cite:p}`lovelace2022` runs the
# encoder without gradients, so LoRA adapters added there would never be updated. That would give exactly the thesis's null
# result for LoRA. Its code was not available to us, so we can't know whether this is what happened.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert last.loss["naive"] < last.loss["stable"] / 2
assert last.round_trip["naive"] == 0 and last.round_trip["stable"] > 0.9

# %% [markdown]
# ## How often LoRA wins in the thesis
#
# The thesis counts LoRA's wins over 15 pairs of models and five sampling seeds, and treats them as 75
# independent comparisons. They are not independent, because a model that trained well tends to win under all five seeds. So we count each pair once.

# %%
twins = published.cells().pivot(index=["task", "encoder", "dim", "layers"], columns="lora")
better = {"mauve": 1, "diversity": 1, "perplexity": -1, "memorisation": -1}
gains = pd.DataFrame({k: sign * (twins[k][1] - twins[k][0]) for k, sign in better.items()})
wins = pd.DataFrame({"pairs won": (gains > 0).sum(), "of": (gains != 0).sum()})
wins["p"] = [binomtest(*row).pvalue for row in wins.to_numpy()]
wins["win rate in the thesis"] = published.LORA_WIN_RATES
page.table(
    wins.rename_axis("metric"),
    "How many pairs of models LoRA wins in the thesis's Table A.2, with a sign test's p-value.",
    page.PUBLISHED,
)

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (wins["p"] > 0.05).all()

# %% tags=["hide-input"]
main = published.cells().query("encoder == 'bart_base' and dim == 512 and layers == 10")
page.table(
    main.set_index(["task", "lora"])[list(better)],
    "The thesis's Table 4.2: BART-base with and without LoRA, under a denoiser of width 512 and "
    "10 layers.",
    page.PUBLISHED,
)
