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
# # Do the thesis's conclusions hold?
#
# The thesis {cite:p}`dolman2023` concludes that a larger encoder-decoder helps, that a larger denoiser hardly does, that T5 does worse than BART, and that LoRA changes nothing.
# Each of its models was trained once, and none has a control. Here we give each score its *floor*, which is what the same decoder writes from pure noise, and each effect a 95% interval.
#
# An effect is a change in [MAUVE](metrics.ipynb), a score from 0 to 1 for how closely samples resemble real text. We compute it on the features of GPT-2 and of BERT, which we call the
# *judge*. The same latents are decoded twice: by the *frozen* decoder, as in the thesis, and by one that is [*tuned*](model.ipynb#tuning-the-decoder) on imperfect latents.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, findings, page
from book.helpers.chapter import open_study, require
from book.helpers.factorial import FITS, Interval, contrast, with_intervals
from book.helpers.findings import MAUVES
from notebooks.helpers import displays

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# ## The models, beside their floors
#
# Our *main study* trains on film reviews (SST), by [a plan fixed beforehand](plan.md). It has three encoders and two depths of our `compact` denoiser, which is 384 wide and trains for 1,200 steps.
# The plan asks that both MAUVEs agree before we conclude anything, and calls an effect under 0.05 too small to matter.

# %% tags=["conclusion", "remove-input"]
tuned, frozen = (findings.main_study(study, decoder) for decoder in ("tuned", "frozen"))
sense = study.reading("sense")
columns = ["mauve", "mauve_floor", "judge_mauve", "judge_mauve_floor", "unfinished"]
by_model = tuned.groupby(["encoder", "layers"])
means = by_model[columns].mean()
means.insert(0, "seeds", by_model.size())
means["sense"] = [sense[f"sst-{encoder}-384x{k}-seed_0", "model"] for encoder, k in means.index]
page.table(
    means,
    "The main study with tuned decoders, against test text with n = 1,000. Unfinished sentences "
    "lack a final stop. The last column is model-labelled, for the first seed's first samples.",
)

# %% [markdown] tags=["conclusion"]
# **A high MAUVE doesn't mean good text.** The best model scores {eval}`means.mauve["bart_base", 6]` by GPT-2, but its decoder scores {eval}`means.mauve_floor["bart_base", 6]` from pure noise, and only
# {eval}`means.sense["bart_base", 6]` of its samples make sense. Of real reviews, {eval}`sense["sst", "reference"]` do.
#
# Every effect comes from one least-squares fit, with a row for each trained model. `doublings` is the base-2 logarithm of the denoiser's size, and an encoder's effect
# is the difference between two encoders' coefficients:

# %% tags=["conclusion"]
import statsmodels.formula.api as smf

fit = smf.ols("mauve ~ 0 + encoder + doublings", tuned).fit()
larger = fit.t_test("encoder[t5_base] - encoder[t5_small]")
Interval(larger.effect[0], *larger.conf_int()[0])

# %% tags=["conclusion", "remove-input"]
encoder, denoiser, swap = "larger encoder", "doubled denoiser", "T5 for BART"
deeper = [findings.deeper_bart(study, metric) for metric in MAUVES]
rivals = tuned.query("encoder != 't5_small'")
adjusted = smf.ols("mauve ~ 0 + encoder + doublings + unfinished", rivals).fit()
adjusted = contrast(adjusted, {"encoder[t5_base]": 1, "encoder[bart_base]": -1})

