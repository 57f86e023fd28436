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
# Most language models write one word after another. A *latent diffusion* language model first generates a whole sentence as a block of
# numbers, its *latent*, and then turns that into words. Since the whole sentence is there at every step, it can be edited and steered
# as a whole.
#
# ```{figure} ../figures/pipeline.svg
# :figclass: ldlm-diagram
# :alt: In training, a sentence is encoded and noised, and the denoiser estimates the clean latent. In sampling, the denoiser refines noise step by step, and the decoder turns the result into text.
#
# In the thesis's design, a pretrained *encoder* turns a sentence into its latent, and the *denoiser* learns to remove noise from it. To generate, the denoiser
# starts from pure noise, and a pretrained *decoder* writes out the result.
# ```
#
# This book rebuilds the study of {cite:t}`dolman2023`, which we call *the thesis*, with models small enough for two CPU cores. The thesis
# takes its encoder and decoder from BART or T5, two families of pretrained models, and asks what improves the text. We test its answers,
# and then try two other kinds of latent. The [glossary](glossary.md) explains our terms.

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
ran = study.runs["grid"].eq("answers").sum()
planned = list(study.planned.values()).count("grid-answers")
flipped = study.task("words-yelp-transfer")["label_accuracy"].mean()
tagged = study.task("words-e2e-tags")["tags_obeyed"].mean()
fields = pd.DataFrame(study.record("steering/sentence-e2e")["trials"]).set_index(["task", "method"])

# %% [markdown]
# ## The thesis's questions

# %% [markdown] tags=["conclusion"]
# Each effect below is a change in MAUVE, a score from 0 to 1 for how closely samples resemble real text, with its 95% interval in
# brackets. The text is sentences from film reviews (the SST corpus). The thesis leaves its decoder *frozen*, as it was pretrained. We
# score each model with that decoder, and with one that is *tuned* on noised latents. Of the {eval}`planned` models that
# [we planned](plan.md), {eval}`ran` have been trained.
#
# - **[A larger encoder-decoder helps.](size.ipynb)** In the thesis's tables, BART-base gains {eval}`study.effect(encoder, grid="published")` over
#   BART-small. Our T5-base gains {eval}`study.effect(encoder)` over T5-small with a tuned decoder. With a frozen one, as in the thesis, it gains only
#   {eval}`study.effect(encoder, decoder="frozen")`, an interval that includes zero. On simple restaurant descriptions (the E2E corpus), neither study finds a gain.
# - **[A larger denoiser helps little.](size.ipynb)** Doubling ours adds {eval}`study.effect(denoiser)` with a tuned decoder, and
#   [each of its parameters costs far more time than one of the encoder-decoder's](inference.ipynb).
# - **[T5 does worse than BART, mostly because of its frozen decoder.](encoder.ipynb)** The gap is {eval}`study.effect(swap, decoder="frozen")` with
#   frozen decoders, and {eval}`study.effect(swap)` with tuned ones. The thesis found that T5 often writes German.
#   [It does so from real sentences' latents too](encoder.ipynb), so diffusion is not the cause.
# - **[Fine-tuning the encoder has no effect in the thesis's tables.](lora.ipynb)** It uses LoRA, which trains small added matrices, and
#   that changes MAUVE by {eval}`study.effect("LoRA", grid="published")`. Our own runs with LoRA are too few and too small to say.
# - **[At our size, a fine-tuned GPT-2 writes better](tuned.ipynb)** than the thesis's method, and
#   [asking that method for a positive or a negative review](control.ipynb) steers it only weakly.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect(encoder).low > 0 < study.effect(encoder, grid="published").low
assert study.effect(encoder, decoder="frozen").low < 0
assert all(study.effect(encoder, grid=grid, task="e2e").low < 0 for grid in ("laptop", "published"))
assert study.effect(swap, decoder="frozen").high < study.effect(swap).low
assert study.effect(denoiser).is_within(0.05)

# %% tags=["hide-input"]
page.figure(
    charts.forest(effects(study.with_published, "mauve")),
    "Four changes to the model, and their effects on MAUVE with 95% intervals. Each row is a set of models, a "
    "corpus and a decoder. The grey band marks effects under 0.05, which we count as none.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# ## Two other kinds of latent
#
# - **[With a vector for each word, a model edits a sentence and keeps the other words.](latents.ipynb)** It reverses the sentiment of
#   {eval}`f"{flipped:.0%}"` of Yelp review sentences. When we ask for a sequence of parts of speech, {eval}`f"{tagged:.0%}"` of the words have the right one.
#   Simple rivals do nearly as well: filling in the erased words in one pass on the first task, and left-to-right beam search on the second.
# - **[With one vector for the whole sentence, a model writes fluently and its meaning can be steered.](sentence.ipynb)** When we ask
#   for one attribute of a restaurant, such as Italian food, {eval}`f"{fields.obeyed['one field', 'guides']:.0%}"` of the descriptions contain it.
#   When we ask for three, {eval}`f"{fields.obeyed['three fields', 'guides']:.0%}"` contain them all. The trained denoiser earns little of this: a Gaussian
#   fitted to the vectors writes and steers about as well.
# - **[Trained on pairs, the same design describes a list of given facts](pairs.ipynb)** with the BLEU of TGen, the sequence-to-sequence
#   baseline of the E2E challenge, though it gets more facts wrong. Diffusion adds no better variety there than a sampling temperature does.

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
# The runs whose names start with "sentence" have one vector for a sentence. The others have the thesis's design, at our largest size and with a tuned decoder. The [gallery](gallery.ipynb) has many more, and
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
# | Train a model on your own text | [Install](../manual/install.md), and [the tutorial](../manual/tutorial.md) |
# | Run the study yourself | [Grids and clusters](../manual/grids.md) |
