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
# This book rebuilds the study of {cite:t}`dolman2023`, which we call *the thesis*, with models small enough for two CPU cores.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import findings, page
from book.helpers.chapter import open_study

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# **We have not reproduced the thesis's headline, and have not yet trained at its scale.** {eval}`findings.answer(study)` MAUVE is a score from 0 to 1 for how closely samples
# resemble real text. [The replication](replication.ipynb) sets our numbers beside each of the thesis's tables.

# %% [markdown]
# ## The idea
#
# Most language models write one word after another. A *latent diffusion* language model first generates a whole sentence as a block of
# numbers, its *latent*, and then turns that into words. Since the whole sentence is there at every step, it can be edited and steered as a whole.
#
# ```{figure} ../figures/pipeline.svg
# :figclass: ldlm-diagram
# :alt: In training, a sentence is encoded and noised, and the denoiser estimates the clean latent. In sampling, the denoiser refines noise step by step, and the decoder turns the result into text.
#
# A pretrained *encoder* turns a sentence into its latent, and the *denoiser* learns to remove noise from it. To generate, it starts from pure noise, and a pretrained *decoder*
# writes out the result. The thesis takes both from BART or T5, two families of pretrained models.
# ```

# %% [markdown] tags=["conclusion"]
# ## What helps?
#
# The thesis tries four changes to its model. [We test them](questions.ipynb) on SST, with up to three training seeds. The thesis leaves its decoder *frozen*, as it was pretrained. Our rows use one that is
# *tuned* on imperfect latents, unless they say otherwise. [Our flow model](flow.ipynb) has no pretrained decoder, so its rows test the encoder and the denoiser alone, and are scored by DistilGPT-2 in GPT-2's place.

# %% tags=["conclusion", "remove-input"]
page.table(
    findings.table(study),
    "Each change's effect on MAUVE, with its 95% interval. We compute MAUVE on the features of two "
    "models, and conclude only what both show. LoRA fine-tunes the encoder through small added "
    "matrices.",
    page.BOTH,
)
sense, edits = study.reading("sense"), study.reading("edits")
trials = study.record("steering/quick-e2e")["trials"]
obeyed = {own["task"]: f"{own['obeyed']:.0%}" for own in trials if own["method"] == "guides"}

# %% [markdown] tags=["conclusion"]
# **At our scale on SST, [the decoder writes the English](questions.ipynb#who-writes-the-english).** Read without it, the denoiser's latents are word salad. Our best model in that study has a MAUVE near 0.9, and yet only
# {eval}`sense["sst-bart_base-384x6-seed_0", "model"]` of its samples make sense, in a reading by a language model.
#
# ## Beyond the thesis
#
# - **[A flow model with a small token head needs no pretrained decoder.](flow.ipynb)** On E2E it matches our best version of the thesis's method by BERT's MAUVE, and
#   beats it when it is larger and trained for longer. A fine-tuned GPT-2 still writes better.
# - **[With one vector for the whole sentence, a small GPT-2 writes the words, and classifiers steer the meaning.](sentence.ipynb)** Asked for a word such as "Italian",
#   {eval}`obeyed["one typed"]` of the descriptions contain it. Asked for three facts of a test description, only {eval}`obeyed["three fields"]` contain them all. The trained denoiser deserves little of the credit,
#   since a Gaussian fitted to the vectors does about as well.
# - **[With a vector for each word, a model changes a few words and keeps the rest.](latents.ipynb)** A classifier finds the opposite sentiment in
#   {eval}`f"{study.task('words-yelp-transfer')['label_accuracy'].mean():.0%}"` of its edits of Yelp reviews, but in a language model's reading only {eval}`edits["yelp", "model"]` were flipped, fluent and faithful.
#   Filling the gaps in one pass, without diffusion, scores nearly as well.
# - **[A frozen GPT-2 can write a sentence back from one vector](recovery.ipynb)**, as {cite:t}`subramani2019` found for LSTMs, but those vectors are a poor space to diffuse in.
#
# Our models are far smaller than the thesis's, and none was trained more than three times. [The limits](limits.ipynb) say what else these results can't show.

# %% tags=["conclusion", "hide-input"]
# What the text above claims, beyond what each chapter checks
best = findings.main_study(study).groupby(["encoder", "layers"])["mauve"].mean()
assert best.idxmax() == ("bart_base", 6) and abs(best.max() - 0.9) < 0.02

# %% [markdown]
# ## Where to start
#
# | To | Read |
# |---|---|
# | Check a table of the thesis | [The thesis, table by table](replication.ipynb) |
# | Learn how diffusion works | [Background](background.ipynb), then [the model](model.ipynb) and [the metrics](metrics.ipynb) |
# | Read what the models write | [Samples](gallery.ipynb) |
# | Look up one of our terms | [The glossary](glossary.md) |
# | Train a model on your own text | [Install](../manual/install.md), and [the tutorial](../manual/tutorial.md) |
# | Run the study yourself | [Grids and clusters](../manual/grids.md) |
