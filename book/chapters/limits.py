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
# # Limits
#
# This page lists what our results can't show. *The thesis* is {cite:t}`dolman2023`, the study that this book rebuilds.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers.chapter import open_study

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
answers = study.runs.query("grid == 'answers'")
plain = answers.index[~answers["lora"]]
seconds = pd.DataFrame(study.record(f"runs/{run}/result")["timings"] for run in plain)
minutes = round(seconds[["training", "sampling", "scoring"]].sum(axis=1).mean() / 60)

# %% [markdown] tags=["conclusion"]
# ## Of these results
#
# - **Nothing was trained at the thesis's scale.** Our denoisers are about a third to a hundredth of its sizes, and train for a fiftieth
#   of its steps. An effect here says nothing certain about one there.
# - **Our [main study](comparing.ipynb) of the thesis's questions is unfinished.** Its {eval}`len(plain)` finished runs without LoRA took {eval}`minutes`
#   minutes of one core each on average, not counting encoding the corpus and fine-tuning the decoder. T5-base with the deeper denoiser has one of its three planned seeds.
# - **Our models with LoRA were trained under an objective that let the latents grow**, so [they don't test LoRA](lora.ipynb).
# - Our pilot study has one training seed for most settings, denoisers too narrow for their latents, and a length limit that truncates some samples.
# - **Every scored model was trained on a CPU.** A GPU has run only the tests and the timings. BART-small has only been timed, with random weights.
# - The runs used several virtual machines, whose speed drifts. So we compare only times that were measured together.

# %% [markdown]
# ## Of the method
#
# - **The metrics don't understand the text.** None checks that a sentence makes sense, and no person rated the samples.
# - **A fine-tuned decoder shares the credit with the denoiser**, as does the *writer*, the language model that decodes a sentence vector. Its *floor*, the score
#   of what it writes from pure noise, shows what it does alone, but not how the parts divide the work.
# - **A classifier decides whether a sample has the requested label.** It was trained on SST's film reviews, and errs on real text too.
# - **The text is short, English, and of three narrow kinds.** Nothing here speaks for paragraphs.
#
# ## Of the replication
#
# - The thesis's code was not available. Where the thesis leaves a detail out, we follow the first code release of {cite:t}`lovelace2022`.
# - It doesn't state the objective with which LoRA trains the encoder. Ours is built to keep the latents from collapsing, and may be a different experiment.
# - Its tables give means and standard deviations, and not each seed's score. Our tests of its claims rest on those means.
