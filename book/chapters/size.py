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
# # Where should parameters go?
#
# The model has two networks: a pretrained encoder-decoder, which turns text into latent vectors and back, and a denoiser, which generates those vectors.
# The main finding of the thesis that this book rebuilds {cite:p}`dolman2023` is that a larger encoder-decoder gives better text, while a larger denoiser gives little or nothing.
#
# We test this on film reviews (SST) and restaurant descriptions (E2E), with [two grids of models](comparing.ipynb): a pilot study, and our main study,
# which we quote unless we say otherwise. Each effect is a change in [MAUVE](metrics.ipynb), with its 95% interval, by the features of GPT-2 or of BERT (the *judge*).
# The decoder is either *frozen* as it was pretrained, as in the thesis, or *tuned* on imperfect latents.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import charts, page, published
from book.helpers.chapter import open_study, require
from book.helpers.names import grid_name

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
encoder, denoiser = "larger encoder", "doubled denoiser"

# %% [markdown] tags=["conclusion"]
# **Parameters should go into the encoder-decoder, when the text is hard.** On SST the larger one adds {eval}`study.effect(encoder)` of MAUVE by GPT-2, and
# {eval}`study.effect(encoder, "judge_mauve")` by BERT. Doubling the denoiser adds less than 0.05, our smallest effect of interest: {eval}`study.effect(denoiser)` by GPT-2,
# and {eval}`study.effect(denoiser, "judge_mauve")` by BERT. All four effects are with the tuned decoder.

# %% [markdown]
# ## The encoder's size
#
# The thesis compares BART-base with BART-small, and we compare T5-base with T5-small. The effects on this page leave the judge's MAUVE empty on E2E:
# that corpus's test text has a different distribution from its training text, so the judge fails even real text.

# %%
page.effects(
    study.effects("larger encoder", "mauve", "judge_mauve"),
    "The change in MAUVE from the smaller encoder-decoder to the larger",
)

# %% [markdown] tags=["conclusion"]
# The thesis's own tables show the effect on SST: {eval}`study.effect(encoder, grid="published")`. On E2E they give
# {eval}`study.effect(encoder, grid="published", task="e2e")`, and our pilot study gives {eval}`study.effect(encoder, grid="laptop", task="e2e")`.
# E2E has few names and phrases, so it demands little of an encoder.
#
# With a *frozen* decoder, a larger T5 gains little on SST, and does harm on E2E. [Frozen T5 writes so badly](encoder.ipynb)
# that its size is beside the point. With a tuned decoder, the larger model has both the larger encoder and the larger decoder, so this experiment can't say which
# of the two causes the gain.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
for metric in ("mauve", "judge_mauve"):
    assert all(study.effect(encoder, metric, grid=grid).low > 0 for grid in ("answers", "laptop"))
    frozen, tuned = (study.effect(encoder, metric, decoder=k) for k in ("frozen", "tuned"))
    assert frozen.estimate < tuned.low
assert study.effect(encoder, grid="published").low > 0
on_e2e = study.effect(encoder, grid="laptop", task="e2e")
assert on_e2e.low < 0 < on_e2e.high
assert study.effect(encoder, grid="laptop", task="e2e", decoder="frozen").high < 0

# %% tags=["hide-input"]
barts = published.cells().query("encoder != 't5_small' and lora == 0")
ours = study.cells.query("lora == 0 and decoder == 'tuned'")
page.figure(
    charts.lines(barts, "encoder_m", ["mauve", "perplexity"], by="task"),
    "Scores against the encoder-decoder's size: the thesis's Figure 4.1, redrawn from its "
    "Table 4.1. Each point is one model.",
    page.PUBLISHED,
)
require("mauve" in ours, "run with enough samples for MAUVE")
ours = ours.assign(judge_mauve=ours.get("judge_mauve", float("nan")))
ours.loc[ours["task"] == "e2e", "judge_mauve"] = None
for grid, cells in ours.groupby("grid"):
    page.figure(
        charts.lines(cells, "encoder", ["mauve", "judge_mauve"], by="task"),
        f"MAUVE for each encoder in {grid_name(grid)}, with the tuned decoder. Compare the thesis's "
        "Figure 4.1.",
    )

# %% [markdown]
# ## The denoiser's size

# %%
page.effects(
    study.effects("doubled denoiser", "mauve", "judge_mauve"),
    "The change in MAUVE for each doubling of the denoiser",
)

# %% [markdown] tags=["conclusion"]
# In the thesis's SST models, doubling the denoiser has no effect: {eval}`study.effect(denoiser, grid="published")`. With our *frozen* decoders, both MAUVEs
# point to a small gain, though the first interval includes zero: {eval}`study.effect(denoiser, decoder="frozen")` by GPT-2, and {eval}`study.effect(denoiser, "judge_mauve", decoder="frozen")` by BERT.
# The pilot study also shows a gain in two cases:
# {eval}`study.effect(denoiser, grid="laptop", task="e2e")` on E2E with the tuned decoder, and {eval}`study.effect(denoiser, grid="laptop", decoder="frozen")` on SST
# with the frozen one. That gain may come from width and not from the number of parameters, since the pilot study's larger denoisers are also wider, and
# [all are too narrow to represent a whole latent](encoder.ipynb). The main study changes only the depth.
#
# Every denoiser in a grid trains for the same number of steps. A larger one that is stopped early may not have shown what it can do.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect(denoiser, grid="published").is_within(0.05)
assert all(study.effect(denoiser, metric).is_within(0.05) for metric in ("mauve", "judge_mauve"))
by_gpt2, by_bert = (study.effect(denoiser, k, decoder="frozen") for k in ("mauve", "judge_mauve"))
assert by_gpt2.low < 0 < by_gpt2.estimate and by_bert.low > 0
assert study.effect(denoiser, grid="laptop", task="e2e").low > 0
assert study.effect(denoiser, grid="laptop", decoder="frozen").low > 0

# %% tags=["hide-input"]
page.figure(
    charts.lines(barts, "denoiser_m", ["mauve", "perplexity"], by="encoder", across="task"),
    "Scores against the denoiser's size: the thesis's Figure 4.2, redrawn from its Table 4.1.",
    page.PUBLISHED,
)
require("mauve" in ours, "run with enough samples for MAUVE")
sized = ours.groupby("grid").filter(lambda cells: cells["doublings"].nunique() > 1)
for grid, cells in sized.groupby("grid"):
    page.figure(
        charts.lines(cells, "denoiser_m", "mauve", by="encoder", across="task"),
        f"MAUVE against the denoiser's size in {grid_name(grid)}, with the tuned decoder. Compare "
        "the thesis's Figure 4.2.",
    )