# %% [markdown] tags=["conclusion"]
# ## Does a larger encoder-decoder help?
#
# **We have not shown that size is the cause.** With tuned decoders, T5-base gains {eval}`study.effect(encoder)` over T5-small by GPT-2, and {eval}`study.effect(encoder, "judge_mauve")` by BERT.
# But that is one pair of checkpoints, and the smaller one failed: by GPT-2, all six T5-small models score below their own decoder on pure noise. Each encoder's models also share their tuned decoder, which
# the intervals don't allow for. With frozen decoders the gain is {eval}`study.effect(encoder, decoder="frozen")` and {eval}`study.effect(encoder, "judge_mauve", decoder="frozen")`.
#
# The thesis also has one pair. Its tables give BART-base {eval}`study.effect(encoder, grid="published")` over BART-small on SST, and {eval}`study.effect(encoder, grid="published", task="e2e")` on
# restaurant descriptions (E2E). With no decoder, [three pairs of encoders](flow.ipynb#which-encoder) show no gain from size.
#
# ## Does a larger denoiser help?
#
# **For BART it probably helps a little.** Six blocks against two gain {eval}`deeper[0]` by GPT-2, and {eval}`deeper[1]` by BERT. The first interval just includes zero. The plan's mean over all three encoders is smaller, at
# {eval}`study.effect(denoiser)` and {eval}`study.effect(denoiser, "judge_mauve")` for each doubling, but it includes the failed T5-small. In the thesis's tables a doubling gives {eval}`study.effect(denoiser, grid="published")`.
# All our denoisers train for the same few steps, so a larger one may not have shown what it can do.
#
# ## Does T5 do worse than BART?
#
# **With frozen decoders it does.** T5-base in place of BART-base gives {eval}`study.effect(swap, decoder="frozen")` by GPT-2, and {eval}`study.effect(swap, "judge_mauve", decoder="frozen")` by BERT.
#
# **With tuned decoders there is no sign**, because GPT-2 gives {eval}`study.effect(swap)` and BERT {eval}`study.effect(swap, "judge_mauve")`. GPT-2's gap has a duller cause. T5-base leaves more sentences
# unfinished, and [GPT-2's MAUVE punishes a missing full stop](metrics.ipynb#what-the-metrics-see). Over the two encoders' models it follows that fraction, with r = {eval}`rivals["mauve"].corr(rivals["unfinished"])`. Adjusted
# for it, in a fit that we didn't plan, the gap is {eval}`adjusted`.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert abs(larger.conf_int()[0] - study.effect(encoder)[1:]).max() < 1e-9
failed = tuned.query("encoder == 't5_small'")
assert len(failed) == 6 and (failed["mauve"] < failed["mauve_floor"]).all()
assert means["mauve"].idxmax() == ("bart_base", 6)
assert -0.01 < deeper[0].low < 0 < deeper[1].low
assert all(study.effect(swap, metric, decoder="frozen").high < 0 for metric in MAUVES)
assert study.effect(swap).high < 0 < study.effect(swap, "judge_mauve").estimate
assert adjusted.low < 0 < adjusted.high

# %% tags=["conclusion", "remove-input"]
diagnosed = {own["encoder"]: own for own in study.records("diagnostics").values()}
clean = {name: own["conditions"][0] for name, own in diagnosed.items()}
page.figure(
    displays.round_trips_under_damage(diagnosed["t5_small"]),
    "Real sentences of SST through T5-small's encoder and frozen decoder, with no denoiser, when "
    "their latents are noised or reduced to their first principal components. Bands are 95% "
    "intervals.",
)

# %% [markdown] tags=["conclusion"]
# The thesis saw T5 write German, and suggested that the denoiser's errors tip a sentence into its translation. No denoiser is needed for that. From real sentences' undamaged latents,
# {eval}`f"{clean['t5_small']['not_english']:.0%}"` of what T5-small writes is not English, against {eval}`f"{clean['bart_base']['not_english']:.0%}"` for BART. T5 was pretrained partly to translate, and without a prefix it has to guess its task.
#
# ## Who writes the English?
#
# To take the decoder away, we read each sampled vector as the token whose mean vector in the training text is nearest. To take the denoiser away, we decode noise.

# %% tags=["conclusion", "remove-input"]
variants = ["model", "nearest_token", "pure_noise", "fitted_gaussian", "reference"]
controls = study.scores.loc["decoders-sst"].loc[variants, [*MAUVES, "perplexity_median"]]
page.table(
    controls.assign(sense=sense["decoders-sst"]).rename({"model": "frozen_decoder"}),
    "One two-block model of BART-base on SST, against test text with n = 300. Pure noise, and "
    "latents from a Gaussian that was fitted to real ones, go through the frozen decoder. The last "
    "column is model-labelled.",
)
pairs = zip(*(study.first("decoders-sst", 3, own) for own in variants[:2]), strict=True)
page.sentences(
    [own for pair in pairs for own in zip(("frozen_decoder", "nearest_token"), pair, strict=True)],
    "The first three latents, each read in both ways.",
)

# %% [markdown] tags=["conclusion"]
# **At our scale on SST, the decoder writes the English.** Read as nearest tokens, the denoiser's latents are word salad, with a perplexity of {eval}`controls.perplexity_median["nearest_token"]` against
# {eval}`controls.perplexity_median["model"]` through BART's decoder. The denoiser still matters, since that frozen decoder scores only {eval}`controls.mauve["pure_noise"]` from pure noise. But fluency is all that the decoder adds:
# {eval}`sense["decoders-sst", "model"]` of its sentences make sense. So a comparison of encoder-decoders is largely one of decoders, which is why [the flow model](flow.ipynb) has none.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert clean["t5_small"]["not_english"] > 0.2
assert controls.perplexity_median["nearest_token"] > 10 * controls.perplexity_median["model"]

# %% tags=["conclusion", "remove-input"]
adapted = study.cells.query("grid == 'answers' and decoder == 'tuned' and lora == 1")
bart = adapted.query("encoder == 'bart_base'")
growth = pd.Series(study.history(run)["latent_spread"].dropna().iloc[-1] for run in bart["run"])
naive = study.history("short-naive-sst").dropna(subset="latent_spread").iloc[-1]
obeyed = tuned["label_agreement"].mean()

