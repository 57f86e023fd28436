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
# as a whole. This book measures how well that works. At our scale it does work, but simpler methods usually do about as well.
#
# ```{figure} ../figures/pipeline.svg
# :figclass: ldlm-diagram
# :alt: In training, a sentence is encoded and noised, and the denoiser estimates the clean latent. In sampling, the denoiser refines noise step by step, and the decoder turns the result into text.
#
# A pretrained *encoder* turns a sentence into its latent, and the *denoiser* learns to remove noise from it. The denoiser is told the level of noise (the timestep), and
# the sentence's label, such as its sentiment, if it has one. To generate, it starts from pure noise, and a pretrained *decoder* writes out the result.
# ```
#
# We rebuild the study of {cite:t}`dolman2023`, which we call *the thesis*, with models small enough for two CPU cores. The thesis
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
from book.helpers.factorial import effects, regression_cells

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
encoder, denoiser, swap = "larger encoder", "doubled denoiser", "T5 for BART"
ran = study.runs["grid"].eq("answers").sum()
planned = list(study.planned.values()).count("grid-answers")
gpt2 = study.scores.loc["tuned-sst", "judge_mauve"]
tuned = study.cells.query("grid == 'answers' and decoder == 'tuned'")
obeyed = regression_cells(tuned)["label_agreement"].mean()
on_real_text = study.scores.label_agreement[tuned["run"].iloc[0], "reference"]
fields = pd.DataFrame(study.record("steering/sentence-e2e")["trials"]).set_index(["task", "method"])


def percent(task, metric):
    return f"{study.task(task)[metric].mean():.0%}"


# %% [markdown]
# ## The thesis's questions

# %% [markdown] tags=["conclusion"]
# We measure each effect as a change in MAUVE, a score from 0 to 1 for how closely samples resemble real text. Its 95% interval, in brackets,
# allows for [the variation between trained models](comparing.ipynb). The thesis leaves its decoder *frozen*, as it was pretrained. We score each model
# with that decoder, and with one that is *tuned* to rebuild sentences from noised latents.
#
# Our figures come from our *main study*, on sentences from film reviews (the SST corpus). Of the {eval}`planned` models in [its plan](plan.md), {eval}`ran` have been trained. An
# earlier *pilot study* had smaller denoisers and fewer samples, and also covered simple restaurant descriptions (the E2E corpus).
#
# - **[On film reviews, a larger encoder-decoder helps, and for us most with a tuned decoder.](size.ipynb)** In the thesis's tables, BART-base gains {eval}`study.effect(encoder, grid="published")` over
#   a BART of half its size. Our T5-base gains {eval}`study.effect(encoder)` over T5-small with a tuned decoder. With a frozen one, as in the thesis, it gains only
#   {eval}`study.effect(encoder, decoder="frozen")`, an interval that reaches almost to zero. On restaurant descriptions neither the thesis nor our pilot finds a gain, and with a frozen
#   decoder the larger T5 does worse.
# - **[A larger denoiser helps little.](size.ipynb)** Doubling our denoiser's parameters, by making it deeper, adds {eval}`study.effect(denoiser)` with a tuned decoder, and
#   {eval}`study.effect(denoiser, decoder="frozen")` with a frozen one. The denoiser runs at every sampling step, so on a CPU and on the thesis's GPU
#   [its parameters also cost far more time](inference.ipynb) than the encoder-decoder's. On a much faster GPU, an H100, neither parameter count has a measurable cost.
# - **[T5 does worse than BART, mostly because of its frozen decoder.](encoder.ipynb)** Replacing our BART-base with T5-base changes MAUVE by
#   {eval}`study.effect(swap, decoder="frozen")` with frozen decoders, and by {eval}`study.effect(swap)` with tuned ones. The pilot shows no clear gap with tuned decoders. T5 was
#   pretrained partly to translate, and the thesis found that it often writes German. It does so from real sentences' latents too, so diffusion is not the cause.
# - **[Whether fine-tuning the encoder helps is still open.](lora.ipynb)** The thesis does it with LoRA, which trains small added matrices, and in its
#   tables that changes MAUVE by {eval}`study.effect("LoRA", grid="published")`. Our six models with LoRA don't test it, because their objective let the encoder grow its latents, which weakened the noise.
# - **[At our size, a fine-tuned GPT-2 writes better than the thesis's method.](tuned.ipynb)** We compare one run of each, after improving the method's denoiser and decoder.
#   The usual MAUVE is computed from GPT-2's own features, so here we use BERT's. Real text scores {eval}`gpt2["reference"]`, GPT-2 {eval}`gpt2["baseline"]`, and the method {eval}`gpt2["model"]`.
# - **[Asking for a positive or a negative review steers the method only weakly.](control.ipynb)** With tuned decoders, a classifier finds the requested sentiment in
#   {eval}`f"{obeyed:.0%}"` of the samples. Chance is 50%, and real reviews reach {eval}`f"{on_real_text:.0%}"`.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect(encoder).low > 0 < study.effect(encoder, grid="published").low
assert 0 < study.effect(encoder, decoder="frozen").low < 0.03
assert all(study.effect(encoder, grid=grid, task="e2e").low < 0 for grid in ("laptop", "published"))
assert study.effect(swap, decoder="frozen").high < study.effect(swap).low
assert study.effect(encoder, grid="laptop", task="e2e", decoder="frozen").high < 0
on_pilot = [study.effect(swap, grid="laptop", task=task) for task in ("sst", "e2e")]
assert all(effect.low < 0 < effect.high for effect in on_pilot)
assert study.effect(denoiser).is_within(0.05)
assert tuned["lora"].sum() == 6 and study.effect("LoRA").high < 0

