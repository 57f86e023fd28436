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
# # A flow model that writes its own text
#
# In the thesis's method a pretrained decoder does much of the writing, so a comparison of encoders compares their decoders too. The preset `flow` needs no
# decoder. It follows ELF {cite:p}`hu2026`: it learns a flow from noise to a frozen encoder's states, and a small *token head* reads one token from each vector.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from collections import Counter

import pandas as pd

from book.helpers import charts, flow_study, page
from book.helpers.chapter import open_study, require
from book.helpers.study import wide
from ldlm_core.data.facts import contradicts_itself
from ldlm_core.evaluation.metrics import fraction, words

study = open_study(results)

# %% [markdown]
# ## The method
#
# | Part | The thesis | `flow` |
# |---|---|---|
# | Noise | The linear schedule | $z = \tau x + (1 - \tau)\,2\varepsilon$, where $\tau = 1$ is clean. The log of noise over signal is normal, with the mean `noise_level` and the deviation `noise_spread` |
# | Loss | $\lvert \hat x - x \rvert$ | The squared error of the velocity, $(\hat x - x)^2 / (1 - \tau)^2$ |
# | Sampler | DDIM | Euler steps, each of which draws the fraction `renoising` of the noise anew |
# | Decoder | BART's or T5's | A linear head over the corpus's tokens. It reads the latent plus the denoiser's output for it, and trains on latents in which each token has its own amount of noise |
#
# Unlike ELF, we train the head in every step, on one sentence in eight, and give its loss a fiftieth of the weight. At a larger weight its gradient takes over so small a denoiser.
# The manual shows [the class](../manual/extending.md#a-worked-example-the-flow-model).
#
# ## How well it writes
#
# We train on restaurant descriptions (E2E), with T5-small as the encoder, and score against [held-out training text](../manual/scoring.md#held-out-text). The *judge* is BERT.
# Its MAUVE is a score from 0 to 1 for how closely samples resemble real text. Its *detector* is the accuracy with which a linear classifier tells the two apart, where 0.5 is chance.

# %% tags=["hide-input"]
models = {
    "flow, the preset": ("flow-preset-e2e", "model"),
    "flow, larger and trained longer": ("flow-e2e", "model"),
    "the thesis's method, tuned": ("tuned-e2e", "model"),
    "one vector for the sentence": ("sentence-e2e", "model"),
    "fine-tuned GPT-2": ("tuned-e2e", "baseline"),
    "real text": ("flow-e2e", "reference"),
}
require(
    {run for run, _ in models.values()} <= set(study.runs.index),
    "run named flow-e2e, or its rivals",
)
rivals = study.table("rivals/tuned-e2e-held_out").assign(run="tuned-e2e", label=None)
scores = pd.concat(
    [wide(study.results.query("run != 'tuned-e2e'"), "held_out"), wide(rivals, "held_out")]
)
match = scores.loc[list(models.values()), ["judge_mauve", "judge_detector", "repetition"]]
match = match.set_axis(pd.Index(models, name="text"))
samples = {title: study.first(run, 1000, variant) for title, (run, variant) in models.items()}
for title, texts in samples.items():
    if texts:
        match.loc[title, "contradictions"] = fraction(contradicts_itself, texts)
match["sense"] = (
    study.reading("sense").reindex([*list(models.values())[:-1], ("e2e", "reference")]).array
)
page.table(
    match,
    "Samples against held-out text, with n = 1,000 and one training seed. A contradiction is a "
    "description with no name, or with two names, foods or landmarks. Repetition is the fraction "
    "that have a word or two twice running, or any three words twice. The last column is "
    "model-labelled.",
)
page.sentences(
    [(run, text) for run in ("flow-preset-e2e", "flow-e2e") for text in study.first(run, 4)],
    "The first samples of each flow model: none was picked.",
)

# %% tags=["conclusion", "remove-input"]
short, long, tuned, vector, gpt2, real = (row for _, row in match.iterrows())
timings = {
    run: study.record(f"runs/{run}/result")["timings"] for run in ("flow-preset-e2e", "flow-e2e")
}
minutes = {run: round((own["encoding"] + own["training"]) / 60) for run, own in timings.items()}
in_short, in_long, in_gpt2 = (
    Counter(word for text in words(samples[own.name]) for word in text)
    for own in (short, long, gpt2)
)

