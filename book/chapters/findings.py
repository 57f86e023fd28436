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
# # Latent diffusion language models
#
# A language model usually writes one word after another. A *latent diffusion* language model first makes up what a sentence will be,
# as a block of numbers, by cleaning random noise step by step. A pretrained model then turns those numbers into words. Since the whole
# sentence is there at every step, it can be steered by any property of the whole.
#
# We rebuild the study of {cite:t}`dolman2023` on two CPU cores, test its claims on its own tables and on our models, and go on to a design
# that writes better.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study
from book.helpers.factorial import effects

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
encoder, denoiser, swap = "larger encoder", "doubled denoiser", "T5 for BART"
fields = pd.DataFrame(study.record("steering/sentence-e2e")["trials"]).set_index(["task", "method"])

# %% [markdown]
# ## What we found

# %% [markdown] tags=["conclusion"]
# Effects are on MAUVE, which runs from 0 to 1 as text comes to resemble real text, and on film reviews. Brackets are 95% intervals.
#
# - **[A larger pretrained model helps.](size.ipynb)** It adds {eval}`study.effect(encoder)`, and in the thesis's tables
#   {eval}`study.effect(encoder, grid="published")`. On simple restaurant descriptions, neither finds a gain.
# - **[A larger denoiser helps little.](size.ipynb)** Doubling it adds at most {eval}`study.effect(denoiser).high`, and
#   [its parameters cost the most time](inference.ipynb).
# - **[T5's loss to BART is mostly its frozen decoder's](encoder.ipynb)**: {eval}`study.effect(swap, decoder="frozen")`, and
#   {eval}`study.effect(swap)` once that is tuned, when a second judge finds no loss at all. Its German [needs no diffusion](hidden.ipynb).
# - **[LoRA on the encoder does nothing in the thesis's tables.](lora.ipynb)** Our models leave the question open.
# - **[A label steers the text, but weakly](control.ipynb)**, and [a fine-tuned GPT-2 writes better](tuned.ipynb) than the thesis's
#   method at this size.
# - **[One vector for the whole sentence writes well, and any attributes can steer it.](sentence.ipynb)** A fact that is asked of a
#   restaurant's description is in {eval}`f"{fields.obeyed['one field', 'guides']:.0%}"` of its sentences, and three at once in
#   {eval}`f"{fields.obeyed['three fields', 'guides']:.0%}"`. But a Gaussian in the trained denoiser's place does about as well.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect(encoder).low > 0 < study.effect(encoder, grid="published").low
assert all(study.effect(encoder, grid=grid, task="e2e").low < 0 for grid in ("laptop", "published"))
assert study.effect(swap, decoder="frozen").high < study.effect(swap).low
assert study.effect(swap, "judge_mauve").low > -0.05 and study.effect(denoiser).is_within(0.05)
assert fields.obeyed["three fields", "guides"] > fields.obeyed["three fields", "plain, best of 4"]

# %% tags=["hide-input"]
page.figure(
    charts.forest(effects(study.with_published, "mauve")),
    "Four changes to the model, and their effects on MAUVE with 95% intervals. Each row is a grid of models, a "
    "task and a decoder. An effect within the grey band is too small to matter.",
    page.BOTH,
)

# %% [markdown]
# ## What the models write

# %% tags=["hide-input"]
cells = study.cells.sort_values("denoiser_m").groupby("task").last()
shown = [*study.runs.filter(regex="^sentence-(sst|e2e)$", axis=0).index, *cells["run"]]
page.sentences(
    [(run, text) for run in shown for text in study.first(run, 2)],
    "The first samples of each run: none was picked.",
)

# %% [markdown] tags=["conclusion"]
# The first two runs have one vector for a sentence. The others have the thesis's design, at our largest size and with a tuned decoder. The [gallery](gallery.ipynb) has many more, and
# shows a sentence coming out of noise.
#
# ## How sure this is
#
# Our models are far smaller than the thesis's, none was trained more than three times, and no metric checks that a sentence makes sense. The intervals allow
# for chance, and not for scale: nothing here says what a large model would do. [The limits](limits.ipynb) have the rest.

# %% [markdown]
# ## Where to start
#
# | To | Read |
# |---|---|
# | Learn how diffusion works | [Background](background.ipynb), then [the model](model.ipynb) |
# | Weigh the evidence | [What the metrics see](seeing.ipynb), and [how we compare](comparing.ipynb) |
# | Train a model | [Install](../manual/install.md), and [your own text](../manual/own-data.md) |
# | Run the study yourself | [Grids and clusters](../manual/grids.md) |