# %% tags=["hide-input"]
page.figure(
    charts.forest(effects(study.with_published, "mauve")),
    "Four changes to the model, and their effects on MAUVE with 95% intervals. Each row is a study, a "
    "corpus and a decoder, and each panel has its own scale. The grey band marks effects under 0.05, which we consider too small to matter.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# ## Past the thesis
#
# - **[A flow model with a small token head needs no pretrained decoder.](flow.ipynb)** On restaurant descriptions it writes about as well as our best version of the thesis's
#   method, and better when it is larger and trained for longer. A fine-tuned GPT-2 still beats it.
# - **[With a vector for each word, a model changes a few words and keeps the rest.](latents.ipynb)** It erases the words that carry a Yelp review
#   sentence's sentiment, and generates others. A classifier finds the opposite sentiment in {eval}`percent("words-yelp-transfer", "label_accuracy")` of 1,000 such edits,
#   and in {eval}`percent("words-yelp-one_pass", "label_accuracy")` when the gaps are filled in one pass, without diffusion. When we ask for a sequence of
#   parts of speech, {eval}`percent("words-e2e-tags", "tags_obeyed")` of the words have the right one, and a left-to-right model with beam search scores the same.
# - **[With one vector for the whole sentence, a small GPT-2 writes the words, and classifiers steer the meaning.](sentence.ipynb)** When we ask
#   for one attribute of a restaurant, such as Italian food, {eval}`f"{fields.obeyed['one field', 'guides']:.0%}"` of 500 descriptions contain it, against
#   {eval}`f"{fields.obeyed['one field', 'plain, best of 1']:.0%}"` without steering.
#   When we ask for three, {eval}`f"{fields.obeyed['three fields', 'guides']:.0%}"` contain them all. The trained denoiser deserves little of the credit:
#   a Gaussian fitted to the vectors, and steered by the same classifiers, does about as well.
# - **[The sentence-vector model can also turn a list of facts into a description.](pairs.ipynb)** Its BLEU equals that of TGen, the sequence-to-sequence
#   baseline of the E2E challenge, but it gets more facts wrong. Diffusion varies its wording no better than a sampling temperature does.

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
# The runs whose names start with "sentence" have one vector for a sentence. The others have the thesis's design, with a tuned decoder, and are named for their corpus,
# their encoder, and their denoiser's width × layers. The [gallery](gallery.ipynb) has many more, and
# shows a sentence coming out of noise.
#
# ## How sure this is
#
# Our models are far smaller than the thesis's, none was trained more than three times, and no metric checks that a sentence makes sense. The intervals allow
# for the variation between trained models, and say nothing of what a large model would do. [The limits](limits.ipynb) have the rest.

# %% [markdown]
# ## Where to start
#
# | To | Read |
# |---|---|
# | Learn how diffusion works | [Background](background.ipynb), then [the model](model.ipynb) |
# | Weigh the evidence | [What the metrics see](seeing.ipynb), and [how we compare](comparing.ipynb) |
# | Train a model on your own text | [Install](../manual/install.md), and [the tutorial](../manual/tutorial.md) |
# | Run the study yourself | [Grids and clusters](../manual/grids.md) |