# %% [markdown] tags=["conclusion"]
# **The preset writes about as well as our best version of the thesis's method, the preset `tuned`, with no pretrained decoder. The longer run scores about as high as
# [the model with one vector for the sentence](sentence.ipynb), whose words come from a pretrained language model. A fine-tuned GPT-2 still beats them all.** With encoding, the preset took
# {eval}`minutes["flow-preset-e2e"]` minutes on two cores, and the longer run (`params/flow-e2e.yaml`), which also reads three times as much text, took {eval}`minutes["flow-e2e"]`.
# GPT-2 and the thesis's method were trained on the held-out text too, which can only help them.
#
# The flow's most visible fault is a word that comes twice, as in "of of", or is left out. It repeats itself in {eval}`f"{long.repetition:.0%}"` of the longer run's samples, against
# {eval}`f"{real.repetition:.0%}"` of real sentences, and {eval}`f"{long.contradictions:.0%}"` contradict themselves, against {eval}`f"{gpt2.contradictions:.0%}"` of GPT-2's.
# That count is by patterns, so it misses other nonsense, and takes a misspelt name for none.
#
# The flow also drops modes: it neglects the rarer of two ways to say a thing, which no single sample shows. GPT-2's samples have "child" {eval}`in_gpt2["child"]` times and "kid" {eval}`in_gpt2["kid"]` times, whereas the preset's have
# them {eval}`in_short["child"]` and {eval}`in_short["kid"]` times. The longer run mends that pair, but has the spelling "center" only {eval}`in_long["center"]` times, against GPT-2's {eval}`in_gpt2["center"]`.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (
    abs(short.judge_mauve - tuned.judge_mauve)
    < 0.05
    > abs(short.judge_detector - tuned.judge_detector)
)
assert all(abs(long[own] - vector[own]) < 0.03 for own in ("judge_mauve", "judge_detector"))
assert tuned.judge_mauve < long.judge_mauve < gpt2.judge_mauve > vector.judge_mauve
assert tuned.judge_detector > long.judge_detector > gpt2.judge_detector
assert 5 * in_short["child"] < in_gpt2["child"] < 1.2 * in_long["child"]
assert 5 * in_long["center"] < in_gpt2["center"]

# %% [markdown]
# ## Which parts matter
#
# These trials use the preset's one model, which is trained again only for another loss or noise schedule. They chose its sampling settings, so they are scored against other text than the table above: training text that
# the model never read. Its training settings come from short trials on such text, with T5-small alone.

# %% tags=["hide-input"]
records = study.records("recipe/flow-e2e")
trials = pd.DataFrame(
    {name: own["config"] | own for name, own in records.items()}
).T.infer_objects()
metrics = ["judge_mauve", "judge_detector", "mauve", "perplexity_median", "diversity"]
usual = "renoising-renoising_0.2"
curve = trials[trials.index.str.startswith("steps") | (trials.index == usual)]
page.figure(
    charts.lines(
        curve,
        "sampling_steps",
        metrics[:3],
        log_x=True,
        real=trials.loc["real", metrics[:3]].to_dict(),
    ),
    "Quality against the number of sampling steps, with n = 500. The last panel's MAUVE is "
    "computed on DistilGPT-2's features.",
)
shown = {
    "real": "real text",
    usual: "32 steps, re-noising 0.2",
    "renoising-renoising_0": "no re-noising",
    "base": "re-noising 0.5",
    "renoising-renoising_1": "re-noising 1",
    "guided-self_guidance_1.5": "self-guidance 1.5",
    "guided-self_guidance_3": "self-guidance 3, as in ELF",
    "thesis-loss": "the thesis's loss",
    "thesis-schedule": "the thesis's noise schedule",
    "thesis-sampler": "the thesis's sampler",
    "thesis-decoder": "T5's decoder for the head",
    "no-head": "nearest tokens for the head",
    "floor": "the head on pure noise",
}
page.table(
    trials.filter(list(shown), axis=0)[metrics].rename(shown).rename_axis("trial"),
    "Each trial differs from the second row in one way, with n = 500. Self-guidance extrapolates from "
    "the denoiser's estimate without self-conditioning to the one with it.",
)

# %% [markdown] tags=["conclusion"]
# - **More steps help, up to the 64 that we tried**, which the preset takes.
# - **A little re-noising helps, and much does harm.** More of it lowers perplexity, but also the diversity, which is already below real text's.
# - **Self-guidance does harm here**, so it is off. ELF builds it into training, whereas we call the denoiser twice.
# - **The head matters far more than the sampler.** The same latents score much worse through T5's own decoder, or as nearest tokens. The thesis's sampler is about as good as ours:
#   the two MAUVEs disagree on which is better.
# - **The noise schedule matters more than the loss.** With the thesis's absolute error the samples stay fluent, but are much less diverse. With its linear schedule they fall
#   apart. Part of that harm may come from the pairing, since the flow's loss gives most weight to low noise, which that schedule draws more often.
#
# Each trial has one training seed and one sampling seed, so differences of a few hundredths may be chance.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
judged = trials["judge_mauve"]
assert curve.sort_values("sampling_steps")["judge_mauve"].is_monotonic_increasing
assert judged[usual] > judged[["renoising-renoising_0", "base"]].max()
assert judged["base"] > judged["renoising-renoising_1"] + 0.2
assert judged.filter(like="guided").max() < judged[usual] - 0.2
assert judged[["thesis-decoder", "no-head"]].max() < judged[usual] - 0.4
assert 0 < judged[usual] - judged["thesis-sampler"] < 0.06
assert trials.mauve["thesis-sampler"] > trials.mauve[usual]
for own in (judged, trials["mauve"]):
    assert own["thesis-schedule"] + 0.2 < own["thesis-loss"] < own[usual] - 0.1
