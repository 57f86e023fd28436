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
# # The thesis, table by table
#
# This page follows the results of {cite:t}`dolman2023`, which we call *the thesis*. It has a heading for each figure and table, and sets our numbers beside the published
# ones. Our rows come from models with the thesis's denoiser, objective and frozen decoder: any that we have at full size, and then our largest grid of smaller ones.
# [The next chapter](questions.ipynb) asks whether the thesis's conclusions hold.
#
# A model is named by its encoder-decoder and by its denoiser's (width, layers). The corpora are film reviews (SST) and restaurant descriptions (E2E). Each
# [score](metrics.ipynb) is the mean ± s.d. over sampling seeds, for n = 100 sentences, which is [the size that the thesis's tables fit](#the-thesiss-sample-size).
# **MAUVE and perplexity depend on the language model that computes them, which each caption names. Where two differ, compare only the pattern within each set of rows.**

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd
import statsmodels.formula.api as smf

from book.helpers import charts, page, published
from book.helpers.chapter import open_study
from book.helpers.factorial import coefficients, with_intervals
from book.helpers.names import name
from book.helpers.replication import CELL, FLUENCY, THESIS, Replication, headline
from book.helpers.study import wide

study = open_study(results)


def show(cells, metrics, caption, with_real=False):
    table = both.table(cells, metrics, with_real)
    page.table(table, f"{caption} {both.scale(cells)}", page.BOTH)


# %% [markdown]
# ## The headline: a MAUVE of 0.691
#
# The thesis's baseline is BART-base (512, 10). It scores 0.691 on SST and 0.843 on E2E, by GPT-2 Large. This table alone always scores our models with that same model.

# %% tags=["hide-input"]
top = headline(study)
page.table(
    top.table(top.baselines(), FLUENCY, with_real=True),
    f"The baseline under the thesis's protocol. {top.scale(top.baselines())}",
    page.BOTH,
)

# %% tags=["conclusion", "remove-input"]
ours, theirs = (own.set_index("task") for _, own in top.baselines().groupby("by"))
tuned = wide(study.rescored("gpt2-large")).xs("model", level="variant")["mauve"]
sense = study.reading("sense")

# %% [markdown] tags=["conclusion"]
# **We have not reproduced it, and have not yet trained at its scale.** With {eval}`f"{(ours.steps * ours.batch_size / theirs.steps / theirs.batch_size).max():.0%}"` of its
# training, the method scores {eval}`ours.mauve["sst"]` on SST and {eval}`ours.mauve["e2e"]` on E2E. In [a model-labelled reading](metrics.ipynb#does-it-make-sense),
# {eval}`sense["laptop-sst", "model"]` and {eval}`sense["laptop-e2e", "model"]` of those samples make sense. Our real text gets about the thesis's MAUVE, diversity and memorisation, so the gap is in the
# models and not in the scoring. Its perplexity is lower than the thesis's, so that column can't be compared.
#
# The preset `tuned` scores {eval}`tuned["tuned-sst"]` on SST and {eval}`tuned["tuned-e2e"]` on E2E, but it is another method, with a denoiser of our own and a fine-tuned decoder. Only
# {eval}`sense["tuned-sst", "model"]` of its film reviews make sense.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (ours.mauve < theirs.mauve - 0.2).all()
real, stated = (own.set_index("task").sort_index() for _, own in top.real.groupby("by"))
assert all((abs(real[k] - stated[k]) < 1.3 * stated[f"{k}_sd"]).all() for k in FLUENCY[:3])
assert (real.perplexity < stated.perplexity).all()

# %% [markdown]
# ## Table 4.1: the size of each network

# %% tags=["hide-input"]
both = Replication(study)
page.notice(both.sources())


# The thesis varies BART's size. A grid that lacks BART-small varies T5's.
plain = both.cells.query("lora == 0")
has_two_barts = plain["by"].isin(plain.query("encoder == 'bart_small'")["by"])
sized = plain[~has_two_barts | plain["encoder"].str.startswith("bart")]
show(sized, ["mauve", "floor", "perplexity"], "Table 4.1, which varies both networks' sizes.")

# %% [markdown]
# ## Figure 4.1: the encoder-decoder's size

# %% tags=["hide-input"]
has_two_t5s = sized["by"].isin(sized.query("encoder == 't5_base'")["by"])
family = sized[~has_two_t5s | sized["encoder"].str.startswith("t5")].round({"encoder_m": 0})
page.figure(
    charts.lines(family, "encoder_m", ["mauve", "perplexity"], by="task", across="by"),
    "Figure 4.1, of scores against the size of encoder-decoders of one family. That is BART where "
    f"it has two sizes, and otherwise T5. Each point is one model. {both.scale(family)}",
    page.BOTH,
)

# %% [markdown]
# ## Figure 4.2: the denoiser's size

