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
from ldlm_core.study import session

session.use_helpers()

from book.helpers import charts, page, published
from book.helpers.chapter import open_study

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
encoder, denoiser = "larger encoder", "doubled denoiser"

# %% [markdown] tags=["conclusion"]
# **Into the encoder-decoder, on hard text.** On SST the larger one adds {eval}`study.effect(encoder)` of MAUVE by GPT-2, and
# {eval}`study.effect(encoder, "judge_mauve")` by BERT. Doubling the denoiser adds at most
# {eval}`study.effect(denoiser).high` and {eval}`study.effect(denoiser, "judge_mauve").high`. On E2E the larger encoder adds at
# most {eval}`study.effect(encoder, task="e2e").high`. These are through the tuned decoder.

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
# {eval}`study.effect(encoder, grid="published", task="e2e")`. E2E's few names and phrases ask little of an encoder.
#
# Through a *frozen* decoder, a larger T5 doesn't help on SST, and does harm on E2E. [Frozen T5 writes so badly](encoder.ipynb)
# that its size is beside the point. With a tuned decoder, the larger model also has the larger decoder, so this design can't say which
# half earns the gain.
#
# The [answers grid's first cells](comparing.ipynb) lean the same way: {eval}`study.effect(encoder, "judge_mauve", grid="answers")` by BERT,
# and {eval}`study.effect(encoder, grid="answers")` by GPT-2. That is no sign on both judges. It takes the plan's other seeds to give one.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert all(study.effect(encoder, metric).low > 0 for metric in ("mauve", "judge_mauve"))
assert study.effect(encoder, grid="published").low > 0
early = study.effect(encoder, grid="answers")
assert early.low < 0 < min(early.estimate, study.effect(encoder, "judge_mauve", grid="answers").low)
assert study.effect(encoder, task="e2e").low < 0 < study.effect(encoder, task="e2e").high
assert (
    study.effect(encoder, decoder="frozen").low
    < 0
    > study.effect(encoder, task="e2e", decoder="frozen").high
)

# %% tags=["hide-input"]
barts = published.cells().query("encoder != 't5_small' and lora == 0")
ours = study.cells.query("lora == 0 and decoder == 'tuned'")
page.figure(
    charts.lines(barts, "encoder_m", ["mauve", "perplexity"], by="task"),
    "The thesis's Figure 4.1, from its Table 4.1. A mark for each model.",
    page.PUBLISHED,
)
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
# On the thesis's SST cells there is no effect: {eval}`study.effect(denoiser, grid="published")`. Two of our fits find a small gain:
# {eval}`study.effect(denoiser, task="e2e")` on E2E, and {eval}`study.effect(denoiser, decoder="frozen")` on SST through the frozen
# decoder. That need not be capacity. The laptop grid's denoisers grow wider as they grow larger, and
# [all are too narrow to carry a latent](hidden.ipynb). The [answers grid](plan.md) fixes the width to settle this, but its nine
# deep cells have yet to run.
#
# Every denoiser in a grid trains for the same number of steps. A larger one that is stopped early may not have shown what it can do.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect(denoiser, grid="published").is_within(0.05)
assert study.effect(denoiser, task="e2e").low > 0 < study.effect(denoiser, decoder="frozen").low
assert all(
    study.effect(denoiser, k).high < study.effect(encoder, k).estimate
    for k in ("mauve", "judge_mauve")
)

# %% tags=["hide-input"]
page.figure(
    charts.lines(barts, "denoiser_m", ["mauve", "perplexity"], by="encoder", across="task"),
    "The thesis's Figure 4.2, from its Table 4.1.",
    page.PUBLISHED,
)
sized = ours.groupby("grid").filter(lambda cells: cells["doublings"].nunique() > 1)
for grid, cells in sized.groupby("grid"):
    page.figure(
        charts.lines(cells, "denoiser_m", "mauve", by="encoder", across="task"),
        f"Figure 4.2 for the grid {grid}, through the tuned decoder.",
    )