assert trials.diversity["thesis-loss"] < trials.diversity[usual] / 2

# %% [markdown]
# ## The thesis's questions again
#
# The thesis asks which encoder to use, how large the denoiser should be, and whether fine-tuning the encoder with LoRA helps. Here every encoder gets the same kind of head, so no decoder
# can take the credit. **The answers are about this model, and not about the thesis's.** [The plan](plan.md#for-the-flow-model) was committed beforehand, and lists its later changes. Each model is the preset, cut to
# 1,000 training steps and 32 sampling steps, and its recipe was chosen on T5-small.

# %% tags=["hide-input"]
trained = flow_study.models(study)
found = flow_study.effects(trained)
page.table(
    found.rename_axis("change"),
    "Each change's effect on the flow model, with its 95% interval, from three training seeds for "
    "each model. The first MAUVE is on DistilGPT-2's features. An answer needs both MAUVEs.",
)

# %% [markdown]
# ### Which encoder?
#
# The floor is T5-small's input embeddings, which give a token the same vector in every sentence. A *round trip* takes a real sentence through the encoder and the head,
# with no sampling. The judge's MAUVE of what comes back is the *ceiling* that the head sets.

# %% tags=["hide-input"]
means = flow_study.means(study)
heads = pd.DataFrame(study.records("recipe/flow-heads")).T.rename(flow_study.CELLS).infer_objects()
encoders = [flow_study.FLOOR, *flow_study.ENCODERS]
page.table(
    means.filter([*encoders, "real text"], axis=0).rename_axis("encoder"),
    "The flow model on each encoder, against held-out text with n = 1,000, as the mean over "
    "training seeds.",
)
page.table(
    heads.filter(encoders, axis=0)[["round_trip_exact", "round_trip_bleu", "judge_mauve"]]
    .rename(columns={"judge_mauve": "ceiling"})
    .rename_axis("encoder"),
    "How well each head reads real latents, for one training seed, with n = 500. Its ceiling can "
    "be compared with the sampling trials above, and not with scores at n = 1,000.",
)

# %% tags=["hide-input"]
best, worst = flow_study.best_and_worst(trained)
on_yelp = flow_study.means(study, "yelp")
page.table(
    on_yelp.rename_axis("encoder"),
    "E2E's best and worst encoder and the floor, trained on Yelp reviews, against the test text "
    "with n = 1,000, as the mean over training seeds.",
)
again = flow_study.effects(flow_study.models(study, "yelp"), flow_study.repeated(best, worst))
page.table(again.rename_axis("change"), "The effects on Yelp, with their 95% intervals.")
page.sentences(
    [(best, text) for text in study.first("yelp-bart_base-192x4-flow-seed_0", 4)],
    "The first Yelp samples of the first seed: none was picked.",
)

# %% tags=["conclusion", "remove-input"]
larger, gap = found.loc["A larger encoder, in the mean"], again.loc[f"{best} for {worst}"]

# %% [markdown] tags=["conclusion"]
# **Context helps.** On E2E the seven encoders beat the floor by {eval}`found.mauve[flow_study.CONTEXT]` on DistilGPT-2's features, and by {eval}`found.judge_mauve[flow_study.CONTEXT]` on the judge's.
# The heads don't explain that: the floor's head reads best of all, and every head's ceiling is as high as real text's score. The noise level may explain a part, since it was chosen on contextual states.
#
# **A larger encoder doesn't help.** Over three families it changes MAUVE by {eval}`larger.mauve` and {eval}`larger.judge_mauve`, which rules out a gain of 0.05. In two of those pairs the larger
# encoder is only deeper, and T5-base is wider too. The thesis finds a large gain, and so does [our copy of its method](questions.ipynb), but there the decoder grows with the encoder. And with no decoder to
# write German, T5-small is about as good as BART-base, which has more than twice its encoder's size. The BERT encoders don't lead even by the judge, whose features they share.
#
# **On Yelp context helps again, but the gap between the best and the worst encoder is not confirmed.** The two beat the floor by {eval}`again.mauve[flow_study.CONTEXT]` on DistilGPT-2's features, and by
# {eval}`again.judge_mauve[flow_study.CONTEXT]` on the judge's. {eval}`best` gains {eval}`gap.mauve` and {eval}`gap.judge_mauve` over {eval}`worst`.
# But all these models write Yelp badly, as the samples and the judge's scores show, so it is a weak test.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert found.answer[flow_study.CONTEXT] == again.answer[flow_study.CONTEXT] == "It helps"
assert heads["round_trip_exact"].idxmax() == flow_study.FLOOR
assert (heads["judge_mauve"] - judged["real"]).abs().max() < 0.02
assert all(own.estimate < 0 and own.high < 0.05 for own in larger[flow_study.MAUVES])
assert (means.loc["T5-small"] - means.loc["BART-base"])[flow_study.MAUVES].abs().max() < 0.03
assert means.judge_mauve[["BERT", "DistilBERT"]].max() < means.judge_mauve["T5-small"]
assert (best, worst) == ("BART-base", "T5-base")
assert all(own.low < 0 < own.high for own in gap[flow_study.MAUVES])
assert on_yelp["judge_mauve"].drop("real text").max() < 0.2

