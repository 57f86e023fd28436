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
# The model has two networks: a pretrained encoder-decoder, and a denoiser. The thesis's main finding is
# that a larger encoder-decoder gives better text, while a larger denoiser gives little or nothing.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import charts, page, published
from book.helpers.chapter import open_study, require

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
encoder, denoiser = "larger encoder", "doubled denoiser"

# %% [markdown] tags=["conclusion"]
# **Into the encoder-decoder, on hard text.** On SST the larger one adds {eval}`study.effect(encoder)` of MAUVE by GPT-2, and
# {eval}`study.effect(encoder, "judge_mauve")` by BERT. Doubling the denoiser adds less than our smallest effect of interest, 0.05: {eval}`study.effect(denoiser)`
# and {eval}`study.effect(denoiser, "judge_mauve")`. These are through the tuned decoder.

# %% [markdown]
# ## The encoder's size
#
# The thesis sets BART-base against BART-small, and we set T5-base against T5-small.

# %%
page.effects(
    study.effects("larger encoder", "mauve", "judge_mauve"),
    "From the smaller encoder to the larger",
)

# %% [markdown] tags=["conclusion"]
# The thesis's own effect is one on SST, {eval}`study.effect(encoder, grid="published")`. On E2E its tables give
# {eval}`study.effect(encoder, grid="published", task="e2e")`, and our laptop grid {eval}`study.effect(encoder, grid="laptop", task="e2e")`.
# E2E's few names and phrases ask little of an encoder.
#
# Through a *frozen* decoder, a larger T5 gains little on SST, and does harm on E2E. [Frozen T5 writes so badly](encoder.ipynb)
# that its size is beside the point. With a tuned decoder, the larger model also has the larger decoder, so this design can't say which
# half earns the gain.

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
    "The thesis's Figure 4.1, from its Table 4.1. A mark for each model.",
    page.PUBLISHED,
)
require("mauve" in ours, "run with enough samples for MAUVE")
for grid, cells in ours.groupby("grid"):
    page.figure(
        charts.lines(cells, "encoder", ["mauve", "judge_mauve"], by="task"),
        f"Figure 4.1 for the grid {grid}, through the tuned decoder.",
    )

# %% [markdown]
# ## The denoiser's size

# %%
page.effects(
    study.effects("doubled denoiser", "mauve", "judge_mauve"), "For each doubling of the denoiser"
)

# %% [markdown] tags=["conclusion"]
# On the thesis's SST cells there is no effect: {eval}`study.effect(denoiser, grid="published")`. Through our *frozen* decoders both judges
# find a gain: {eval}`study.effect(denoiser, decoder="frozen")` by GPT-2, and {eval}`study.effect(denoiser, "judge_mauve", decoder="frozen")` by BERT.
# Two fits of the laptop grid also find one:
# {eval}`study.effect(denoiser, grid="laptop", task="e2e")` on E2E, and {eval}`study.effect(denoiser, grid="laptop", decoder="frozen")` on SST
# through the frozen decoder. That need not be capacity, since its denoisers grow wider as they grow larger, and
# [all are too narrow to carry a latent](hidden.ipynb). The answers grid changes only the depth.
#
# Every denoiser in a grid trains for the same number of steps. A larger one that is stopped early may not have shown what it can do.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect(denoiser, grid="published").is_within(0.05)
assert all(study.effect(denoiser, metric).is_within(0.05) for metric in ("mauve", "judge_mauve"))
assert all(study.effect(denoiser, k, decoder="frozen").low > 0 for k in ("mauve", "judge_mauve"))
assert study.effect(denoiser, grid="laptop", task="e2e").low > 0
assert study.effect(denoiser, grid="laptop", decoder="frozen").low > 0

# %% tags=["hide-input"]
page.figure(
    charts.lines(barts, "denoiser_m", ["mauve", "perplexity"], by="encoder", across="task"),
    "The thesis's Figure 4.2, from its Table 4.1.",
    page.PUBLISHED,
)
require("mauve" in ours, "run with enough samples for MAUVE")
sized = ours.groupby("grid").filter(lambda cells: cells["doublings"].nunique() > 1)
for grid, cells in sized.groupby("grid"):
    page.figure(
        charts.lines(cells, "denoiser_m", "mauve", by="encoder", across="task"),
        f"Figure 4.2 for the grid {grid}, through the tuned decoder.",
    )