# %% tags=["hide-input"]
for task, cells in sized.groupby("task", sort=False):
    page.figure(
        charts.lines(cells, "denoiser_m", ["mauve", "perplexity"], by="encoder", across="by"),
        f"Figure 4.2 on {name(task)}, of scores against the denoiser's size. {both.scale(cells)}",
        page.BOTH,
    )

# %% [markdown] tags=["conclusion"]
# In the thesis the larger BART is better on SST, but not on E2E, and a larger denoiser is no better. Our small models don't repeat that pattern. On SST our frozen T5s both score below 0.3, and on E2E the
# larger one is the worse. A larger denoiser helps our BART, perhaps only because all of ours are [too narrow for its latents](model.ipynb#the-latent).

# %% tags=["conclusion", "hide-input"]
# What the text above claims
small = plain[plain["by"] != THESIS].pivot_table("mauve", ["task", "encoder"], "dim")
assert small.loc["sst"].filter(like="t5", axis=0).max(axis=None) < 0.3
assert (small.loc["e2e", "t5_base"] < small.loc["e2e", "t5_small"]).all()
assert (small.xs("bart_base", level="encoder").eval("`256` > `128`")).all()

# %% [markdown]
# ## Table 4.2: LoRA

# %% tags=["hide-input"]
main = both.main_size()
baseline = main.query("encoder == 'bart_base'")
show(baseline, [*FLUENCY, "floor"], "Table 4.2, of the baseline with and without LoRA.", True)

# %% [markdown] tags=["conclusion"]
# **Our small models with LoRA, here and below, don't test it.** Their objective [let the encoder grow its latents](questions.ipynb#does-lora-help), which weakened the noise.

# %% [markdown]
# ## The 75 comparisons
#
# The thesis counts LoRA's wins over 15 pairs of models and five sampling seeds, as 75 independent comparisons. They are not independent, because a model that
# trained well tends to win under every seed. So we also count each pair once.

# %% tags=["hide-input"]
page.table(
    both.lora_wins(),
    "How often a model with LoRA beats its partner without. We count the thesis's pairs from its "
    f"Table A.2, where a tie is no win. {both.scale(both.cells.query('lora == 1'))}",
    page.BOTH,
)

# %% [markdown]
# ## Table 4.3: LoRA and the class label
#
# A column named for two labels gives the MAUVE of samples for the first label against real text of the second. [Class alignment](metrics.ipynb#class-alignment) is 1 if the label does nothing.

# %% tags=["hide-input"]
classes = [*published.MATRIX, "class_alignment"]
show(baseline.query("task == 'sst'"), classes, "Table 4.3, of conditional generation with LoRA.")

# %% [markdown]
# ## Table 4.4: T5 in place of BART

# %% tags=["hide-input"]
# The thesis's rival for T5-small is BART-small. A grid that lacks it has BART-base.
rivals = main.query("lora == 0 and encoder != 't5_base'")
rivals = rivals.assign(family=rivals["encoder"].str[:2]).drop_duplicates(["by", "task", "family"])
show(rivals, [*FLUENCY, "floor"], "Table 4.4, of T5-small and a BART.", True)

# %% [markdown] tags=["conclusion"]
# **This result does repeat: T5-small scores far below BART on both corpora.** Our BART is the larger one, which favours it. [T5's decoder often writes German](questions.ipynb#does-t5-do-worse-than-bart), as the thesis saw.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
by_family = rivals.pivot_table("mauve", ["by", "task"], "family")
assert (by_family["t5"] < by_family["ba"] - 0.15).all()

# %% [markdown]
# ## Table 4.5: T5 and the class label

# %% tags=["hide-input"]
show(rivals.query("task == 'sst'"), classes, "Table 4.5, of conditional generation with T5-small.")

# %% [markdown]
# ## Table 4.6: seconds for 1,000 sentences
#
# Timing needs no trained weights, so `notebooks/inference_times.ipynb` times all 30 models at their true sizes. They take turns on one idle device, with
# latents of the corpus's lengths and with four beams. The thesis's sampler visits all 1,000 timesteps, and it states no shorter one. We time the 250 steps of
# the code that it builds on {cite:p}`lovelace2022`.

# %% tags=["hide-input"]
times, settings = {"Thesis, GTX 1080 Ti": published.cells()}, []
for timing in sorted(study.records("inference").values(), key=lambda own: own["setting"]["n"]):
    setting, cells = timing["setting"], study.timed_cells(timing)
    title = "Ours, {hardware}, n = {n:,}".format(**setting)
    times[title] = cells.assign(seconds=cells["seconds"] * 1000 / setting["n"])
    settings.append("{}: {precision}, {sampling_steps} steps.".format(title, **setting))
seconds = pd.concat(times, names=["by", None]).astype({"lora": int})
page.table(
    seconds.pivot_table("seconds", CELL, "by", sort=False),
    "Table 4.6, whose second block for E2E is headed BART-small, and is BART-base here. Our times "
    f"are scaled from n sentences to 1,000. {' '.join(settings)}",
    page.BOTH,
)