# %% [markdown]
# ### Which denoiser?
#
# The denoisers have four blocks, and widths of 128, 192 and 256. For equal time, the narrowest trains for 2,050 steps and the widest for 610.

# %% tags=["hide-input"]
widths = flow_study.widths(study)
page.figure(
    charts.lines(widths, "dim", flow_study.MAUVES, by="budget", log_x=True),
    "Quality against the denoiser's width, with a point for each training seed, and n = 1,000.",
)

# %% tags=["conclusion", "remove-input"]
seconds = widths.groupby(["budget", "dim"])["training_seconds"].median().round().astype(int)

# %% [markdown] tags=["conclusion"]
# **A larger denoiser is better for the same steps, and we found no gain for the same time.** At equal steps, each doubling of its blocks' size gains
# {eval}`found.mauve["A doubled denoiser, at equal steps"]` by DistilGPT-2 and {eval}`found.judge_mauve["A doubled denoiser, at equal steps"]` by the judge. But the widest then trains for
# {eval}`seconds["equal steps", 256]` seconds on one core, and the narrowest for {eval}`seconds["equal steps", 128]`. Given {eval}`seconds["equal time"].min()` to {eval}`seconds["equal time"].max()` seconds each, they
# score about the same. So at this scale, what counts is the amount of computation.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert found.answer["A doubled denoiser, at equal steps"] == "It helps"
assert all(
    own.low < 0 < own.high
    for own in found.loc["A doubled denoiser, at equal time", flow_study.MAUVES]
)
assert seconds["equal time"].max() < 1.2 * seconds["equal time"].min()

# %% [markdown]
# ### Does LoRA help?
#
# The adapters train for the middle 200 steps, under one of [two objectives](model.ipynb#adapting-the-encoder-with-lora).

# %% tags=["hide-input"]
adapted = trained[trained["cell"].str.contains("LoRA")]
require(len(adapted), "flow model with LoRA")
probes = pd.concat(
    study.history(run).assign(objective=study.runs["encoder_objective"][run])
    for run in adapted.index
).dropna(subset="latent_shift")
page.figure(
    charts.lines(probes, "step", ["latent_shift", "latent_spread", "round_trip"], by="objective"),
    "What LoRA does to the latents, with a point for each seed. The shift and the spread are "
    "standard deviations, in units of the frozen encoder's. A round trip is exact when the head "
    "reads a sentence back from its own latent.",
)
last = probes[probes["step"] == probes["step"].max()].groupby("objective")
last = last[["latent_shift", "latent_spread"]].mean()

# %% [markdown] tags=["conclusion"]
# **We have not shown that LoRA helps.** Under the `stable` objective it changes MAUVE by {eval}`found.mauve["LoRA, stable objective"]` on DistilGPT-2's features, and by
# {eval}`found.judge_mauve["LoRA, stable objective"]` on the judge's. So the judge finds a harm, but the plan asks that both agree. The adapters did work: they moved the latents by
# {eval}`last.latent_shift["stable"]` standard deviations, while the latents' spread stayed at {eval}`last.latent_spread["stable"]` of the frozen encoder's.
#
# **Under the diffusion loss alone, the `naive` objective, the latents collapse.** Their spread falls to {eval}`last.latent_spread["naive"]`, and the model writes a few common words over and over.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
stable = found.loc["LoRA, stable objective"]
assert stable.judge_mauve.high < 0 < stable.mauve.high
assert last.latent_shift["stable"] > 0.3 and abs(last.latent_spread["stable"] - 1) < 0.03
assert last.latent_spread["naive"] < 0.2 and found.answer["LoRA, naive objective"] == "It harms"
assert (means["seeds"].dropna() == 3).all() and (on_yelp["seeds"].dropna() == 3).all()