# %% [markdown] tags=["conclusion"]
# ## Does LoRA help?
#
# **This study can't say, and [the flow model's](flow.ipynb#the-thesiss-questions-again) is our test.** The main study's six models with LoRA scored lower than their partners, but their objective let the encoder grow its latents, by a factor of
# {eval}`growth.mean()` for BART. The harm appears with no denoiser at all, since BART's floor falls from {eval}`means.mauve_floor["bart_base", 2]` to {eval}`bart["mauve_floor"].mean()`. So we draw no conclusion from them.
# [The `stable` objective](model.ipynb#adapting-the-encoder-with-lora) holds the latents' spread.
#
# In the thesis's tables LoRA gives {eval}`study.effect("LoRA", grid="published")`. It names nothing that would keep the latents from collapsing. Under the diffusion loss alone, our run `short-naive-sst` did
# collapse, and could then reconstruct no sentence. The training loop that the thesis builds on {cite:p}`lovelace2022` runs the encoder without gradients, so adapters added there would never move. That would give
# exactly its null result, but its code was not available to us, so we can't know.
#
# ## Does the label steer the text?
#
# **It does, but weakly.** With tuned decoders, a classifier finds the requested sentiment in {eval}`f"{obeyed:.0%}"` of the samples. Chance is 50%, and real reviews reach
# {eval}`f"{study.scores.label_agreement[tuned['run'].iloc[0], 'reference']:.0%}"`. The thesis finds that T5 harms control. For us it changes that fraction by {eval}`study.effect(swap, "label_agreement")` with tuned decoders,
# and by {eval}`study.effect(swap, "label_agreement", decoder="frozen")` with frozen ones. The thesis's own tables are too noisy to show a harm: there, class alignment changes by {eval}`study.effect(swap, "class_alignment", grid="published")`.
# None of these models uses classifier-free guidance. At a weight of 3, the preset `tuned` reaches {eval}`f"{study.scores.label_agreement['tuned-sst', 'model']:.0%}"`.
#
# ## Is it the machine, or the protocol?

# %% tags=["conclusion", "remove-input"]
in_bf16 = tuned.assign(bf16=tuned["run"].map(study.runs["computed_in"] == "bf16").astype(int))
by_precision = [
    contrast(smf.ols(f"{metric} ~ 0 + encoder + doublings + bf16", in_bf16).fit(), {"bf16": 1})
    for metric in MAUVES
]
varied = study.scores.xs("model", level="variant").loc[["control-steps", "control-beam"], MAUVES]
gains = varied - means.loc[("bart_base", 2), MAUVES].astype(float)

# %% [markdown] tags=["conclusion"]
# Most two-block models ran in fp32, and most six-block ones in bf16, which could pass for an effect of depth. A term for bf16 shows no clear effect: {eval}`by_precision[0]` by GPT-2, and {eval}`by_precision[1]` by BERT.
# Training three times as long, or decoding with the thesis's four beams, gains from {eval}`gains.min(axis=None)` to {eval}`gains.max(axis=None)` on BART with two blocks. Each of those controls has one seed.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert len(adapted) == 6 and study.effect("LoRA").high < 0 and growth.min() > 1.2
assert naive["round_trip"] == 0 and tuned["label_agreement"].min() > 0.5
assert study.effect(swap, "class_alignment", grid="published").high > 0
assert all(own.low < 0 < own.high for own in by_precision)
assert in_bf16.groupby("layers")["bf16"].mean().round().to_dict() == {2: 0, 6: 1}

# %% [markdown]
# ## Every fit
#
# The same regression is fitted to each grid, corpus and decoder. The intervals are somewhat too narrow, since a grid's models share their real sentences, and we don't correct for multiple comparisons. The judge is left out on
# E2E, whose test text is so unlike its training text that even real text fails.

# %% [markdown] tags=["conclusion"]
# Our *pilot study* is the grid in [the replication's tables](replication.ipynb). We leave out our own fits for LoRA, for the reason above.

# %% tags=["hide-input"]
require("mauve" in study.cells, "run with enough samples for MAUVE")
found = study.effects(*MAUVES)
if study.is_ours:
    found = found.query("effect != 'LoRA' or grid == 'published'")
page.figure(
    charts.forest(found.query("metric == 'mauve'")),
    "Each change's effect on MAUVE by GPT-2, with its 95% interval. Each panel has its own scale, "
    "and an effect within the grey band is too small to matter.",
    page.BOTH,
)
page.table(
    with_intervals(found).pivot_table(
        "interval", ["effect", *FITS, "models"], "metric", "first", sort=False
    ),
    "Every effect, as an estimate with its 95% interval.",
    page.BOTH,
)