# %% [markdown]
# The thesis regresses the seconds on the corpus, on LoRA, and on the millions of parameters in each network.

# %%
fits, terms = {}, {"Stated in the thesis": published.COEFFICIENTS | {"R²": published.R_SQUARED}}
for title, cells in seconds.groupby("by", sort=False):
    varied = [k for k in ("task", "lora", "encoder_m", "denoiser_m") if cells[k].nunique() > 1]
    fit = fits[title] = smf.ols(" + ".join(["seconds ~ 1", *varied]), cells).fit()
    intervals = with_intervals(coefficients(fit).drop("Intercept"))["interval"]
    terms[title] = intervals.to_dict() | {"R²": fit.rsquared}
page.table(
    pd.DataFrame(terms).rename_axis("term"),
    "The regression as the thesis states it, and as we fit it to each set of times, with 95% "
    "intervals.",
    page.BOTH,
)

# %% tags=["conclusion", "remove-input"]
thesis, cpu, gpu = fits.values()
(check,) = study.records("inference/trained").values()
paired = study.timed_cells(check).groupby("encoder")["seconds"]
apart = (paired.max() / paired.min() - 1).max()

# %% [markdown] tags=["conclusion"]
# **The denoiser's size sets the time on the thesis's GPU and on our CPU, and on an H100 no term matters.** The stated coefficients come back from the thesis's table, up to rounding, but
# only the denoiser's differs from zero. We infer that at these sizes an H100 mostly waits for Python to launch its kernels. LoRA's true coefficient is zero, since sampling doesn't use the encoder.
#
# The CPU's times are scaled up from a tiny batch, so compare their pattern and not their size. Every denoiser had random weights, and so did BART-small and, on the H100, the other
# encoder-decoders. On two small models, a trained and a random denoiser differed by at most {eval}`f"{apart:.0%}"` in time.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
for fit in (thesis, cpu):
    assert list(fit.pvalues.drop("Intercept") < 0.05) == [False, False, False, True]
assert "H100" in list(fits)[-1] and (gpu.pvalues.drop("Intercept") > 0.05).all()

# %% [markdown]
# ## Table A.1: the training settings

# %% tags=["hide-input"]
page.table(
    both.settings(),
    "Table A.1, under the names of our settings. Its diffusion steps are the sampling steps here. "
    "The optimiser's betas and the cosine decay are the same in all.",
    page.BOTH,
)

# %% [markdown]
# ## Table A.2: every model

# %% tags=["hide-input"]
every = ["mauve_validation", "mauve", "floor", "mauve_1000", *FLUENCY[1:]]
show(both.cells, every, "Table A.2, of unconditional generation.", True)

# %% [markdown]
# ## Table A.3: every model and the class label

# %% tags=["hide-input"]
show(both.cells.query("task == 'sst'"), classes, "Table A.3, of conditional generation.")

# %% [markdown]
# Tables A.4 and A.5 list samples. [The gallery](gallery.ipynb) has ours.
#
# ## The thesis's sample size
#
# The thesis says that its metrics use 1,000 sentences. It also publishes the n-gram diversity of real text, which needs no model, and which falls steadily as
# the sample grows. So we can infer the sample's size from that figure.

# %% tags=["hide-input"]
corpora, stated = study.records("corpora"), published.real_text()["diversity"]
real = pd.concat(pd.DataFrame(own["test_text"]).assign(task=k) for k, own in corpora.items())
real["gap"] = (real["diversity"] - real["task"].map(stated)).abs()
page.figure(
    charts.lines(real, "n", "diversity", across="task", log_x=True, real=stated),
    "Diversity of real test text against the sample's size. The dashed line is the diversity that "
    "the thesis reports.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# **On both corpora the thesis's tables fit samples of 100 sentences, and not the stated 1,000.** This matters because MAUVE is coarse and noisy
# on a small sample. A model can then seem to match real text, or even to beat it, when a larger sample would tell them apart.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (real.sort_values("gap").groupby("task").first()["n"] == 100).all()

# %% [markdown]
# ## Table 1 of Subramani et al.: the LSTMs
#
# We also rebuild [the sentence recovery](recovery.ipynb) of {cite:t}`subramani2019`, whose Table 1 gives the perplexities of its two-layer LSTMs.

# %% tags=["hide-input"]
cells = [cell for own in ("lstm-dimension", "lstm-text") for cell in study.recovery(own).cells]
lstms = pd.DataFrame(own["settings"] | own["language_model"] for own in cells)
theirs = published.lstm_perplexities()
sizes = ["width", "training_sentences"]
lstms = pd.concat({"Subramani et al.": theirs, "Ours": lstms[theirs.columns]}, names=["by", None])
page.table(
    lstms.groupby(["by", *sizes]).mean().iloc[::-1],
    "Table 1, on Gigaword for them, and on SST and E2E with 2,048 words for us. The corpora and "
    "vocabularies differ, so compare only the trends with width and with more text.",
    page.BOTH,
)
